"""The fusion function of Eq. 6."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from sgg_plugins.models.layers import widen
from sgg_plugins.models.routes import fast_routes_on


class Fusion(nn.Module):
    """x * y = ReLU(W_x x + W_y y) - (W_x x - W_y y)², row by row.

    With an index, an operand is mapped first and gathered afterwards, so that each distinct row is mapped once.
    """

    def __init__(self, x_dim: int, y_dim: int, width: int) -> None:
        super().__init__()
        self.x = nn.Linear(x_dim, width)
        self.y = nn.Linear(y_dim, width)

    def forward(self, x: Tensor, y: Tensor, x_index: Tensor | None = None, y_index: Tensor | None = None) -> Tensor:
        x = self.x(x)
        y = self.y(y)
        if x_index is not None:
            x = x.index_select(0, x_index)
        if y_index is not None:
            y = y.index_select(0, y_index)
        return fuse(x, y)


def fuse(x: Tensor, y: Tensor) -> Tensor:
    """The fusion of two operands of one shape that are already mapped. The square would overflow in float16."""
    x = widen(x)
    y = widen(y)
    if fast_routes_on():  # To try another formula, remove this short cut.
        return _FastFusion.apply(x, y)
    return F.relu(x + y) - (x - y) ** 2


class _FastFusion(torch.autograd.Function):
    """The same, with the gradient written out: three operators where autograd takes eight."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor) -> Tensor:
        total = (x + y).relu_()
        difference = x - y
        ctx.save_for_backward(total, difference)
        return total.addcmul(difference, difference, value=-1)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        total, difference = ctx.saved_tensors
        through_relu = torch.ops.aten.threshold_backward(gradient, total, 0)
        of_x = through_relu.addcmul(gradient, difference, value=-2)
        of_y = through_relu.addcmul_(gradient, difference, value=2)
        return of_x, of_y
