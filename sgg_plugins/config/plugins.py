"""Imports the files under PLUGINS as modules: once, and again only after their code has changed."""

import hashlib
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module, invalidate_caches
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from yacs.config import CfgNode

from sgg_plugins.config import shipped  # noqa: F401  (It fills the registries, before a plugin can.)
from sgg_plugins.config.layers import Layer
from sgg_plugins.data.datasets import DATASETS
from sgg_plugins.detectors.interface import DETECTORS
from sgg_plugins.errors import UserError
from sgg_plugins.host import patches
from sgg_plugins.host.location import PACKAGE, RELATION_HEAD
from sgg_plugins.models.registry import PREDICTORS
from sgg_plugins.relation.criterion import LOSSES
from sgg_plugins.settings.values import merge
from sgg_plugins.sources import code_digests, files_behind, import_root, imported_names

HOST_PREDICTORS = "ROI_RELATION_PREDICTOR"
_WITH_SOURCE = ("predictor", "loss", "dataset")  # the registries whose entries know their file

Slot = tuple[str, str]  # a registry, and a name in it. Ours are in lower case, the host's in upper case.


@dataclass
class Plugin:
    files: dict[str, Path]  # itself and the user's own modules that it imports
    digests: dict[str, str]
    entries: dict[Slot, Any] = field(default_factory=dict)  # what it registered


_imported: dict[Path, Plugin] = {}
_displaced: dict[Slot, Any] = {}  # what was there before a plugin took the name, such as our own HLNetPredictor


def load_plugins(names: Sequence[str]) -> dict[Path, Plugin]:
    """Afterwards the registries hold what these files register, even if other files have used the same names."""
    _register(_displaced)
    plugins = {}
    for name in names:
        path = plugin_file(name)
        if not path.is_file():
            raise UserError(f"PLUGINS names {name}, which is neither a file nor a package.")
        files = {key: file for key, file in files_behind([path]).items() if not key.startswith("sgg_plugins/")}
        plugin = Plugin(files, code_digests(files))
        if path not in _imported or _imported[path].digests != plugin.digests:
            _import(path, plugin)
        plugins[path] = _imported[path]
        _register(plugins[path].entries)
    return plugins


def plugin_file(name: str) -> Path:
    path = Path(name).expanduser().resolve()
    return path / "__init__.py" if path.is_dir() else path


def plugins_named_in(layers: Sequence[Layer]) -> tuple[str, ...]:
    """The value of PLUGINS, of which nothing is imported."""
    cfg = CfgNode({"PLUGINS": ()})
    for layer in layers:
        merge(cfg, {key: value for key, value in layer.values.items() if key == "PLUGINS"}, layer.source)
    return tuple(cfg.PLUGINS)


def key_prefixes(names: Sequence[str]) -> set[str]:
    """Where in the config the keys of these plugins are."""
    entries = [item for plugin in load_plugins(names).values() for item in plugin.entries.items()]
    return {entry.prefix for slot, entry in entries if slot[0] in ("predictor", "loss") and slot not in _displaced}


def host_predictors_of(plugins: dict[Path, Plugin]) -> list[str]:
    return [name for plugin in plugins.values() for registry, name in plugin.entries if registry == HOST_PREDICTORS]


def _registries() -> dict[str, dict[str, Any]]:
    ours: dict[str, dict[str, Any]] = {
        "predictor": PREDICTORS,
        "loss": LOSSES,
        "dataset": DATASETS,
        "detector": DETECTORS,
    }
    hosts = sys.modules.get(f"{PACKAGE}.modeling.registry")
    return ours | {name: value for name, value in vars(hosts or object).items() if type(value).__name__ == "Registry"}


def _registered() -> dict[Slot, Any]:
    return {(kind, name): entry for kind, registry in _registries().items() for name, entry in registry.items()}


def _register(entries: Mapping[Slot, Any]) -> None:
    registries = _registries()
    for (kind, name), entry in entries.items():
        registries[kind][name] = entry


def _withdraw(slots: Iterable[Slot]) -> None:
    registries = _registries()
    for kind, name in slots:
        registries[kind].pop(name, None)


