"""Putting the stages together, and the names under which their weights are saved."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from sgg_plugins.config.plugins import load_plugins
from sgg_plugins.data.samples import Preparer
from sgg_plugins.data.statistics import Statistics
from sgg_plugins.data.word_vectors import WordVectors
from sgg_plugins.detectors.interface import DETECTORS, Detector
from sgg_plugins.engine.runtime import seed_generators
from sgg_plugins.errors import UserError
from sgg_plugins.host.predictor import HostPredictor
from sgg_plugins.models.cpu_routes import use_fast_linear_layers
from sgg_plugins.relation.head import RelationHead
from sgg_plugins.relation.predictor import GraphPredictor, Predictor, make_task
from sgg_plugins.settings.config import Config
from sgg_plugins.settings.head import HEAD
from sgg_plugins.settings.watching import watching
from sgg_plugins.structures import Split, Vocabulary
from sgg_plugins.weights import check_weights, model_weights, read_torch_file, weights_digest

Weights = Mapping[str, Tensor]

# Files use the names of the host's GeneralizedRCNN, so each side can open the other's checkpoints.
_DETECTOR_NAMES = {"backbone.network.": "backbone.", "box.": "roi_heads.box."}
_HEAD_NAMES = {
    "predictor.relation.": "roi_heads.relation.",
    "predictor.model.": "roi_heads.relation.predictor.model.",
    "predictor.box_encoder.feature_extractor.": "roi_heads.relation.box_feature_extractor.",
    "predictor.union_encoder.": "roi_heads.relation.union_feature_extractor.",
    "classifier.": "roi_classifier.",
    "propagation.": "score_propagation.",
    "late_neighbours.": "late_neighbours.",
}
_OF_THE_HEAD = tuple(_HEAD_NAMES.values())
_BOX_LAYERS = "roi_heads.box.feature_extractor."
_COPIES = ("roi_heads.relation.box_feature_extractor.", "roi_heads.relation.union_feature_extractor.feature_extractor.")


def _saved_name(name: str, table: dict[str, str]) -> str:
    return next((saved + name.removeprefix(own) for own, saved in table.items() if name.startswith(own)), name)


def _weights_of(module: nn.Module, table: dict[str, str]) -> dict[str, Tensor]:
    return {_saved_name(name, table): value for name, value in module.state_dict().items()}


def _load(module: nn.Module, table: dict[str, str], weights: Weights, source: str, remedy: str) -> None:
    check_weights(_weights_of(module, table), weights, source, remedy)
    module.load_state_dict({name: weights[_saved_name(name, table)] for name in module.state_dict()})


def detector_weights(detector: Detector) -> dict[str, Tensor]:
    return _weights_of(detector, _DETECTOR_NAMES)


def frozen_part(weights: Weights) -> dict[str, Tensor]:
    """The detector's weights among a checkpoint's. The host's detector files may also hold an attribute head."""
    return {
        name: value for name, value in weights.items() if not name.startswith((*_OF_THE_HEAD, "roi_heads.attribute."))
    }


@dataclass(frozen=True)
class Model:
    detector: Detector  # Several models may share it.
    head: RelationHead
    keys_read: set[str]  # by code that takes the whole config, while it was built

    @property
    def detector_copies(self) -> tuple[str, ...]:
        """The prefixes of the trainable layers that start from the detector's fc6 and fc7."""
        return _COPIES if self.head.config.host_backbone else ()

    def weights(self) -> dict[str, Tensor]:
        return detector_weights(self.detector) | _weights_of(self.head, _HEAD_NAMES)

    def trainable(self) -> dict[str, nn.Parameter]:
        return {_saved_name(name, _HEAD_NAMES): p for name, p in self.head.named_parameters() if p.requires_grad}

    def count_trainable(self) -> int:
        return sum(parameter.numel() for parameter in self.trainable().values())

    def load_head(self, weights: Weights, source: str) -> None:
        own = {name: value for name, value in weights.items() if name.startswith(_OF_THE_HEAD)}
        _load(self.head, _HEAD_NAMES, own, source, "Use the config that they were trained with.")

    @torch.no_grad()
    def copy_region_layers(self) -> None:
        """As in the host, the head's fc6 and fc7 start from the detector's."""
        own = _weights_of(self.head, _HEAD_NAMES)
        for name, value in detector_weights(self.detector).items():
            for copy in (name.replace(_BOX_LAYERS, prefix) for prefix in self.detector_copies):
                if copy != name and copy in own:
                    own[copy].copy_(value)


def detector_file(config: Config) -> Path:
    path = Path(config.model.pretrained_detector_ckpt).expanduser()
    if not path.is_file():
        raise UserError(
            f"The pretrained detector {path.absolute()} is missing. Put it there, set MODEL.PRETRAINED_DETECTOR_CKPT "
            "(see INSTALL.md), or train one with sgg-plugins train-detector."
        )
    return path


