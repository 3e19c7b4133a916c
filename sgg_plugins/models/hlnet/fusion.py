"""The fusion function of Eq. 6."""

import torch.nn.functional as F
from torch import Tensor, nn

from sgg_plugins.models.layers import widen


class Fusion(nn.Module):
    """x * y = ReLU(W_x x + W_y y) - (W_x x - W_y y)².

    With indices, x and y are mapped first and gathered afterwards, so each distinct row is mapped once.
    """

    def __init__(self, x_dim: int, y_dim: int, width: int) -> None:
        super().__init__()
        self.x, self.y = nn.Linear(x_dim, width), nn.Linear(y_dim, width)

    def forward(self, x: Tensor, y: Tensor, x_index: Tensor | None = None, y_index: Tensor | None = None) -> Tensor:
        x, y = self.x(x), self.y(y)
        return fuse(
            x if x_index is None else x.index_select(0, x_index), y if y_index is None else y.index_select(0, y_index)
        )


def fuse(x: Tensor, y: Tensor) -> Tensor:
    """The fusion of two operands that are already mapped. The square would overflow in float16."""
    x, y = widen(x), widen(y)
    difference = x - y
    return F.relu(x + y).addcmul(difference, difference, value=-1)
