"""Heterophily-aware Message Passing (Section 3.4, Eq. 11 and 13): learned signs for nodes and for edges."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sgg_plugins.models import boxes as box_ops
from sgg_plugins.models.features import Features, MaskEncoder
from sgg_plugins.models.graph import Graph
from sgg_plugins.models.hlnet.fusion import Fusion, fuse
from sgg_plugins.models.interface import Objects, Targets, Task
from sgg_plugins.models.layers import in_chunks, widen
from sgg_plugins.models.losses import binary_loss

# There are N(N-1)(N-2) edge signs, so their branch is narrow.
_MAP_CHANNELS, _RESOLUTION, _SAMPLES, _MASK_CHANNELS = 16, 3, 2, 4


class NodeSigns(nn.Module):
    """Eq. 11 before its tanh: x_ij + B_ij [M, D] and class distributions [O, K] give [M]."""

    def __init__(self, width: int, num_objects: int) -> None:
        super().__init__()
        self.pair = nn.Linear(width, width)
        self.classes = nn.Linear(num_objects, 2 * width, bias=False)
        self.score = nn.Linear(width, 1)

    def forward(self, pairs: Tensor, class_probs: Tensor, graph: Graph) -> Tensor:
        subject, object_ = graph.ends(*self.classes(class_probs).chunk(2, 1))
        return widen(self.score(F.relu(self.pair(pairs) + subject + object_)))[:, 0]


def node_sign_loss(logits: Tensor, graph: Graph, targets: Targets) -> Tensor:
    """Whether two objects have the same class. (1 + tanh z) / 2 is the sigmoid of 2z."""
    subject, object_ = graph.ends(targets.labels, targets.labels)
    return binary_loss(2 * logits, subject == object_, (subject > 0) & (object_ > 0))


@dataclass(frozen=True)
class Triples:
    """Neighbouring edges: those between a shared object and each end of an unordered pair. All fields are [T]."""

    shared: Tensor
    pair: Tensor  # the index of (first, second)
    first: Tensor
    second: Tensor

    @classmethod
    def of(cls, graph: Graph, boxes: Tensor, min_iou: float) -> "Triples":
        wanted = graph.subject < graph.object
        if min_iou > 0:
            wanted &= box_ops.iou(*graph.ends(boxes, boxes)) >= min_iou
        third = torch.logical_and(*graph.ends(graph.neighbours, graph.neighbours))
        pair, column = (third & wanted[:, None]).nonzero(as_tuple=True)
        first = graph.subject[pair]
        return cls(first - graph.local[first] + column, pair, first, graph.object[pair])

    def spread(self, signs: Tensor, graph: Graph) -> Tensor:
        """[T, 2] to the [2, O, N, N] array that RFP takes, with +1 where no sign was computed."""
        n, a, b = graph.size, graph.local[self.first], graph.local[self.second]
        slots = torch.cat([(self.shared * n + a) * n + b, (self.shared * n + b) * n + a])
        ones = signs.new_ones(2, len(graph.image) * n * n)
        return ones.index_copy_(1, slots, signs.T.repeat(1, 2)).view(2, len(graph.image), n, n)


class EdgeSigns(nn.Module):
    """Eq. 13 before its tanh, [T, 2]: column 0 for edges that share their subject, column 1 their object.

    Each sign is symmetric in the two ends that are not shared, so it is computed once. Without pixels x_lj and
    x_ijl are zero.
    """

    def __init__(self, task: Task, node_dim: int, width: int) -> None:
        super().__init__()
        self.masks = MaskEncoder(_MASK_CHANNELS, width)
        # The first fusion's maps, with both kinds of sign side by side.
        self.node = nn.Linear(node_dim, 2 * width)
        self.second_fusion = nn.ModuleList(Fusion(width, width, width) for _ in range(2))
        self.score = nn.Linear(width, 1)
        self.has_pixels = task.appearance_dim > 0
        if self.has_pixels:
            self.union = nn.Linear(node_dim, 2 * width)
            self.reduce = nn.Linear(task.map_channels, _MAP_CHANNELS, bias=False)
            self.region = nn.Linear(_MAP_CHANNELS * _RESOLUTION**2, width)

    def forward(self, nodes: Tensor, features: Features, objects: Objects, triples: Triples) -> Tensor:
        graph, boxes = objects.graph, objects.boxes
        mapped_nodes, pair_boxes = self.node(nodes), box_ops.union(*graph.ends(boxes, boxes))
        rows = [triples.shared, triples.pair]
        if self.has_pixels:
            assert features.unions is not None and features.union_of_pair is not None
            mapped_pairs = self.union(features.unions).index_select(0, features.union_of_pair)
            regions, region_of_triple = self._three_box_regions(objects, triples)
            rows.append(region_of_triple)

        def logits(shared: Tensor, pair: Tensor, region: Tensor | None = None) -> Tensor:
            context = self.masks(boxes.index_select(0, shared), pair_boxes.index_select(0, pair))
            node = mapped_nodes.index_select(0, shared)
            if region is None:
                fused = fuse(node, node.new_zeros(()))
            else:
                fused = fuse(node, mapped_pairs.index_select(0, pair))
                context = context + regions.index_select(0, region)
            kinds = [fusion(half, context) for fusion, half in zip(self.second_fusion, fused.chunk(2, 1))]
            return widen(torch.cat([self.score(kind) for kind in kinds], 1))

        chunk = 4096 if boxes.is_cpu else 131072
        return in_chunks(logits, *rows, size=chunk, recompute=len(triples.pair) > 65536)

    def _three_box_regions(self, objects: Objects, triples: Triples) -> tuple[Tensor, Tensor]:
        """x_ijl for each distinct three-box union, and each triple's row of it."""
        assert objects.pixels is not None
        pyramid = objects.pixels.pyramid.map(self.reduce)
        boxes, image, inverse = box_ops.distinct_unions(
            objects.boxes, objects.graph, triples.shared, triples.first, triples.second
        )

        def encode(boxes: Tensor, image: Tensor) -> Tensor:
            return F.relu(self.region(pyramid.pool(boxes, image, _RESOLUTION, _SAMPLES).flatten(1)))

        return in_chunks(encode, boxes, image, size=8192 if boxes.is_cpu else 131072), inverse


def edge_sign_loss(logits: Tensor, triples: Triples, graph: Graph, targets: Targets, balanced: bool) -> Tensor:
    """Whether two neighbouring edges have the same predicate, where both are labelled."""
    predicates = targets.per_pair(graph)
    by_shared = graph.rows(torch.stack([predicates, predicates[graph.reverse]], 1))
    first, second = (by_shared[triples.shared, graph.local[end]] for end in (triples.first, triples.second))
    return binary_loss(2 * logits, first == second, (first >= 0) & (second >= 0), balanced)
