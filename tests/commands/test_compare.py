import base64
import csv
import re
import shutil
from html import escape
from pathlib import Path
from statistics import fmean, stdev
from xml.etree import ElementTree

import numpy as np
import pytest

from sgg_plugins.data import layout
from sgg_plugins.reports.bootstrap import paired_interval
from tests import support
from tests.evaluation import noisy
from tests.support import HEAD, small

AWKWARD = "=<b>&$x_1$ 100% 桌|é"


def table(folder="out"):
    with Path(folder, "table.csv").open(encoding="utf-8-sig") as file:
        return {row["model"]: row for row in csv.DictReader(file)}


def test_it_runs_what_is_missing_and_survives_a_failure(shapes, capsys):
    Path("broken.yaml").write_text("MODEL: {WEIGHT: nowhere.pth}")
    entries = "FrequencyPredictor", "broken.yaml", "two=ablations/kwgnn/table4_09_filters2.yaml"
    command = (
        "compare",
        *entries,
        "--config-file",
        "demo/hlnet.yaml",
        "--output",
        "out",
        "--set",
        *small(shapes, "ignored")[2:],
    )
    assert support.cli(*command) == 1
    captured = capsys.readouterr()
    assert (
        captured.out.count("Running") == 3
        and "broken failed" in captured.err
        and "no checkpoint at nowhere.pth" in captured.err
    )
    assert list(table()) == ["Frequency", "two"]
    assert (
        "broken failed" in Path("out/report.html").read_text()
        and "filter responses" in Path("out/report.html").read_text()
    )

    Path("broken.yaml").write_text("SEED: 0")
    assert support.cli(*command) == 0
    assert capsys.readouterr().out.count("Running") == 1
    assert list(table()) == ["Frequency", "broken", "two"]


def test_a_result_is_not_reused_once_the_data_has_changed(shapes, tmp_path):
    root = shutil.copytree(shapes, tmp_path / "data")
    command = "compare", "FrequencyPredictor", "--config-file", "demo/hlnet.yaml", "--set", "DATASETS.ROOT", root
    assert support.cli(*command) == 0
    layout.write_split(root, "test", support.read_records(root, "test")[:-1])
    assert support.cli(*command) == 0
    assert support.result("output/compare/runs/Frequency/predcls-seed0")["images"] == 6


def test_finished_runs_are_averaged_only_over_seeds(shapes, trained, capsys):
    support.train(small(shapes, "seed1", "SEED", 1))
    support.train(small(shapes, "frequency", f"{HEAD}.PREDICTOR", "FrequencyPredictor"))
    assert (
        support.cli("compare", trained, "seed1", "frequency", "--baseline", "FrequencyPredictor", "--output", "out")
        == 0
    )
    output = capsys.readouterr().out
    assert "Running" not in output and "Warning" not in output
    *scores, baseline = (support.result(run)["metrics"]["mR@50"] for run in (trained, "seed1", "frequency"))
    row = table()["HLNet"]
    assert [float(row[f"mR@50{part}"]) for part in ("", " sd", " difference")] == pytest.approx(
        [fmean(scores), stdev(scores), fmean(scores) - baseline], abs=1e-3
    )

    support.train(small(shapes, "other", "DATASETS.TEST", "demo_val", "TEST.RELATION.NMS", True))
    support.train(small(shapes, "no_rfp", f"{HEAD}.HLNET.RFP.ENABLED", False))
    assert support.cli("compare", "seed1", "no_rfp", "other", "--output", "out") == 0
    assert list(table()) == ["HLNet (seed1)", "HLNet (no_rfp)", "HLNet, relation NMS"]
    assert table()["HLNet, relation NMS"]["R@50 low"] == ""
    assert "The runs differ in test data" in capsys.readouterr().out


def test_logit_adjustment_is_swept_without_training(trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    assert support.cli("compare", run, "--logit-adjustment", 2, "--output", "out") == 0
    plain, adjusted = table().values()
    assert adjusted["model"] == "HLNet, logit adjustment 2" and adjusted["mR@50"] != plain["mR@50"]
    assert support.result(run) == support.result(trained)


def test_names_stay_text(shapes, tmp_path, capsys):
    root = shutil.copytree(shapes, tmp_path / "data")
    layout.write_vocabulary(root, "abcde", [AWKWARD, "y", "z", "[red]x[/red]", ":smile:"])
    assert support.cli("train", *small(root, "run")) == 0
    output = capsys.readouterr().out
    assert all(name in output for name in (AWKWARD, "[red]x[/red]", ":smile:"))
    assert support.cli("compare", f"{AWKWARD}=run", "--output", "out") == 0
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert escape(AWKWARD) in page and "<b>" not in page and not re.search(r'(src|href)="(?!data:)', page)
    plots = [
        "".join(ElementTree.fromstring(base64.b64decode(data)).itertext())
        for data in re.findall(r'base64,([^"]+)', page)
    ]
    assert plots[1].count(AWKWARD) == 2  # a predicate, and the legend
    assert list(table()) == [f"'{AWKWARD}"]
    latex = Path("out/table.tex").read_text(encoding="utf-8")
    assert r"=\textless{}b\textgreater{}\&\$x\_1\$ 100\% 桌\textbar{}é" in latex
    assert r"\resizebox" in latex and latex.count("{") == latex.count("}")
    assert r"=\<b\>\&\$x_1\$ 100% 桌\|é" in Path("out/table.md").read_text(encoding="utf-8")


def test_mistakes_show_before_anything_runs(error):
    base = "--config-file", "demo/hlnet.yaml"
    assert "Did you mean KWGNNPredictor" in error("compare", "HLNetPredictor", "KWGNN", *base)
    assert "--baseline must be one of" in error("compare", "HLNetPredictor", "--baseline", "Motif", *base)
    assert "share the folder" in error("compare", "a=HLNetPredictor", "a=KWGNNPredictor", *base)
    assert not Path("output").exists()


@pytest.mark.parametrize("protocol", ["vg", "oi"])
@pytest.mark.parametrize("metric", ["R@20", "mR@20"])
def test_the_bootstrap_is_centred_on_the_reported_difference(protocol, metric):
    split, first = noisy.example(0, "predcls", images=40)
    a, b = (noisy.score(split, part, "predcls", protocol=protocol) for part in (first, first[10:]))
    difference, low, high = paired_interval([a.outcomes], [b.outcomes], metric, 5)
    assert difference == pytest.approx(a.metrics[metric] - b.metrics[metric], abs=1e-3) and 0 < low < difference < high
    assert paired_interval([a.outcomes], [a.outcomes], metric, 5) == (0, 0, 0)


def test_the_interval_has_the_width_of_the_standard_error():
    def outcomes(rank):
        return [{"image": np.arange(400), "predicate": np.ones(400, int), "rank": rank}]

    _, low, high = paired_interval(outcomes(np.arange(400) % 2 * 100), outcomes(np.full(400, 100)), "R@50", 1)
    assert (low, high) == pytest.approx((50 - 1.96 * 2.5, 50 + 1.96 * 2.5), abs=0.5)
