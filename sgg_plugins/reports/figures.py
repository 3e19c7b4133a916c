"""What all plots share: their style, their files, and the charts that a model gives of itself."""

import io
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.text import Text

from sgg_plugins.reports import fonts

WIDTH = 10  # inches

# Names are not mathematics, and an SVG's text is left to the browser, which has fonts for every script.
_STYLE: Any = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "sgg-plugins",
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "axes.axisbelow": True,
}
SLANTED: dict[str, Any] = {"rotation": 60, "ha": "right", "rotation_mode": "anchor"}


@contextmanager
def style() -> Iterator[None]:
    """Figures are made and saved inside it."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        yield


def to_svg(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
    return file.getvalue()


def to_pdf(figure: Figure) -> bytes:
    """A PDF carries its fonts, so each text gets one that has its letters."""
    settings: Any = {}
    for text in figure.findobj(Text):
        font = fonts.font_file(text.get_text())
        if font != fonts.BUNDLED:
            text.get_fontproperties().set_file(font)
            settings["pdf.fonttype"] = 3  # Type 42 cannot hold every kind of font.
    file = io.BytesIO()
    with matplotlib.rc_context(settings):
        figure.savefig(file, format="pdf", metadata={"CreationDate": None})
    return file.getvalue()


def chart(content: Mapping[str, Any]) -> Figure:
    """One of a result's diagnostics: `bars` and `lines` over `x`. With both, the lines have an axis of their own."""
    figure = Figure((WIDTH, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel=content.get("x_label"), ylabel=content.get("y_label"))
    if any(isinstance(value, str) for value in content["x"]):
        x = np.arange(len(content["x"]), dtype=float)
        crowded = len(x) * max(len(str(value)) for value in content["x"]) > 110
        axes.set_xticks(x, list(map(str, content["x"])), **(SLANTED if crowded else {}))
    else:
        x = np.array(content["x"], float)
        if len(x) <= 12 and (x == x.round()).all():
            axes.set_xticks(x)

    bars = content.get("bars") or {}
    lines = content.get("lines") or {}
    handles: list[Any] = []
    step = np.diff(np.unique(x)).min() if len(set(x)) > 1 else 1
    for index, values in enumerate(bars.values()):
        width = 0.85 * step / len(bars)
        places = x + width * (index - (len(bars) - 1) / 2)
        colour = str(0.8 - 0.5 * index / len(bars)) if lines else f"C{index}"
        handles.append(axes.bar(places, np.array(values, float), width, color=colour))
    if bars and lines:
        axes = axes.twinx()
        axes.set(ylabel="Lines")
        axes.grid(False)
    for index, values in enumerate(lines.values()):
        handles += axes.plot(x, np.array(values, float), color=f"C{index}", marker="o" if len(x) <= 12 else "")
    if bars and lines and axes.dataLim.ymin >= 0:
        axes.set_ylim(bottom=0)
    if handles:
        figure.legend(
            handles, [f" {name}" for name in (*bars, *lines)], loc="outside lower center", ncols=6, frameon=False
        )
    return figure
