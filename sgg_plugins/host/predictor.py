"""A predictor from the host's registry, with the host's own RoI layers, as our second stage."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sgg_plugins.data.statistics import Statistics
from sgg_plugins.data.word_vectors import WordVectors
from sgg_plugins.detectors.backbones import Backbone
from sgg_plugins.detectors.maps import Maps
from sgg_plugins.host.additions import Additions
from sgg_plugins.host.building import Sources, host_config, using
from sgg_plugins.host.detector import box_list
from sgg_plugins.host.fast_forms import Levels, accelerate
from sgg_plugins.host.forks import log_remarks
from sgg_plugins.host.importing import host_module
from sgg_plugins.host.patches import install
from sgg_plugins.host.precision import guard_precision
from sgg_plugins.models.interface import Output, best_foreground
from sgg_plugins.relation.predictor import Predictor, Question
from sgg_plugins.relation.sampling import all_pairs
from sgg_plugins.settings.config import Config

_BLANK_CHANNELS = 16  # The host's predictors need a feature map, and size their mask network by it.


class _Answered(Exception):
    """Leaves the host's relation head once its predictor has returned. Loss and decoding are ours, for every model."""


def _stop(predictor: nn.Module, inputs: Any, output: Any) -> None:
    raise _Answered(output)


class _GivenPairs:
    """Stands where the host samples pairs, and hands it ours."""

    def __init__(self, pairs: list[Tensor], predicates: list[Tensor], related: list[Tensor]) -> None:
        self.pairs = pairs
        self.predicates = predicates
        self.related = related

    def prepare_test_pairs(self, device: Any, proposals: list[Any]) -> list[Tensor]:
        """A fork may call this in training too, for a model that looks at all pairs."""
        if not self.predicates:
            return self.pairs
        return [_tensor(all_pairs(len(boxes)), boxes.bbox.device) for boxes in proposals]

    def gtbox_relsample(self, proposals: list[Any], *_: Any) -> tuple:
        return proposals, self.predicates, self.pairs, self.related

    detect_relsample = gtbox_relsample


class _FromAppearance(nn.Linear):
    """Stands where the host pools each box, and widens the probe's features instead."""

    def forward(self, maps: Any, proposals: list[Any]) -> Tensor:  # type: ignore[override]
        return super().forward(torch.cat([proposal.get_field("appearance") for proposal in proposals]))


def _shift_plain_poolers(model: nn.Module, offset: float) -> None:
    """Give the host's own pooling the backbone's offset, which the fast form has from `Maps.pyramid`."""

    def shift(pooler: nn.Module, inputs: tuple) -> tuple:
        maps, box_lists = inputs
        return maps, [type(boxes)(boxes.bbox - offset, boxes.size, boxes.mode) for boxes in box_lists]

    pooler = host_module("modeling.poolers").Pooler
    for module in model.modules():
        if isinstance(module, pooler) and "forward" not in vars(module):
            module.register_forward_pre_hook(shift)


