"""What the tests read from run folders."""

import csv
import json
from pathlib import Path

from tests import support

VALUABLE = ("model_final.pth", "model_best.pth", "metrics.json", "predictions.jsonl", "outcomes.npz")


def valuables(folder):
    """The checkpoints that are never pruned, and the results."""
    return {path: content for path, content in support.snapshot(folder).items() if path.name in VALUABLE}


def predictions(folder):
    return [json.loads(line) for line in Path(folder, "predictions.jsonl").read_text().splitlines()]


def table(folder):
    """The rows of compare's table.csv."""
    with Path(folder, "table.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))
