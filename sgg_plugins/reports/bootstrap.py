"""A paired bootstrap over test images."""

from collections.abc import Sequence

import numpy as np

RESAMPLES = 2000
Outcomes = dict[str, np.ndarray]  # for each true triplet: its image, its predicate and the rank of its first hit


def _terms(runs: Sequence[Outcomes], metric: str) -> tuple[np.ndarray, np.ndarray]:
    """Numerators and denominators [images, groups]. The metric is the sum over groups of their totals' ratio."""
    name, k = metric.split("@")
    first = runs[0]
    pooled = name == "R" and "pooled_rank" in first
    hit = np.mean([run["pooled_rank" if pooled else "rank"] < int(k) for run in runs], axis=0)
    image = np.unique(first["image"], return_inverse=True)[1]
    group = first["predicate"] if name == "mR" else np.zeros_like(image)
    hits, counts = (np.zeros((image.max() + 1, group.max() + 1), np.float32) for _ in range(2))
    np.add.at(hits, (image, group), hit)
    np.add.at(counts, (image, group), 1)
    return (hits, counts) if pooled else (hits / counts.clip(1), (counts > 0).astype(np.float32))


def paired_interval(
    runs: Sequence[Outcomes], baseline: Sequence[Outcomes], metric: str, num_predicates: int
) -> tuple[float, float, float]:
    """The difference in R@K or mR@K between the means over two sets of runs, and its 95% interval, in points.

    Both sides are scored on the same resampled images. The interval reflects the test set, not the seeds.
    """
    (own, weight), (other, _) = _terms(runs, metric), _terms(baseline, metric)
    scale, count = 100 / (num_predicates if metric.startswith("mR") else 1), len(own)

    def difference(copies: np.ndarray) -> np.ndarray:
        return scale * (copies @ (own - other) / (copies @ weight).clip(1)).sum(-1)

    rng = np.random.default_rng(0)
    draws = (np.bincount(rng.integers(count, size=count), minlength=count).astype(np.float32) for _ in range(RESAMPLES))
    resampled, observed = (
        np.array([difference(copies) for copies in draws]),
        float(difference(np.ones(count, np.float32))),
    )
    # A resample loses rare predicates, which shrinks every mean recall, so the spread is put around the observed value.
    low, high = observed + np.percentile(resampled - resampled.mean(), [2.5, 97.5])
    return observed, float(low), float(high)
