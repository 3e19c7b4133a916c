import json
from pathlib import Path

import pytest

from tests import support


@pytest.fixture
def evaluate(shapes, trained):
    """The arguments that score the trained run's predictions after a change to their records."""

    def arguments(change=lambda records: records, *options):
        records = [json.loads(line) for line in (trained / "predictions.jsonl").read_text().splitlines()]
        Path("p.jsonl").write_text(
            "".join(f"{json.dumps(r)}\n\n" for r in change(records)), encoding="utf-8-sig", newline="\r\n"
        )
        return (
            "evaluate",
            "p.jsonl",
            "--dataset-root",
            shapes,
            "--mode",
            "predcls",
            "--output",
            "out/metrics.json",
            *options,
        )

    return arguments


def test_the_file_gives_the_runs_numbers_again(evaluate, trained, capsys):
    assert support.cli(*evaluate()) == 0
    again, original = support.result("out"), support.result(trained)
    assert (again["metrics"], again["breakdowns"]) == (original["metrics"], original["breakdowns"])
    line = f"R @ 100: {original['metrics']['R@100'] / 100:.4f};  for mode=predcls, type=Recall(Main).\n"
    assert line in capsys.readouterr().out


def test_missing_images_are_reported_and_relation_nms_is_named(evaluate, capsys):
    assert support.cli(*evaluate(lambda records: records[1:], "--relation-nms", "--protocol", "oi")) == 0
    output = capsys.readouterr().out
    assert "1 of 7 images have no prediction and count as missed: test_0000" in output
    assert "With relation NMS." in output and "score_wtd" in output


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda r: {"img_fn": "other"}, "other, which is not in test"),
        (lambda r: {"det_scores": [1.0]}, "equally long"),
        (
            lambda r: {"rel_scores": [row[1:] for row in r["rel_scores"]]},
            "line 1: rel_scores, background first, must be",
        ),
        (lambda r: {"rel_scores": [[-x for x in row] for row in r["rel_scores"]]}, "not logits"),
        (lambda r: {"pairs": [[0, 1]] * len(r["pairs"])}, "listed twice"),
        (lambda r: {"det_labels": [5] * len(r["bbox"])}, "from 0, not from 1"),
        (lambda r: {"det_scores": [float("nan")]}, "not one JSON object a line"),
        (lambda r: {"format": 2}, "newer sgg-plugins"),
    ],
)
def test_bad_predictions_are_named(evaluate, error, change, message):
    assert message in error(*evaluate(lambda records: [records[0] | change(records[0]), *records[1:]]))
    assert not Path("out").exists()
