"""The switch for every faster form of a computation. Each gives the numbers of its plain form, to rounding."""

from collections.abc import Iterator
from contextlib import contextmanager

_fast = True


def fast_routes_on() -> bool:
    return _fast


@contextmanager
def fast_routes(enabled: bool) -> Iterator[None]:
    """The key FAST_ROUTES, for the length of a block. It holds for the whole process, so for backward passes too."""
    global _fast
    before, _fast = _fast, enabled
    try:
        yield
    finally:
        _fast = before
