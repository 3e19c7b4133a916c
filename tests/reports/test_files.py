import base64
import re
import shutil
import subprocess
from dataclasses import replace
from html import escape
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from sgg_plugins.reports import Comparison, formats, write_report
from sgg_plugins.reports.output import replace_files
from sgg_plugins.reports.scores import print_scores
from sgg_plugins.structures import Vocabulary
from tests.evaluation import noisy
from tests.reports.results import AWKWARD, made, spreadsheet


def test_names_stay_text(capsys):
    predicates = (AWKWARD, "y", "z", "[red]x[/red]", ":smile:")
    split = noisy.random_split(np.random.default_rng(0))
    split = replace(split, vocabulary=Vocabulary(split.vocabulary.objects, ("", *predicates)))
    chart = {
        "title": "signs",
        "x": [AWKWARD, "b"],
        "bars": {"_own": [1, None]},
        "lines": {"true": [3, 4]},
        "note": "<b>",
    }
    run = made(AWKWARD, split=split, run={"diagnostics": [chart]})
    old = made("old", split=split, old=True, run={"spectrum": {"energy": [0.5, 0.5], "responses": [[0, 1, 0]]}})
    print_scores(run.result)
    output = capsys.readouterr().out
    assert all(name in output for name in predicates)

    comparison = Comparison.of([run, old])
    write_report(comparison, Path("out"))
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert escape(AWKWARD) in page and "<b>" not in page and not re.search(r'(src|href)="(?!data:)', page)
    plots = [
        "".join(ElementTree.fromstring(base64.b64decode(data)).itertext())
        for data in re.findall(r'base64,([^"]+)', page)
    ]
    assert plots[1].count(AWKWARD) == 2  # a predicate, and the legend
    assert AWKWARD in plots[4] and "_own" in plots[4] and "filter 1" in plots[5]
    assert [path.read_bytes()[:4] for path in Path("out/plots").iterdir()] == [b"%PDF"] * len(plots)
    assert spreadsheet(comparison)[0]["model"] == f"'{AWKWARD}"
    latex = Path("out/table.tex").read_text(encoding="utf-8")
    assert r"=\textless{}b\textgreater{}\&\$x\_1\$ 100\% 桌\textbar{}é" in latex
    assert r"=\<b\>\&\$x_1\$ 100% 桌\|é" in Path("out/table.md").read_text(encoding="utf-8")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex with booktabs")
def test_the_latex_compiles():
    runs = [made("[τ] " + AWKWARD.replace("桌", "--")), made("*B", noise=1, labels=["TDE"]), made("*B", "sgdet")]
    Path("table.tex").write_text(formats.latex(Comparison.of(runs, failures=["C failed: a_b #1"])), encoding="utf-8")
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}"
    Path("paper.tex").write_text(start + r"\begin{document}\input{table}\end{document}")
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper"], capture_output=True)
    assert done.returncode == 0 and b"Overfull" not in done.stdout, done.stdout[-2000:]


def test_only_our_own_earlier_files_are_replaced():
    folder = Path("out")
    replace_files(folder, {"table.tex": b"1", "table.md": b"1", "plots/a.pdf": b"a", "plots/b.pdf": b"b"}, "compare")
    shutil.copy("out/plots/a.pdf", "out/plots/mine.pdf")
    for name in ("table.tex", "plots/b.pdf", "report.html"):
        (folder / name).write_bytes(b"by hand")
    replace_files(folder, {"table.tex": b"2", "table.md": b"2", "report.html": b"2"}, "compare")
    found = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("[!.]*.*")}
    assert found == {
        **dict.fromkeys(["table.tex", "table.md", "report.html"], b"2"),
        **dict.fromkeys(["table.kept-1.tex", "report.kept-1.html", "plots/b.pdf"], b"by hand"),
        "plots/mine.pdf": b"a",
    }
