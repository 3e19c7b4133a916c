"""The error that users are meant to read."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class UserError(Exception):
    """Bad input or a missing prerequisite. The message names the cause and the remedy; the CLI shows no traceback."""


class Stopped(BaseException):
    """The process was asked to end, as by SIGTERM, and has saved its work."""


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    """A sentence naming the choice nearest to a mistyped name, or nothing if none is near."""
    by_lower = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(name.lower(), by_lower, n=1, cutoff=0.5)
    return f" Did you mean {by_lower[nearest[0]]}?" if nearest else ""


def some(names: Sequence[str], limit: int = 5) -> str:
    """The first few names, and how many were left out."""
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest
