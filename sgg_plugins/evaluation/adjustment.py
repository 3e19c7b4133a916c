"""Logit adjustment (Menon et al., ICLR 2021) at test time, for any predictor."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sgg_plugins.structures import Prediction


@dataclass(frozen=True)
class Adjustment:
    """Divides each predicate's probability by its share f of the training triplets, to the power `strength`.

    With a `knee` the divisor is f / (f + knee), which treats all predicates well above that share alike. At strength 1
    the weight is then 1 + knee / f, the form that maximises a weighted sum of recall and mean recall.

    A pair's probability of being related stays as it is, and so do predicates without a training example.
    """

    counts: Sequence[int] = ()  # background first
    strength: float = 0.0
    knee: float = 0.0

    def __call__(self, prediction: Prediction) -> Prediction:
        if self.strength == 0:
            return prediction
        seen = np.flatnonzero(self.counts[1:]) + 1
        share = np.asarray(self.counts)[seen] / sum(self.counts[1:])
        before = prediction.rel_scores[:, seen].astype(np.float64)
        after = before / (share / (share + self.knee) if self.knee else share) ** self.strength
        rel_scores = prediction.rel_scores.copy()
        rel_scores[:, seen] = after * (before.sum(1) / np.maximum(after.sum(1), 1e-300))[:, None]
        return replace(prediction, rel_scores=rel_scores).ranked()
