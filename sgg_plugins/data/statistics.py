"""What models and reports need to know of a split."""

import hashlib
from dataclasses import dataclass

import numpy as np

from sgg_plugins.structures import Split, Vocabulary


@dataclass(frozen=True)
class Statistics:
    """Counts of the training split. A model that is about to load a checkpoint can do with blank ones."""

    vocabulary: Vocabulary
    counts: np.ndarray  # [K, K, C]: subject class, object class, predicate

    @classmethod
    def blank(cls, vocabulary: Vocabulary) -> "Statistics":
        objects = len(vocabulary.objects)
        counts = np.zeros((objects, objects, len(vocabulary.predicates)), np.int64)
        counts[..., 0] = 1
        return cls(vocabulary, counts)

    @classmethod
    def of(cls, split: Split, overlapping_only: bool) -> "Statistics":
        """Background counts every ordered pair, related or not, plus one.

        With `overlapping_only` this is the host's table: only pairs of overlapping boxes count, and an image with no
        such relation does not count at all.
        """
        counts = cls.blank(split.vocabulary).counts
        for scene in split.scenes:
            relations, counted = scene.relations, ~np.eye(len(scene.boxes), dtype=bool)
            if overlapping_only:
                a, b = scene.boxes[:, None], scene.boxes
                shared = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).min(2)
                relations = relations[shared[relations[:, 0], relations[:, 1]] > -1]  # Touching is enough here.
                counted = counted & (shared > 0) if (counted & (shared > 0)).any() else counted
            if len(relations):
                subjects, objects = np.nonzero(counted)
                np.add.at(counts, (scene.labels[subjects], scene.labels[objects], np.zeros_like(objects)), 1)
                np.add.at(counts, (*scene.labels[relations[:, :2]].T, relations[:, 2]), 1)
        return cls(split.vocabulary, counts)

    def log_frequencies(self) -> np.ndarray:
        return np.log(self.counts / self.counts.sum(2, keepdims=True) + 1e-3).astype(np.float32)


def class_triplets(split: Split) -> np.ndarray:
    """[T, 3]: subject class, object class and predicate of every relation."""
    rows = [np.column_stack([s.labels[s.relations[:, :2]], s.relations[:, 2]]) for s in split.scenes]
    return np.concatenate([np.zeros((0, 3), np.int64), *rows])


def predicate_counts(split: Split) -> list[int]:
    return np.bincount(class_triplets(split)[:, 2], minlength=len(split.vocabulary.predicates)).tolist()


def fingerprint(split: Split) -> str:
    """Equal for equal annotations, wherever their files lie."""
    digest = hashlib.sha256(repr(split.vocabulary).encode())
    for scene in split.scenes:
        digest.update(scene.name.encode() + scene.boxes.tobytes() + scene.labels.tobytes() + scene.relations.tobytes())
    return digest.hexdigest()[:16]


def flaws(split: Split) -> dict[str, int]:
    """How often each irregularity occurs. All of them are handled."""
    without = selves = duplicates = several = 0
    for scene in split.scenes:
        distinct = set(map(tuple, scene.relations.tolist()))
        without += not distinct
        selves += int((scene.relations[:, 0] == scene.relations[:, 1]).sum())
        duplicates += len(scene.relations) - len(distinct)
        several += len(distinct) - len({triplet[:2] for triplet in distinct})
    return {
        "images without a relation": without,
        "self-relations": selves,
        "duplicate triplets": duplicates,
        "further predicates on a pair": several,
        "boxes over the edge": split.boxes_over_edge,
    }


def describe(split: Split) -> str:
    """One line of counts and flaws."""
    boxes, relations = (sum(len(getattr(s, field)) for s in split.scenes) for field in ("boxes", "relations"))
    found = ", ".join(f"{count:,} {flaw}" for flaw, count in flaws(split).items() if count)
    counts = f"{split.name}: {len(split.scenes):,} images, {boxes:,} boxes, {relations:,} relations"
    return f"{counts}; handled: {found}" if found else counts
