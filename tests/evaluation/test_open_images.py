"""The Open Images protocol: worked cases, and PySGG's own scorer where a checkout is at hand."""

import ast
import logging
import os
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sgg_plugins.structures import Prediction, Split
from tests.evaluation import noisy

PYSGG = Path(os.environ.get("PYSGG_ROOT", Path.home() / "PySGG"))
needs_pysgg = pytest.mark.skipif(
    not (PYSGG / "pysgg").is_dir(), reason="needs a checkout of SHTUPLUS/PySGG: set PYSGG_ROOT"
)
NAMES = ("R@50", "wmAP_rel", "wmAP_phr", "score_wtd")
SUBJECT, OBJECT = [0, 0, 9, 9], [20, 0, 29, 9]


def truth(*predicates, name="a"):
    return noisy.scene([SUBJECT, OBJECT], [1, 2], [[0, 1, predicate] for predicate in predicates], name)


def guess(boxes=(SUBJECT, OBJECT), scores=None, name="a"):
    return noisy.prediction(boxes, [1, 2], [[0, 1]], [[0, 0.6, 0.3, 0.1]], scores, name)


CASES = {
    "ranked first": ([truth(1)], [guess()], (100, 100, 100, 100)),
    "ranked second": ([truth(2)], [guess()], (100, 100, 100, 100)),
    "ranked third": ([truth(3)], [guess()], (0, 0, 0, 0)),
    "IoU exactly 0.5": ([truth(1)], [guess([[0, 0, 9, 4], OBJECT])], (100, 0, 100, 60)),
    "truth listed twice": ([truth(1, 1)], [guess()], (100, 50, 50, 60)),
    "boxes swapped": ([truth(1)], [guess([OBJECT, SUBJECT])], (0, 0, 100, 40)),
    "score of 9e-6": ([truth(1)], [guess(scores=[1.5e-5, 1])], (0, 0, 0, 0)),
    "hits are pooled": ([truth(1), truth(3, 3, 3, name="b")], [guess(), guess(name="b")], (25, 25, 25, 25)),
}


def ours(split, predictions):
    metrics = noisy.score(split, predictions, "sgdet", protocol="oi").metrics
    return [metrics[name] for name in NAMES]


def pysgg(split, predictions):
    """Runs the checkout's scoring functions without its package, which needs a compiled extension."""
    import sgg_plugins

    sgg_plugins.register()
    from maskrcnn_benchmark.utils import miscellaneous

    scope = vars(miscellaneous) | {"reduce": reduce, "tqdm": iter}
    for name in ("ap_eval_rel.py", "oi_evaluation.py"):
        tree = ast.parse((PYSGG / "pysgg/data/datasets/evaluation/oi" / name).read_text())
        tree.body = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
        exec(compile(tree, name, "exec"), scope)
    results = []
    for scene, p in zip(split.scenes, predictions):
        result = {"prd_scores": p.rel_scores.copy(), "gt_prd_labels": scene.relations[:, 2] - 1}
        for end, found, true in zip(("sbj", "obj"), p.pairs.T, scene.relations.T):
            result |= {
                f"{end}_boxes": p.boxes[found],
                f"{end}_labels": p.labels[found],
                f"{end}_scores": p.scores[found],
            }
            result |= {f"gt_{end}_boxes": scene.boxes[true], f"gt_{end}_labels": scene.labels[true]}
        results += [result] if len(scene.relations) else []  # Its loader drops the others.
    scores = scope["eval_rel_results"](results, split.vocabulary.predicates, "", logging.getLogger())[1]
    return [100 * scores[name] for name in ("R50", "wmAP_rel", "wmAP_phr", "w_final_score")]


@pytest.mark.parametrize("scorer", [ours, pytest.param(pysgg, marks=[needs_pysgg, pytest.mark.host])])
@pytest.mark.parametrize("case", CASES)
def test_worked_cases(case, scorer):
    scenes, predictions, expected = CASES[case]
    assert scorer(Split("s", noisy.vocabulary(3, 4), scenes), predictions) == pytest.approx(expected)


@needs_pysgg
@pytest.mark.host
@given(st.integers(0, 10**6))
def test_equals_pysgg_on_noisy_predictions(seed):
    split, predictions = noisy.example(seed, "sgdet", images=3)
    assert ours(split, predictions) == pytest.approx(pysgg(split, predictions), abs=1e-6)


def test_an_image_without_detections_is_missed_and_the_input_stays_as_it_is():
    predictions = [
        noisy.prediction([SUBJECT, OBJECT], [1, 2], [[0, 1]], [[0, 0.25, 0.75, 0]]),
        Prediction.empty("b", 4),
    ]
    assert ours(Split("s", noisy.vocabulary(3, 4), [truth(1), truth(1, name="b")]), predictions) == pytest.approx(
        [50] * 4
    )
    assert np.array_equal(predictions[0].rel_scores, [[0, 0.25, 0.75, 0]])
