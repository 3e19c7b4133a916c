"""A comparison as one self-contained HTML page."""

from base64 import b64encode
from html import escape
from pathlib import Path

from sgg_plugins.files import write_text
from sgg_plugins.reports.comparison import Comparison
from sgg_plugins.reports.plots import plots
from sgg_plugins.reports.tables import caption, cells

_CSS = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2128; background: white; max-width: 76rem; margin: 2rem auto;
  padding: 0 1rem; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-size: 14px; font-variant-numeric: tabular-nums; }
th, td { padding: .35rem .55rem; text-align: right; white-space: nowrap; border-bottom: 1px solid #d8dee4; }
tr > :nth-child(-n + 2) { text-align: left; }
td:first-child { white-space: normal; min-width: 10rem; }
thead th { border-bottom: 2px solid #1c2128; }
.note { color: #57606a; font-size: 14px; }
.warning { background: #fff4d6; border-left: 4px solid #bf8700; padding: .5rem .8rem; overflow-wrap: anywhere; }
img { width: 100%; }
h3 { margin-bottom: .2rem; }
"""


def write_page(comparison: Comparison, path: Path) -> None:
    def line(tag: str, values: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(value)}</{tag}>" for value in values) + "</tr>"

    header, body = cells(comparison)
    title = escape(f"Scene graph models on {comparison.datasets}")
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">',
        f"<title>{title}</title><style>{_CSS}</style><h1>{title}</h1>",
        *(f'<p class="warning">{escape(warning)}</p>' for warning in comparison.warnings),
        f'<div class="scroll"><table><thead>{line("th", header)}</thead><tbody>',
        *(line("td", row) for row in body),
        f'</tbody></table></div><p class="note">{escape(caption(comparison))}</p>',
    ]
    for mode in comparison.modes:
        parts.append(f"<h2>{escape(mode)}</h2>")
        for name, svg in plots([row for row in comparison.rows if row.mode == mode]):
            source = f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"
            parts.append(f'<h3>{escape(name)}</h3><img alt="{escape(name)}" src="{source}">')
    write_text(path, "\n".join([*parts, "</html>\n"]))
