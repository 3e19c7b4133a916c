"""Faster ways to the same numbers on a CPU. No model needs them: each has a plain form, which a GPU always takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sgg_plugins.models.layers import widen
from sgg_plugins.models.routes import fast_routes_on

_LARGE_WEIGHT = 1 << 20


def applies_to(x: Tensor) -> bool:
    return x.is_cpu and fast_routes_on()


def use_fast_linear_layers(model: nn.Module) -> None:
    """Make every `nn.Linear` of the model call `linear`. Subclasses, which may compute something else, are left alone."""
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = FastLinear


class FastLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, with large float32 products on the CPU sent through oneDNN's convolution.

    That is up to three times as fast as the BLAS route on AMD processors. The larger operand plays the
    channels-last image, so that only the smaller one is repacked.
    """
    large = x.ndim == 2 and len(x) > 1 and weight.numel() >= _LARGE_WEIGHT
    if not (large and applies_to(x) and x.dtype == torch.float32) or torch.is_autocast_enabled("cpu"):
        return F.linear(x, weight, bias)
    y = _convolved(x, weight) if len(x) > len(weight) else _convolved(weight, x).T.contiguous()
    return y if bias is None else y + bias


def _convolved(image: Tensor, kernel: Tensor) -> Tensor:
    """image @ kernelᵀ. Dilating a 1×1 kernel changes nothing, but makes PyTorch choose oneDNN on one thread too."""
    product = F.conv2d(image[None, :, None].permute(0, 3, 1, 2), kernel[:, :, None, None], dilation=(1, 2))
    return product.permute(0, 2, 3, 1).flatten(0, 2)


@dataclass(frozen=True)
class LookUpTable:
    """RoIAlign as one weighted look-up, in place of `pooling.StackedMaps`.

    Every feature vector of every level of every image is a row of one table. A pooled bin is a weighted sum of rows,
    which `embedding_bag` computes on all cores.
    """

    table: Tensor  # [cells, channels]
    layout: Tensor  # [B, levels, 3]: the first row, height and width of each map
    scales: tuple[float, ...]

    @classmethod
    def of(cls, maps: Sequence[Sequence[Tensor]], scales: tuple[float, ...]) -> "LookUpTable":
        flat = [level for image in maps for level in image]
        layout = []
        rows = 0
        for level in flat:
            _, height, width = level.shape
            layout.append([rows, height, width])
            rows += height * width
        table = widen(flat[0].new_empty(0)).new_empty(rows, len(flat[0]))
        for level, (first, height, width) in zip(flat, layout):  # Faster than torch.cat on transposed parts.
            table[first : first + height * width] = level.flatten(1).T
        return cls(table, torch.tensor(layout).view(len(maps), len(scales), 3), scales)

    def map(self, function: Callable[[Tensor], Tensor]) -> "LookUpTable":
        return replace(self, table=widen(function(self.table)))

    def pool(self, boxes: Tensor, image: Tensor, level: Tensor | None, size: int, samples: int) -> Tensor:
        if level is None:
            levels = torch.arange(len(self.scales)).expand(len(boxes), -1)
        else:
            levels = level[:, None]
        first, height, width = self.layout[image[:, None], levels].unbind(-1)  # [R, levels]
        scaled = boxes[:, None] * boxes.new_tensor(self.scales)[levels][..., None]
        x, weight_x = _taps(scaled[..., 0], scaled[..., 2], width, size, samples)
        y, weight_y = _taps(scaled[..., 1], scaled[..., 3], height, size, samples)
        y = first[:, None, :, None] + y * width[:, None, :, None]
        # [R, bin row, bin column, levels, row tap, column tap]
        index = y[:, :, None, :, :, None] + x[:, None, :, :, None, :]
        weight = weight_y[:, :, None, :, :, None] * weight_x[:, None, :, :, None, :]
        taps = (2 * samples) ** 2
        pooled = F.embedding_bag(
            index.reshape(-1, taps), self.table, per_sample_weights=weight.reshape(-1, taps).to(self.table), mode="sum"
        )
        return pooled.view(len(boxes), size, size, levels.shape[1] * self.table.shape[1]).permute(0, 3, 1, 2)


def _taps(start: Tensor, stop: Tensor, extent: Tensor, size: int, samples: int) -> tuple[Tensor, Tensor]:
    """Cells and bilinear weights along one axis, both [R, size, levels, 2 × samples]."""
    steps = torch.arange(0.5, size * samples, dtype=start.dtype).view(size, 1, samples)
    start, stop, extent = (x[:, None, :, None] for x in (start, stop, extent))
    at = start + steps * ((stop - start).clamp(min=1) / (size * samples))
    inside = (at >= -1) & (at <= extent)
    at = at.clamp(min=0).minimum(extent - 1)
    low = at.long()
    above = at - low
    cells = torch.cat([low, (low + 1).minimum(extent - 1)], -1)
    return cells, torch.cat([(1 - above) * inside, above * inside], -1) / samples
