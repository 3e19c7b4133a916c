"""Faster ways to the same numbers. Modules keep their classes and weights; only their `forward` is exchanged."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import torch.nn.functional as F
from maskrcnn_benchmark.layers import FrozenBatchNorm2d
from maskrcnn_benchmark.modeling.poolers import Pooler
from maskrcnn_benchmark.modeling.roi_heads.relation_head.roi_relation_feature_extractors import RelationFeatureExtractor
from maskrcnn_benchmark.structures.bounding_box import BoxList
from torch import Tensor, nn

from sgg_plugins.models.boxes import distinct_unions
from sgg_plugins.models.graph import Graph
from sgg_plugins.models.layers import Linear, in_chunks
from sgg_plugins.models.pooling import FeaturePyramid


class Maps(tuple):
    """A batch's feature maps, which remember their pyramid so that every pooler shares it."""

    pyramid: FeaturePyramid | None = None


def pyramid_of(maps: Sequence[Tensor], scales: Sequence[float]) -> FeaturePyramid:
    maps = maps if isinstance(maps, Maps) else Maps(maps)
    if maps.pyramid is None:
        maps.pyramid = FeaturePyramid.from_maps(list(zip(*maps)), scales)
    return maps.pyramid


def accelerate(model: nn.Module) -> None:
    for module in model.modules():
        if type(module) is nn.Linear:
            _exchange(module, Linear.forward)
        elif isinstance(module, Pooler):
            _exchange(module, _pool)
        elif isinstance(module, RelationFeatureExtractor):
            _exchange(module, _unions_in_chunks)
        for convolution, norm in pairwise(module.children()):
            if isinstance(convolution, nn.Conv2d) and isinstance(norm, FrozenBatchNorm2d):
                _exchange(convolution, partial(_convolve_and_normalise, norm=norm))
                _exchange(norm, nn.Identity.forward)


def _exchange(module: nn.Module, forward: Callable[..., Any]) -> None:
    module.forward = partial(forward, module)  # type: ignore[method-assign]


def _convolve_and_normalise(conv: nn.Conv2d, x: Tensor, norm: FrozenBatchNorm2d) -> Tensor:
    """Scaling the weights instead of the output saves two passes over each feature map."""
    scale = norm.weight * norm.running_var.rsqrt()
    bias = norm.bias + (-norm.running_mean if conv.bias is None else conv.bias - norm.running_mean) * scale
    return F.conv2d(
        x, conv.weight * scale.view(-1, 1, 1, 1), bias, conv.stride, conv.padding, conv.dilation, conv.groups
    )


def _pool(pooler: Pooler, maps: Sequence[Tensor], boxes: list[BoxList]) -> Tensor:
    """Pools, and merges the levels of, each distinct union box once."""
    pyramid = pyramid_of(maps, [level.spatial_scale for level in pooler.poolers])
    all_levels = pooler.cat_all_levels and len(pooler.poolers) > 1

    def pool(rois: Tensor) -> Tensor:
        size, samples = pooler.output_size[0], pooler.poolers[0].sampling_ratio
        pooled = pyramid.pool(rois[:, 1:], rois[:, 0].long(), size, samples, all_levels)
        return (pooler.reduce_channel(pooled) if all_levels else pooled).contiguous()

    rois = pooler.convert_to_roi_format(boxes)
    if not all_levels:
        return in_chunks(pool, rois, size=1024)
    distinct, inverse = rois.unique(dim=0, return_inverse=True)
    return in_chunks(pool, distinct, size=128 if rois.is_cpu else 1024).index_select(0, inverse)


def _unions_in_chunks(
    extractor: RelationFeatureExtractor, maps: Sequence[Tensor], proposals: list[BoxList], pair_lists: list[Tensor]
) -> Any:
    """Test one image's pairs a few hundred at a time, those with the same union together.

    Training takes them all at once, since the masks' batch normalisation must see the whole batch.
    """
    stock = partial(RelationFeatureExtractor.forward, extractor, maps, proposals)
    size = 512 if maps[0].is_cpu else 2048
    if extractor.training or extractor.separate_spatial or len(proposals) > 1 or len(pair_lists[0]) <= size:
        return stock(pair_lists)
    boxes, pairs = proposals[0].bbox, pair_lists[0]
    order = distinct_unions(boxes, Graph([len(boxes)], boxes.device), *pairs.unbind(1))[2].argsort()
    features = boxes.new_empty(len(pairs), extractor.out_channels)
    for rows in order.split(size):
        features[rows] = stock([pairs[rows]]).to(features)
    return features
