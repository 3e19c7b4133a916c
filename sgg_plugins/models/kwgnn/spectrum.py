"""Where on the Laplacian's spectrum the node features lie (Eq. 1 and Figure 2b)."""

import torch
from torch import Tensor

from sgg_plugins.models.kwgnn.incidence import Incidence


def spectral_energy(objects: Tensor, pairs: Tensor, incidence: Incidence, bands: int) -> Tensor:
    """[B, bands]: each image's share of ‖UᵀX‖² in equal bands of λ from 0 to 2.

    A singular triple (σ, u, v) of B gives L the eigenvectors (u, ±v)/√2 at λ = 1 ∓ σ. All the rest lies at λ = 1.
    """
    graph = incidence.graph
    squares, u = torch.linalg.eigh(incidence.gram().cpu().double())
    x, y = (graph.pad(values).cpu().double() for values in (objects, incidence.to_objects(pairs)))
    sigma, linked = squares.clamp(min=1e-6).sqrt(), squares > 1e-6
    on_u, on_v = u.mT @ x, u.mT @ y / sigma[..., None]
    total = (x**2).sum((1, 2)) + graph.pad(graph.rows((pairs**2).sum(1))).sum((1, 2)).cpu()

    energy = x.new_zeros(len(x), bands)
    for sign in (1, -1):
        band = ((1 - sign * sigma) * bands / 2).long().clamp(0, bands - 1)
        energy.scatter_add_(1, band, ((on_u + sign * on_v) ** 2).sum(2) / 2 * linked)
    energy[:, bands // 2] += (total - energy.sum(1)).clamp(min=0)
    return energy / energy.sum(1, keepdim=True).clamp(min=1e-30)
