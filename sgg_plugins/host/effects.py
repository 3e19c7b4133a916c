"""CAUSAL.EFFECT_TYPE, which the host's causal predictor applies whenever it is not training."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn


@contextmanager
def without_effects(model: nn.Module) -> Iterator[None]:
    """For validation. The schedule follows its scores, and a test-time option must not change what is trained."""
    effects = {module: module.effect_type for module in model.modules() if "effect_type" in vars(module)}
    for module in effects:
        vars(module)["effect_type"] = "none"
    try:
        yield
    finally:
        for module, effect in effects.items():
            vars(module)["effect_type"] = effect
