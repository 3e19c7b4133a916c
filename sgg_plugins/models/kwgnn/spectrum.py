"""Where on the Laplacian's spectrum the node features lie (Eq. 1 and Figure 2b)."""

import torch
from torch import Tensor

from sgg_plugins.models.kwgnn.incidence import Incidence


def spectral_energy(objects: Tensor, pairs: Tensor, incidence: Incidence, bands: int) -> Tensor:
    """[B, bands]: how each image's ‖X‖² is shared among L's eigenvectors, in equal bands of λ from 0 to 2.

    A singular value σ of J with its vectors u and v gives L the eigenvectors (u, ±v) / √2 at λ = 1 ∓ σ. All other
    eigenvectors lie at λ = 1. σ² and u come from the small matrix G = J Jᵀ, and vᵀ X_p = uᵀ J X_p / σ.
    """
    graph = incidence.graph
    squares, u = torch.linalg.eigh(incidence.gram().cpu().double())
    linked = squares > 1e-6
    sigma = squares.clamp(min=1e-6).sqrt()
    x = graph.pad(objects).cpu().double()
    y = graph.pad(incidence.to_objects(pairs)).cpu().double()
    on_u = u.mT @ x
    on_v = u.mT @ y / sigma[..., None]

    energy = x.new_zeros(len(x), bands)
    for sign in (1, -1):
        eigenvalues = 1 - sign * sigma
        band = (eigenvalues * bands / 2).long().clamp(0, bands - 1)
        on_eigenvector = ((on_u + sign * on_v) ** 2).sum(2) / 2
        energy.scatter_add_(1, band, on_eigenvector * linked)

    of_pairs = graph.pad(graph.rows((pairs**2).sum(1))).sum((1, 2)).cpu()
    total = (x**2).sum((1, 2)) + of_pairs
    energy[:, bands // 2] += (total - energy.sum(1)).clamp(min=0)
    return energy / energy.sum(1, keepdim=True).clamp(min=1e-30)
