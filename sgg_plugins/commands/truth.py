"""A data set's truth from its folder alone, without a config. The JSON layout needs neither PyTorch nor the host."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from sgg_plugins.data import layout, statistics
from sgg_plugins.evaluation.metrics import TrainingFacts
from sgg_plugins.files import read_text
from sgg_plugins.structures import Split, Vocabulary


def split_names(root: Path) -> list[str]:
    return ["train", "val", "test"] if _is_visual_genome(root) else layout.list_splits(root)


def read_split(root: Path, split: str) -> Split:
    if not _is_visual_genome(root):
        return layout.read_split(root, split)
    from sgg_plugins.host import visual_genome
    from sgg_plugins.host.visual_genome import VisualGenomeFiles

    return visual_genome.read_split(VisualGenomeFiles.under(root), f"VG_{split}", True, False)


def training_facts(root: Path | None, vocabulary: Vocabulary) -> TrainingFacts:
    """Without a `root`, what is published of VG150."""
    if root is None:
        return TrainingFacts(unseen=_published_zero_shot(vocabulary))
    if _is_visual_genome(root):
        seen = statistics.class_triplets(read_split(root, "train"))
        unseen = _published_zero_shot(vocabulary)
    elif "train" in layout.list_splits(root):
        seen = _training_triplets(root, vocabulary)
        unseen = None
    else:
        return TrainingFacts()
    return TrainingFacts(seen, unseen, np.bincount(seen[:, 2], minlength=len(vocabulary.predicates)).tolist())


def read_host_results(path: Path, root: Path | None, split: str) -> tuple[Split, list]:
    """An eval_results.pytorch has its own truth. The data set, or else VG150, supplies the names."""
    from sgg_plugins.host import evaluation, visual_genome

    vocabulary = read_split(root, split).vocabulary if root else visual_genome.vg150_vocabulary()
    return evaluation.read_eval_results(path, vocabulary)


def _is_visual_genome(root: Path) -> bool:
    if layout.vocabulary_file(root).exists():
        return False
    from sgg_plugins.host.visual_genome import VisualGenomeFiles

    return VisualGenomeFiles.under(root).graphs.exists()


def _published_zero_shot(vocabulary: Vocabulary) -> np.ndarray | None:
    from sgg_plugins.host import visual_genome

    return visual_genome.zero_shot_triplets(vocabulary)


def _training_triplets(root: Path, vocabulary: Vocabulary) -> np.ndarray:
    """`statistics.class_triplets` of the training split, without the time and memory that its boxes would take.

    A file that holds anything but plain indices goes to the full reader, which takes names too and explains faults.
    """

    def classes(record: dict[str, Any]) -> list[tuple]:
        labels = dict(enumerate(record["det_labels"]))
        return [(labels[subject], labels[object_], predicate) for subject, object_, predicate in record["rel"]]

    try:
        images = json.loads(read_text(layout.annotation_file(root, "train")), object_hook=classes)
        triplets = np.array([triplet for image in images for triplet in image]) + 1
        limits = [len(vocabulary.objects), len(vocabulary.objects), len(vocabulary.predicates)]
        if triplets.dtype == np.int64 and triplets.ndim == 2 and ((triplets > 0) & (triplets < limits)).all():
            return triplets
    except (TypeError, ValueError, LookupError):
        pass
    return statistics.class_triplets(layout.read_split(root, "train"))
