"""Where the host checkout is. Nothing here imports it."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

from sgg_plugins.errors import UserError

PACKAGE = "maskrcnn_benchmark"
VARIABLE = "SGG_BENCHMARK_ROOT"
COMMIT = "6f75881"


def _candidates() -> list[Path]:
    if os.environ.get(VARIABLE):
        return [Path(os.environ[VARIABLE]).expanduser()]
    spec = sys.modules[PACKAGE].__spec__ if PACKAGE in sys.modules else find_spec(PACKAGE)
    importable = [Path(spec.origin).parents[1]] if spec and spec.origin else []
    return [*importable, Path.cwd(), Path.home() / "Scene-Graph-Benchmark.pytorch"]


def find_host() -> Path | None:
    marker = Path(PACKAGE, "modeling", "roi_heads", "relation_head")
    return next((root.resolve() for root in _candidates() if (root / marker).is_dir()), None)


def require_host() -> Path:
    root = find_host()
    if root is None:
        raise UserError(
            f"The host, KaihuaTang/Scene-Graph-Benchmark.pytorch at commit {COMMIT}, is missing. Put a checkout at "
            f"{_candidates()[-1]} or point {VARIABLE} to one (see INSTALL.md)."
        )
    return root
