"""Finished runs, grouped into the rows of a comparison."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np

from sgg_plugins.errors import UserError, some
from sgg_plugins.evaluation.metrics import METRICS_FILE, OUTCOMES_FILE
from sgg_plugins.files import read_json
from sgg_plugins.reports.bootstrap import Outcomes, paired_interval
from sgg_plugins.reports.scores import option_labels

COMPARED = ("R@50", "mR@50")
_COLUMNS = {"vg": ("R@50", "R@100", "mR@50", "mR@100"), "oi": ("R@50", "mR@50", "wmAP_rel", "wmAP_phr", "score_wtd")}
_MODE_ORDER = ("predcls", "sgcls", "sgdet")


@dataclass(frozen=True)
class Run:
    label: str
    folder: Path
    result: dict[str, Any]
    outcomes: Outcomes

    @classmethod
    def read(cls, folder: Path, label: str) -> "Run":
        result = read_json(folder / METRICS_FILE)
        if "run" not in result or not (folder / OUTCOMES_FILE).is_file():
            raise UserError(f"{folder} was not written by train or test. Test the run again.")
        with np.load(folder / OUTCOMES_FILE) as file:
            outcomes = dict(file)
        name = ", ".join([label, *option_labels(result)])
        return cls(name, folder, result, outcomes)

    @property
    def facts(self) -> dict[str, Any]:
        return dict(self.result["run"])


@dataclass
class Row:
    """The seeds of one model in one mode."""

    label: str
    mode: str
    runs: list[Run]
    differences: dict[str, tuple[float, float, float]] = field(default_factory=dict)  # from the baseline

    def mean(self, value: Callable[[dict[str, Any]], float | None]) -> float | None:
        """The mean over seeds of something in metrics.json."""
        values = self._values(value)
        return fmean(values) if values else None

    def metric(self, name: str) -> tuple[float | None, float | None]:
        """Mean and sample standard deviation."""
        values = self._values(lambda result: result["metrics"].get(name))
        return (fmean(values) if values else None), (stdev(values) if len(values) > 1 else None)

    def _values(self, value: Callable[[dict[str, Any]], float | None]) -> list[float]:
        return [found for run in self.runs if (found := value(run.result)) is not None]


@dataclass(frozen=True)
class Comparison:
    rows: list[Row]
    baseline: str
    metrics: tuple[str, ...]
    warnings: list[str]

    @classmethod
    def of(cls, runs: Sequence[Run], baseline: str | None, failures: Sequence[str] = ()) -> "Comparison":
        rows = _rows(runs)
        baseline = baseline or rows[0].label
        warnings = [*failures, *_unequal_conditions(runs)]
        if baseline not in (row.label for row in rows):
            warnings.append(f"There is no finished row {baseline} to serve as the baseline.")
        for row in rows:
            base = next((other for other in rows if (other.label, other.mode) == (baseline, row.mode)), row)
            both = [*row.runs, *base.runs]
            paired = len({(run.facts["conditions"]["test data"], run.result["protocol"]) for run in both}) == 1
            if base is not row and paired and len(both[0].outcomes["rank"]):
                own, other = ([run.outcomes for run in side.runs] for side in (row, base))
                predicates = len(both[0].result["breakdowns"]["per_predicate"])
                row.differences = {metric: paired_interval(own, other, metric, predicates) for metric in COMPARED}
        metrics = dict.fromkeys(name for run in runs for name in _COLUMNS[run.result["protocol"]])
        return cls(rows, baseline, tuple(metrics), warnings)

    @property
    def modes(self) -> list[str]:
        return list(dict.fromkeys(row.mode for row in self.rows))

    @property
    def datasets(self) -> str:
        return ", ".join(dict.fromkeys(run.result["dataset"] for row in self.rows for run in row.runs))


def _rows(runs: Sequence[Run]) -> list[Row]:
    """Runs are averaged only if they differ in nothing but the seed. Others of one name are told apart by folder."""
    groups: dict[tuple, list[Run]] = {}
    for run in runs:
        conditions = run.facts["conditions"]
        data = conditions["test data"], conditions["training data"], conditions["detector"]
        groups.setdefault((run.label, run.result["mode"], run.facts["settings_digest"], data), []).append(run)
    names = [key[:2] for key in groups]
    rows = [
        Row(label if names.count((label, mode)) == 1 else f"{label} ({group[0].folder})", mode, group)
        for (label, mode, *_), group in groups.items()
    ]
    return sorted(rows, key=lambda row: _MODE_ORDER.index(row.mode))


def _unequal_conditions(runs: Sequence[Run]) -> Iterator[str]:
    conditions = [run.facts["conditions"] | {"protocol": run.result["protocol"]} for run in runs]
    for key in dict.fromkeys(key for found in conditions for key in found):
        labels: dict[str, dict[str, None]] = {}
        for run, found in zip(runs, conditions):
            if key in found:
                labels.setdefault(str(found[key]), {})[run.label] = None
        if len(labels) > 1:
            sides = "; ".join(f"{value} for {some(list(names), 3)}" for value, names in labels.items())
            yield f"The runs differ in {key}, so their scores are not comparable: {sides}."
    if unfinished := [str(run.folder) for run in runs if not run.facts["finished"]]:
        yield f"These runs were tested on another checkpoint than their final one: {some(unfinished)}."
