"""What a relation model is given and what it returns."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor, nn

from sgg_plugins.models.counts import ClassCounts
from sgg_plugins.models.graph import Graph
from sgg_plugins.models.pooling import FeaturePyramid
from sgg_plugins.settings.head import Extras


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
    """`losses` are the model's own, such as HL-Net's sign losses; the criterion adds the object and predicate losses.

    They are empty without targets, and have the same names for every batch otherwise.
    """

    object_logits: Tensor  # [O, K]
    pair_logits: Tensor  # [M, P], in the graph's order
    losses: dict[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class Task:
    """What a model needs to know of the data, the detector and the run in order to be built. Class 0 is background."""

    object_names: tuple[str, ...]
    predicate_names: tuple[str, ...]
    word_vectors: Tensor  # [K, E], of the object names
    predicate_vectors: Tensor  # [P, E]
    class_counts: ClassCounts
    appearance_dim: int  # 0 without pixels
    map_channels: int  # 0 if `Objects.pixels` is None
    labels_given: bool  # The model does not classify objects: PredCls, or SGDet with the detector's labels.
    mask_channels: int = 32
    use_bias: bool = True  # whether a trained frequency table is allowed
    extras: Extras = Extras()

    @property
    def num_objects(self) -> int:
        return len(self.object_names)

    @property
    def num_predicates(self) -> int:
        return len(self.predicate_names)

    @cached_property
    def counts(self) -> Tensor:
        """[K, K, P]: `class_counts` as a dense table, which is made only if a model asks for it."""
        return self.class_counts.table().dense()

    @cached_property
    def log_frequencies(self) -> Tensor:
        """[K, K, P]: log P(predicate | subject class, object class), made in the same way."""
        return self.class_counts.log_frequencies().dense()


@dataclass(frozen=True)
class Chart:
    """Something that a model has learned, for the reports to draw. Each series has one value for each `x`."""

    title: str
    x_label: str
    y_label: str
    x: Sequence[float] | Sequence[str]
    bars: dict[str, list[float]] = field(default_factory=dict)
    lines: dict[str, list[float]] = field(default_factory=dict)
    note: str = ""


class RelationModel(nn.Module):
    """Base class of every predictor that is not written for the host."""

    uses_pixels = True  # If False, no RoI layers are built for the model.

    def forward(self, objects: Objects, targets: Targets | None = None) -> Output:
        raise NotImplementedError

    def diagnose(self, batches: Iterable[tuple[Objects, Targets]]) -> list[Chart]:
        """Charts for the reports, from a few test batches whose every pair is labelled. It has no part in any score."""
        return []
