"""Faster ways to the same numbers. Modules keep their classes and weights; only their `forward` is exchanged."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from sgg_plugins.detectors.maps import Maps
from sgg_plugins.host.importing import host_module
from sgg_plugins.models.boxes import distinct_unions
from sgg_plugins.models.graph import Graph
from sgg_plugins.models.layers import in_chunks

# In each of the host's ResNet blocks, the convolutions and the frozen batch norms that follow them.
_FOLDED = {
    "StemWithFixedBatchNorm": [("conv1", "bn1")],
    "BottleneckWithFixedBatchNorm": [
        ("conv1", "bn1"),
        ("conv2", "bn2"),
        ("conv3", "bn3"),
        ("downsample.0", "downsample.1"),
    ],
}


class Levels(tuple):
    """A batch's maps as the host's modules take them, with their `Maps`, so that all poolers share a pyramid."""

    maps: Maps

    @classmethod
    def of(cls, maps: Maps) -> "Levels":
        levels = cls(maps.batched)
        levels.maps = maps
        return levels


def accelerate(model: nn.Module) -> None:
    """Only modules of exactly the host's classes are touched, so a subclass keeps its own `forward`."""
    resnet, layers = host_module("modeling.backbone.resnet"), host_module("layers")
    extractors = host_module("modeling.roi_heads.relation_head.roi_relation_feature_extractors")
    for module in model.modules():
        name = type(module).__name__
        if type(module) is host_module("modeling.poolers").Pooler:
            _exchange(module, _pool)
        elif type(module) is extractors.RelationFeatureExtractor:
            _exchange(module, _unions_in_chunks)
        elif name in _FOLDED and type(module) is getattr(resnet, name):
            parts = dict(module.named_modules())
            for convolution, norm in ((parts.get(a), parts.get(b)) for a, b in _FOLDED[name]):
                if (
                    convolution
                    and norm
                    and (type(convolution), type(norm)) == (layers.Conv2d, layers.FrozenBatchNorm2d)
                ):
                    _exchange(convolution, partial(_convolve_and_normalise, norm=norm))
                    _exchange(norm, nn.Identity.forward)


def _exchange(module: nn.Module, forward: Callable[..., Any]) -> None:
    module.forward = partial(forward, module)  # type: ignore[method-assign]


def _convolve_and_normalise(conv: nn.Conv2d, x: Tensor, norm: Any) -> Tensor:
    """Scaling the weights instead of the output saves two passes over each feature map."""
    scale = norm.weight * norm.running_var.rsqrt()
    bias = norm.bias + (-norm.running_mean if conv.bias is None else conv.bias - norm.running_mean) * scale
    return F.conv2d(
        x, conv.weight * scale.view(-1, 1, 1, 1), bias, conv.stride, conv.padding, conv.dilation, conv.groups
    )


def _pool(pooler: Any, maps: Sequence[Tensor], boxes: list[Any]) -> Tensor:
    """Pools, and merges the levels of, each distinct union box once."""
    scales = tuple(level.spatial_scale for level in pooler.poolers)
    if not (isinstance(maps, Levels) and maps.maps.scales == scales):  # A predictor pools maps of its own.
        return type(pooler).forward(pooler, maps, boxes)
    pyramid = maps.maps.pyramid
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


def _unions_in_chunks(extractor: Any, maps: Sequence[Tensor], proposals: list[Any], pair_lists: list[Tensor]) -> Any:
    """Test one image's pairs a few hundred at a time, those with the same union together.

    Training takes them all at once, since the masks' batch normalisation must see the whole batch.
    """
    stock = partial(type(extractor).forward, extractor, maps, proposals)
    size = 512 if maps[0].is_cpu else 2048
    if extractor.training or extractor.separate_spatial or len(proposals) > 1 or len(pair_lists[0]) <= size:
        return stock(pair_lists)
    boxes, pairs = proposals[0].bbox, pair_lists[0]
    order = distinct_unions(boxes, Graph([len(boxes)], boxes.device), *pairs.unbind(1))[2].argsort()
    features = boxes.new_empty(len(pairs), extractor.out_channels)
    for rows in order.split(size):
        features[rows] = stock([pairs[rows]]).to(features)
    return features
