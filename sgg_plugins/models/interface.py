"""What a relation model is given and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sgg_plugins.models.graph import Graph
from sgg_plugins.models.pooling import FeaturePyramid


def best_foreground(logits: Tensor) -> Tensor:
    return logits[:, 1:].argmax(1) + 1


@dataclass(frozen=True)
class Pixels:
    """The ways to look at any region of the batch's images."""

    pyramid: FeaturePyramid
    encode: Callable[[Tensor, Tensor], Tensor]  # boxes [R, 4], image indices [R] -> fc7 features [R, D]


@dataclass(frozen=True)
class Objects:
    """The objects of a batch. True labels enter only as `class_probs`, and only in PredCls."""

    graph: Graph
    boxes: Tensor  # [O, 4], inclusive pixels
    image_sizes: Tensor  # [B, 2]: width, height
    appearance: Tensor  # [O, D]; D is 0 without pixels
    class_probs: Tensor  # [O, K]: the detector's, or one-hot in PredCls
    pixels: Pixels | None
    decode: Callable[[Tensor], Tensor] = best_foreground  # object logits -> the labels that will be reported


@dataclass(frozen=True)
class Targets:
    """The truth for one training batch. Pairs that are not listed are unlabelled, not background."""

    labels: Tensor  # [O]; 0 for a box that matches no true one
    pairs: Tensor  # indices into the M pairs, possibly repeated
    predicates: Tensor  # one for each entry of `pairs`

    def per_pair(self, graph: Graph) -> Tensor:
        """[M]: each pair's predicate, or -1 if it is unlabelled."""
        unlabelled = torch.full_like(graph.subject, -1)
        return unlabelled.scatter_reduce(0, self.pairs, self.predicates, "amax")


@dataclass(frozen=True)
class Output:
    object_logits: Tensor  # [O, K]
    pair_logits: Tensor  # [M, C], in the graph's order
    losses: dict[str, Tensor]  # empty without targets; the same keys for every batch otherwise


@dataclass(frozen=True)
class Task:
    """What a model needs to know of the data and the detector in order to be built."""

    word_vectors: Tensor  # [K, E]
    counts: Tensor  # [K, K, C]: how often the training set has each subject class, object class and predicate
    log_frequencies: Tensor  # [K, K, C]: log P(predicate | subject class, object class)
    appearance_dim: int  # 0 without pixels
    map_channels: int  # 0 without pixels
    labels_given: bool  # PredCls

    @property
    def num_objects(self) -> int:
        return self.log_frequencies.shape[0]

    @property
    def num_predicates(self) -> int:
        return self.log_frequencies.shape[2]


class RelationModel(nn.Module):
    """Base class of every model that the backends can run."""

    uses_pixels = True  # If False, the backend builds no RoI layers for the model.

    def forward(self, objects: Objects, targets: Targets | None = None) -> Output:
        raise NotImplementedError
