"""Tables, plots and pictures. Names from users' data stay plain text in all of them."""

from pathlib import Path

from sgg_plugins.reports.comparison import Comparison, check_metric_names
from sgg_plugins.reports.output import replace_files
from sgg_plugins.reports.runs import Run
from sgg_plugins.reports.tables import print_table

__all__ = ["Comparison", "Run", "check_metric_names", "print_table", "write_report"]


def write_report(comparison: Comparison, folder: Path) -> None:
    """Write report.html, table.md, table.tex, table.csv and plots/*.pdf in place of the folder's earlier report."""
    from sgg_plugins.reports.page import report_files  # matplotlib is slow to import.

    replace_files(folder, report_files(comparison), "compare")
