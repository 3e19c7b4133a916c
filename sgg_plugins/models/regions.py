"""Appearance features of regions: pooling, then fc6 and fc7."""

from collections import OrderedDict
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sgg_plugins.models import cpu_routes
from sgg_plugins.models.interface import Pixels
from sgg_plugins.models.layers import in_chunks
from sgg_plugins.models.pooling import FeaturePyramid

# Above this many regions, training does not keep their pooled maps, which take 200 kB each at the default widths.
_MANY_REGIONS = 4096


class RegionEncoder(nn.Module):
    """Boxes [R, 4] of images [R] to features [R, D]: ReLU(fc7(ReLU(fc6(pooled map)))).

    With `levels` > 1 each box is pooled from every level and a 3×3 convolution merges them, as the host's
    POOLING_ALL_LEVELS does. The name `feature_extractor` is where the host copies its detector's fc6 and fc7.
    """

    def __init__(self, channels: int, width: int, resolution: int, samples: int, levels: int = 1) -> None:
        super().__init__()
        self.resolution = resolution
        self.samples = samples
        self.merge_levels = nn.Conv2d(channels * levels, channels, 3, padding=1) if levels > 1 else None
        fc6 = nn.Linear(channels * resolution**2, width)
        fc7 = nn.Linear(width, width)
        self.feature_extractor = nn.Sequential(OrderedDict(fc6=fc6, relu6=nn.ReLU(), fc7=fc7, relu7=nn.ReLU()))
        for layer in (self.merge_levels, fc6, fc7):
            if layer is not None and layer.bias is not None:
                nn.init.kaiming_uniform_(layer.weight, a=1)
                nn.init.zeros_(layer.bias)

    def forward(self, pyramid: FeaturePyramid, boxes: Tensor, image: Tensor) -> Tensor:
        # The backward pass then pools again. It does not convolve again, since the convolution needs only its input.
        recompute = self.merge_levels is not None and len(boxes) > _MANY_REGIONS

        def encode(boxes: Tensor, image: Tensor) -> Tensor:
            size = cpu_routes.chunk_size(boxes, 128, 2048)
            maps = in_chunks(partial(self._pool, pyramid), boxes, image, size=size, recompute=recompute)
            if self.merge_levels is not None:
                maps = F.relu(maps, inplace=not maps.requires_grad)
            return self.feature_extractor(maps)

        return in_chunks(encode, boxes, image, size=_MANY_REGIONS if torch.is_grad_enabled() else 1024)

    def _pool(self, pyramid: FeaturePyramid, boxes: Tensor, image: Tensor) -> Tensor:
        """[R, C × resolution²]."""
        if self.merge_levels is None:
            return pyramid.pool(boxes, image, self.resolution, self.samples).flatten(1)
        pooled = pyramid.pool(boxes, image, self.resolution, self.samples, all_levels=True)
        return cpu_routes.convolve_regions(self.merge_levels, pooled).flatten(1)

    def pixels(self, pyramid: FeaturePyramid) -> Pixels:
        return Pixels(pyramid, partial(self, pyramid))
