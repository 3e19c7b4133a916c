"""Times the evaluator beside the host's, and measures its memory and growth, on generated VG150-sized predictions."""

import argparse
import logging
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import harness
import numpy as np
import stock
from harness import HEIGHT, OBJECTS, PREDICATES, WIDTH

from sgg_plugins.evaluation.evaluator import Evaluator, Rules
from sgg_plugins.evaluation.metrics import TrainingFacts, summarise
from sgg_plugins.structures import Prediction, Scene, Split

VG_TEST_IMAGES, DISTINCT = 26446, 200


def example(number: int, mode: str) -> tuple[Scene, Prediction]:
    """12 true boxes and 7 relations; 12 or 80 predicted boxes with every pair scored, about half of the truth found."""
    rng = np.random.default_rng(number)
    boxes, labels = harness.random_boxes(rng, 80 if mode == "sgdet" else 12), rng.integers(1, OBJECTS, 80)
    relations = harness.random_relations(rng, 12, 7)
    scene = Scene(str(number), Path(), (WIDTH, HEIGHT), boxes[:12], labels[:12], relations)
    count = len(boxes)
    logits = rng.normal(0, 1.5, (count, count, PREDICATES))
    logits[..., 0] += 6
    logits[tuple(relations.T)] += rng.uniform(0, 9, 7)
    pairs = np.argwhere(~np.eye(count, dtype=bool))
    odds = np.exp(logits[tuple(pairs.T)])
    scores = rng.uniform(0.2, 1, count) if mode == "sgdet" else np.ones(count)
    rel_scores = (odds / odds.sum(1, keepdims=True)).astype(np.float32)
    return scene, Prediction(scene.name, boxes, labels[:count], scores.astype(np.float32), pairs, rel_scores).ranked()


def beside_host(mode: str, images: int) -> dict[str, float]:
    """Each side's whole path from predictions in memory to the relation metrics; ours includes the breakdowns."""
    cfg = stock.stock_config(stock.MODES[mode])
    from maskrcnn_benchmark.data.datasets.evaluation.vg.vg_eval import do_vg_evaluation

    from sgg_plugins.backends.host import datasets, evaluation, visual_genome

    scenes, predictions = zip(*(example(number, mode) for number in range(images)))
    split = Split("generated", stock.VOCABULARY, list(scenes))
    facts = TrainingFacts(unseen=visual_genome.zero_shot_triplets(visual_genome.vg150_vocabulary()))
    results, recalls = [evaluation.result_of(p, (WIDTH, HEIGHT)) for p in predictions], []

    def ours() -> None:
        evaluator = Evaluator(split, Rules(mode, detection=False))
        for prediction in predictions:
            evaluator.add(prediction)
        recalls.append(summarise(evaluator, facts).metrics["R@100"])

    def host() -> None:
        dataset = datasets.SceneDataset(cfg, split)
        recalls.append(100 * do_vg_evaluation(cfg, dataset, results, None, logging.getLogger(), ("relations",)))

    own, theirs = (harness.measure(side, "cpu", 3)["seconds"] / images for side in (ours, host))
    return {
        "ms_per_image": 1e3 * own,
        "host_ms_per_image": 1e3 * theirs,
        "speedup": theirs / own,
        "recall_difference": float(np.ptp(recalls)),
    }


def stream(mode: str, images: int) -> dict[str, float]:
    """Every metric, mAP too. Each prediction is a fresh copy, so whatever the evaluator keeps shows in the peak."""
    examples = [example(number, mode) for number in range(DISTINCT)]
    before = harness.reset_peak("cpu")
    scenes = [replace(examples[number % DISTINCT][0], name=str(number)) for number in range(images)]
    started, evaluator = time.perf_counter(), Evaluator(Split("generated", stock.VOCABULARY, scenes), Rules(mode))
    for number in range(images):
        prediction = examples[number % DISTINCT][1]
        evaluator.add(replace(prediction, name=str(number), rel_scores=prediction.rel_scores.copy()))
    summarise(evaluator)
    return {"seconds": time.perf_counter() - started, "peak_mb": harness.peak_mb("cpu") - before}


def work(case: str, mode: str, images: int) -> dict[str, float]:
    return {"beside_host": beside_host, "stream": stream}[case](mode, images)


def compare(arguments: argparse.Namespace) -> list[dict[str, Any]]:
    plan = [("beside_host", "sgdet", 400), ("beside_host", "predcls", 1000), ("stream", "sgdet", VG_TEST_IMAGES)]
    plan += [("stream", "predcls", times * VG_TEST_IMAGES) for times in (1, 3, 10)]
    tasks = [dict(zip(("case", "mode", "images"), row)) for row in plan]
    return [harness.report(task | harness.run_alone(__file__, task)) for task in tasks]


if __name__ == "__main__":
    harness.main(argparse.ArgumentParser(description=__doc__), work, compare)
