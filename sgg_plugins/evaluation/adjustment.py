"""Logit adjustment (Menon et al., ICLR 2021) at test time, for any predictor."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sgg_plugins.structures import Prediction


def adjust(prediction: Prediction, counts: Sequence[int], strength: float) -> Prediction:
    """Divide each predicate's probability by its training count to the power `strength`, and rank the pairs again.

    A pair's probability of being related stays as it is, and so do predicates without a training example.
    """
    if strength == 0:
        return prediction
    seen = np.flatnonzero(np.asarray(counts[1:])) + 1
    before = prediction.rel_scores[:, seen].astype(np.float64)
    after = before * np.asarray(counts, np.float64)[seen] ** -strength
    rel_scores = prediction.rel_scores.copy()
    rel_scores[:, seen] = after * (before.sum(1) / np.maximum(after.sum(1), 1e-300))[:, None]
    return replace(prediction, rel_scores=rel_scores).ranked()
