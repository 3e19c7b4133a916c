"""Where a fork's names meet ours, and what a run on a fork should be told."""

import logging
from collections.abc import Mapping
from pathlib import Path

from sgg_plugins.host import location
from sgg_plugins.host.originals import unused_changes
from sgg_plugins.models.registry import PREDICTORS

PREFIX = "Fork"  # A checkout's predictor that has the name of one of ours is offered under this prefix.


def enter_predictors(registry: dict[str, object], ours: Mapping[str, object]) -> None:
    for name, entry in ours.items():
        if registry.get(name, entry) is not entry:
            registry[PREFIX + name] = registry[name]
        registry[name] = entry


def name_in_the_checkout(predictor: str) -> str:
    """A fork's code may test the name of its predictor, so it gets the one that it knows."""
    plain = predictor.removeprefix(PREFIX)
    return plain if plain in PREDICTORS and predictor not in PREDICTORS else predictor


def remarks(root: Path, predictor: str) -> list[str]:
    lines = []
    if parts := unused_changes(root):
        lines.append(
            f"The checkout differs from the stock host in parts that this run does not use: {', '.join(parts)}."
        )
    if predictor in PREDICTORS and predictor in location.listed_predictors(root):
        lines.append(f"{predictor} is not the checkout's model of that name, which is {PREFIX}{predictor} here.")
    return lines


def log_remarks(predictor: str) -> None:
    for line in remarks(location.require_host(), predictor):
        logging.getLogger("sgg_plugins").warning(f"Warning: {line}")
