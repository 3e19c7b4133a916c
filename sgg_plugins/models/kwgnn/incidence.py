"""KWGNN's graph: a node for each object and each ordered pair, and an edge from a pair to its two objects."""

import torch
from torch import Tensor

from sgg_plugins.models.graph import Graph


class Incidence:
    """The N×M block B of the normalised adjacency D^-1/2 A D^-1/2, kept as its two entries per pair.

    Both edges of a pair have its weight [M]. A pair of weight 0 is an isolated node.
    """

    def __init__(self, graph: Graph, weights: Tensor) -> None:
        self.graph, self.weights = graph, weights
        degree = graph.rows(weights + weights[graph.reverse]).sum(1)
        tiny = torch.finfo(weights.dtype).tiny
        # w / sqrt(2w × degree)
        self.at_subject, self.at_object = (
            (weights / (2 * d).clamp(min=tiny)).sqrt() for d in graph.ends(degree, degree)
        )

    def to_objects(self, pairs: Tensor) -> Tensor:
        """B X_p: [M, D] to [O, D]."""
        total = pairs.new_zeros(len(self.graph.image), pairs.shape[1])
        total = total.index_add_(0, self.graph.subject, pairs * self.at_subject[:, None])
        return total.index_add_(0, self.graph.object, pairs * self.at_object[:, None])

    def to_pairs(self, objects: Tensor) -> Tensor:
        """Bᵀ X_o: [O, D] to [M, D]."""
        subject, object_ = self.graph.ends(objects, objects)
        return (subject * self.at_subject[:, None]).addcmul(object_, self.at_object[:, None])

    def gram(self) -> Tensor:
        """G = B Bᵀ, [B, N, N]."""
        graph, link = self.graph, self.at_subject * self.at_object
        diagonal = graph.rows(self.at_subject**2 + self.at_object[graph.reverse] ** 2).sum(1)
        return graph.pad(graph.rows(link + link[graph.reverse])) + torch.diag_embed(graph.pad(diagonal))
