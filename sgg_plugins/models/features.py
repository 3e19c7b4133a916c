"""The node and pair features that both papers start from (HL-Net, Section 3.1)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sgg_plugins.models import boxes as box_ops
from sgg_plugins.models.interface import Objects, Task
from sgg_plugins.models.layers import in_chunks
from sgg_plugins.settings.head import Extras

MASK_SIZE = 14


class MaskEncoder(nn.Module):
    """B: two convolutions and two linear layers on the 14×14 masks of two boxes. [R, 4], [R, 4] -> [R, width]."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(2, channels, 3, stride=2, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(channels, 2 * channels, 3, stride=2, padding=1),
            nn.ReLU(inplace=True),
            nn.Flatten(),
            nn.Linear(2 * channels * 4 * 4, width),
            nn.ReLU(inplace=True),
            nn.Linear(width, width),
        )
        for layer in self.layers[:-1]:
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        masks = box_ops.pair_masks(first, second, MASK_SIZE)
        return self.layers(masks.contiguous(memory_format=torch.channels_last))


@dataclass(frozen=True)
class Features:
    nodes: Tensor  # [O, D]: x_i
    pairs: Tensor  # [M, D]: x_ij + B_ij
    unions: Tensor | None  # [R, D]: x_ij for each distinct union box; None without pixels
    union_of_pair: Tensor | None  # [M]: each pair's row of `unions`


class FeatureEncoder(nn.Module):
    """x_i from appearance, class distribution and box; x_ij once per distinct union box; B_ij from the two masks."""

    def __init__(self, task: Task, width: int, mask_channels: int | None = None, extras: Extras | None = None) -> None:
        """`mask_channels` and `extras` default to the run's, which `task` holds."""
        super().__init__()
        extras = extras or task.extras
        self.word_vectors = nn.Parameter(task.word_vectors.clone())
        self.node = nn.Linear(task.appearance_dim + task.word_vectors.shape[1] + box_ops.BOX_GEOMETRY_DIM, width)
        self.union = nn.Linear(task.appearance_dim, width) if task.appearance_dim else None
        self.masks = MaskEncoder(mask_channels or task.mask_channels, width)
        self.geometry = None
        if extras.geometry:
            self.geometry = nn.Sequential(
                nn.Linear(box_ops.PAIR_GEOMETRY_DIM, width), nn.ReLU(), nn.Linear(width, width)
            )
        self.dropout = nn.Dropout(extras.dropout)

    def forward(self, objects: Objects) -> Features:
        graph, boxes = objects.graph, objects.boxes
        image_sizes = objects.image_sizes[graph.image]
        meaning = objects.class_probs @ self.word_vectors
        described = self.dropout(torch.cat([objects.appearance, meaning], 1))
        nodes = self.node(torch.cat([described, box_ops.box_geometry(boxes, image_sizes)], 1))

        first, second = graph.ends(boxes, boxes)
        pairs = in_chunks(self.masks, first, second, size=4096)
        if self.geometry is not None:
            pairs = pairs + self.geometry(box_ops.pair_geometry(first, second, image_sizes[graph.subject]))
        if self.union is None or objects.pixels is None:
            return Features(nodes, pairs, None, None)
        regions, image, union_of_pair = box_ops.distinct_unions(boxes, graph, graph.subject, graph.object)
        unions = self.union(self.dropout(objects.pixels.encode(regions, image)))
        return Features(nodes, pairs + unions.index_select(0, union_of_pair), unions, union_of_pair)
