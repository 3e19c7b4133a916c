"""A row-wise function over millions of rows, with the memory of one chunk."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from sgg_plugins.models.layers import in_chunks


def streamed(
    function: Callable[..., Tensor], rows: Sequence[Tensor], tables: Sequence[Tensor], module: nn.Module, size: int
) -> Tensor:
    """`function(*rows, *tables)`, for `size` rows at a time. The backward pass evaluates each chunk again.

    Gradients reach the rows, the tables and the module's parameters, so the function must read nothing else that needs
    one. It must draw no random numbers.

    `in_chunks` can recompute too, but it keeps an autograd graph for each chunk. Thousands of those scatter main memory
    so that gigabytes cannot be reused.
    """
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    result: Tensor = _Streamed.apply(function, size, len(rows), len(tables), *rows, *tables, *parameters)
    return result


class _Streamed(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, function: Callable[..., Tensor], size: int, row_count: int, table_count: int, *tensors: Tensor
    ) -> Tensor:
        arguments = tensors[: row_count + table_count]
        device = tensors[0].device.type
        enabled = torch.is_autocast_enabled(device)
        ctx.precision = torch.autocast(device, torch.get_autocast_dtype(device), enabled, cache_enabled=False)
        ctx.function = function
        ctx.size = size
        ctx.row_count = row_count
        ctx.parameters = tensors[len(arguments) :]
        ctx.save_for_backward(*arguments)
        with ctx.precision:
            return in_chunks(lambda *chunk: function(*chunk, *arguments[row_count:]), *arguments[:row_count], size=size)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        rows = ctx.saved_tensors[: ctx.row_count]
        tables = [_leaf(table) for table in ctx.saved_tensors[ctx.row_count :]]
        shared = [*tables, *ctx.parameters]
        of_rows = {place: torch.empty_like(row) for place, row in enumerate(rows) if row.is_floating_point()}
        totals: list[Tensor | None] = []
        for start in range(0, len(gradient), ctx.size):
            here = slice(start, start + ctx.size)
            chunk = [_leaf(row[here]) for row in rows]
            with torch.enable_grad(), ctx.precision:
                result = ctx.function(*chunk, *tables)
            inputs = [*(chunk[place] for place in of_rows), *shared]
            parts = torch.autograd.grad(result, inputs, gradient[here], allow_unused=True)
            for whole, part in zip(of_rows.values(), parts):
                whole[here] = part
            totals = _summed(totals, parts[len(of_rows) :])
        return None, None, None, None, *(of_rows.get(place) for place in range(len(rows))), *totals


def _summed(totals: Sequence[Tensor | None], parts: Sequence[Tensor | None]) -> list[Tensor | None]:
    """With one operator for all tensors. The parameters that the function does not use have None in both lists."""
    if not totals:
        return list(parts)
    sums = iter(torch._foreach_add([x for x in totals if x is not None], [x for x in parts if x is not None]))
    return [None if total is None else next(sums) for total in totals]


def _leaf(tensor: Tensor) -> Tensor:
    return tensor.detach().requires_grad_(tensor.is_floating_point())
