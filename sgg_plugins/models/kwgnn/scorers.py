"""The three ways to weight the graph's edges (Table 4, rows 5-7). Each learns from its own loss alone."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sgg_plugins.models.graph import Graph
from sgg_plugins.models.interface import Objects, Targets
from sgg_plugins.models.layers import widen
from sgg_plugins.models.losses import binary_loss


class PairScorer(nn.Module):
    """`forward` gives a relatedness logit for each pair [M]; `weights` turns it into the weight of the pair's edges."""

    def weights(self, logits: Tensor, graph: Graph) -> Tensor:
        raise NotImplementedError

    def loss(self, logits: Tensor, graph: Graph, targets: Targets) -> Tensor:
        predicates = targets.per_pair(graph)
        return binary_loss(logits, predicates > 0, predicates >= 0, balanced=True)


class VCTreeScorer(PairScorer):
    """A symmetric score of two objects, as VCTree learns before it builds its tree. Every pair keeps its node."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.ends = nn.Linear(width, 2 * width)
        self.score = nn.Linear(width, 1)

    def forward(self, nodes: Tensor, pairs: Tensor, objects: Objects) -> Tensor:
        subject, object_ = objects.graph.ends(*self.ends(nodes).chunk(2, 1))
        directed = widen(self.score(F.relu(subject + object_)))[:, 0]
        return (directed + directed[objects.graph.reverse]) / 2

    def weights(self, logits: Tensor, graph: Graph) -> Tensor:
        return logits.detach().sigmoid()

    def loss(self, logits: Tensor, graph: Graph, targets: Targets) -> Tensor:
        """Two objects are related if either direction is, and unrelated only if both are known to be background."""
        forward = targets.per_pair(graph)
        backward = forward[graph.reverse]
        related = (forward > 0) | (backward > 0)
        return binary_loss(logits, related, related | ((forward == 0) & (backward == 0)))


class GraphRCNNScorer(PairScorer):
    """Graph R-CNN's relatedness of two class distributions. An image keeps its best `top_k` pairs, and their ties."""

    def __init__(self, num_objects: int, top_k: int, width: int = 64) -> None:
        super().__init__()
        self.top_k = top_k
        self.subject, self.object = (
            nn.Sequential(nn.Linear(num_objects, width), nn.ReLU(), nn.Linear(width, width)) for _ in range(2)
        )

    def forward(self, nodes: Tensor, pairs: Tensor, objects: Objects) -> Tensor:
        subject, object_ = objects.graph.ends(self.subject(objects.class_probs), self.object(objects.class_probs))
        return (widen(subject) * object_).sum(1)

    def weights(self, logits: Tensor, graph: Graph) -> Tensor:
        logits = logits.detach()
        padded = graph.pad(graph.rows(logits, -torch.inf)).masked_fill(~graph.present[..., None], -torch.inf).flatten(1)
        last_kept = padded.topk(min(self.top_k, padded.shape[1])).values[:, -1]
        # Pairs of the same two classes tie up to rounding, which must not decide between them.
        return (logits >= last_kept[graph.image[graph.subject]] - 1e-5).to(logits.dtype)


class RelMNScorer(PairScorer):
    """RelMN's foreground/background classifier on the pair's own features. Background pairs are cut off."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.score = nn.Sequential(nn.ReLU(), nn.Linear(width, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, nodes: Tensor, pairs: Tensor, objects: Objects) -> Tensor:
        return widen(self.score(pairs))[:, 0]

    def weights(self, logits: Tensor, graph: Graph) -> Tensor:
        return (logits > 0).to(logits.dtype)
