"""A comparison's tables as Markdown, LaTeX and CSV."""

import csv
import io
import re

from sgg_plugins.reports.comparison import COMPARED, Comparison
from sgg_plugins.reports.tables import Cell, Table, milliseconds, parameters, tables

_MARKDOWN_SPECIAL = re.compile(r"[\\`*<>|&$~!]|\](?=[(\[])|(?<![^\W_])_|_(?![^\W_])")
_GREEK = "alpha beta gamma delta epsilon eta theta lambda mu rho sigma tau phi omega Delta"
_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{letter: f"$\\{name}$" for letter, name in zip("αβγδεηθλμρστφωΔ", _GREEK.split())},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # After \\ it would start an argument.
    "*": "{*}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
}


def markdown(comparison: Comparison) -> str:
    blocks = []
    for table in tables(comparison):
        titles = [_markdown_text(f"{column.group} {column.title}") for column in table.columns]
        rule = ["--:" if column.numeric else "---" for column in table.columns]
        body = [[_markdown_cell(cell) for cell in line] for line in table.lines]
        blocks.append("\n".join(f"| {' | '.join(line)} |" for line in (titles, rule, *body)))
        blocks.append(_markdown_text(table.caption))
    blocks += [_markdown_text(f"Warning: {warning}") for warning in comparison.warnings]
    return "\n\n".join(blocks) + "\n"


def _markdown_text(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(lambda match: "\\" + match[0], " ".join(text.split()))


def _markdown_cell(cell: Cell) -> str:
    return f"**{_markdown_text(cell.text)}**" if cell.best else _markdown_text(cell.text)


def latex(comparison: Comparison) -> str:
    """Two table environments, which shrink to the page if they are wider. They need booktabs and graphicx."""
    scores, intervals = tables(comparison)
    first = _latex_table(scores, " ".join([scores.caption, *comparison.warnings]))
    return f"{first}\n{_latex_table(intervals, intervals.caption)}"


def _latex_table(table: Table, caption: str) -> str:
    alignment = "".join("r" if column.numeric else "l" for column in table.columns)
    titles = " & ".join(_latex_text(column.title) for column in table.columns)
    body = []
    for line in table.lines:
        cells = (_latex_cell(cell, column.numeric) for cell, column in zip(line, table.columns))
        body.append(" & ".join(cells) + r" \\")
    lines = [
        r"\begin{table*}",
        r"\centering",
        r"\setlength{\tabcolsep}{4pt}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        *_latex_groups(table),
        rf"{titles} \\",
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        rf"\caption{{{_latex_text(caption)}}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def _latex_groups(table: Table) -> list[str]:
    headings = []
    rules = []
    first = 1
    for group, width in table.groups:
        headings.append(rf"\multicolumn{{{width}}}{{c}}{{{_latex_text(group)}}}")
        if group:
            rules.append(rf"\cmidrule(lr){{{first}-{first + width - 1}}}")
        first += width
    return [" & ".join(headings) + r" \\", " ".join(rules)] if headings else []


def _latex_text(text: str) -> str:
    escaped = "".join(_LATEX.get(character, character) for character in " ".join(text.split()))
    return re.sub("-(?=-)", "-{}", escaped)  # Two hyphens would become a dash.


def _latex_cell(cell: Cell, numeric: bool) -> str:
    text = _latex_text(cell.value)
    if numeric:
        text = re.sub(r"-(?=\d)", "$-$", text)
    if cell.best:
        text = rf"\textbf{{{text}}}"
    return rf"{text}$_{{\pm {cell.deviation}}}$" if cell.deviation else text


def spreadsheet(comparison: Comparison) -> str:
    """Every metric, unrounded, with a line for each model and mode.

    The byte order mark lets Excel read names that are not ASCII.
    """
    rows = comparison.rows
    columns: dict[str, list] = {
        "model": [_not_a_formula(row.label) for row in rows],
        "mode": [row.mode for row in rows],
        "seeds": [row.seeds for row in rows],
    }
    for name in dict.fromkeys(name for row in rows for name in row.runs[0].result["metrics"]):
        columns[name] = [row.metric(name)[0] for row in rows]
        columns[f"{name} sd"] = [row.metric(name)[1] for row in rows]
    columns |= _difference_columns(comparison, COMPARED)
    columns["parameters"] = list(map(parameters, rows))
    columns["ms per image"] = list(map(milliseconds, rows))
    columns |= _difference_columns(comparison, comparison.intervals)
    if any(row.has_folds for row in rows):
        columns["folds"] = [len(row.folds) if row.has_folds else None for row in rows]
    if comparison.grid_keys:
        columns["validation"] = [row.validation()[0] for row in rows]
        columns |= {key: [_not_a_formula(row.grid.get(key, "")) for row in rows] for key in comparison.grid_keys}

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([list(columns), *zip(*columns.values())])
    return "\ufeff" + text.getvalue()


def _difference_columns(comparison: Comparison, metrics: tuple[str, ...]) -> dict[str, list]:
    return {
        f"{name} {part}": [row.differences[name][index] if row.differences else None for row in comparison.rows]
        for name in metrics
        for index, part in enumerate(("difference", "low", "high"))
    }


def _not_a_formula(text: str) -> str:
    is_number = re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?", text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) and not is_number else text
