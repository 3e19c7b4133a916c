"""A comparison's table for the terminal, Markdown, LaTeX and CSV."""

import csv
import io
import re
from pathlib import Path

from sgg_plugins.files import write_text
from sgg_plugins.reports.bootstrap import RESAMPLES
from sgg_plugins.reports.comparison import COMPARED, Comparison, Row
from sgg_plugins.reports.scores import number, print_rows

_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # After \\ it would start an argument.
    "*": "{*}",
    "±": r"$\pm$",
    "Δ": r"$\Delta$",
    "τ": r"$\tau$",
}


def _parameters(row: Row) -> float:
    return row.mean(lambda result: result["run"]["parameters"]) or 0


def _milliseconds(row: Row) -> float:
    return 1000 * (row.mean(lambda result: result["run"]["seconds_per_image"]) or 0)


def cells(comparison: Comparison) -> tuple[list[str], list[list[str]]]:
    """The header and the rows, as text."""
    header = ["Model", "Mode", "Seeds", *comparison.metrics, *(f"Δ{name}" for name in COMPARED), "Params", "ms/image"]
    body = []
    for row in comparison.rows:
        spreads = (row.metric(name) for name in comparison.metrics)
        scores = [number(mean, 1) + ("" if deviation is None else f" ± {deviation:.1f}") for mean, deviation in spreads]
        gaps = [
            "{:+.1f} [{:+.1f}, {:+.1f}]".format(*row.differences[name]) if row.differences else "-" for name in COMPARED
        ]
        body.append(
            [
                row.label,
                row.mode,
                str(len(row.runs)),
                *scores,
                *gaps,
                f"{_parameters(row) / 1e6:.2f}M",
                f"{_milliseconds(row):.1f}",
            ]
        )
    return header, body


def caption(comparison: Comparison) -> str:
    return (
        f"Percent on {comparison.datasets}; mean ± standard deviation over seeds. Δ is the difference from "
        f"{comparison.baseline}, with its 95% interval from {RESAMPLES:,} paired resamples of the images. "
        "Params counts trainable parameters."
    )


def print_table(comparison: Comparison) -> None:
    print_rows(*cells(comparison))
    print(caption(comparison), *(f"Warning: {warning}" for warning in comparison.warnings), sep="\n")


def write_tables(comparison: Comparison, folder: Path) -> None:
    for name, render in (("table.md", markdown), ("table.tex", latex), ("table.csv", spreadsheet)):
        write_text(folder / name, render(comparison))


def markdown(comparison: Comparison) -> str:
    def escape(text: str) -> str:
        return re.sub(
            r"[\\`*<>|&$~!]|\](?=[(\[])|(?<![^\W_])_|_(?![^\W_])", lambda m: "\\" + m[0], " ".join(text.split())
        )

    header, body = cells(comparison)
    lines = [
        list(map(escape, header)),
        ["---"] * 2 + ["--:"] * (len(header) - 2),
        *(list(map(escape, row)) for row in body),
    ]
    notes = [caption(comparison), *(f"Warning: {warning}" for warning in comparison.warnings)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + "".join(f"\n{escape(note)}\n" for note in notes)


def latex(comparison: Comparison) -> str:
    """A table environment that shrinks to the page if it is wider. It needs booktabs and graphicx."""

    def escape(text: str) -> str:
        return "".join(_LATEX.get(character, character) for character in " ".join(text.split()))

    header, body = cells(comparison)
    head, *rows = (" & ".join(map(escape, row)) + r" \\" for row in (header, *body))
    lines = [
        r"\begin{table*}",
        r"\centering",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{ll{'r' * (len(header) - 2)}}}",
        *(r"\toprule", head, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}}",
        rf"\caption{{{escape(' '.join([caption(comparison), *comparison.warnings]))}}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def spreadsheet(comparison: Comparison) -> str:
    """Every metric, unrounded. The byte order mark lets Excel read names that are not ASCII."""
    metrics = list(dict.fromkeys(name for row in comparison.rows for name in row.runs[0].result["metrics"]))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(
        ["model", "mode", "seeds", *(f"{name}{part}" for name in metrics for part in ("", " sd"))]
        + [f"{name} {part}" for name in COMPARED for part in ("difference", "low", "high")]
        + ["parameters", "ms per image"]
    )
    for row in comparison.rows:
        label = f"'{row.label}" if row.label.lstrip().startswith(("=", "+", "-", "@")) else row.label  # not a formula
        gaps = (value for name in COMPARED for value in row.differences.get(name, (None,) * 3))
        scores = (value for name in metrics for value in row.metric(name))
        writer.writerow([label, row.mode, len(row.runs), *scores, *gaps, int(_parameters(row)), _milliseconds(row)])
    return "\ufeff" + text.getvalue()
