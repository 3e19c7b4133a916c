"""HL-Net and KWGNN as predictors for Scene-Graph-Benchmark.pytorch.

The public names are imported on first use, so that `sgg-plugins --help` need not wait for PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sgg_plugins.backends.predictors import register_predictor
    from sgg_plugins.backends.resolve import load_config
    from sgg_plugins.commands.generator import SceneGraph, SceneGraphGenerator
    from sgg_plugins.errors import UserError
    from sgg_plugins.structures import Triplet

__version__ = "0.1.0"
__all__ = ["SceneGraph", "SceneGraphGenerator", "Triplet", "UserError", "load_config", "register", "register_predictor"]

_MODULES = {
    "SceneGraph": "commands.generator",
    "SceneGraphGenerator": "commands.generator",
    "Triplet": "structures",
    "UserError": "errors",
    "load_config": "backends.resolve",
    "register_predictor": "backends.predictors",
}


def register() -> None:
    """Make the host importable, and add the predictors, config keys and data set names to it.

    Call it before importing `maskrcnn_benchmark`. Calling it again does no harm.
    """
    import_module("sgg_plugins.backends.host.registry").register()


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"sgg_plugins.{_MODULES[name]}"), name)
