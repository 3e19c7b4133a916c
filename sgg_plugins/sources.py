"""Which Python files a model is made of, and digests of them that ignore comments and formatting."""

import ast
import hashlib
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, lru_cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from sgg_plugins.errors import UserError

OUR_ROOT = Path(__file__).resolve().parents[1]
# Of these two packages, only the parts that compute a model's numbers are followed.
_FOLLOWED = {
    "sgg_plugins": ("models", "relation", "detectors", "host"),
    "maskrcnn_benchmark": ("modeling", "layers", "structures"),
}
_LIBRARIES = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")]


def import_root(path: Path) -> Path:
    """The folder from which a file is imported: the one above its outermost package."""
    folder = path.resolve().parent
    while (folder / "__init__.py").is_file():
        folder = folder.parent
    return folder


def files_behind(paths: Iterable[Path], host: Path | None = None) -> dict[str, Path]:
    """These files and all that they import, directly or not, but for installed libraries. By their path as a module."""
    known = {"sgg_plugins": OUR_ROOT} | ({"maskrcnn_benchmark": host} if host else {})
    found: dict[Path, Path] = {}
    waiting = [(path.resolve(), _root_of(path.resolve(), known)) for path in paths]
    home_of = cache(_home_of)  # Most files import the same few libraries.
    while waiting:
        path, root = waiting.pop()
        if path not in found:
            found[path] = root
            waiting += _imported_files(path, root, known, home_of)
            if path.relative_to(root).parts[0] not in known:  # Python runs a user's packages before their modules.
                packages = (root / folder / "__init__.py" for folder in path.relative_to(root).parents[:-1])
                waiting += [(file, root) for file in packages if file.is_file()]
    named: dict[str, Path] = {}
    for path, root in found.items():
        name = path.relative_to(root).as_posix()
        named[name if name not in named else f"{root.name}/{name}"] = path
    return dict(sorted(named.items()))


def imported_names(path: Path) -> frozenset[str]:
    """Every module that a file may import. A relative one starts with its dots."""
    return _parsed(path)[1]


def code_digests(files: Mapping[str, Path]) -> dict[str, str]:
    return {name: _parsed(path)[0] for name, path in files.items()}


def _root_of(path: Path, known: Mapping[str, Path]) -> Path:
    return next((root for name, root in known.items() if path.is_relative_to(root / name)), import_root(path))


def _imported_files(
    path: Path, root: Path, known: Mapping[str, Path], home_of: Callable[[str, Path], Path | None]
) -> Iterator[tuple[Path, Path]]:
    for name in sorted(imported_names(path)):
        parts = name.lstrip(".").split(".")
        if dots := len(name) - len(name.lstrip(".")):
            parts = [*path.relative_to(root).parts[:-dots], *filter(None, parts)]
        if not parts:
            continue
        if parts[0] in _FOLLOWED:
            home = known.get(parts[0]) if parts[1:] and parts[1] in _FOLLOWED[parts[0]] else None
        else:
            home = home_of(parts[0], root)
        if home:
            module = home.joinpath(*parts)
            candidates = [module.with_name(f"{module.name}.py"), module / "__init__.py"]
            yield from ((file, home) for file in candidates if file.is_file())


def _home_of(package: str, beside: Path) -> Path | None:
    """The folder that holds a user's own module or package."""
    if (beside / f"{package}.py").is_file() or (beside / package).is_dir():
        return beside
    spec = PathFinder.find_spec(package)
    if spec is None or spec.origin is None or not spec.origin.endswith(".py"):
        return None
    home = import_root(Path(spec.origin))
    installed = any(home.is_relative_to(library) for library in _LIBRARIES) or home.name.endswith("-packages")
    return None if installed else home


def _parsed(path: Path) -> tuple[str, frozenset[str]]:
    try:
        return _parse(path.read_bytes())
    except SyntaxError as error:
        raise UserError(f"{path}, line {error.lineno}: {error.msg}.") from None


@lru_cache(maxsize=1024)
def _parse(source: bytes) -> tuple[str, frozenset[str]]:
    tree = ast.parse(source)
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            names |= {module, *(f"{module}{'.' if node.module else ''}{alias.name}" for alias in node.names)}
    return hashlib.sha256(repr(essence(tree)).encode()).hexdigest()[:12], frozenset(names)


def essence(node: Any) -> Any:
    """The syntax tree without docstrings and empty fields, so that it is the same in every version of Python."""
    if isinstance(node, list):
        return [essence(item) for item in node if not _is_docstring(item)]
    if not isinstance(node, ast.AST):
        return node
    parts = ((name, essence(value)) for name, value in ast.iter_fields(node) if name != "kind")
    return type(node).__name__, [(name, value) for name, value in parts if value is not None and value != []]


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)
