"""Reads, checks and fingerprints each split once, however many runs of a command use it."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from sgg_plugins.data import statistics
from sgg_plugins.data.datasets import dataset_of, parse_name
from sgg_plugins.data.detections import read_detections
from sgg_plugins.data.images import examine
from sgg_plugins.errors import UserError
from sgg_plugins.settings.config import Config
from sgg_plugins.structures import Detected, Scene, Split

NOTHING_DETECTED = Detected(np.zeros((0, 4), np.float32), np.zeros(0, np.int64), np.zeros(0, np.float32))


@dataclass(frozen=True)
class CheckedSplit:
    """A split whose images can all be read, with a fingerprint of each kind of its content."""

    split: Split
    fingerprints: dict[str, str]  # of the "annotations" and, where a run reads them, "images" and "detections"


class Catalog:
    def __init__(self) -> None:
        self._checked: dict[tuple, CheckedSplit] = {}
        self._images: dict[tuple, str] = {}
        self._splits: dict[tuple, Split] = {}
        self._detections: dict[tuple, dict[str, Detected]] = {}

    def read(self, config: Config, name: str) -> Split:
        """The annotations alone. In a cross-validation, fold k has every image whose place is k modulo the folds."""
        folds, fold = config.datasets.folds, config.datasets.fold
        if not folds:
            return self._read(config, name)
        training, validation = self._read(config, config.train_name), self._read(config, config.datasets.val[0])
        pool = list({scene.name: scene for scene in (*training.scenes, *validation.scenes)}.values())
        if name == config.train_name:
            return replace(training, scenes=[scene for place, scene in enumerate(pool) if place % folds != fold])
        return Split(f"{parse_name(name)[0]}_folds", training.vocabulary, pool[fold::folds])

    def _read(self, config: Config, name: str) -> Split:
        key = _key(config, name)
        if key not in self._splits:
            split = dataset_of(config).read(config, parse_name(name)[1], name)
            for other_key, other in self._splits.items():
                if other_key[1:] == key[1:] and other.vocabulary != split.vocabulary:
                    raise UserError(
                        f"{name} has other class names than {other.name}, or another order of them. "
                        "Give every split the same two lists."
                    )
            self._splits[key] = split
        return self._splits[key]

    def checked(self, config: Config, name: str) -> CheckedSplit:
        detections = config.datasets.detections if config.mode == "sgdet" else ""
        key = (*_key(config, name), config.has_pixels, detections, config.datasets.folds, config.datasets.fold)
        if key not in self._checked:
            split = self.read(config, name)
            if not split.scenes:
                raise UserError(f"{name} holds no image.")
            fingerprints = {"annotations": statistics.fingerprint(split)}
            if config.has_pixels:
                fingerprints["images"] = self._check_images(config, split)
            if detections:
                split = self._with_detections(config, split)
                fingerprints["detections"] = _detections_fingerprint(split.scenes)
            self._checked[key] = CheckedSplit(split, fingerprints)
        return self._checked[key]

    def _check_images(self, config: Config, split: Split) -> str:
        dataset = dataset_of(config)
        key = (*_key(config, split.name), config.datasets.folds, config.datasets.fold)
        if key in self._images:
            return self._images[key]

        def examine_part(first: int) -> list[tuple[str | None, bytes]]:
            return [examine(scene, dataset.sizes_are_exact) for scene in split.scenes[first : first + 256]]

        with ThreadPoolExecutor() as pool:
            findings = [found for part in pool.map(examine_part, range(0, len(split.scenes), 256)) for found in part]
        wrong = [
            f"\n  record {number} ({split.scenes[number].name}): {problem}"
            for number, (problem, _) in enumerate(findings)
            if problem
        ]
        if wrong:
            rest = f"\n  and {len(wrong) - 5} more" if len(wrong) > 5 else ""
            file = dataset.annotations(config, parse_name(split.name)[1])
            raise UserError(f"{file} does not fit its images:{''.join(wrong[:5])}{rest}")
        self._images[key] = hashlib.sha256(b"".join(digest for _, digest in findings)).hexdigest()[:16]
        return self._images[key]

    def _with_detections(self, config: Config, split: Split) -> Split:
        path, root = Path(config.datasets.detections).expanduser(), dataset_of(config).root(config)
        if (path, root) not in self._detections:
            self._detections[path, root] = read_detections(path, split.vocabulary, root)
        found = self._detections[path, root]
        scenes = [replace(scene, detected=found.get(scene.name, NOTHING_DETECTED)) for scene in split.scenes]
        if all(scene.detected is NOTHING_DETECTED for scene in scenes):
            raise UserError(
                f"{path} has no detection on any image of {split.name}. Run the detector on that split too."
            )
        return replace(split, scenes=scenes)


def _key(config: Config, name: str) -> tuple:
    """Visual Genome's training split leaves out relations without overlap where the sampler would."""
    dataset = dataset_of(config)  # Two plugins may read one name differently.
    return name, dataset, dataset.root(config), config.mode == "sgdet" and config.head.require_box_overlap


def _detections_fingerprint(scenes: list[Scene]) -> str:
    digest = hashlib.sha256()
    for scene in scenes:
        found = scene.detected or NOTHING_DETECTED
        digest.update(scene.name.encode() + found.boxes.tobytes() + found.labels.tobytes() + found.scores.tobytes())
    return digest.hexdigest()[:16]
