"""Adaptive Reweighting Transformer (Section 3.2, Eq. 1-5 and 12)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sgg_plugins.models.graph import Graph
from sgg_plugins.models.layers import masked_softmax, widen


class AttentionLayer(nn.Module):
    """Eq. 1-3. Without `ffn_width` it is Table 5's plain attention, which has no layer norm and no FFN."""

    def __init__(self, width: int, ffn_width: int | None) -> None:
        super().__init__()
        self.receiver, self.sender = nn.Linear(width, width), nn.Linear(width, width)
        self.coefficient = nn.Linear(width, 1, bias=False)
        self.norm = nn.LayerNorm(width) if ffn_width else nn.Identity()
        self.message = nn.Linear(width, width)
        self.ffn = None
        if ffn_width:
            self.ffn = nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, ffn_width), nn.ReLU(), nn.Linear(ffn_width, width)
            )

    def forward(self, x: Tensor, pairs: Tensor, graph: Graph, signs: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Nodes [O, D], x_ij + B_ij [M, D] and s_ij [M] give new nodes [O, D] and coefficients c [O, N]."""
        receiver, sender = graph.ends(widen(self.receiver(x)) * self.coefficient.weight, widen(self.sender(x)))
        coefficients = graph.rows((receiver * sender * pairs).sum(1))
        attention = masked_softmax(coefficients, graph.neighbours)
        if signs is not None:
            attention = attention * graph.rows(signs)
        messages = F.relu(self.message(self.norm(x)))
        z = x + graph.unpad(graph.pad(attention) @ graph.pad(messages))
        return (z if self.ffn is None else z + self.ffn(z)), coefficients


def high_pass_weights(layers: int, tau: float) -> Tensor:
    """Eq. 5: γ_u = (-τ)^(u-1), scaled so that the magnitudes sum to 1."""
    weights = torch.tensor([(-tau) ** u for u in range(layers + 1)])
    return weights / weights.abs().sum()


class ART(nn.Module):
    """U attention layers whose outputs are mixed with learnable signed weights (Eq. 4).

    With `adaptive` off the layers are plain and only the last one's output counts.
    """

    def __init__(self, width: int, ffn_width: int, layers: int, tau: float, adaptive: bool = True) -> None:
        super().__init__()
        self.layers = nn.ModuleList(AttentionLayer(width, ffn_width if adaptive else None) for _ in range(layers))
        self.gamma = nn.Parameter(high_pass_weights(layers, tau)) if adaptive else None
        self.norm = nn.LayerNorm(width)

    def forward(
        self, x: Tensor, pairs: Tensor, graph: Graph, signs: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Returns x̂ [O, D] and the last layer's coefficients [O, N], if there is a layer."""
        x = widen(x)
        outputs = [x]
        coefficients = None
        for layer in self.layers:
            x, coefficients = layer(x, pairs, graph, signs)
            outputs.append(x)
        if self.gamma is not None:
            x = (torch.stack(outputs) * self.gamma[:, None, None]).sum(0)
        return self.norm(x), coefficients
