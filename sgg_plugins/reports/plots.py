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
_CURVES = {"train/loss_rel": "Predicate loss", "val/R@50": "Validation R@50"}

Looks = dict[Row, dict[str, Any]]  # the rows to draw, each with its colour and marker


@dataclass(frozen=True)
class Plot:
    name: str  # for its file
    title: str
    figure: Figure
    note: str = ""


def plots(rows: Sequence[Row], models: Sequence[str]) -> Iterator[Plot]:
    """A row's place in `models` sets its look, which is then the same in every mode."""
    looks = {row: _look(models.index(row.title)) for row in rows}
    yield Plot("recall and mean recall", "Recall against mean recall", _tradeoff(looks))
    by_predicate = _recall_by(looks, "per_predicate")
    yield Plot("recall by predicate", "Recall by predicate, most frequent in the test split first", by_predicate)
    yield Plot("recall by heterophily", "Recall by the image's heterophily", _recall_by(looks, "heterophily"))
    histories = _without_repeats({row: row.runs[0].facts["history"] for row in rows})
    if curves := _curves(histories, looks):
        yield Plot("training curves", "Training curves of each row's first run", curves)
    for row, diagnostics in _without_repeats({row: diagnostics_of(row.runs[0].result) for row in rows}).items():
        for content in diagnostics:
            title = f"{row.title}: {content['title']}"
            yield Plot(title, title, chart(content), content.get("note") or "")


def _without_repeats(lists: dict[Row, list]) -> dict[Row, list]:
    """Rows that test the same weights in other ways would show the same thing again."""
    kept: dict[Row, list] = {}
    for row, own in lists.items():
        if own and own not in kept.values():
            kept[row] = own
    return kept


def _look(index: int) -> dict[str, Any]:
    return {"color": f"C{index % 10}", "marker": "os^Dv"[(index + index // 10) % 5]}


def _figure(looks: Looks, panels: int = 1, height: float = 3.6) -> tuple[Figure, list[Axes]]:
    """With a legend below."""
    titles = [f" {row.title}" for row in looks]  # A legend leaves out what starts with an underscore.
    columns = min(max(_LEGEND_LETTERS // (max(map(len, titles)) + 8), 1), 4)
    figure = Figure((WIDTH, height + 0.22 * math.ceil(len(titles) / columns)), layout="constrained")
    handles = [Line2D([], [], **look) for look in looks.values()]
    figure.legend(handles, titles, loc="outside lower center", ncols=columns, frameon=False)
    return figure, list(figure.subplots(1, panels, squeeze=False)[0])


def _tradeoff(looks: Looks) -> Figure:
    figure, (axes,) = _figure(looks)
    for row, look in looks.items():
        x, across = row.metric("R@50")
        y, up = row.metric("mR@50")
        axes.errorbar(x or 0, y or 0, up, across, markersize=8, **look)
    axes.set(xlabel="R@50", ylabel="mR@50")
    return figure


def _recall_by(looks: Looks, section: str) -> Figure:
    by_predicate = section == "per_predicate"
    figure, (axes,) = _figure(looks, height=4.8 if by_predicate else 3.6)
    parts = [runs[0].result["breakdowns"][section] for runs in next(iter(looks)).folds]
    sizes = {name: sum(part.get(name, {}).get("triplets", 0) for part in parts) for name in parts[0]}
    names = [name for name, size in sizes.items() if size]
    if by_predicate:
        names = sorted(names, key=lambda name: -sizes[name])[:_MAX_PREDICATES]

    def recall(result: Record, name: str) -> float | None:
        return result["breakdowns"][section].get(name, {}).get("R@50")

    for index, (row, look) in enumerate(looks.items()):
        values = np.array([row.mean(partial(recall, name=name)) for name in names], float)
        shift = 0.5 * (index + 0.5) / len(looks) - 0.25
        axes.plot(np.arange(len(names)) + shift, values, linestyle="none", markersize=4, **look)
    ticks = [f"{name} ({sizes[name]:,})" for name in names]
    axes.set_xticks(range(len(names)), ticks, fontsize=8, **(SLANTED if by_predicate else {}))
    axes.set(ylabel="R@50", xlabel="In brackets: true triplets", ylim=(-3, 103))
    return figure


def _curves(histories: dict[Row, list[dict[str, float]]], looks: Looks) -> Figure | None:
    keys = [key for key in _CURVES if any(key in point for history in histories.values() for point in history)]
    if not keys:
        return None
    figure, panels = _figure({row: looks[row] for row in histories}, panels=len(keys))
    for axes, key in zip(panels, keys):
        for row, history in histories.items():
            if points := [(point["iteration"], point[key]) for point in history if key in point]:
                axes.plot(*zip(*points), markersize=3, **looks[row])
        axes.set(xlabel="Iteration", ylabel=_CURVES[key])
        if key.startswith("train/"):
            axes.set_ylim(bottom=0)
    return figure
