"""A paired bootstrap over test images."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sgg_plugins.evaluation.record import Outcomes

RESAMPLES = 2000
_AT_ONCE = 100


class Paired(NamedTuple):
    """The seeds of a model and of the baseline, on the same images."""

    own: Sequence[Outcomes]
    baseline: Sequence[Outcomes]


def can_resample(metric: str) -> bool:
    return metric.startswith(("R@", "mR@"))


def paired_interval(folds: Sequence[Paired], metric: str, num_predicates: int) -> tuple[float, float, float]:
    """The difference in R@K or mR@K from the baseline, and its 95% interval, in points.

    Both sides are scored on the same resampled images, so the interval reflects the test set, not the seeds. In a
    cross-validation each fold's images are resampled, and the folds are averaged. Otherwise there is one fold.
    """
    rng = np.random.default_rng(0)
    scale = 100 / num_predicates if metric.startswith("mR") else 100
    differences = scale * np.mean([_differences(fold, metric, rng) for fold in folds], axis=0)
    observed = float(differences[0])
    resampled = differences[1:]
    # A resample loses rare predicates, which shrinks every mean recall, so the spread is put around the observed value.
    low, high = observed + np.percentile(resampled - resampled.mean(), [2.5, 97.5])
    return observed, float(low), float(high)


def _differences(fold: Paired, metric: str, rng: np.random.Generator) -> np.ndarray:
    """The difference on the images as they are, and then on each resample."""
    own, weights = _terms(fold.own, metric)
    other, _ = _terms(fold.baseline, metric)
    gains = own - other
    images = len(gains)

    def difference(copies: np.ndarray) -> np.ndarray:
        """`copies` [resamples, images] says how often each image is drawn."""
        return (copies @ gains / (copies @ weights).clip(1)).sum(1)

    parts = [difference(np.ones((1, images), np.float32))]
    for _ in range(RESAMPLES // _AT_ONCE):
        draws = [np.bincount(rng.integers(images, size=images), minlength=images) for _ in range(_AT_ONCE)]
        parts.append(difference(np.array(draws, np.float32)))
    return np.concatenate(parts)


def _terms(runs: Sequence[Outcomes], metric: str) -> tuple[np.ndarray, np.ndarray]:
    """Numerators and denominators [images, groups]. The metric is the sum over groups of their totals' ratio."""
    name, k = metric.split("@")
    first = runs[0]
    pooled = name == "R" and "pooled_rank" in first
    hit = np.mean([run["pooled_rank" if pooled else "rank"] < int(k) for run in runs], axis=0)
    image = np.unique(first["image"], return_inverse=True)[1]
    group = first["predicate"] if name == "mR" else np.zeros_like(image)
    hits = np.zeros((image.max() + 1, group.max() + 1), np.float32)
    counts = np.zeros_like(hits)
    np.add.at(hits, (image, group), hit)
    np.add.at(counts, (image, group), 1)
    return (hits, counts) if pooled else (hits / counts.clip(1), (counts > 0).astype(np.float32))
