"""Polynomial graph filters on the bipartite graph (Eq. 7, 8 and 10)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from numpy.polynomial import Polynomial
from torch import Tensor, nn

from sgg_plugins.models.cpu_routes import linear
from sgg_plugins.models.kwgnn.incidence import Incidence
from sgg_plugins.models.layers import widen

# Filters are polynomials in a = 1 - λ, the eigenvalue of the normalised adjacency.
_A = Polynomial([0.0, 1.0])


def kumaraswamy(count: int) -> list[Polynomial]:
    """Eq. 7-8: pq t^(p-1) (1 - t^p)^(q-1) at t = λ/2, for p = 1..C and q = C + 1 - p."""
    t = (1 - _A) / 2
    return [p * q * t ** (p - 1) * (1 - t**p) ** (q - 1) for p, q in zip(range(1, count + 1), range(count, 0, -1))]


def low_pass(count: int) -> list[Polynomial]:
    """Table 4's GNN: the first C powers of I - L/2."""
    return [((1 + _A) / 2) ** k for k in range(1, count + 1)]


def pagerank(order: int, restart: float = 0.1) -> list[Polynomial]:
    """Where Table 4's GPR-GNN starts: personalised PageRank over `order` hops."""
    return [Polynomial([restart * (1 - restart) ** k for k in range(order)] + [(1 - restart) ** order])]


class PolynomialBank(nn.Module):
    """W [X, Z_1, ..., Z_F] with Z_f = filter_f(L) X: the filters of Eq. 10 and the first layer of φ₂.

    Write a filter as e(a²) + a o(a²), and let r(s) = (e(s) - e(0)) / s, G = B Bᵀ and Y = B X_p. Then

        Z_o = e(G) X_o + o(G) Y
        Z_p = e(0) X_p + Bᵀ (o(G) X_o + r(G) Y)

    so only N×N matrices occur. W is applied before Bᵀ, so pair nodes cost one product however many filters there are.
    """

    coefficients: Tensor  # [F, degree + 1]

    def __init__(self, width: int, filters: Sequence[Polynomial], trainable: bool = False) -> None:
        super().__init__()
        rows = [torch.tensor(f.coef, dtype=torch.get_default_dtype()) for f in filters]
        coefficients = nn.utils.rnn.pad_sequence(rows, batch_first=True)
        if trainable:
            self.coefficients = nn.Parameter(coefficients)
        else:
            self.register_buffer("coefficients", coefficients)
        self.mix = nn.Linear((len(filters) + 1) * width, width)

    def forward(self, objects: Tensor, pairs: Tensor, incidence: Incidence) -> tuple[Tensor, Tensor]:
        graph, width = incidence.graph, objects.shape[1]
        with torch.autocast(objects.device.type, enabled=False):  # High powers need float32.
            x, y = graph.pad(widen(objects)), graph.pad(incidence.to_objects(widen(pairs)))
            even, odd, rest = self._matrices(incidence.gram())
            filtered, towards_pairs = (
                graph.unpad((on_x @ x + on_y @ y).permute(1, 2, 0, 3).flatten(2))
                for on_x, on_y in ((even, odd), (odd, rest))
            )
        skip, per_filter = self.mix.weight[:, :width], self.mix.weight[:, width:]
        direct = skip + (per_filter.unflatten(1, (-1, width)) * self.coefficients[:, :1]).sum(1)
        new_pairs = linear(pairs, direct, self.mix.bias) + incidence.to_pairs(F.linear(towards_pairs, per_filter))
        return self.mix(torch.cat([objects, filtered], 1)), new_pairs

    def _matrices(self, gram: Tensor) -> list[Tensor]:
        """e(G), o(G) and r(G), each [F, B, N, N]."""
        parts = [self.coefficients[:, start::2] for start in (0, 1, 2)]
        powers = [torch.eye(gram.shape[1], device=gram.device, dtype=gram.dtype).expand_as(gram)]
        while len(powers) < parts[0].shape[1]:
            powers.append(powers[-1] @ gram)
        stacked = torch.stack(powers)
        return [torch.tensordot(part, stacked[: part.shape[1]], 1) for part in parts]

    def response(self, eigenvalues: Tensor) -> Tensor:
        """Each filter's gain at the given eigenvalues of L, [F, len(eigenvalues)]."""
        degrees = torch.arange(self.coefficients.shape[1], device=eigenvalues.device)
        return self.coefficients.detach().to(eigenvalues) @ (1 - eigenvalues) ** degrees[:, None]
