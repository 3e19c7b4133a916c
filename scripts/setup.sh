# Sourced by the other scripts. Makes .venv if need be, installs the project into it, and activates it.
# $1: what pip installs, such as "." or ".[dev]".
cd "$(dirname "${BASH_SOURCE[0]}")/.."
if [ ! -x .venv/bin/pip ]; then
    python="${PYTHON:-python3}"
    if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))'; then
        echo "Python 3.10 or newer is needed. Name one with PYTHON=..." >&2
        exit 1
    fi
    "$python" -m venv .venv
fi
source .venv/bin/activate
stamp="$(cat pyproject.toml setup.py | cksum) $PWD"
if ! grep -qxF "$stamp $1" .venv/installed 2>/dev/null; then
    echo "Installing into .venv. The first time, PyTorch makes this a download of a few GB."
    python -m pip install --quiet --editable "$1"
    echo "$stamp $1" >> .venv/installed
fi
