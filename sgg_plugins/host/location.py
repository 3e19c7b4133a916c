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

from yacs.config import CfgNode

from sgg_plugins.errors import UserError

PACKAGE = "maskrcnn_benchmark"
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
    return _defaults(root).clone()


@cache
def _defaults(root: Path) -> CfgNode:
    return runpy.run_path(str(root / PACKAGE / "config" / "defaults.py"))["_C"]


def listed_predictors(root: Path) -> list[str]:
    """The names that its relation head registers in the usual way."""
    text = "".join(path.read_text("utf-8", "replace") for path in sorted((root / RELATION_HEAD).rglob("*.py")))
    return re.findall(r"""^@registry\.ROI_RELATION_PREDICTOR\.register\(\s*["']([^"']+)""", text, re.MULTILINE)


def describe_checkout(root: Path) -> dict[str, str | None]:
    """Its folder and, if it is a git checkout, its commit."""
    commit = None
    if (root / ".git").exists() and shutil.which("git"):
        answer = subprocess.run(
            ["git", "-C", str(root), "rev-parse", "--short=7", "HEAD"], capture_output=True, text=True
        )
        commit = answer.stdout.strip() or None
    return {"folder": str(root), "commit": commit}


def model_files(root: Path, with_detector: bool, with_predictors: bool) -> list[Path]:
    """The files from which the host's parts of a model are built."""
    modeling = root / PACKAGE / "modeling"
    detector = [
        modeling / "backbone" / "__init__.py",
        modeling / "rpn" / "rpn.py",
        modeling / "roi_heads/box_head/box_head.py",
    ]
    return detector * with_detector + [root / RELATION_HEAD / "relation_head.py"] * with_predictors
