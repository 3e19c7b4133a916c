"""BGNN's bi-level resampling (Li et al., CVPR 2021), as PySGG defines it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sgg_plugins.structures import Scene

UNLABELLED = -1


class Resampling:
    """Repeats the images that have rare predicates, and hides part of those images' frequent ones.

    A predicate with the share f of the training triplets has the factor r_c = max(1, sqrt(t / f)), rounded up or
    down at random once for the run. An image is repeated r_i times, the largest r_c among its predicates. Each time,
    a relation of it is left unlabelled with the probability γ (1 - r_c / r_i).
    """

    def __init__(self, predicate_counts: Sequence[int], repeat_factor: float, drop_rate: float, seed: int) -> None:
        shares = np.maximum(predicate_counts, 1) / sum(predicate_counts)
        factors = np.maximum(np.sqrt(repeat_factor / shares), 1)
        self.predicate_repeats = np.floor(factors + np.random.default_rng(seed).random(len(factors))).astype(int)
        self.drop_rate = drop_rate

    def repeats(self, scene: Scene) -> int:
        return int(self.predicate_repeats[scene.relations[:, 2]].max(initial=1))

    def thinned(self, scene: Scene, rng: np.random.Generator) -> Scene:
        relations = scene.relations.copy()
        chance = self.drop_rate * (1 - self.predicate_repeats[relations[:, 2]] / self.repeats(scene))
        relations[rng.random(len(relations)) < chance, 2] = UNLABELLED
        return replace(scene, relations=relations)
