"""KWGNN's graph: a node for each object and each ordered pair, and an edge from a pair to its two objects."""

import torch
from torch import Tensor

from sgg_plugins.models.graph import Graph


class Incidence:
    """The normalised adjacency of that graph, with the objects before the pairs, and its Laplacian:

        A = [[0, J], [Jᵀ, 0]]        L = I - A

    Both edges of pair m have its weight w_m, so the pair's degree is 2 w_m. If object i is one of its ends,

        J_im = w_m / sqrt(2 w_m × degree of i)

    and otherwise J_im = 0. So J [O, M] is kept as two entries for each pair. A pair of weight 0 is an isolated node.
    """

    def __init__(self, graph: Graph, weights: Tensor) -> None:
        self.graph = graph
        self.weights = weights  # [M]
        degrees = graph.incident(weights).sum((1, 2))
        divisors = (2 * degrees[graph.pairs]).clamp(min=torch.finfo(weights.dtype).tiny)
        self.entries = (weights[:, None] / divisors).sqrt()  # [M, 2]
        self.at_subject, self.at_object = self.entries.split(1, 1)  # [M, 1]

    def to_objects(self, pairs: Tensor) -> Tensor:
        """J X_p: [M, D] to [O, D]."""
        total = pairs.new_zeros(len(self.graph.image), pairs.shape[1])
        total = total.index_add_(0, self.graph.subject, pairs * self.at_subject)
        return total.index_add_(0, self.graph.object, pairs * self.at_object)

    def to_pairs(self, objects: Tensor) -> Tensor:
        """Jᵀ X_o: [O, D] to [M, D]."""
        subject, object_ = self.graph.ends(objects, objects)
        return (subject * self.at_subject).addcmul(object_, self.at_object)

    def gram(self) -> Tensor:
        """G = J Jᵀ for each image, [B, N, N]. Two objects meet in two pairs, one for each direction."""
        graph = self.graph
        between = graph.incident(self.entries.prod(1)).sum(1)
        diagonal = graph.at_ends(self.entries**2).sum((1, 2))
        return graph.pad(between) + torch.diag_embed(graph.pad(diagonal))
