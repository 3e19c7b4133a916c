"""Appearance features of regions: pooling, then fc6 and fc7."""

from collections import OrderedDict
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sgg_plugins.models.interface import Pixels
from sgg_plugins.models.layers import in_chunks
from sgg_plugins.models.pooling import FeaturePyramid


class RegionEncoder(nn.Module):
    """Boxes [R, 4] to features [R, width].

    With `levels` > 1 each box is pooled from every level and a 3×3 convolution merges them, as the host's
    POOLING_ALL_LEVELS does. The name `feature_extractor` is where the host copies its detector's fc6 and fc7.
    """

    def __init__(self, channels: int, width: int, resolution: int, samples: int, levels: int = 1) -> None:
        super().__init__()
        self.resolution, self.samples = resolution, samples
        self.merge_levels = nn.Conv2d(channels * levels, channels, 3, padding=1) if levels > 1 else None
        fc6, fc7 = nn.Linear(channels * resolution**2, width), nn.Linear(width, width)
        self.feature_extractor = nn.Sequential(OrderedDict(fc6=fc6, relu6=nn.ReLU(), fc7=fc7, relu7=nn.ReLU()))
        for layer in (self.merge_levels, fc6, fc7):
            if layer is not None and layer.bias is not None:
                nn.init.kaiming_uniform_(layer.weight, a=1)
                nn.init.zeros_(layer.bias)

    def forward(self, pyramid: FeaturePyramid, boxes: Tensor, image: Tensor) -> Tensor:
        def pool(boxes: Tensor, image: Tensor) -> Tensor:
            pooled = pyramid.pool(boxes, image, self.resolution, self.samples, self.merge_levels is not None)
            return (pooled if self.merge_levels is None else F.relu(self.merge_levels(pooled))).flatten(1)

        def encode(boxes: Tensor, image: Tensor) -> Tensor:
            # On the CPU, small chunks reuse memory that is already mapped.
            return self.feature_extractor(in_chunks(pool, boxes, image, size=128 if boxes.is_cpu else 1024))

        return in_chunks(encode, boxes, image, size=8192 if torch.is_grad_enabled() else 1024)

    def pixels(self, pyramid: FeaturePyramid) -> Pixels:
        return Pixels(pyramid, partial(self, pyramid))
