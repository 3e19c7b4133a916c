"""The complete directed graph of each image in a batch."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor


class Graph:
    """Index tensors for all ordered pairs of different objects, sorted by image, subject and object.

    Features are flat: [O, D] for objects and [M, D] for pairs. The helpers move them to a padded layout where a
    softmax or a batched product needs one. Here are two images, with objects 0, 1, 2 and 3, 4:

    >>> graph = Graph([3, 2], torch.device("cpu"))
    >>> graph.image.tolist(), graph.local.tolist()
    ([0, 0, 0, 1, 1], [0, 1, 2, 0, 1])
    >>> graph.subject.tolist()
    [0, 0, 1, 1, 2, 2, 3, 4]
    >>> graph.object.tolist()
    [1, 2, 0, 2, 0, 1, 4, 3]
    >>> graph.reverse.tolist()
    [2, 4, 0, 5, 1, 3, 7, 6]

    `ends` takes values from objects to pairs, and `pad` gives each image a row:

    >>> x = torch.tensor([10, 20, 30, 40, 50])
    >>> of_subject, of_object = graph.ends(x, x)
    >>> pairs = of_subject + of_object // 10
    >>> pairs.tolist()
    [12, 13, 21, 23, 31, 32, 45, 54]
    >>> graph.pad(x).tolist()
    [[10, 20, 30], [40, 50, 0]]

    `rows` gives each subject a row, and `neighbours` says which of its entries are pairs:

    >>> graph.rows(pairs).tolist()
    [[0, 12, 13], [21, 0, 23], [31, 32, 0], [0, 45, 0], [54, 0, 0]]
    >>> graph.neighbours[3].tolist()
    [False, True, False]

    `incident` gives each object two rows, for the pairs that leave it and those that reach it:

    >>> graph.incident(pairs)[0].tolist()
    [[0, 12, 13], [0, 21, 31]]
    """

    counts: list[int]  # objects in each image
    size: int  # N
    image: Tensor  # [O]: each object's image
    local: Tensor  # [O]: its index within that image
    pairs: Tensor  # [M, 2]: each pair's subject and object, as indices into the O objects
    subject: Tensor  # [M]: the first column of `pairs`
    object: Tensor  # [M]: the second
    reverse: Tensor  # [M]: for pair (i, j), the index of (j, i)
    present: Tensor  # [B, N]: which entries of `pad` are objects
    neighbours: Tensor  # [O, N]: which entries of `rows` are pairs

    def __init__(self, counts: Sequence[int], device: torch.device) -> None:
        """The indices are worked out in main memory, so that nothing waits for the device."""
        self.counts = list(counts)
        self.size = size = max([1, *counts])
        self._needs_padding = any(count != size for count in counts)

        columns = np.arange(size)
        present = columns < np.array(self.counts, dtype=np.int64)[:, None]
        image, local = present.nonzero()
        neighbours = present[image] & (columns != local[:, None])
        subject, column = neighbours.nonzero()
        object_ = subject - local[subject] + column
        degree = neighbours.sum(1)
        first_pair = degree.cumsum() - degree
        reverse = first_pair[object_] + local[subject] - (subject > object_)

        self.present, self.neighbours = _send(device, present, neighbours)
        self.image, self.local, self._first_pair = _send(device, image, local, first_pair)
        self.subject, self.object, self.reverse, self.pairs = _send(
            device, subject, object_, reverse, np.stack([subject, object_], 1)
        )
        # Where each object or pair lies in the flattened results of `pad`, `rows` and `incident`.
        leaving = 2 * subject * size + column
        reaching = (2 * object_ + 1) * size + local[subject]
        self._pad_slots, self._row_slots, self._incident_slots = _send(
            device, image * size + local, subject * size + column, np.stack([leaving, reaching], 1).ravel()
        )

    @property
    def pair_counts(self) -> list[int]:
        return [n * (n - 1) for n in self.counts]

    @cached_property
    def others(self) -> Tensor:
        """[M, N]: for each pair, which objects of its image are neither its subject nor its object."""
        return self.neighbours[self.pairs].all(1)

    def pair_index(self, subject: Tensor, object_: Tensor) -> Tensor:
        """The index of each pair of two different objects of one image."""
        return self._first_pair[subject] + self.local[object_] - (object_ > subject).long()

    def ends(self, subject_values: Tensor, object_values: Tensor) -> tuple[Tensor, Tensor]:
        """Two tensors [O, ...] to two tensors [M, ...]: the first at each pair's subject, the second at its object."""
        return subject_values.index_select(0, self.subject), object_values.index_select(0, self.object)

    def pad(self, values: Tensor) -> Tensor:
        """[O, ...] to [B, N, ...], with zeros where an image has no object. Like `reshape`, it may return a view."""
        shape = (len(self.counts), self.size)
        return _spread(values, self._pad_slots, shape, 0) if self._needs_padding else values.unflatten(0, shape)

    def unpad(self, values: Tensor) -> Tensor:
        """[B, N, ...] to [O, ...]."""
        flat = values.flatten(0, 1)
        return flat.index_select(0, self._pad_slots) if self._needs_padding else flat

    def rows(self, values: Tensor, fill: float = 0) -> Tensor:
        """[M, ...] to [O, N, ...]: entry (i, j) is the pair from object i to the j-th object of its image."""
        return _spread(values, self._row_slots, (len(self.image), self.size), fill)

    def unrows(self, values: Tensor) -> Tensor:
        """[O, N, ...] to [M, ...]."""
        return values.flatten(0, 1).index_select(0, self._row_slots)

    def incident(self, values: Tensor, fill: float = 0) -> Tensor:
        """[M, ...] to [O, 2, N, ...]: entry (i, 0, j) is the pair from i to j, and (i, 1, j) the pair from j to i."""
        return self.at_ends(torch.stack([values, values], 1), fill)

    def at_ends(self, values: Tensor, fill: float = 0) -> Tensor:
        """As `incident`, for [M, 2, ...]: a pair gives one value to its subject and another to its object."""
        return _spread(values.flatten(0, 1), self._incident_slots, (len(self.image), 2, self.size), fill)


def _send(device: torch.device, *arrays: np.ndarray) -> list[Tensor]:
    """Arrays of one type as tensors on the device, with one copy."""
    packed = torch.from_numpy(np.concatenate([array.ravel() for array in arrays])).to(device, non_blocking=True)
    return [part.view(array.shape) for part, array in zip(packed.split([array.size for array in arrays]), arrays)]


def _spread(values: Tensor, slots: Tensor, shape: tuple[int, ...], fill: float) -> Tensor:
    padded = values.new_full((int(np.prod(shape)), *values.shape[1:]), fill)
    return padded.index_copy_(0, slots, values).unflatten(0, shape)
