"""Run-time fixes that let the unedited, uncompiled host run on current PyTorch and numpy.

Names are rebound inside the host's modules; `torch` and `numpy` themselves stay as they are.
"""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from sgg_plugins.backends.host import amp, operators
from sgg_plugins.backends.location import PACKAGE


class Overlay:
    """A module or object with a few attributes replaced."""

    def __init__(self, original: Any, **replacements: Any) -> None:
        self._original = original
        vars(self).update(replacements)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)


@contextmanager
def rebound(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Set an attribute for the length of a block."""
    had, previous = name in vars(owner), vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, previous) if had else delattr(owner, name)


def host_module(name: str) -> Any:
    return import_module(f"{PACKAGE}.{name}")


def make_host_run(root: Path) -> None:
    warnings.filterwarnings("ignore", module=PACKAGE)  # Deprecations that its users cannot act on.
    warnings.filterwarnings("ignore", "torch.meshgrid")  # modeling/rpn/anchor_generator.py
    _import_package(root)
    _supply(f"{PACKAGE}._C", operators)  # layers/nms.py:3, layers/roi_align.py:8
    _supply("apex.amp", amp)  # layers/nms.py:5, and the tools

    # utils/imports.py:4 and utils/model_zoo.py:6 need these while they are imported.
    six = SimpleNamespace(PY3=True)
    with rebound(torch, "_six", six), rebound(torch.hub, "_download_url_to_file", torch.hub.download_url_to_file):
        host_module("utils.imports")
        host_module("utils.model_zoo")
    host_module("utils.comm").all_gather = _all_gather  # utils/comm.py:56 gathers through CUDA
    host_module("utils.c2_model_loading").torch = Overlay(torch, _six=six)  # line 135
    for name in ("modeling.rpn.anchor_generator", "data.datasets.visual_genome"):  # lines 229 and 223
        host_module(name).np = Overlay(np, float=float, bool=bool)
    # Line 41 moves a tensor that is never used to the GPU.
    host_module("modeling.roi_heads.relation_head.loss").torch = Overlay(torch, FloatTensor=_StaysOnCpu)
    # Line 26 reads the zero-shot list relative to the working directory.
    host_module("data.datasets.evaluation.vg.vg_eval").torch = Overlay(
        torch, load=lambda path, **options: torch.load(root / path, weights_only=True, **options)
    )
    torch.serialization.add_safe_globals([host_module("structures.bounding_box").BoxList])  # engine/inference.py:108


def _import_package(root: Path) -> None:
    """Without touching sys.path, which would also expose the checkout's tools/, tests/ and datasets/."""
    if PACKAGE not in sys.modules:
        spec = spec_from_file_location(PACKAGE, root / PACKAGE / "__init__.py")
        assert spec is not None and spec.loader is not None
        sys.modules[PACKAGE] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[PACKAGE])


def _supply(name: str, stand_in: ModuleType) -> None:
    """Provide a module unless the real one is installed."""
    try:
        import_module(name)
    except ImportError:
        parent, _, child = name.rpartition(".")
        package = sys.modules.setdefault(parent, module_from_spec(ModuleSpec(parent, None, is_package=True)))
        sys.modules[name] = stand_in
        setattr(package, child, stand_in)


def _all_gather(data: Any) -> list[Any]:
    if not torch.distributed.is_initialized():
        return [data]
    gathered: list[Any] = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(gathered, data)
    return gathered


class _StaysOnCpu(torch.Tensor):
    def cuda(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        return self.as_subclass(torch.Tensor)
