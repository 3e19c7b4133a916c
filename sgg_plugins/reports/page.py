"""A comparison's files: one self-contained HTML page, its tables, and its plots as PDF."""

import re

from sgg_plugins.evaluation.metrics import MODE_NAMES
from sgg_plugins.reports import figures, formats
from sgg_plugins.reports.comparison import Comparison
from sgg_plugins.reports.html import render
from sgg_plugins.reports.plots import plots
from sgg_plugins.reports.tables import tables


def report_files(comparison: Comparison) -> dict[str, bytes]:
    """By their path in the output folder."""
    files = {
        "table.md": formats.markdown(comparison).encode(),
        "table.tex": formats.latex(comparison).encode(),
        "table.csv": formats.spreadsheet(comparison).encode(),
    }
    sections: dict[str, list[dict]] = {}
    with figures.style():
        for mode in comparison.modes:
            for plot in plots(comparison.rows_in(mode), comparison.models):
                shown = {"title": plot.title, "note": plot.note, "svg": figures.to_svg(plot.figure)}
                path = _free_path(f"{mode} {plot.name}", files)
                files[path] = figures.to_pdf(plot.figure)
                sections.setdefault(MODE_NAMES[mode], []).append(shown | {"path": path})
    files["report.html"] = render(
        "report.html",
        title=f"Scene graph models on {comparison.datasets}",
        warnings=comparison.warnings,
        tables=tables(comparison),
        sections=sections,
    )
    return files


def _free_path(name: str, taken: dict[str, bytes]) -> str:
    """A file name that every system and LaTeX take."""
    stem = re.sub(r"[^a-z0-9]+", "-", name.lower())[:120].strip("-")
    paths = (f"plots/{stem}{f'-{number}' if number > 1 else ''}.pdf" for number in range(1, len(taken) + 2))
    return next(path for path in paths if path not in taken)
