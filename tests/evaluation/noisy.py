"""Random ground truth, and predictions that get part of it right."""

from pathlib import Path

import numpy as np

from sgg_plugins.evaluation.evaluator import Evaluator, Rules
from sgg_plugins.evaluation.metrics import summarise
from sgg_plugins.structures import Prediction, Scene, Split, Vocabulary


def vocabulary(objects, predicates):
    return Vocabulary(
        *(("__background__", *(f"{kind}{i}" for i in range(1, n))) for kind, n in (("o", objects), ("p", predicates)))
    )


def random_split(rng, images=5, objects=3, predicates=6, most=18):
    """Few classes and crowded boxes, so predictions often fit several truths. Has duplicates and self-relations."""
    scenes = []
    for number in range(images):
        count = rng.integers(2, most)
        corner = rng.uniform(0, 40, (count, 2))
        boxes = np.hstack([corner, corner + rng.uniform(25, 55, (count, 2))]).astype(np.float32)
        size = rng.integers(0 if number else 1, 30)
        relations = np.column_stack([rng.integers(count, size=(size, 2)), rng.integers(1, predicates, size)])
        scenes.append(Scene(f"image{number}", Path(), (100, 100), boxes, rng.integers(1, objects, count), relations))
    return Split("random", vocabulary(objects, predicates), scenes)


def noisy_prediction(rng, scene, words, mode, order="ranked"):
    count, objects = len(scene.boxes), len(words.objects)
    source = np.append(np.arange(count), rng.integers(count, size=4)) if mode == "sgdet" else np.arange(count)
    boxes, labels, scores = scene.boxes[source], scene.labels[source], np.ones(len(source), np.float32)
    if mode != "predcls":
        labels = np.where(rng.random(len(source)) < 0.8, labels, rng.integers(1, objects, len(source)))
        scores = rng.uniform(0.3, 1, len(source)).astype(np.float32)
    if mode == "sgdet":
        boxes = (boxes + rng.uniform(-0.2, 0.2, boxes.shape) * np.tile(boxes[:, 2:] - boxes[:, :2], 2)).astype(
            np.float32
        )
    bonus = np.zeros((count, count, len(words.predicates)))
    bonus[..., 0] = 2
    bonus[tuple(scene.relations.T)] = rng.uniform(0, 5, len(scene.relations))
    pairs = rng.permutation(np.argwhere(~np.eye(len(source), dtype=bool)))
    odds = np.exp(
        bonus[source[pairs[:, 0]], source[pairs[:, 1]]] + rng.normal(size=(len(pairs), len(words.predicates)))
    )
    prediction = Prediction(
        scene.name, boxes, labels, scores, pairs, (odds / odds.sum(1, keepdims=True)).astype(np.float32)
    )
    return prediction.ranked() if order == "ranked" else prediction


def example(seed, mode, order="ranked", **sizes):
    rng = np.random.default_rng(seed)
    split = random_split(rng, **sizes)
    return split, [noisy_prediction(rng, scene, split.vocabulary, mode, order) for scene in split.scenes]


def evaluated(split, predictions, mode, **rules):
    evaluator = Evaluator(split, Rules(mode, **rules))
    for prediction in predictions:
        evaluator.add(prediction)
    return evaluator


def score(split, predictions, mode, facts=None, **rules):
    return summarise(evaluated(split, predictions, mode, **rules), facts)


def scene(boxes, labels, relations, name="a"):
    arrays = np.array(boxes, np.float32).reshape(-1, 4), np.array(labels, int), np.array(relations, int).reshape(-1, 3)
    return Scene(name, Path(), (100, 100), *arrays)


def prediction(boxes, labels, pairs, rel_scores, scores=None, name="a"):
    scores = np.array(scores or [1] * len(boxes), np.float32)
    return Prediction(
        name, np.array(boxes, np.float32), np.array(labels), scores, np.array(pairs), np.array(rel_scores, np.float32)
    )
