"""The complete directed graph of each image in a batch."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor


class Graph:
    """Index tensors for all ordered pairs, sorted by image, subject and object.

    Wide features stay flat, [O, D] or [M, D]. Narrow ones move to a padded layout when a batched product needs it.
    """

    def __init__(self, counts: Sequence[int], device: torch.device) -> None:
        self.counts = list(counts)
        self.size = max([1, *counts])
        sizes = torch.tensor(self.counts, dtype=torch.long, device=device)
        columns = torch.arange(self.size, device=device)
        self.present = columns < sizes[:, None]  # [B, N]
        self.image, self.local = self.present.nonzero(as_tuple=True)  # [O]
        self.neighbours = self.present[self.image] & (columns != self.local[:, None])  # [O, N]
        self.subject, column = self.neighbours.nonzero(as_tuple=True)  # [M]
        self.object = self.subject - self.local[self.subject] + column
        self._node_slot = self.image * self.size + self.local
        self._pair_slot = self.subject * self.size + column

    @property
    def pair_counts(self) -> list[int]:
        return [n * (n - 1) for n in self.counts]

    @cached_property
    def reverse(self) -> Tensor:
        """[M]: for pair (i, j), the index of (j, i)."""
        return self.pair_index(self.object, self.subject)

    def pair_index(self, subject: Tensor, object_: Tensor) -> Tensor:
        """The index of each pair of two different objects of one image."""
        degree = self.neighbours.sum(1)
        return (degree.cumsum(0) - degree)[subject] + self.local[object_] - (object_ > subject).long()

    def ends(self, subject_values: Tensor, object_values: Tensor) -> tuple[Tensor, Tensor]:
        """Gather two per-object tensors at each pair's subject and object."""
        return subject_values.index_select(0, self.subject), object_values.index_select(0, self.object)

    def pad(self, values: Tensor) -> Tensor:
        """[O, ...] to [B, N, ...], with zeros where an image has no object."""
        return _spread(values, self._node_slot, (len(self.counts), self.size))

    def unpad(self, values: Tensor) -> Tensor:
        return values.flatten(0, 1).index_select(0, self._node_slot)

    def rows(self, values: Tensor, fill: float = 0) -> Tensor:
        """[M, ...] to [O, N, ...]: entry (i, j) is the pair from object i to the j-th object of its image."""
        return _spread(values, self._pair_slot, (len(self.image), self.size), fill)

    def unrows(self, values: Tensor) -> Tensor:
        return values.flatten(0, 1).index_select(0, self._pair_slot)


def _spread(values: Tensor, slots: Tensor, shape: tuple[int, int], fill: float = 0) -> Tensor:
    padded = values.new_full((shape[0] * shape[1], *values.shape[1:]), fill)
    return padded.index_copy_(0, slots, values).unflatten(0, shape)
