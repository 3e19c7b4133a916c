"""The order of the data, as a function of the seed and the iteration alone."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, Dataset
from yacs.config import CfgNode

from sgg_plugins.config import derived
from sgg_plugins.data.augmentation import drop_objects, jitter_boxes
from sgg_plugins.engine.runtime import Runtime, seed_generators
from sgg_plugins.errors import UserError
from sgg_plugins.structures import Scene

Batch = list[tuple[int, int]]  # each scene's index, and the seed for its augmentation


def trainable(scenes: Sequence[Scene]) -> list[Scene]:
    """As in the host, an image without a relation between two boxes is not trained on."""
    return [scene for scene in scenes if (scene.relations[:, 0] != scene.relations[:, 1]).any()]


def augmented(cfg: CfgNode, prepare: Callable[[Scene], Any]) -> Callable[[Scene], Any]:
    """In SGDet the true boxes are no input, so they stay as they are."""
    if derived.mode(cfg) == "sgdet":
        return prepare
    return partial(_augment, cfg.INPUT.OBJECT_DROPOUT, cfg.INPUT.BOX_JITTER, prepare)


def _augment(dropout: float, jitter: float, prepare: Callable[[Scene], Any], scene: Scene) -> Any:
    return prepare(jitter_boxes(drop_objects(scene, dropout), jitter))


def epoch_length(cfg: CfgNode, images: int) -> int:
    return math.ceil(images / cfg.SOLVER.IMS_PER_BATCH)


def training_batches(cfg: CfgNode, scenes: Sequence[Scene], runtime: Runtime, start: int, stop: int) -> Iterator[Batch]:
    """This process's share of each iteration's images. An epoch's last batch is filled up from its first."""
    size, length = cfg.SOLVER.IMS_PER_BATCH, epoch_length(cfg, len(scenes))
    upright = np.array([scene.size[1] >= scene.size[0] for scene in scenes])
    for epoch in range(start // length, math.ceil(stop / length)):
        rng = np.random.default_rng([cfg.SEED, epoch])
        order = np.resize(rng.permutation(len(scenes)), length * size)
        if cfg.DATALOADER.ASPECT_RATIO_GROUPING and derived.has_pixels(cfg):
            order = order[np.argsort(upright[order], kind="stable")]
        batches, seeds = rng.permutation(order.reshape(length, size)), rng.integers(2**32, size=(length, size))
        for step in range(max(start - epoch * length, 0), min(stop - epoch * length, length)):
            yield list(zip(batches[step].tolist(), seeds[step].tolist()))[runtime.rank :: runtime.world_size]


def test_batches(cfg: CfgNode, images: int, runtime: Runtime) -> list[Batch]:
    """Every process gets equally many batches, of which the last may be empty, and each image is in exactly one."""
    size = max(cfg.TEST.IMS_PER_BATCH, runtime.world_size)
    shares = (
        range(first, min(first + size, images))[runtime.rank :: runtime.world_size] for first in range(0, images, size)
    )
    return [[(index, 0) for index in share] for share in shares]


def load(
    cfg: CfgNode, scenes: Sequence[Scene], prepare: Callable[[Scene], Any], batches: Iterable[Batch]
) -> Iterator[list[Any]]:
    decodes = cfg.BACKEND == "host" and derived.has_pixels(cfg)
    workers = min(cfg.DATALOADER.NUM_WORKERS, (os.cpu_count() or 1) // 2) if decodes else 0
    for samples in DataLoader(_Samples(scenes, prepare), batch_sampler=batches, num_workers=workers, collate_fn=list):
        if error := next((sample for sample in samples if isinstance(sample, UserError)), None):
            raise error
        yield samples


class _Samples(Dataset):
    def __init__(self, scenes: Sequence[Scene], prepare: Callable[[Scene], Any]) -> None:
        self.scenes, self.prepare = scenes, prepare

    def __getitem__(self, item: tuple[int, int]) -> Any:
        seed_generators(item[1])
        try:
            return self.prepare(self.scenes[item[0]])
        except UserError as error:  # Raised in a worker, it would come back wrapped in a traceback.
            return error
