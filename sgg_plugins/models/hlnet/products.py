"""The three-way product in Eq. 1, which is all of ART's work on pairs."""

import torch
from torch import Tensor

from sgg_plugins.models.graph import Graph
from sgg_plugins.models.layers import full_precision, widen
from sgg_plugins.models.routes import fast_routes_on


class PairProduct:
    """Given pair features z [M, D], takes a and b, both [O, D], to the sum over the features of a_i ⊙ b_j ⊙ z_ij.

    The result is [O, N], as from `Graph.rows`. Where there is no pair it holds a number so low that softmax ignores it.
    """

    def __init__(self, pairs: Tensor, graph: Graph) -> None:
        self.graph = graph
        self.pairs = widen(pairs)
        self.lowest = torch.finfo(self.pairs.dtype).min
        # If the images have about the same number of objects, a padded block costs less than gathering for each pair.
        self.padded = fast_routes_on() and len(graph.counts) * graph.size**2 <= 1.5 * len(pairs)
        if self.padded:
            self.block = graph.pad(graph.rows(self.pairs))  # [B, N, N, D]
            self.no_pair = graph.pad(graph.rows(self.pairs.new_zeros(len(pairs)), self.lowest))  # [B, N, N]

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        if self.padded:
            return self._from_block(a, b)
        a_i, b_j = self.graph.ends(a, b)
        return self.graph.rows((a_i * b_j * self.pairs).sum(1), self.lowest)

    def _from_block(self, a: Tensor, b: Tensor) -> Tensor:
        graph = self.graph
        with_b = (self.block * graph.pad(b)[:, None]).flatten(0, 1)
        with full_precision(a):
            sums = self.no_pair.flatten(0, 1)[:, None].baddbmm(graph.pad(a).flatten(0, 1)[:, None], with_b.mT)
        return graph.unpad(sums.view(self.no_pair.shape))