def read_detector_file(config: Config) -> dict[str, Tensor]:
    path = detector_file(config)
    return model_weights(read_torch_file(path), path)


def detector_settings(config: Config) -> tuple:
    """Equal for configs whose detectors are built alike."""
    prefixes = ("MODEL.", "INPUT.PIXEL_", "INPUT.TO_BGR255", "DATALOADER.", "FAST_ROUTES", "PLUGINS")
    others = (f"{HEAD}.", "MODEL.WEIGHT")
    values = {
        key: value for key, value in config.values.items() if key.startswith(prefixes) and not key.startswith(others)
    }
    head = config.head
    of_the_head = head.add_gtbox_to_proposal_in_train, head.train_on_true_boxes, config.has_probe and head.embed_dim
    return config.detector_kind, of_the_head, repr(sorted(values.items()))


class Builder:
    """Builds the models of one command on one device. Those whose detectors are equal get the same one."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._detectors: dict[tuple, tuple[Detector, set[str]]] = {}

    def new(self, config: Config, statistics: Statistics, words: WordVectors, training: Split) -> Model:
        """From the pretrained detector, with a head that is yet to be trained."""
        model = self.build(config, statistics, words, training, config.model.pretrained_detector_ckpt)
        model.copy_region_layers()
        if model.head.late_neighbours:
            model.head.late_neighbours.fit(training)
        return model

    def saved(self, config: Config, statistics: Statistics, words: WordVectors, weights: Weights, source: str) -> Model:
        """From a checkpoint's weights, without any other file."""
        model = self.build(config, statistics, words, frozen_part(weights), source)
        model.load_head(weights, source)
        return model

    def build(
        self, config: Config, statistics: Statistics, words: WordVectors, frozen: Weights | Split, source: str
    ) -> Model:
        """With a head of random weights. The detector has the `frozen` weights, or is new for that training split."""
        load_plugins(config.plugins)
        detector, detector_keys = self._detector(config, statistics.vocabulary, frozen, source)
        if config.head.word_vectors == "visual" and detector.probe:
            vectors = zip(statistics.vocabulary.objects, detector.probe.class_vectors.cpu())
            words = WordVectors(used={f"{len(vector)} {name}": vector for name, vector in vectors})
        seed_generators(config.seed)
        with watching() as keys:
            backbone = detector.backbone
            predictor: Predictor
            if config.predictor_is_hosts:
                predictor = HostPredictor(config, statistics, words, backbone)
            else:
                task = make_task(config, statistics, words, backbone.out_channels)
                predictor = GraphPredictor(config, task, len(backbone.scales))
        head = RelationHead(config, statistics, detector, predictor)
        use_fast_linear_layers(head)
        return Model(detector, head.to(self.device), keys | detector_keys)

    def _detector(
        self, config: Config, vocabulary: Vocabulary, frozen: Weights | Split, source: str
    ) -> tuple[Detector, set[str]]:
        """The detector, and the keys that the host's code read while it was built."""
        settings: tuple[Any, ...] = (detector_settings(config), len(vocabulary.objects))
        asked = (*settings, id(frozen) if isinstance(frozen, Split) else weights_digest(frozen))
        if asked not in self._detectors:
            kind = DETECTORS[config.detector_kind]
            is_new = isinstance(frozen, Split)
            seed_generators(0)  # A plugin's detector may have random parts.
            with watching() as keys:
                detector = kind(config, vocabulary, is_new and not kind.needs_weights)
            use_fast_linear_layers(detector)
            detector.requires_grad_(False).eval().to(self.device)
            if isinstance(frozen, Split):
                _pretrain(detector, config, frozen, source)
            else:
                _load(detector, _DETECTOR_NAMES, frozen, source, "Use the config that they were trained with.")
            built = (*settings, weights_digest(detector_weights(detector))) if is_new else asked
            self._detectors[asked] = self._detectors.setdefault(built, (detector, keys))
        return self._detectors[asked]


def _pretrain(detector: Detector, config: Config, training: Split, source: str) -> None:
    """Load the detector's file, if it has one, and fit its probe."""
    if detector.needs_weights:
        unfitted = {name: value for name, value in detector_weights(detector).items() if name.startswith("probe.")}
        remedy = "Use a detector trained on this data set's classes, with this backbone."
        _load(detector, _DETECTOR_NAMES, frozen_part(read_detector_file(config)) | unfitted, source, remedy)
    if detector.probe:
        prepare = Preparer(config, False, detector.backbone.size_multiple)
        detector.fit_probe([prepare(scene) for scene in training.scenes])
