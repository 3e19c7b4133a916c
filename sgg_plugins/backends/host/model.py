"""The host's Faster R-CNN and relation head, driven so that nothing is computed and thrown away."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from maskrcnn_benchmark.modeling.backbone import build_backbone as build_host_backbone
from maskrcnn_benchmark.modeling.roi_heads.roi_heads import build_roi_heads
from maskrcnn_benchmark.modeling.rpn.rpn import build_rpn
from maskrcnn_benchmark.structures.bounding_box import BoxList
from maskrcnn_benchmark.structures.image_list import to_image_list
from torch import Tensor, nn
from yacs.config import CfgNode

from sgg_plugins.backends.backbones import build_backbone
from sgg_plugins.backends.base import SceneModel
from sgg_plugins.backends.host.adapter import PluginPredictor
from sgg_plugins.backends.host.datasets import Sample
from sgg_plugins.backends.host.precision import guard_precision
from sgg_plugins.backends.host.registry import using_statistics
from sgg_plugins.backends.host.speed import Maps, accelerate
from sgg_plugins.backends.weights import check_weights
from sgg_plugins.config import derived
from sgg_plugins.data.statistics import Statistics
from sgg_plugins.models.losses import cross_entropy
from sgg_plugins.structures import Prediction

_BLANK_CHANNELS = 16  # The host's predictors need a feature map, and size their mask network by it.
_DETECTOR = ("backbone.", "rpn.", "roi_heads.box.")
_BOX_LAYERS = "roi_heads.box.feature_extractor."
_COPIES = ("roi_heads.relation.box_feature_extractor.", "roi_heads.relation.union_feature_extractor.feature_extractor.")


class HostModel(SceneModel):
    """Has the weight names of the host's GeneralizedRCNN, so the host's checkpoints load."""

    def __init__(self, cfg: CfgNode, statistics: Statistics, pretrained: bool) -> None:
        super().__init__()
        self.mode, self.has_detector = derived.mode(cfg), derived.needs_detector(cfg)
        self.cfg = cfg = cfg.clone()
        cfg.defrost()
        cfg.MODEL.ROI_BOX_HEAD.NUM_CLASSES = len(statistics.vocabulary.objects)
        cfg.MODEL.ROI_RELATION_HEAD.NUM_CLASSES = len(statistics.vocabulary.predicates)
        if not pretrained:
            cfg.MODEL.ROI_RELATION_HEAD.WORD_VECTORS = "learned"

        self.backbone: Any = build_host_backbone(cfg) if self.has_detector else build_backbone(cfg, pretrained)
        channels = _BLANK_CHANNELS if self.backbone is None else self.backbone.out_channels
        cfg.MODEL.RESNETS.BACKBONE_OUT_CHANNELS = channels
        self.rpn: Any = build_rpn(cfg, channels) if self.has_detector else None
        with using_statistics(cfg, statistics):
            self.roi_heads = build_roi_heads(cfg, channels)
        self._drop_and_freeze()
        accelerate(self)
        guard_precision(self)

    def _drop_and_freeze(self) -> None:
        """Frozen parts stay in training mode, in which the RPN adds the true boxes to its proposals."""
        relation = self.roi_heads.relation
        if isinstance(predictor := relation.predictor, PluginPredictor):
            if not (predictor.has_pixels and predictor.model.uses_pixels):
                relation.box_feature_extractor, relation.union_feature_extractor = _Nothing(), _Nothing()
            if not any(parameter.requires_grad for parameter in predictor.parameters()):
                relation.requires_grad_(False)
        if self.has_detector:
            self.detector_copies = _COPIES
            for part in (self.backbone, self.rpn, self.roi_heads.box):
                part.requires_grad_(False)
        elif self.mode == "predcls":
            del self.roi_heads["box"]
        else:  # The box head is trained along as a RoI classifier.
            self.roi_heads.box.predictor.bbox_pred.requires_grad_(False)

    def load_detector(self, weights: dict[str, Tensor], source: str) -> None:
        own = self.state_dict()
        detector = {key: value for key, value in weights.items() if key.startswith(_DETECTOR)}
        remedy = "Use a detector trained on this data set's classes, with this backbone."
        check_weights({key: own[key] for key in own if key.startswith(_DETECTOR)}, detector, source, remedy)
        copies = {
            key.replace(_BOX_LAYERS, copy): value
            for copy in _COPIES
            for key, value in detector.items()
            if key.startswith(_BOX_LAYERS)
        }
        self.load_state_dict(detector | copies, strict=False)

    def forward(self, samples: Sequence[Sample]) -> dict[str, Tensor]:
        targets = [sample.target.to(self.device) for sample in samples]
        maps, proposals, losses = self._propose(samples, targets)
        paired = [index for index, found in enumerate(proposals) if len(found) > 1]
        if not paired:
            return losses
        if len(paired) < len(proposals):
            maps = Maps(level[paired] for level in maps)
        return losses | self.roi_heads.relation(maps, [proposals[i] for i in paired], [targets[i] for i in paired])[2]

    def predict(self, samples: Sequence[Sample]) -> list[Prediction]:
        """One image at a time, since padding it to a batch would change its features."""
        return [self._predict(sample) for sample in samples]

    def _predict(self, sample: Sample) -> Prediction:
        scene, target = sample.scene, sample.target.to(self.device)
        if self.mode == "sgdet":  # The host wants something to match its proposals with.
            target = BoxList(target.bbox.new_zeros(1, 4), target.size)
        if self.mode != "predcls":  # No predictor can read the answer.
            for field, shape in (("labels", ()), ("attributes", (1,))):
                target.add_field(field, target.bbox.new_zeros((len(target), *shape), dtype=torch.long))
        if len(target):
            maps, proposals, _ = self._propose([sample], [target])
        if not (len(target) and len(proposals[0])):
            return Prediction.empty(scene.name, self.cfg.MODEL.ROI_RELATION_HEAD.NUM_CLASSES)
        (result,) = self.roi_heads.relation(maps, proposals)[1]
        prediction = prediction_of(result, scene.name, scene.size, None if self.mode == "sgdet" else scene.boxes)
        return prediction.take(np.flatnonzero(prediction.pairs[:, 0] != prediction.pairs[:, 1]))

    def _propose(self, samples: Sequence[Sample], targets: list[BoxList]) -> tuple[Maps, list[BoxList], dict]:
        """Feature maps, the objects to relate, and the RoI classifier's loss if there is one."""
        with torch.no_grad():
            if self.backbone is None:
                maps = Maps([torch.zeros(len(samples), _BLANK_CHANNELS, 1, 1, device=self.device)])
            else:
                images = to_image_list([s.image for s in samples], self.cfg.DATALOADER.SIZE_DIVISIBILITY).to(
                    self.device
                )
                maps = Maps(self._features(images.tensors.contiguous(memory_format=torch.channels_last)))
            if self.mode == "predcls":
                return maps, [target.copy_with_fields(["labels", "attributes"]) for target in targets], {}
            if self.mode == "sgdet":
                return maps, self._detect(images, maps, targets), {}
        proposals = self.roi_heads.box(maps, None, targets)[1]
        if self.has_detector or not self.training:
            return maps, proposals, {}
        logits, labels = (torch.cat([p.get_field(f) for p in proposals]) for f in ("predict_logits", "labels"))
        for found in proposals:
            found.add_field("predict_logits", found.get_field("predict_logits").detach())
        return maps, proposals, {"loss_roi_classifier": cross_entropy(logits, labels)}

    def _features(self, images: Tensor) -> Sequence[Tensor]:
        if not images.is_cpu or len(images) == 1:
            return self.backbone(images)
        # The CPU is faster on one image at a time, whose maps stay closer to its caches.
        return [torch.cat(level) for level in zip(*map(self.backbone, images.split(1)))]

    def _detect(self, images: Any, maps: Maps, targets: list[BoxList]) -> list[BoxList]:
        objectness, offsets = self.rpn.head(maps)
        if not torch.stack([x.sum() for x in (*objectness, *offsets)]).isfinite().all():
            raise FloatingPointError("the detector's boxes are NaN or infinite")
        select = self.rpn.box_selector_train if self.training else self.rpn.box_selector_test
        proposals = select(self.rpn.anchor_generator(images, maps), objectness, offsets, targets)
        detections, limit = self.roi_heads.box(maps, proposals, targets)[1], self.cfg.MODEL.ROI_HEADS.DETECTIONS_PER_IMG
        # The host keeps every detection that ties with the last one.
        best = (d.get_field("pred_scores").argsort(descending=True, stable=True)[:limit] for d in detections)
        return [found[rows.sort().values] for found, rows in zip(detections, best)]


def prediction_of(result: BoxList, name: str, size: tuple[int, int], boxes: np.ndarray | None = None) -> Prediction:
    """The host's result for an image of the given original size. `boxes` replaces its own, which were scaled twice."""
    fields = (
        result.get_field(f).detach().cpu() for f in ("pred_labels", "pred_scores", "rel_pair_idxs", "pred_rel_scores")
    )
    arrays = (x.float().numpy() if x.is_floating_point() else x.long().numpy() for x in fields)
    return Prediction(name, result.resize(size).convert("xyxy").bbox.cpu().numpy() if boxes is None else boxes, *arrays)


class _Nothing(nn.Module):
    def forward(self, *_: Any) -> None:
        return None
