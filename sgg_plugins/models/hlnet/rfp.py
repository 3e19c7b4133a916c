"""Relationship Feature Propagation (Section 3.3, Eq. 8, 9 and 14)."""

import torch
from torch import Tensor

from sgg_plugins.models.graph import Graph
from sgg_plugins.models.layers import masked_softmax, widen


def propagate(
    logits: Tensor, coefficients: Tensor, graph: Graph, steps: int, beta: float, signs: Tensor | None = None
) -> Tensor:
    """p^K from p^0, both [M, C].

    r_ij hears from r_il with weight α̂_jl and from r_mj with weight α̂_im, where α̂ is one softmax of the node
    coefficients c [O, N] over both sets. `signs` [2, O, N, N] holds q(il → ij) at [0, i, j, l] and q(mj → ij) at
    [1, j, i, m]. Each step is two batched products, so no M×M matrix exists.
    """
    third = torch.logical_and(*graph.ends(graph.neighbours, graph.neighbours))  # [M, N]: neither i nor j
    from_subject, from_object = graph.ends(coefficients, coefficients)
    weights = masked_softmax(torch.cat([from_object, from_subject], 1), third.repeat(1, 2))
    same_subject, same_object = weights.chunk(2, 1)
    same_subject, same_object = graph.rows(same_subject), graph.rows(same_object.index_select(0, graph.reverse))
    if signs is not None:
        same_subject, same_object = same_subject * signs[0], same_object * signs[1]

    p = start = widen(logits)
    with torch.autocast(p.device.type, enabled=False):
        for _ in range(steps):
            outgoing = graph.unrows(same_subject @ graph.rows(p))
            incoming = graph.unrows(same_object @ graph.rows(p.index_select(0, graph.reverse)))
            p = torch.lerp(start, p + outgoing + incoming.index_select(0, graph.reverse), beta)
    return p
