"""RoIAlign over a feature pyramid, as one weighted look-up."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from sgg_plugins.models.boxes import sides
from sgg_plugins.models.layers import widen


@dataclass(frozen=True)
class FeaturePyramid:
    """Every feature vector of every level of every image, as the rows of one table.

    A pooled bin is a weighted sum of rows, which `embedding_bag` computes on all cores. The values are those of
    torchvision's `roi_align` with `aligned=False`, to rounding. Images may differ in size.
    """

    table: Tensor  # [cells, channels]
    layout: Tensor  # [B, levels, 3]: first row, height, width
    scales: tuple[float, ...]

    @classmethod
    def from_maps(cls, maps: Sequence[Sequence[Tensor]], scales: Sequence[float]) -> "FeaturePyramid":
        """`maps[image][level]` is [channels, height, width]. Levels beyond `scales` are left out."""
        flat = [level for image in maps for level in image[: len(scales)]]
        vectors = [level.flatten(1).T for level in flat]
        table, row = widen(flat[0].new_empty(0)).new_empty(sum(map(len, vectors)), len(flat[0])), 0
        for part in vectors:  # Several times as fast as torch.cat on transposed parts.
            table[row : row + len(part)] = part
            row += len(part)
        shapes = torch.tensor([level.shape[1:] for level in flat], device=table.device)
        cells = shapes.prod(1, keepdim=True)
        layout = torch.cat([cells.cumsum(0) - cells, shapes], 1)
        return cls(table, layout.view(len(maps), len(scales), 3), tuple(scales))

    def map(self, function: Callable[[Tensor], Tensor]) -> "FeaturePyramid":
        """Apply a function to each feature vector, such as a reduction of its channels."""
        return replace(self, table=widen(function(self.table)))

    def pool(self, boxes: Tensor, image: Tensor, size: int, samples: int, all_levels: bool = False) -> Tensor:
        """[R, channels, size, size] from each box's own FPN level, or with all levels' channels side by side."""
        if all_levels:
            levels = torch.arange(len(self.scales), device=boxes.device).expand(len(boxes), -1)
        else:
            levels = self._own_level(boxes)[:, None]
        first, height, width = self.layout[image[:, None], levels].unbind(-1)  # [R, L]
        scaled = boxes[:, None] * boxes.new_tensor(self.scales)[levels][..., None]
        x, weight_x = _taps(scaled[..., 0], scaled[..., 2], width, size, samples)
        y, weight_y = _taps(scaled[..., 1], scaled[..., 3], height, size, samples)
        y = first[:, None, :, None] + y * width[:, None, :, None]
        # [R, bin row, bin column, L, row tap, column tap]
        index = y[:, :, None, :, :, None] + x[:, None, :, :, None, :]
        weight = weight_y[:, :, None, :, :, None] * weight_x[:, None, :, :, None, :]
        taps = (2 * samples) ** 2
        pooled = F.embedding_bag(
            index.reshape(-1, taps), self.table, per_sample_weights=weight.reshape(-1, taps).to(self.table), mode="sum"
        )
        return pooled.view(len(boxes), size, size, levels.shape[1] * self.table.shape[1]).permute(0, 3, 1, 2)

    def _own_level(self, boxes: Tensor) -> Tensor:
        """Eq. 1 of the FPN paper."""
        finest = -round(math.log2(self.scales[0]))
        level = (4 + torch.log2(sides(boxes).prod(1).sqrt() / 224 + 1e-6)).floor()
        return (level.long() - finest).clamp(0, len(self.scales) - 1)


def _taps(start: Tensor, stop: Tensor, extent: Tensor, size: int, samples: int) -> tuple[Tensor, Tensor]:
    """Cells and bilinear weights along one axis, both [R, size, L, 2 × samples]."""
    steps = torch.arange(size * samples, device=start.device, dtype=start.dtype).view(size, 1, samples) + 0.5
    start, stop, extent = (x[:, None, :, None] for x in (start, stop, extent))
    at = start + steps * ((stop - start).clamp(min=1) / (size * samples))
    inside = (at >= -1) & (at <= extent)
    at = at.nan_to_num().clamp(min=0).minimum(extent - 1)  # A NaN box must not become a wild index.
    low = at.long()
    above = at - low
    cells = torch.cat([low, (low + 1).minimum(extent - 1)], -1)
    return cells, torch.cat([(1 - above) * inside, above * inside], -1) / samples
