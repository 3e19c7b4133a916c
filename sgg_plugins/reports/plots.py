"""The plots of a comparison, for the rows of one mode."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sgg_plugins.evaluation.record import Record, diagnostics_of
from sgg_plugins.reports.figures import SLANTED, WIDTH, chart
from sgg_plugins.reports.runs import Row

_MAX_PREDICATES = 50
_LEGEND_LETTERS = 110  # that fit on one line


@dataclass(frozen=True)
class Plot:
    name: str  # for its file
    title: str
    figure: Figure
    note: str = ""


def plots(rows: Sequence[Row]) -> Iterator[Plot]:
    yield Plot("recall and mean recall", "Recall against mean recall", _tradeoff(rows))
    by_predicate = _recall_by(rows, "per_predicate")
    yield Plot("recall by predicate", "Recall by predicate, most frequent in the test split first", by_predicate)
    yield Plot("recall by heterophily", "Recall by the image's heterophily", _recall_by(rows, "heterophily"))
    histories = _first_of_equals([row.runs[0].facts["history"] for row in rows])
    if any(histories):
        yield Plot("training curves", "Training curves of the first run", _curves(rows, histories))
    for row, diagnostics in zip(rows, _first_of_equals([diagnostics_of(row.runs[0].result) for row in rows])):
        for content in diagnostics:
            title = f"{row.title}: {content['title']}"
            yield Plot(title, title, chart(content), content.get("note") or "")


def _first_of_equals(lists: list[list]) -> list[list]:
    """Empties repeats. Rows that test the same weights in other ways would show the same thing again."""
    return [[] if own in lists[:index] else own for index, own in enumerate(lists)]


def _look(index: int) -> dict[str, Any]:
    return {"color": f"C{index % 10}", "marker": "os^Dv"[(index + index // 10) % 5]}


def _figure(
    rows: Sequence[Row], panels: int = 1, height: float = 3.6, shown: Sequence[int] | None = None
) -> tuple[Figure, list[Axes]]:
    """With a legend below, for all rows or those that are `shown`."""
    shown = range(len(rows)) if shown is None else shown
    titles = [f" {rows[index].title}" for index in shown]  # A legend leaves out what starts with an underscore.
    columns = min(max(_LEGEND_LETTERS // (max(map(len, titles)) + 8), 1), 4)
    figure = Figure((WIDTH, height + 0.22 * math.ceil(len(titles) / columns)), layout="constrained")
    handles = [Line2D([], [], **_look(index)) for index in shown]
    figure.legend(handles, titles, loc="outside lower center", ncols=columns, frameon=False)
    return figure, list(figure.subplots(1, panels, squeeze=False)[0])


def _tradeoff(rows: Sequence[Row]) -> Figure:
    figure, (axes,) = _figure(rows)
    for index, row in enumerate(rows):
        x, across = row.metric("R@50")
        y, up = row.metric("mR@50")
        axes.errorbar(x or 0, y or 0, up, across, markersize=8, **_look(index))
    axes.set(xlabel="R@50", ylabel="mR@50")
    return figure


def _recall_by(rows: Sequence[Row], section: str) -> Figure:
    by_predicate = section == "per_predicate"
    figure, (axes,) = _figure(rows, height=4.8 if by_predicate else 3.6)
    parts = [runs[0].result["breakdowns"][section] for runs in rows[0].folds]
    sizes = {name: sum(part.get(name, {}).get("triplets", 0) for part in parts) for name in parts[0]}
    names = [name for name, size in sizes.items() if size]
    if by_predicate:
        names = sorted(names, key=lambda name: -sizes[name])[:_MAX_PREDICATES]

    def recall(result: Record, name: str) -> float | None:
        return result["breakdowns"][section].get(name, {}).get("R@50")

    for index, row in enumerate(rows):
        values = np.array([row.mean(partial(recall, name=name)) for name in names], float)
        shift = 0.5 * (index + 0.5) / len(rows) - 0.25
        axes.plot(np.arange(len(names)) + shift, values, linestyle="none", markersize=4, **_look(index))
    ticks = [f"{name} ({sizes[name]:,})" for name in names]
    axes.set_xticks(range(len(names)), ticks, fontsize=8, **(SLANTED if by_predicate else {}))
    axes.set(ylabel="R@50", xlabel="In brackets: true triplets", ylim=(-3, 103))
    return figure


def _curves(rows: Sequence[Row], histories: Sequence[list[dict[str, float]]]) -> Figure:
    figure, panels = _figure(rows, panels=2, shown=[index for index, history in enumerate(histories) if history])
    for axes, key, title in zip(panels, ("train/loss_rel", "val/R@50"), ("Predicate loss", "Validation R@50")):
        for index, history in enumerate(histories):
            if points := [(point["iteration"], point[key]) for point in history if key in point]:
                axes.plot(*zip(*points), markersize=3, **_look(index))
        axes.set(xlabel="Iteration", ylabel=title)
    panels[0].set_ylim(bottom=0)
    return figure
