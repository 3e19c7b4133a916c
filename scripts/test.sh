#!/usr/bin/env bash
# Sets up, then runs every check. Arguments go to pytest. Tests that need the host or a GPU skip without one.
set -euo pipefail
source "$(dirname "$0")/setup.sh" ".[dev]"

ruff check .
ruff format --check .
mypy
lint-imports
OMP_NUM_THREADS=1 pytest --numprocesses 2 "$@"
