"""From logits to scene graphs."""

import numpy as np
import torch
from torch import Tensor

from sgg_plugins.detectors.interface import Detections
from sgg_plugins.models.interface import best_foreground
from sgg_plugins.models.layers import widen
from sgg_plugins.relation.sampling import Pairs
from sgg_plugins.structures import Prediction, box_iou


def late_nms(probabilities: np.ndarray, boxes_per_class: np.ndarray, min_iou: float) -> np.ndarray:
    """The host's rule for an image's labels: going down the scores, a box may not take an overlapping box's label.

    `probabilities` is [N, K] and `boxes_per_class` is [N, K, 4].
    """
    left = probabilities.copy()
    left[:, 0] = 0
    labels = np.zeros(len(left), np.int64)
    for _ in range(len(left)):
        box, label = divmod(int(left.argmax()), left.shape[1])
        labels[box] = labels[box] or label
        overlapping = box_iou(boxes_per_class[box, label], boxes_per_class[:, label]) >= min_iou
        left[overlapping, label] = 0
        left[box] = -1
    return labels


class Labeller:
    """The labels that will be reported for one batch, given object logits. They are worked out once."""

    def __init__(self, counts: list[int], boxes_per_class: Tensor | None, min_iou: float) -> None:
        self.counts = counts
        self.boxes_per_class = boxes_per_class
        self.min_iou = min_iou
        self._logits: Tensor | None = None

    def __call__(self, logits: Tensor) -> Tensor:
        if self.boxes_per_class is None:
            return best_foreground(logits)
        if logits is not self._logits:
            ends = np.cumsum(self.counts)[:-1]
            probabilities = np.split(widen(logits.detach()).softmax(1).cpu().numpy(), ends)
            boxes = np.split(self.boxes_per_class.cpu().numpy(), ends)
            labels = np.concatenate([late_nms(*image, self.min_iou) for image in zip(probabilities, boxes)])
            self._logits, self._labels = logits, torch.from_numpy(labels).to(logits.device)
        return self._labels


def predictions(
    detections: Detections, labels: Tensor, scores: Tensor, pairs: list[Pairs], probabilities: Tensor, true_boxes: bool
) -> list[Prediction]:
    """Each image's ranked scene graph, with its boxes in the original's pixels."""
    boxes = detections.boxes
    if (per_class := detections.joined("boxes_per_class")) is not None:
        boxes = per_class[torch.arange(len(labels), device=labels.device), labels]
    per_pair = np.split(probabilities.cpu().numpy(), np.cumsum([len(image.ends) for image in pairs])[:-1])
    per_object = [detections.per_image(values) for values in (boxes, labels, scores)]
    results = []
    for sample, image, rel_scores, own_boxes, own_labels, own_scores in zip(
        detections.samples, pairs, per_pair, *per_object
    ):
        reported = sample.scene.boxes if true_boxes else sample.to_original(own_boxes)
        results.append(Prediction(sample.scene.name, reported, own_labels, own_scores, image.ends, rel_scores).ranked())
    return results
