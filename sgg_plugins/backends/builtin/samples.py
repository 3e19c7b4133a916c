"""The builtin backend's samples: scaled boxes, mirroring and the host's rule for sampling pairs."""

import random
from dataclasses import dataclass

import numpy as np
from yacs.config import CfgNode

from sgg_plugins.backends.base import predicate_matrix
from sgg_plugins.config import derived
from sgg_plugins.structures import Scene


@dataclass(frozen=True)
class Sample:
    """Holds no pixels, so that an image whose features are cached is never decoded again."""

    scene: Scene
    size: tuple[int, int]  # as the backbone sees it
    mirrored: bool
    boxes: np.ndarray
    predicates: np.ndarray | None  # for each ordered pair in training; -1 where it is not sampled


@dataclass(frozen=True)
class Preparer:
    cfg: CfgNode
    training: bool

    def __call__(self, scene: Scene) -> Sample:
        size = self._size(scene)
        boxes = scene.boxes * (np.array(size * 2, np.float32) / np.array(scene.size * 2, np.float32))
        if not self.training:
            return Sample(scene, size, False, boxes, None)
        mirrored = random.random() < derived.mirror_probability(self.cfg)
        if mirrored:
            boxes[:, [0, 2]] = size[0] - 1 - boxes[:, [2, 0]]
        head = self.cfg.MODEL.ROI_RELATION_HEAD
        return Sample(
            scene, size, mirrored, boxes, sample_pairs(scene, head.BATCH_SIZE_PER_IMAGE, head.POSITIVE_FRACTION)
        )

    def _size(self, scene: Scene) -> tuple[int, int]:
        if not derived.has_pixels(self.cfg):
            return scene.size
        sizes = self.cfg.INPUT
        short = random.choice(sizes.MIN_SIZE_TRAIN) if self.training else sizes.MIN_SIZE_TEST
        long = sizes.MAX_SIZE_TRAIN if self.training else sizes.MAX_SIZE_TEST
        scale = min(short / min(scene.size), long / max(scene.size))
        return max(round(scene.size[0] * scale), 32), max(round(scene.size[1] * scale), 32)


def sample_pairs(scene: Scene, total: int, positive_fraction: float) -> np.ndarray:
    """At most `total` pairs, of which at most the given fraction are related."""
    predicates = predicate_matrix(scene)[~np.eye(len(scene.boxes), dtype=bool)]
    positives = min(int(np.count_nonzero(predicates)), int(total * positive_fraction))
    for rows, limit in ((predicates > 0, positives), (predicates == 0, total - positives)):
        if rows.sum() > limit:
            predicates[np.random.permutation(rows.nonzero()[0])[limit:]] = -1
    return predicates
