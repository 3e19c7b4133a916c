"""The relation NMS of HL-Net's code, which its paper does not mention.

Going down the predicate scores, a pair may not take a predicate that was already given to a rival: a pair with the same
classes whose subject and object both overlap its own.
"""

import numpy as np

from sgg_plugins.structures import Mode, Prediction, box_iou


def threshold(mode: Mode) -> float:
    return 0.3 if mode == "predcls" else 0.5


def _alike(prediction: Prediction, min_iou: float) -> np.ndarray:
    boxes, labels = prediction.boxes, prediction.labels
    return (box_iou(boxes[:, None], boxes) >= min_iou) & (labels[:, None] == labels)


def rival_groups(prediction: Prediction, min_iou: float) -> np.ndarray:
    """A number for each pair, such that rivals always share it."""
    from scipy.sparse.csgraph import connected_components  # Slow to import, and this option is rare.

    count, cluster = connected_components(_alike(prediction, min_iou), directed=False)
    return cluster[prediction.pairs[:, 0]] * count + cluster[prediction.pairs[:, 1]]


def assign(prediction: Prediction, min_iou: float) -> tuple[np.ndarray, np.ndarray]:
    """All rows, ranked by their new triplet score, and their predicates. A pair with none left gets background."""
    alike, groups = _alike(prediction, min_iou), rival_groups(prediction, min_iou)
    scores = prediction.rel_scores.copy()
    scores[:, 0] = 0
    predicates = prediction.rel_scores[:, 1:].argmax(1) + 1
    numbers, sizes = np.unique(groups, return_counts=True)
    for number in numbers[sizes > 1]:
        rows = np.flatnonzero(groups == number)
        left, (subjects, objects) = scores[rows], prediction.pairs[rows].T
        for _ in rows:
            row, predicate = divmod(int(left.argmax()), left.shape[1])
            predicates[rows[row]] = predicate
            if predicate:
                left[alike[subjects[row], subjects] & alike[objects[row], objects], predicate] = -1
            left[row] = -1
    order = np.argsort(-scores[np.arange(len(scores)), predicates] * prediction.pair_confidence(), kind="stable")
    return order, predicates[order]