class HostPredictor(Predictor):
    """Runs the checkout's own relation head up to its predictor, so a fork may pass and return whatever it likes."""

    tests_one_image_at_a_time = True  # Motif insists on it.

    def __init__(self, config: Config, statistics: Statistics, words: WordVectors, backbone: Backbone) -> None:
        super().__init__()
        install()
        log_remarks(config.head.predictor)
        self.in_sgdet = config.mode == "sgdet"
        self.labels_given = config.labels_given
        self.sees_maps = backbone.out_channels > 0 and not config.frozen_appearance_dim
        self.scales = backbone.scales or (1 / 16,)
        self.true_boxes_in_training = config.trains_on_true_boxes
        channels = backbone.out_channels if self.sees_maps else _BLANK_CHANNELS
        cfg = host_config(config, statistics.vocabulary)
        if not config.host_backbone:  # It has one level.
            cfg.MODEL.RESNETS.BACKBONE_OUT_CHANNELS = channels
            cfg.MODEL.ROI_BOX_HEAD.POOLER_SCALES = self.scales
            cfg.MODEL.ROI_RELATION_HEAD.POOLING_ALL_LEVELS = False
        if self.labels_given:
            cfg.MODEL.ROI_RELATION_HEAD.update(USE_GT_BOX=True, USE_GT_OBJECT_LABEL=True)
        self.sources = Sources(cfg, statistics, words)
        with using(self.sources):
            head = host_module("modeling.roi_heads.relation_head.relation_head")
            self.relation = head.build_roi_relation_head(cfg, channels)
        if config.frozen_appearance_dim:
            width = self.relation.box_feature_extractor.out_channels
            self.relation.box_feature_extractor = _FromAppearance(config.frozen_appearance_dim, width)
        if config.head.extras.geometry or config.head.extras.dropout:
            self.relation.additions = Additions(self.relation, config.head.extras)
        if config.fast_routes:
            accelerate(self)
        if self.sees_maps and backbone.offset:
            _shift_plain_poolers(self, backbone.offset)
        guard_precision(self)

    def forward(self, question: Question) -> Output:
        detections, device = question.detections, question.class_logits.device
        maps = detections.maps
        if not self.sees_maps:
            maps = Maps.of_batch(
                [torch.zeros(len(detections.images), _BLANK_CHANNELS, 1, 1, device=device)], self.scales
            )
        given, proposals = _given_pairs(question, device), self._proposals(question)
        self.relation.samp_processor = given
        try:
            with using(self.sources), self.relation.predictor.register_forward_hook(_stop):
                self.relation(Levels.of(maps), proposals, proposals if self.training else None)
        except _Answered as answer:
            object_logits, pair_logits, losses = answer.args[0][:3]
        finally:
            self.relation.samp_processor = None
        per_image = _joined(pair_logits).split([len(pairs) for pairs in given.pairs])
        asked = [logits[: len(pairs.ends)] for logits, pairs in zip(per_image, question.pairs)]  # without placeholders
        return Output(_joined(object_logits), torch.cat(asked), dict(losses))

    def _proposals(self, question: Question) -> list[Any]:
        """True labels are there in training only, so no predictor can read the answer."""
        detections = question.detections
        if question.targets and (self.true_boxes_in_training or not self.labels_given):
            labels = question.targets.labels
        elif self.labels_given:
            labels = best_foreground(question.class_logits)
        else:
            labels = torch.zeros(len(detections.boxes), dtype=torch.long, device=detections.boxes.device)
        per_image = (values.split(detections.counts) for values in (labels, question.class_logits))
        proposals = []
        for sample, found, own_labels, logits in zip(detections.samples, detections.images, *per_image):
            fields = {
                "labels": own_labels,
                "attributes": torch.zeros_like(own_labels)[:, None],
                "predict_logits": logits,
            }
            if found.appearance is not None:
                fields["appearance"] = found.appearance
            if self.in_sgdet:
                scores, best = logits.softmax(1)[:, 1:].max(1)
                per_class = found.boxes[:, None].expand(-1, logits.shape[1], 4)
                fields["boxes_per_cls"] = per_class if found.boxes_per_class is None else found.boxes_per_class
                fields |= {"pred_labels": best + 1, "pred_scores": scores if found.scores is None else found.scores}
            # Copies, since other runs share the detections and a predictor may write into them.
            fields = {name: value.clone() for name, value in (fields | found.host_fields).items()}
            proposals.append(box_list(found.boxes.clone(), sample, **fields))
        return proposals


def _given_pairs(question: Question, device: torch.device) -> _GivenPairs:
    """An image without a pair gets the host's placeholder (0, 0)."""
    given = _GivenPairs([], [], [])
    for image in question.pairs:
        given.pairs.append(_tensor(image.ends if len(image.ends) else np.zeros((1, 2)), device))
        if image.predicates is not None and image.related is not None:
            given.predicates.append(_tensor(image.predicates if len(image.ends) else np.zeros(1), device))
            given.related.append(_tensor(image.related, device))
    return given


def _tensor(array: np.ndarray, device: torch.device) -> Tensor:
    return torch.tensor(array, dtype=torch.long).to(device, non_blocking=True)


def _joined(per_image: Sequence[Tensor] | Tensor) -> Tensor:
    return per_image if isinstance(per_image, Tensor) else torch.cat(list(per_image))
