import shutil
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest

from sgg_plugins.errors import UserError
from sgg_plugins.reports import Comparison, Run, check_metric_names, print_table
from sgg_plugins.reports.scores import print_scores
from sgg_plugins.reports.tables import scores_table
from tests.evaluation import noisy
from tests.reports.results import made, spreadsheet, write_result


def columns(comparison):
    return {f"{column.group} {column.title}".strip(): column.cells for column in scores_table(comparison).columns}


def texts(cells):
    return [cell.text for cell in cells]


def test_modes_are_side_by_side_and_the_best_value_is_marked():
    runs = [made("A", "sgdet"), made("A"), made("B", noise=1), made("A", noise=2, run={"seed": 1})]
    table = columns(Comparison.of(runs, metrics=["R@20", "mAP"]))
    assert list(table) == ["Model", "Seeds", "PredCls R@20", "PredCls mAP", "SGDet R@20", "SGDet mAP"]
    assert texts(table["Seeds"]) == ["2 / 1", "1"]
    sgdet, a0, b, a1 = (run.result["metrics"]["R@20"] for run in runs)
    assert table["PredCls R@20"][0].text.startswith(f"{(a0 + a1) / 2:.1f} ± ")
    assert [cell.best for cell in table["PredCls R@20"]] == [(a0 + a1) / 2 > b, (a0 + a1) / 2 < b]
    assert [cell.best for cell in table["PredCls mAP"]] == [True, True]
    assert [(cell.text, cell.best) for cell in table["SGDet R@20"]] == [(f"{sgdet:.1f}", False), ("-", False)]


def test_nothing_is_best_among_scores_by_different_rules():
    loose = made("B", noise=1, rules={"min_iou": 0.05}, old=True)
    table = columns(Comparison.of([made("A"), loose]))
    assert texts(table["Model"]) == ["A", "B, IoU 0.05"]
    assert not any(cell.best for cells in table.values() for cell in cells)


def test_labels_make_a_row_and_are_shown_with_the_notes(capsys):
    tde = made("A", labels=["balanced softmax", "TDE"], notes=["It was tested on training images."], run={"seed": 1})
    comparison = Comparison.of([tde, made("A", noise=1, labels=["balanced softmax"])], "A")
    assert comparison.models == ["A, balanced softmax, TDE", "A, balanced softmax"]
    assert comparison.warnings == ["A, balanced softmax, TDE: It was tested on training images."]
    assert comparison.rows[1].differences
    for show in (lambda: print_table(comparison), lambda: print_scores(tde.result)):
        show()
        output = capsys.readouterr().out
        assert "balanced softmax, TDE" in output and "tested on training images" in output


def test_a_sweep_is_ranked_by_validation_and_marks_no_test_score():
    key = "MODEL.ROI_RELATION_HEAD.HLNET.ART.LAYERS"
    scores = {"2": 30.0, "3": None, "4": 50.0}
    runs = [made("A", noise=int(v), grid={key: v}, run={"validation": score}) for v, score in scores.items()]
    comparison = Comparison.of(runs)
    table = columns(comparison)
    assert texts(table["HLNET.ART.LAYERS"]) == ["4", "2", "3"]
    assert [cell.text for cells in table.values() for cell in cells if cell.best] == ["50.0"]
    assert [(row[key], row["validation"]) for row in spreadsheet(comparison)] == [
        ("4", "50.0"),
        ("2", "30.0"),
        ("3", ""),
    ]
    assert comparison.baseline == "A, HLNET.ART.LAYERS 2" and not comparison.warnings


def test_folds_are_one_row_and_are_paired_with_the_baselines():
    splits = [noisy.random_split(np.random.default_rng(fold), images=8, most=9) for fold in range(3)]
    a = [made("A", split=splits[fold], run={"fold": fold}) for fold in (0, 1, 2)]
    b = [made("B", noise=1, split=splits[fold], run={"fold": fold}) for fold in (2, 0, 1)]
    comparison = Comparison.of(a + b, metrics=["mR@20"])
    assert texts(columns(comparison)["Folds"]) == ["3 folds"] * 2 and not comparison.warnings
    own, base = (fmean(run.result["metrics"]["mR@20"] for run in side) for side in (b, a))
    assert comparison.rows[1].differences["mR@20"][0] == pytest.approx(own - base, abs=1e-3)

    one_failed = Comparison.of(a + b[:2])
    assert not one_failed.rows[1].differences and "differ in test data" in one_failed.warnings[0]


@pytest.mark.parametrize("old", [False, True])
def test_a_run_and_its_copy_count_once(old):
    run = made("A", old=old)
    copy = shutil.copytree(run.folder, Path("copy"))
    comparison = Comparison.of([run, Run.read(copy, "A"), made("A", noise=1, old=old, run={"seed": 1})])
    assert [len(row.runs) for row in comparison.rows] == [2]
    assert comparison.warnings == ["copy is a copy of run0, so the two count once."]
    renamed = Comparison.of([run, Run.read(copy, "B")])
    assert renamed.models == ["A", "B"] and "the same run" in renamed.warnings[0]


def test_other_weights_of_one_seed_and_other_code_are_not_further_seeds():
    edited = {"seed": 1, "identity": {"weights": "w", "code": "edited", "data": "d", "options": "o"}}
    runs = [made("A"), made("A", noise=1), made("A", noise=2, run=edited)]
    assert Comparison.of(runs).models == ["A (run0)", "A (run1)", "A (run2)"]


def test_models_of_one_name_keep_their_modes_side_by_side():
    runs = [
        Run.read(write_result(f"{model}/{mode}", mode, noise, run={"settings_digest": model}), "A")
        for noise, model in enumerate("ab")
        for mode in ("predcls", "sgcls")
    ]
    assert Comparison.of(runs).models == ["A (a)", "A (b)"]


def test_the_spreadsheet_keeps_its_columns():
    run = made("A", old=True)
    scores = [name + part for name in run.result["metrics"] for part in ("", " sd")]
    gaps = [f"{name} {part}" for name in ("R@50", "mR@50") for part in ("difference", "low", "high")]
    (row,) = spreadsheet(Comparison.of([run], metrics=["F@20"]))
    assert list(row) == ["model", "mode", "seeds", *scores, *gaps, "parameters", "ms per image"]


def test_metric_names_are_checked():
    check_metric_names(made("A", rules={"protocol": "oi"}).result["metrics"])
    with pytest.raises(UserError, match="no metric mr@50. Did you mean mR@50"):
        check_metric_names(["R@50", "mr@50"])


def test_damaged_outcomes_are_an_error():
    path = write_result("run") / "outcomes.npz"
    whole = path.read_bytes()
    for damaged in (b"", whole[:3], whole[: len(whole) // 2], whole[:-1], whole[:90] + bytes(20) + whole[110:]):
        path.write_bytes(damaged)
        with pytest.raises(UserError, match="outcomes.npz is cut off or damaged"):
            Run.read(path.parent, "A")
    np.savez(path, rank=[0])
    with pytest.raises(UserError, match="does not belong"):
        Run.read(path.parent, "A")
