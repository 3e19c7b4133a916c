"""Makes any of the plugin's models a predictor of the host."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from maskrcnn_benchmark.modeling.roi_heads.relation_head.utils_relation import obj_prediction_nms
from maskrcnn_benchmark.structures.bounding_box import BoxList
from torch import Tensor, nn
from yacs.config import CfgNode

from sgg_plugins.backends.host.speed import pyramid_of
from sgg_plugins.backends.predictors import build_predictor
from sgg_plugins.config import derived
from sgg_plugins.data.statistics import Statistics
from sgg_plugins.errors import UserError
from sgg_plugins.models.graph import Graph
from sgg_plugins.models.interface import Objects, Pixels, Targets, best_foreground
from sgg_plugins.models.layers import widen
from sgg_plugins.models.regions import RegionEncoder


class RegionExtractor(RegionEncoder):
    """Stands where the host pools union boxes, and hands the predictor a way to pool any region instead."""

    def __init__(self, cfg: CfgNode, in_channels: int) -> None:
        box = cfg.MODEL.ROI_BOX_HEAD
        levels = len(box.POOLER_SCALES) if cfg.MODEL.ROI_RELATION_HEAD.POOLING_ALL_LEVELS else 1
        super().__init__(in_channels, box.MLP_HEAD_DIM, box.POOLER_RESOLUTION, box.POOLER_SAMPLING_RATIO, levels)
        self.scales = box.POOLER_SCALES

    def forward(self, maps: Sequence[Tensor], *_: Any) -> Pixels:  # type: ignore[override]
        pyramid = pyramid_of(maps, self.scales)
        return Pixels(pyramid, partial(super().forward, pyramid))


class PluginPredictor(nn.Module):
    """The model runs on all ordered pairs. The host's sampled pairs only choose the rows of the loss and the output."""

    def __init__(self, cfg: CfgNode, statistics: Statistics, glove: str | None) -> None:
        super().__init__()
        head, vocabulary = cfg.MODEL.ROI_RELATION_HEAD, statistics.vocabulary
        if cfg.MODEL.ATTRIBUTE_ON or not head.PREDICT_USE_VISION:
            raise UserError(f"{head.PREDICTOR} needs MODEL.ATTRIBUTE_ON False and PREDICT_USE_VISION True.")
        counts = len(vocabulary.objects), len(vocabulary.predicates)
        if counts != (cfg.MODEL.ROI_BOX_HEAD.NUM_CLASSES, head.NUM_CLASSES):
            raise UserError(f"For this data set, NUM_CLASSES of ROI_BOX_HEAD and ROI_RELATION_HEAD must be {counts}.")
        self.mode, self.num_objects = derived.mode(cfg), counts[0]
        self.late_nms = cfg.TEST.RELATION.LATER_NMS_PREDICTION_THRES
        self.has_pixels = derived.has_pixels(cfg)
        vgg = cfg.MODEL.BACKBONE.CONV_BODY == "VGG-16"
        channels = cfg.MODEL.VGG.VGG16_OUT_CHANNELS if vgg else cfg.MODEL.RESNETS.BACKBONE_OUT_CHANNELS
        self.model = build_predictor(cfg, statistics, channels, glove)

    def forward(
        self,
        proposals: list[BoxList],
        rel_pair_idxs: list[Tensor],
        rel_labels: list[Tensor] | None,
        rel_binarys: list[Tensor] | None,
        roi_features: Tensor | None,
        union_features: Pixels | None,
        logger: Any = None,
    ) -> tuple[Sequence[Tensor], Sequence[Tensor], dict[str, Tensor]]:
        objects = self._objects(proposals, roi_features, union_features)
        graph, first, shifted = objects.graph, 0, []
        for count, pairs in zip(graph.counts, rel_pair_idxs):
            shifted.append(pairs + first)
            first += count
        subject, object_ = torch.cat(shifted).unbind(1)
        real = (subject != object_).nonzero()[:, 0]  # not the host's (0, 0) placeholder, nor a self-relation
        rows = graph.pair_index(subject[real], object_[real])

        targets = None
        if rel_labels is not None:
            targets = Targets(_field(proposals, "labels").long(), rows, torch.cat(rel_labels).long()[real])
        output = self.model(objects, targets)
        pair_logits = output.pair_logits.new_zeros(len(subject), output.pair_logits.shape[1])
        pair_logits = pair_logits.index_copy(0, real, output.pair_logits.index_select(0, rows))
        return (
            output.object_logits.split(graph.counts),
            pair_logits.split([len(p) for p in rel_pair_idxs]),
            output.losses,
        )

    def _objects(self, proposals: list[BoxList], appearance: Tensor | None, pixels: Pixels | None) -> Objects:
        boxes = torch.cat([p.bbox for p in proposals])
        graph = Graph([len(p) for p in proposals], boxes.device)
        if self.mode == "predcls":  # In the other modes `labels` is the truth that is being asked for.
            class_probs = F.one_hot(_field(proposals, "labels").long(), self.num_objects).float()
        else:
            class_probs = widen(_field(proposals, "predict_logits").detach()).softmax(1)

        def after_late_nms(logits: Tensor) -> Tensor:
            parts = zip(proposals, logits.split(graph.counts))
            return torch.cat([obj_prediction_nms(p.get_field("boxes_per_cls"), x, self.late_nms) for p, x in parts])

        if appearance is None or not self.has_pixels:
            appearance, pixels = boxes[:, :0], None
        sizes = boxes.new_tensor([p.size for p in proposals])
        decode = after_late_nms if self.mode == "sgdet" else best_foreground
        return Objects(graph, boxes, sizes, appearance, class_probs, pixels, decode)


def _field(proposals: list[BoxList], name: str) -> Tensor:
    return torch.cat([p.get_field(name) for p in proposals])
