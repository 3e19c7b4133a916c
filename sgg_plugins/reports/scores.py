"""One result in the terminal: tables, and the host's familiar lines."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from sgg_plugins.errors import some
from sgg_plugins.evaluation.metrics import KS
from sgg_plugins.evaluation.record import labels_of, notes_of

_HOST_LINES = {
    "R": "Recall(Main)",
    "ng-R": "No Graph Constraint Recall(Main)",
    "zR": "Zero Shot Recall",
    "ng-zR": "No Graph Constraint Zero Shot Recall",
    "mR": "Mean Recall",
    "ng-mR": "No Graph Constraint Mean Recall",
    "A": "TopK Accuracy",
}


def print_rows(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A table that is never cut to fit, with its first column on the left."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for number, title in enumerate(header):
        table.add_column(title, justify="right" if number else "left", no_wrap=True)
    for row in rows:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False, width=2000).print("", table, "", sep="")


def number(value: float | None, digits: int = 2) -> str:
    return "-" if value is None else f"{value:.{digits}f}"


def host_lines(result: dict[str, Any]) -> list[str]:
    metrics = result["metrics"]
    suffix = "".join(f" With {label}." for label in labels_of(result))
    lines = [] if metrics["mAP"] is None else [f"Detection evaluation mAp={metrics['mAP'] / 100:.4f}"]
    for name, kind in _HOST_LINES.items():
        if metrics[f"{name}@50"] is not None:
            values = "".join(f"{name:>5} @ {k}: {metrics[f'{name}@{k}'] / 100:.4f}; " for k in KS)
            lines.append(f"SGG eval: {values} for mode={result['mode']}, type={kind}.{suffix}")
    return lines


def print_scores(result: dict[str, Any]) -> None:
    metrics = result["metrics"]
    print("\n" + "\n".join(host_lines(result)))

    def rows(section: str, metric: str, prefix: str = "") -> list[list[str]]:
        return [
            [prefix + name, f"{values['triplets']:,}", *(number(values[f"{metric}@{k}"]) for k in KS)]
            for name, values in result["breakdowns"][section].items()
            if values["triplets"]
        ]

    at = [f"@{k}" for k in KS]
    print_rows(["Recall by predicate", "Triplets", *at], rows("per_predicate", "R"))
    groups = [
        *rows("occlusion", "R", "R, "),
        *rows("heterophily", "R", "R, heterophily "),
        *rows("frequency", "mR", "mR, "),
    ]
    print_rows(["Breakdown", "Triplets", *at], groups)

    title = [result["predictor"], result["mode"], result["dataset"], *labels_of(result)]
    names = [name for name in (*_HOST_LINES, "F") if metrics[f"{name}@50"] is not None]
    print_rows(
        [", ".join(filter(None, title)), *at], [[name, *(number(metrics[name + k]) for k in at)] for name in names]
    )
    print("  ".join(f"{name} {number(value)}" for name, value in metrics.items() if "@" not in name))
    if missing := result["missing_images"]:
        print(f"{len(missing)} of {result['images']} images have no prediction and count as missed: {some(missing)}.")
    for note in notes_of(result):
        print(f"Warning: {note}")
