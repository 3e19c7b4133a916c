"""Table 4's GAT row: attention over incident nodes in place of the wavelets."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sgg_plugins.models.kwgnn.incidence import Incidence
from sgg_plugins.models.layers import masked_softmax, widen


class AttentionBank(nn.Module):
    """W [X, Z_1, ..., Z_F], where head f sets Z_f[v] = Σ_u softmax_u(LeakyReLU(a_f·x_v + b_f·x_u) + log w_uv) x_u."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.scores = nn.Linear(width, 2 * heads, bias=False)
        self.mix = nn.Linear((heads + 1) * width, width)

    def forward(self, objects: Tensor, pairs: Tensor, incidence: Incidence) -> tuple[Tensor, Tensor]:
        graph, linked = incidence.graph, incidence.weights > 0
        (object_hears, object_says), (pair_hears, pair_says) = (
            widen(self.scores(x)).chunk(2, 1) for x in (objects, pairs)
        )

        def incident(values: Tensor) -> Tensor:
            """[M, ...] to [O, 2N, ...]: each object's outgoing pairs, then its incoming ones."""
            return torch.cat([graph.rows(values), graph.rows(values.index_select(0, graph.reverse))], 1)

        log_weight = incidence.weights.where(linked, 1).log()
        logits = F.leaky_relu(object_hears[:, None] + incident(pair_says), 0.2) + incident(log_weight)[..., None]
        to_objects = masked_softmax(logits.mT, incident(linked)[:, None]) @ incident(pairs)

        logits = F.leaky_relu(pair_hears[..., None] + torch.stack(graph.ends(object_says, object_says), 2), 0.2)
        to_pairs = masked_softmax(logits, linked[:, None, None]) @ torch.stack(graph.ends(objects, objects), 1)
        return (
            self.mix(torch.cat([objects, to_objects.flatten(1)], 1)),
            self.mix(torch.cat([pairs, to_pairs.flatten(1)], 1)),
        )
