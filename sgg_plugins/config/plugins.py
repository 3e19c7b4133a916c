"""Imports the files under PLUGINS as modules: once, and again only after their code has changed."""

import hashlib
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module, invalidate_caches
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from sgg_plugins.data.datasets import DATASETS
from sgg_plugins.detectors.interface import DETECTORS
from sgg_plugins.errors import UserError
from sgg_plugins.host import patches
from sgg_plugins.host.location import PACKAGE
from sgg_plugins.models.registry import PREDICTORS
from sgg_plugins.relation.criterion import LOSSES
from sgg_plugins.sources import code_digests, files_behind, import_root, imported_names

HOST_PREDICTORS = "ROI_RELATION_PREDICTOR"


@dataclass
class Plugin:
    files: dict[str, Path]  # itself and the user's own modules that it imports
    digests: dict[str, str]
    entries: dict[tuple[str, str], Any] = field(default_factory=dict)  # what it registered, by registry and name


_imported: dict[Path, Plugin] = {}


def load_plugins(names: Sequence[str]) -> dict[Path, Plugin]:
    """Afterwards the registries hold what these files register, even if other files have used the same names."""
    plugins = {}
    for name in names:
        path = Path(name).expanduser().resolve()
        if not path.is_file():
            raise UserError(f"PLUGINS names {name}, which is not a file.")
        files = {key: file for key, file in files_behind([path]).items() if not key.startswith("sgg_plugins/")}
        plugin = Plugin(files, code_digests(files))
        if path not in _imported or _imported[path].digests != plugin.digests:
            _import(path, plugin)
        plugins[path] = _imported[path]
        for (registry, entry_name), entry in plugins[path].entries.items():
            _registries()[registry][entry_name] = entry
    return plugins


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


def _import(path: Path, plugin: Plugin) -> None:
    if any(name.startswith(PACKAGE) for file in plugin.files.values() for name in imported_names(file)):
        patches.install()
    renewed = _forget_outdated_modules(plugin)
    registries = _registries()
    # The host refuses a name twice, so the names of other plugins step aside for the moment.
    earlier = {key: entry for other in _imported.values() for key, entry in other.entries.items()}
    aside = {
        key: registries[key[0]].pop(key[1]) for key in earlier if key[0].isupper() and key[1] in registries[key[0]]
    }
    before = {name: dict(registry) for name, registry in registries.items()}
    try:
        with _importing_from(import_root(path)):
            _import_file(path)
    except BaseException as error:
        for name, registry in registries.items():
            registry.clear()
            registry.update(before[name])
        if isinstance(error, ModuleNotFoundError):
            raise UserError(
                f"The plugin {path} imports {error.name}, which is neither installed nor beside it."
            ) from None
        raise
    finally:
        for name, registry in registries.items():
            plugin.entries |= {(name, key): new for key, new in registry.items() if before[name].get(key) is not new}
        for (name, key), entry in aside.items():
            if not (path in _imported and (name, key) in _imported[path].entries and renewed):
                registries[name].setdefault(key, entry)
    _imported[path] = plugin


def _forget_outdated_modules(plugin: Plugin) -> bool:
    """Modules of these names that came from another plugin's folder, or from older code, have to be imported again."""
    clashing = [
        other
        for other in _imported.values()
        if any(
            name in plugin.files and (file, other.digests[name]) != (plugin.files[name], plugin.digests[name])
            for name, file in other.files.items()
        )
    ]
    outdated = {str(file) for other in clashing for file in other.files.values()}
    for name, module in list(sys.modules.items()):
        if vars(module).get("__file__") in outdated if hasattr(module, "__dict__") else False:
            del sys.modules[name]
    return bool(clashing)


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


def _import_file(path: Path) -> None:
    """Under its own name, so that a sibling or the user's program that imports it gets the same module."""
    name = ".".join(path.relative_to(import_root(path)).with_suffix("").parts).removesuffix(".__init__")
    taken = name in sys.modules and Path(getattr(sys.modules[name], "__file__", None) or "").resolve() != path
    usable = path.suffix == ".py" and "." not in path.stem
    if usable and not taken and name not in sys.stdlib_module_names:
        import_module(name)
        return
    name = f"sgg_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    spec = spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise UserError(f"PLUGINS names {path}, which is not a .py file.")
    sys.modules[name] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
