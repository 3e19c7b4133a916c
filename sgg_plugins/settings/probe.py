"""The keys under MODEL.PROBE."""

from dataclasses import dataclass
from typing import Any

from sgg_plugins.settings.declaring import Role, setting


def _enabled(config: Any) -> bool:
    return bool(config.has_probe)


@dataclass(frozen=True)
class ProbeSettings:
    enabled: bool = setting(
        False,
        "fit a linear classifier to the frozen maps before training",
        read_if=lambda config: config.has_pixels and not config.host_backbone,
    )
    penalty: float = setting(0.05, "on the squares of its weights", Role.TRAINING, low=0, read_if=_enabled)
    appearance_dim: int = setting(
        0, "above 0: this many principal components replace the trained RoI layers", low=0, read_if=_enabled
    )
    relabel: float = setting(
        0.0,
        "above 0: it relabels detections, with at least this bonus on the logit of the detector's label",
        Role.BOTH,
        low=0,
        read_if=lambda config: _enabled(config) and config.mode == "sgdet",
    )