def _import(path: Path, plugin: Plugin) -> None:
    """Import the file and note its entries, which `load_plugins` then registers."""
    names_the_host = any(name.startswith(PACKAGE) for file in plugin.files.values() for name in imported_names(file))
    if names_the_host or _is_cut_from_the_host(path) or path.is_relative_to(import_root(path) / PACKAGE):
        patches.install()
    outdated = _forget_outdated_modules(plugin)
    before = _registered()
    of_plugins = {slot for other in _imported.values() for slot in other.entries} - _displaced.keys()
    new = _registered_by(path, without=[slot for slot in of_plugins if slot[0].isupper()])
    plugin.entries = _registered_earlier(plugin, before, outdated) | new
    for slot in new.keys() & (before.keys() - of_plugins):
        _displaced.setdefault(slot, before[slot])
    if path in _imported:  # What the edit has removed is gone.
        _withdraw(_imported[path].entries.keys() - plugin.entries.keys() - _displaced.keys())
    _imported[path] = plugin


def _registered_by(path: Path, without: list[Slot]) -> dict[Slot, Any]:
    """Import the file, and leave the registries as they were.

    The host refuses a name twice, so other plugins' names are taken out for the moment: those in `without`.
    """
    before = _registered()
    kinds = _registries().keys()  # If the file is the first to import the host, the host's entries are not its own.
    _withdraw(without)
    try:
        with _importing_from(import_root(path)):
            _import_file(path)
    except ModuleNotFoundError as error:
        raise UserError(f"The plugin {path} imports {error.name}, which is neither installed nor beside it.") from None
    finally:
        new = {
            slot: entry for slot, entry in _registered().items() if slot[0] in kinds and entry is not before.get(slot)
        }
        _withdraw(new)
        _register(before)
    return new


def _registered_earlier(plugin: Plugin, entries: Mapping[Slot, Any], outdated: set[Path]) -> dict[Slot, Any]:
    """A module that another plugin or the user's program has imported already does not register again."""
    files = set(plugin.files.values()) - outdated
    return {
        slot: entry
        for slot, entry in entries.items()
        if slot[0] in _WITH_SOURCE and entry.source and entry.source.resolve() in files
    }


def _forget_outdated_modules(plugin: Plugin) -> set[Path]:
    """Modules of these names that came from another plugin's folder, or from older code, have to be imported again."""
    outdated = {file for other in _imported.values() if _clash(plugin, other) for file in other.files.values()}
    for name, module in list(sys.modules.items()):
        if Path(getattr(module, "__dict__", {}).get("__file__") or "") in outdated:
            del sys.modules[name]
    return outdated


def _clash(one: Plugin, other: Plugin) -> bool:
    shared = one.files.keys() & other.files.keys()
    return any(one.files[name] != other.files[name] or one.digests[name] != other.digests[name] for name in shared)


@contextmanager
def _importing_from(root: Path) -> Iterator[None]:
    """The folder stays at the end of sys.path, for imports inside functions.

    No bytecode is written, since Python takes it for current after an edit of equal size within the same second.
    """
    invalidate_caches()
    sys.path.insert(0, str(root))
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = before
        sys.path.remove(str(root))
        if str(root) not in sys.path:
            sys.path.append(str(root))


def _is_cut_from_the_host(path: Path) -> bool:
    """A file with relative imports and no package was written to lie beside the host's predictors."""
    return import_root(path) == path.parent and any(name.startswith(".") for name in imported_names(path))


def _import_file(path: Path) -> None:
    """Under its own name, so that a sibling or the user's program that imports it gets the same module."""
    name = ".".join(path.relative_to(import_root(path)).with_suffix("").parts).removesuffix(".__init__")
    taken = name in sys.modules and Path(getattr(sys.modules[name], "__file__", None) or "").resolve() != path
    usable = path.suffix == ".py" and "." not in path.stem and not _is_cut_from_the_host(path)
    if usable and not taken and name not in sys.stdlib_module_names:
        import_module(name)
        return
    name = f"sgg_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    if _is_cut_from_the_host(path):
        name = ".".join([*RELATION_HEAD.parts, name])
    spec = spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise UserError(f"PLUGINS names {path}, which is not a .py file.")
    sys.modules[name] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
