"""The builtin backend's whole model."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torchvision.transforms.functional import to_tensor
from yacs.config import CfgNode

from sgg_plugins.backends.backbones import build_backbone
from sgg_plugins.backends.base import SceneModel
from sgg_plugins.backends.builtin.samples import Sample
from sgg_plugins.backends.predictors import build_predictor, glove_dir
from sgg_plugins.config import derived
from sgg_plugins.data.images import load_image
from sgg_plugins.data.statistics import Statistics
from sgg_plugins.models.graph import Graph
from sgg_plugins.models.interface import Objects, Targets
from sgg_plugins.models.layers import widen
from sgg_plugins.models.losses import cross_entropy
from sgg_plugins.models.pooling import FeaturePyramid
from sgg_plugins.models.regions import RegionEncoder
from sgg_plugins.structures import Prediction


class BuiltinModel(SceneModel):
    def __init__(self, cfg: CfgNode, statistics: Statistics, pretrained: bool) -> None:
        super().__init__()
        self.num_objects = len(statistics.vocabulary.objects)
        self.labels_given = derived.mode(cfg) == "predcls"
        self.backbone = build_backbone(cfg, pretrained)
        channels, box = self.backbone.out_channels if self.backbone else 0, cfg.MODEL.ROI_BOX_HEAD
        self.predictor = build_predictor(cfg, statistics, channels, glove_dir(cfg) if pretrained else None)

        def encoder(wanted: bool) -> RegionEncoder | None:
            arguments = channels, box.MLP_HEAD_DIM, box.POOLER_RESOLUTION, box.POOLER_SAMPLING_RATIO
            return RegionEncoder(*arguments) if wanted and channels else None

        self.box_encoder, self.union_encoder = encoder(self.predictor.uses_pixels), encoder(self.predictor.uses_pixels)
        # In SGCls these two stand in for the detector's box head.
        self.classifier_encoder = encoder(not self.labels_given)
        self.classifier = None if self.labels_given else nn.Linear(box.MLP_HEAD_DIM, self.num_objects)

        self._scale = 1 / cfg.MODEL.BACKBONE.STRIDE
        self._cache: dict[tuple, Tensor] = {}
        self._cache_room = cfg.DATALOADER.FEATURE_CACHE_MB * 2**20

    def forward(self, samples: Sequence[Sample]) -> dict[str, Tensor]:
        objects, class_logits = self._objects(samples)
        predicates = np.concatenate([s.predicates for s in samples if s.predicates is not None])
        sampled = np.flatnonzero(predicates >= 0)
        targets = Targets(self._labels(samples), self._tensor(sampled), self._tensor(predicates[sampled]))
        losses: dict[str, Tensor] = self.predictor(objects, targets).losses
        if class_logits is not None:
            losses["loss_roi_classifier"] = cross_entropy(class_logits, targets.labels)
        return losses

    def predict(self, samples: Sequence[Sample]) -> list[Prediction]:
        objects, _ = self._objects(samples)
        graph, output = objects.graph, self.predictor(objects)
        scores, labels = widen(output.object_logits).softmax(1)[:, 1:].max(1)
        pairs = torch.stack(graph.ends(graph.local, graph.local), 1)
        per_object = (x.cpu().split(graph.counts) for x in (labels + 1, scores))
        per_pair = (x.cpu().split(graph.pair_counts) for x in (pairs, widen(output.pair_logits).softmax(1)))
        return [
            Prediction(sample.scene.name, sample.scene.boxes, *(x.numpy() for x in arrays)).ranked()
            for sample, *arrays in zip(samples, *per_object, *per_pair)
        ]

    def _objects(self, samples: Sequence[Sample]) -> tuple[Objects, Tensor | None]:
        graph = Graph([len(s.boxes) for s in samples], self.device)
        boxes = self._tensor(np.concatenate([s.boxes for s in samples]))
        sizes = self._tensor(np.array([s.size for s in samples], np.float32))
        appearance, pixels, class_logits = boxes[:, :0], None, None
        if self.box_encoder or self.classifier_encoder:
            pyramid = FeaturePyramid.from_maps([[features] for features in self._maps(samples)], [self._scale])
        if self.box_encoder and self.union_encoder:
            appearance, pixels = self.box_encoder(pyramid, boxes, graph.image), self.union_encoder.pixels(pyramid)
        if self.classifier is None:
            class_probs = F.one_hot(self._labels(samples), self.num_objects).float()
        else:
            blank = boxes.new_zeros(len(boxes), self.classifier.in_features)
            seen = self.classifier_encoder(pyramid, boxes, graph.image) if self.classifier_encoder else blank
            class_logits = widen(self.classifier(seen))
            class_probs = class_logits.detach().softmax(1)
        return Objects(graph, boxes, sizes, appearance, class_probs, pixels), class_logits

    @torch.no_grad()
    def _maps(self, samples: Sequence[Sample]) -> list[Tensor]:
        """Each image's feature map, computed alone. Those that fit the budget are kept in main memory."""
        assert self.backbone is not None
        keys = [(s.scene.path, s.size, s.mirrored) for s in samples]
        new = {key: sample for key, sample in zip(keys, samples) if key not in self._cache}
        maps = {}
        with ThreadPoolExecutor() as pool:
            for key, image in zip(new, pool.map(_decode, new.values())):
                maps[key] = features = self.backbone(to_tensor(image)[None].to(self.device))[0][0]
                if features.nbytes <= self._cache_room:
                    self._cache[key] = features.cpu()
                    self._cache_room -= features.nbytes
        return [maps[key] if key in maps else self._cache[key].to(self.device) for key in keys]

    def _labels(self, samples: Sequence[Sample]) -> Tensor:
        return self._tensor(np.concatenate([s.scene.labels for s in samples]))

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)


def _decode(sample: Sample) -> Image.Image:
    image = load_image(sample.scene).resize(sample.size, Image.Resampling.BILINEAR)
    return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if sample.mirrored else image
