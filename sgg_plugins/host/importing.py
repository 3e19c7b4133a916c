"""Imports the unedited, uncompiled host, or a fork of it, on current PyTorch and numpy."""

import collections.abc
import math
import pdb
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from sgg_plugins.errors import UserError
from sgg_plugins.host import amp, operators
from sgg_plugins.host.location import PACKAGE, require_host

# What PyTorch 1 had as torch._six.
SIX = ModuleType("torch._six")
vars(SIX).update(PY3=True, PY37=True, string_classes=(str, bytes), int_classes=int, inf=math.inf, nan=math.nan)
vars(SIX).update(container_abcs=collections.abc)

# Forks leave imports of these behind: debuggers, and a module that Python 3.12 has dropped. They stand in if need be.
_LEFT_BEHIND = {"ipdb": pdb, "pudb": pdb, "imp": ModuleType("imp")}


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
    """A module of the host, such as "modeling.registry"."""
    if module := sys.modules.get(f"{PACKAGE}.{name}"):
        return module
    root = _import_package()
    try:
        with _names_of_old_libraries():
            return import_module(f"{PACKAGE}.{name}")
    except ModuleNotFoundError as error:
        missing = (error.name or "").partition(".")[0]
        if missing == PACKAGE:
            raise UserError(f"The checkout {root} imports {error.name}, which it lacks or has to compile.") from None
        raise UserError(
            f"The checkout {root} needs the package {missing}, which is not installed. Install it."
        ) from None
    except ImportError as error:
        remedy = "Mend that import" if PACKAGE in (error.name or "") else "Try an older version of that package"
        raise UserError(f"The checkout {root} cannot be imported: {error}. {remedy}.") from None


def loaded_host_modules() -> list[ModuleType]:
    return [module for name, module in list(sys.modules.items()) if name.startswith(f"{PACKAGE}.")]


@cache
def _import_package() -> Path:
    """Without touching sys.path, which would also expose the checkout's tools/, tests/ and datasets/."""
    root = require_host()
    warnings.filterwarnings("ignore", module=PACKAGE)  # Deprecations that its users cannot act on.
    warnings.filterwarnings("ignore", "torch.meshgrid")  # modeling/rpn/anchor_generator.py
    if PACKAGE not in sys.modules:
        spec = spec_from_file_location(PACKAGE, root / PACKAGE / "__init__.py")
        assert spec is not None and spec.loader is not None
        sys.modules[PACKAGE] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[PACKAGE])
    _supply(f"{PACKAGE}._C", operators)  # layers/nms.py:3, layers/roi_align.py:8
    _supply("apex.amp", amp)  # layers/nms.py:5, and the tools
    for source in (root / PACKAGE).rglob("*.pyx"):
        if not any(source.with_name(source.stem + suffix).is_file() for suffix in EXTENSION_SUFFIXES):
            name = ".".join(source.relative_to(root).with_suffix("").parts)
            sys.modules[name] = _Uncompiled(name, source)
    return root


class _Uncompiled(ModuleType):
    """Stands for a fork's Cython module, so that only a run that calls it needs it compiled."""

    def __init__(self, name: str, source: Path) -> None:
        super().__init__(name)
        self._source = source

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)

        def refuse(*_: Any, **__: Any) -> None:
            raise UserError(f"This run calls {name} of {self._source}. Compile that file in place.")

        return refuse


def _supply(name: str, stand_in: ModuleType) -> None:
    """Provide a module unless the real one is installed."""
    try:
        import_module(name)
    except ImportError:
        parent, _, child = name.rpartition(".")
        package = sys.modules.setdefault(parent, module_from_spec(ModuleSpec(parent, None, is_package=True)))
        sys.modules[name] = stand_in
        setattr(package, child, stand_in)


@contextmanager
def _names_of_old_libraries() -> Iterator[None]:
    """They exist only while the host is being imported, so `torch` stays as it is."""
    absent = {name: module for name, module in _LEFT_BEHIND.items() if name in sys.modules or not find_spec(name)}
    stand_ins = {"torch._six": SIX} | absent
    with ExitStack() as stack:
        stack.enter_context(rebound(torch, "_six", SIX))  # utils/imports.py:4
        stack.enter_context(
            rebound(torch.hub, "_download_url_to_file", torch.hub.download_url_to_file)
        )  # model_zoo.py:6
        for name in stand_ins.keys() - sys.modules.keys():
            sys.modules[name] = stand_ins[name]
            stack.callback(sys.modules.pop, name, None)
        yield
