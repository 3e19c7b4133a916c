"""The plots of a comparison, for the rows of one mode."""

import io
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sgg_plugins.reports.comparison import Row

# Names are not mathematics, and text is left to the browser, which has fonts for every script.
_STYLE: Any = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "sgg-plugins",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "axes.axisbelow": True,
}
_MAX_PREDICATES = 50


def plots(rows: Sequence[Row]) -> list[tuple[str, str]]:
    """Titles and SVG documents."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        return [(title, _svg(figure)) for title, figure in _figures(rows)]


def _figures(rows: Sequence[Row]) -> Iterator[tuple[str, Figure]]:
    yield "Recall against mean recall", _tradeoff(rows)
    yield "Recall by predicate, most frequent in the test split first", _recall_by(rows, "per_predicate")
    yield "Recall by the image's heterophily", _recall_by(rows, "heterophily")
    trained = [row for row in rows if not row.runs[0].result["options"].get("logit_adjustment")] or rows
    if any(row.runs[0].facts["history"] for row in trained):
        yield "Training curves of the first seed", _curves(rows, trained)
    for row in trained:
        if spectrum := row.runs[0].facts["spectrum"]:
            yield f"{row.label}: filter responses over the spectral energy of their input", _spectrum(spectrum)


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()


def _look(index: int) -> dict[str, Any]:
    return {"color": f"C{index % 10}", "marker": "os^Dv"[(index + index // 10) % 5]}


def _figure(rows: Sequence[Row], panels: int = 1, height: float = 3.6) -> tuple[Figure, list[Axes]]:
    figure = Figure((11, height + 0.22 * (len(rows) + 2) // 3), layout="constrained")
    handles = [Line2D([], [], **_look(index)) for index in range(len(rows))]
    if rows:
        figure.legend(handles, [f" {row.label}" for row in rows], loc="outside lower center", ncols=3, frameon=False)
    return figure, list(figure.subplots(1, panels, squeeze=False)[0])


def _tradeoff(rows: Sequence[Row]) -> Figure:
    figure, (axes,) = _figure(rows)
    for index, row in enumerate(rows):
        (x, across), (y, up) = row.metric("R@50"), row.metric("mR@50")
        axes.errorbar(x or 0, y or 0, up, across, markersize=8, **_look(index))
    axes.set(xlabel="R@50", ylabel="mR@50")
    return figure


def _recall_by(rows: Sequence[Row], section: str) -> Figure:
    by_predicate = section == "per_predicate"
    figure, (axes,) = _figure(rows, height=4.8 if by_predicate else 3.6)
    sizes = {
        name: part["triplets"]
        for name, part in rows[0].runs[0].result["breakdowns"][section].items()
        if part["triplets"]
    }
    names = sorted(sizes, key=lambda name: -sizes[name])[:_MAX_PREDICATES] if by_predicate else list(sizes)
    for index, row in enumerate(rows):
        values = [row.mean(lambda r, name=name: r["breakdowns"][section].get(name, {}).get("R@50")) for name in names]  # type: ignore[misc]
        shift = 0.5 * (index + 0.5) / len(rows) - 0.25
        axes.plot(
            np.arange(len(names)) + shift, np.array(values, float), linestyle="none", markersize=4, **_look(index)
        )
    turned: dict[str, Any] = {"rotation": 60, "ha": "right", "rotation_mode": "anchor"} if by_predicate else {}
    axes.set_xticks(range(len(names)), [f"{name} ({sizes[name]:,})" for name in names], fontsize=8, **turned)
    axes.set(ylabel="R@50", xlabel="In brackets: true triplets", ylim=(-3, 103))
    return figure


def _curves(rows: Sequence[Row], trained: Sequence[Row]) -> Figure:
    figure, panels = _figure(rows, panels=2)
    for axes, key, title in zip(panels, ("train/loss_rel", "val/R@50"), ("Predicate loss", "Validation R@50")):
        for index, row in enumerate(rows):
            points = [(point["iteration"], point[key]) for point in row.runs[0].facts["history"] if key in point]
            if points and any(row is other for other in trained):
                axes.plot(*zip(*points), markersize=3, **_look(index))
        axes.set(xlabel="Iteration", ylabel=title)
    panels[0].set_ylim(bottom=0)
    return figure


def _spectrum(spectrum: dict[str, list]) -> Figure:
    figure, (axes,) = _figure([], height=3.2)
    energy = 100 * np.array(spectrum["energy"])
    axes.bar((np.arange(len(energy)) + 0.5) * 2 / len(energy), energy, 1.8 / len(energy), color="0.8")
    axes.set(xlabel="Eigenvalue λ of the normalised Laplacian", ylabel="Energy (%), bars", xlim=(0, 2))
    gains = axes.twinx()
    for number, response in enumerate(spectrum["responses"], 1):
        gains.plot(np.linspace(0, 2, len(response)), response, label=f"filter {number}")
    gains.set(ylabel="Gain, lines")
    gains.set_ylim(bottom=min(0.0, float(np.min(spectrum["responses"]))))
    gains.grid(False)
    figure.legend(loc="outside lower center", ncols=8, frameon=False)
    return figure
