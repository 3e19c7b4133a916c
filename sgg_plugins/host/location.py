"""Where the host checkout is, and what can be read from it without importing it."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from yacs.config import CfgNode

from sgg_plugins.errors import UserError
from sgg_plugins.host.originals import PACKAGE, unused_changes
from sgg_plugins.settings.config import CORE_SETTINGS

VARIABLE = "SGG_BENCHMARK_ROOT"
COMMIT = "6f75881"
RELATION_HEAD = Path(PACKAGE, "modeling", "roi_heads", "relation_head")


def _candidates() -> list[Path]:
    if os.environ.get(VARIABLE):
        return [Path(os.environ[VARIABLE]).expanduser()]
    spec = sys.modules[PACKAGE].__spec__ if PACKAGE in sys.modules else find_spec(PACKAGE)
    importable = [Path(spec.origin).parents[1]] if spec and spec.origin else []
    return [*importable, Path.cwd(), Path.home() / "Scene-Graph-Benchmark.pytorch"]


def find_host() -> Path | None:
    return next((root.resolve() for root in _candidates() if (root / RELATION_HEAD).is_dir()), None)


def require_host() -> Path:
    root = find_host()
    if root is None:
        raise UserError(
            f"The host, KaihuaTang/Scene-Graph-Benchmark.pytorch at commit {COMMIT}, is missing. Put a checkout at "
            f"{_candidates()[-1]} or point {VARIABLE} to one (see INSTALL.md)."
        )
    return root


def default_config(root: Path) -> CfgNode:
    """The checkout's own keys and defaults, untouched by whoever has changed its global config."""
    cfg = _defaults(root).clone()
    hide_clashing_keys(cfg)
    return cfg


def hidden_keys(root: Path) -> dict[str, Any]:
    """What `default_config` leaves out. The fork's modules get these back, with their defaults."""
    return hide_clashing_keys(_defaults(root).clone())


def hide_clashing_keys(cfg: CfgNode) -> dict[str, Any]:
    """Take out and return a fork's keys where we have a section of that name, and its sections where we have a key."""
    hidden = {}
    for key in CORE_SETTINGS:
        node, names = cfg, key.split(".")
        for depth, name in enumerate(names, 1):
            if name not in node:
                break
            if isinstance(node[name], CfgNode) != (depth < len(names)):
                hidden[".".join(names[:depth])] = node.pop(name)
                break
            node = node[name]
    return hidden


@cache
def _defaults(root: Path) -> CfgNode:
    return runpy.run_path(str(root / PACKAGE / "config" / "defaults.py"))["_C"]


def listed_predictors(root: Path) -> list[str]:
    """The names that its relation head registers in the usual way."""
    text = "".join(path.read_text("utf-8", "replace") for path in sorted((root / RELATION_HEAD).rglob("*.py")))
    return re.findall(r"""^@registry\.ROI_RELATION_PREDICTOR\.register\(\s*["']([^"']+)""", text, re.MULTILINE)


def describe_checkout(root: Path) -> dict[str, Any]:
    """Its folder, its commit if it is a git checkout, and the parts that it has changed and the engine does not use."""
    commit = None
    if (root / ".git").exists() and shutil.which("git"):
        answer = subprocess.run(
            ["git", "-C", str(root), "rev-parse", "--short=7", "HEAD"], capture_output=True, text=True
        )
        commit = answer.stdout.strip() or None
    return {"folder": str(root), "commit": commit, "unused_changes": unused_changes(root)}


def model_files(root: Path, with_detector: bool, with_predictors: bool) -> list[Path]:
    """The files from which the host's parts of a model are built."""
    modeling = root / PACKAGE / "modeling"
    detector = [
        modeling / "backbone" / "__init__.py",
        modeling / "rpn" / "rpn.py",
        modeling / "roi_heads/box_head/box_head.py",
    ]
    return detector * with_detector + [root / RELATION_HEAD / "relation_head.py"] * with_predictors
