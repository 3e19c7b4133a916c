"""Times the evaluator beside the host's, and measures its memory and growth, on generated VG150-sized predictions."""

import argparse
import json
import logging
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import harness
import numpy as np
import stock
from harness import HEIGHT, OBJECTS, PREDICATES, WIDTH

from sgg_plugins.data import layout
from sgg_plugins.data.predictions import to_line
from sgg_plugins.evaluation.evaluator import Evaluator, Rules
from sgg_plugins.evaluation.metrics import TrainingFacts, summarise
from sgg_plugins.structures import Prediction, Scene, Split

VG_TRAIN_IMAGES = 57723
VG_TEST_IMAGES = 26446
DISTINCT = 200

# Runs a command, and prints its CPU time and peak memory. The peak that a parent is told would include its own.
MEASURED = """
import json, sys, time
from sgg_plugins.cli import main
assert main(sys.argv[1:]) == 0
peak = next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps({"cpu_seconds": time.process_time(), "peak_mb": int(peak) / 1024}))
"""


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

    from sgg_plugins.host import evaluation, own_loop, visual_genome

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
        dataset = own_loop.dataset_class()(cfg, split)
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


def write_files(root: Path, mode: str, images: int) -> None:
    """A data set of VG150's size in the JSON layout, and the predictions.jsonl that a test would write."""
    scenes, predictions = zip(*(example(number, mode) for number in range(DISTINCT)))
    layout.write_vocabulary(root, stock.VOCABULARY.objects[1:], stock.VOCABULARY.predicates[1:])
    records = [
        {
            "img_size": scene.size,
            "bbox": scene.boxes.astype(float).round(2).tolist(),
            "det_labels": (scene.labels - 1).tolist(),
            "rel": (scene.relations - [0, 0, 1]).tolist(),
        }
        for scene in scenes
    ]
    for split, count in (("train", VG_TRAIN_IMAGES), ("test", images)):
        layout.write_split(root, split, [records[n % DISTINCT] | {"img_fn": str(n)} for n in range(count)])
    evaluator = Evaluator(Split("generated", stock.VOCABULARY, list(scenes)), Rules(mode))
    pruned = [evaluator.prune(prediction) for prediction in predictions]
    with (root / "predictions.jsonl").open("wb") as file:
        file.writelines(to_line(replace(pruned[n % DISTINCT], name=str(n))) for n in range(images))


def whole_command(command: str, mode: str, images: int) -> dict[str, float]:
    """From starting Python to the written file."""
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        write_files(root, mode, images)
        arguments = [command, root / "predictions.jsonl", "--dataset-root", root, "--mode", mode]
        arguments += ["--output", root / "output"]
        output = subprocess.check_output([sys.executable, "-c", MEASURED, *arguments], text=True)
        return json.loads(output.splitlines()[-1]) | {"file_mb": (root / "predictions.jsonl").stat().st_size / 2**20}


def work(case: str, mode: str, images: int) -> dict[str, float]:
    if case in ("evaluate", "inspect"):
        return whole_command(case, mode, images)
    return {"beside_host": beside_host, "stream": stream}[case](mode, images)


def compare(arguments: argparse.Namespace) -> list[dict[str, Any]]:
    plan = [("beside_host", "sgdet", 400), ("beside_host", "predcls", 1000), ("stream", "sgdet", VG_TEST_IMAGES)]
    plan += [("stream", "predcls", times * VG_TEST_IMAGES) for times in (1, 3, 10)]
    plan += [(command, mode, VG_TEST_IMAGES) for command in ("evaluate", "inspect") for mode in ("predcls", "sgdet")]
    tasks = [dict(zip(("case", "mode", "images"), row)) for row in plan]
    return [harness.report(task | harness.run_alone(__file__, task)) for task in tasks]


if __name__ == "__main__":
    harness.main(argparse.ArgumentParser(description=__doc__), work, compare)
