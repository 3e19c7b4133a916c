"""Table 4's GAT row: attention over incident nodes in place of the wavelets."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sgg_plugins.models.kwgnn.incidence import Incidence
from sgg_plugins.models.layers import masked_softmax, widen

_SLOPE = 0.2


class AttentionBank(nn.Module):
    """W [X, Z_1, ..., Z_F], where head f lets each node v hear the nodes u that an edge of weight w_uv links it to:

    Z_f[v] = Σ_u softmax over u of (LeakyReLU(a_f·x_v + b_f·x_u) + log w_uv) x_u
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.scores = nn.Linear(width, 2 * heads, bias=False)  # every a_f, then every b_f
        self.mix = nn.Linear((heads + 1) * width, width)

    def forward(self, objects: Tensor, pairs: Tensor, incidence: Incidence) -> tuple[Tensor, Tensor]:
        """X_o [O, D] and X_p [M, D] give new features of the same shapes."""
        graph = incidence.graph
        linked = incidence.weights > 0
        object_hears, object_says = widen(self.scores(objects)).chunk(2, 1)  # [O, F]
        pair_hears, pair_says = widen(self.scores(pairs)).chunk(2, 1)  # [M, F]

        def around_objects(values: Tensor) -> Tensor:
            """[M, ...] to [O, 2 N, ...]."""
            return graph.incident(values).flatten(1, 2)

        # An object hears the pairs that leave or reach it.
        log_weights = incidence.weights.where(linked, 1).log()
        logits = F.leaky_relu(object_hears[:, None] + around_objects(pair_says), _SLOPE)  # [O, 2 N, F]
        logits = logits + around_objects(log_weights)[..., None]
        attention = masked_softmax(logits.mT, around_objects(linked)[:, None])
        to_objects = attention @ around_objects(pairs)  # [O, F, D]

        # A pair hears its two objects. Both edges have the same weight, which therefore cancels.
        logits = F.leaky_relu(pair_hears[..., None] + torch.stack(graph.ends(object_says, object_says), 2), _SLOPE)
        attention = masked_softmax(logits, linked[:, None, None])
        to_pairs = attention @ torch.stack(graph.ends(objects, objects), 1)  # [M, F, D]

        new_objects = self.mix(torch.cat([objects, to_objects.flatten(1)], 1))
        new_pairs = self.mix(torch.cat([pairs, to_pairs.flatten(1)], 1))
        return new_objects, new_pairs
