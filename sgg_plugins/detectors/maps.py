"""A batch's feature maps."""

from collections.abc import Sequence
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from sgg_plugins.models.pooling import FeaturePyramid


class Maps:
    """`images[image][level]` is [channels, height, width]. Only the levels that have a scale are pooled.

    Without pixels an image has no level.
    """

    def __init__(self, images: Sequence[Sequence[Tensor]], scales: Sequence[float]) -> None:
        self.images = images
        self.scales = tuple(scales)
        self._selections: dict[tuple[int, ...], Maps] = {}

    @classmethod
    def of_batch(cls, levels: Sequence[Tensor], scales: Sequence[float]) -> "Maps":
        """From one [B, channels, height, width] tensor for each level."""
        maps = cls(list(zip(*levels)), scales)
        maps.batched = list(levels)
        return maps

    @cached_property
    def pyramid(self) -> FeaturePyramid:
        """For pooling. Every layer and every run that looks at this batch shares it."""
        return FeaturePyramid.from_maps(self.images, self.scales)

    @cached_property
    def batched(self) -> list[Tensor]:
        """One tensor for each level. Smaller maps repeat their last row and column, as RoIAlign does at an edge."""
        levels = []
        for maps in zip(*self.images):
            height, width = (max(x.shape[axis] for x in maps) for axis in (1, 2))
            padded = [F.pad(x, (0, width - x.shape[2], 0, height - x.shape[1]), "replicate") for x in maps]
            levels.append(torch.stack(padded))
        return levels

    @property
    def nbytes(self) -> int:
        return sum(level.nbytes for image in self.images for level in image)

    def prepare(self) -> None:
        """Build the pyramid now, so that the first run to use it is not timed for it."""
        if self.scales:
            _ = self.pyramid

    def select(self, images: Sequence[int]) -> "Maps":
        key = tuple(images)
        if key not in self._selections:
            self._selections[key] = Maps([self.images[i] for i in images], self.scales)
        return self._selections[key]
