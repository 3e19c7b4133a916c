"""Records KWGNN's filter responses and its input's spectral energy during testing."""

from typing import Any

import torch
from torch import Tensor, nn

from sgg_plugins.models.kwgnn.spectrum import spectral_energy
from sgg_plugins.models.kwgnn.wavelets import PolynomialBank

_BANDS, _IMAGES = 21, 64


class SpectrumRecorder:
    """Watches the first images that pass through the model's polynomial filter bank, if it has one."""

    def __init__(self, model: nn.Module) -> None:
        self._bank = next((module for module in model.modules() if isinstance(module, PolynomialBank)), None)
        self._energy: list[Tensor] = []
        if self._bank:
            self._hook = self._bank.register_forward_pre_hook(self._watch)

    def _watch(self, bank: nn.Module, inputs: tuple[Any, ...]) -> None:
        objects, pairs, incidence = inputs
        if len(self._energy) < _IMAGES and pairs.isfinite().all():
            with torch.autocast(objects.device.type, enabled=False):
                energy = spectral_energy(objects.float(), pairs.float(), incidence, _BANDS)
            self._energy += [row for row, count in zip(energy, incidence.graph.counts) if count > 1]

    def finish(self) -> dict[str, list] | None:
        """Both lists run over λ from 0 to 2 in equal steps."""
        if self._bank is None:
            return None
        self._hook.remove()
        if not self._energy:
            return None
        responses = self._bank.response(torch.linspace(0, 2, 41))
        return {"energy": torch.stack(self._energy[:_IMAGES]).mean(0).tolist(), "responses": responses.tolist()}
