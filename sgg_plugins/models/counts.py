"""Tables over subject class, object class and predicate, which are stored sparsely."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from sgg_plugins.errors import UserError
from sgg_plugins.machine import available_memory

FLOOR = 1e-3  # The host adds this to every probability of its frequency table.


class SizedByTheData(nn.Module):
    """The length of a buffer named sparse_… depends on the data, so it takes that of the saved one."""

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        for name, buffer in list(self.named_buffers(recurse=False)):
            if name.startswith("sparse_") and prefix + name in state:
                setattr(self, name, buffer.new_empty(state[prefix + name].shape))
        super()._load_from_state_dict(state, prefix, *rest)


class SparseTable(SizedByTheData):
    """A [K, K, P] table in which every row is `default` [P], but for the listed cells.

    `sparse_keys` are the cells' positions in the flattened table, in ascending order.
    """

    sparse_keys: Tensor
    sparse_values: Tensor
    default: Tensor

    def __init__(self, num_objects: int, keys: Tensor, values: Tensor, default: Tensor) -> None:
        super().__init__()
        self.num_objects = num_objects
        self.register_buffer("sparse_keys", keys)
        self.register_buffer("sparse_values", values)
        self.register_buffer("default", default)

    def forward(self, subject_labels: Tensor, object_labels: Tensor) -> Tensor:
        """The rows [M, P] of the class pairs given as [M] and [M]."""
        width = len(self.default)
        if len(self.sparse_keys) == 0:
            return self.default.expand(len(subject_labels), width)
        first_cell = (subject_labels * self.num_objects + object_labels) * width
        cells = first_cell[:, None] + torch.arange(width, device=first_cell.device)
        place = torch.searchsorted(self.sparse_keys, cells).clamp(max=len(self.sparse_keys) - 1)
        return torch.where(self.sparse_keys[place] == cells, self.sparse_values[place], self.default)

    def dense(self) -> Tensor:
        """The whole table, if there is room to train it: beside its gradient, two moments and a copy."""
        shape = (self.num_objects, self.num_objects, len(self.default))
        needed = 5 * 4 * shape[0] * shape[1] * shape[2]
        if needed > available_memory() / 2:
            raise UserError(
                f"A dense frequency table of {' × '.join(map(str, shape))} classes needs {needed / 2**30:.0f} GB to "
                "train, which does not fit. Do without it: MODEL.ROI_RELATION_HEAD.PREDICT_USE_BIAS False. "
                "EXTRAS.LATE_FREQUENCY uses the same counts and needs no such table."
            )
        table = self.default.expand(shape).contiguous()
        table.view(-1)[self.sparse_keys] = self.sparse_values
        return table

    def leave_out_of_checkpoints(self) -> None:
        for name, buffer in list(self.named_buffers()):
            self.register_buffer(name, buffer, persistent=False)


@dataclass(frozen=True)
class ClassCounts:
    """How often the training set has each subject class, object class and predicate.

    As in the host, background counts every ordered pair, related or not, plus one. A pair of classes with any listed
    cell also has its background cell listed.
    """

    num_objects: int
    num_predicates: int
    keys: Tensor  # positions in the flattened [K, K, P] table, ascending
    values: Tensor

    def table(self) -> SparseTable:
        return SparseTable(self.num_objects, self.keys, self.values, self._unseen_row())

    def log_frequencies(self) -> SparseTable:
        """log(P(predicate | subject class, object class) + 0.001)."""
        _, row = (self.keys // self.num_predicates).unique_consecutive(return_inverse=True)
        totals = torch.zeros(len(row), dtype=torch.float64).index_add_(0, row, self.values.double())
        listed = (self.values / totals[row] + FLOOR).log()
        unseen = (self._unseen_row().double() + FLOOR).log()
        dtype = torch.get_default_dtype()
        return SparseTable(self.num_objects, self.keys, listed.to(dtype), unseen.to(dtype))

    def _unseen_row(self) -> Tensor:
        return (torch.arange(self.num_predicates) == 0).to(self.values.dtype)
