"""torchvision's Faster R-CNN heads on one frozen map. As there, a box's right and lower edges are exclusive."""

from collections import defaultdict
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.roi_heads import RoIHeads
from torchvision.models.detection.rpn import RegionProposalNetwork, RPNHead
from torchvision.ops import clip_boxes_to_image

from sgg_plugins.detectors.backbones import Backbone
from sgg_plugins.detectors.maps import Maps
from sgg_plugins.models.pooling import FeaturePyramid
from sgg_plugins.settings.detector import TrainedDetectorSettings

Shape = tuple[int, int]  # an image's height and width
Target = dict[str, Tensor]  # its true "boxes" and "labels"

_ASPECT_RATIOS = (0.4, 1.0, 2.5)
_TRAINING_PROPOSALS = 200
_BINS = 6  # along each side of a box with its surroundings
_SURROUNDINGS = 1.5  # their size, as a multiple of the box's
_PLACE_FEATURES = 8


class Heads(nn.Module):
    """
    map ─► narrow ─► RPN ─► proposals ─► Regions ─► BoxPredictor ─► class logits, one better box
    """

    def __init__(self, settings: TrainedDetectorSettings, backbone: Backbone, num_objects: int) -> None:
        super().__init__()
        channels = backbone.out_channels
        width = min(settings.width, 8 * channels)  # The three channels of `pixels` need no more.
        self.stride = round(1 / backbone.scales[0])
        self.zoom = settings.zoom
        self.narrow = nn.Sequential(nn.Conv2d(channels, width, 1), nn.ReLU(), nn.Dropout(settings.dropout))
        anchors = CentredAnchors(settings.anchor_sizes, backbone.offset + 0.5)
        self.rpn = RegionProposalNetwork(
            anchors,
            RPNHead(width, anchors.num_anchors_per_location()[0], conv_depth=2),
            fg_iou_thresh=0.6,
            bg_iou_thresh=0.3,
            batch_size_per_image=256,
            positive_fraction=0.5,
            pre_nms_top_n={"training": 4 * _TRAINING_PROPOSALS, "testing": 4 * settings.proposals},
            post_nms_top_n={"training": _TRAINING_PROPOSALS, "testing": settings.proposals},
            nms_thresh=0.7,
        )
        regions = Regions(channels, max(width // 2, 1), 2 * settings.width, settings.dropout)
        self.roi_heads = RoIHeads(
            regions,
            nn.Dropout(settings.dropout),
            BoxPredictor(regions.out_features, num_objects),
            fg_iou_thresh=0.5,
            bg_iou_thresh=0.5,
            batch_size_per_image=96,
            positive_fraction=0.33,
            bbox_reg_weights=None,
            score_thresh=None,  # These three serve its own decoding, which drops the logits that a predictor needs.
            nms_thresh=None,
            detections_per_img=None,
        )

    def losses(self, maps: Maps, shapes: list[Shape], targets: list[Target]) -> dict[str, Tensor]:
        if self.zoom > 1:
            maps, shapes, targets = zoomed(maps, shapes, targets, self.zoom)
        proposals, rpn_losses = self._propose(maps, shapes, targets)
        return rpn_losses | self.roi_heads(maps.pyramid, proposals, shapes, targets)[1]

    def find(self, maps: Maps, shapes: list[Shape]) -> list[tuple[Tensor, Tensor]]:
        """Each image's proposals, moved to where the RoI heads want them, and their class logits."""
        proposals, _ = self._propose(maps, shapes, None)
        logits, moves = self.predict(maps, shapes, proposals)
        moved = self.roi_heads.box_coder.decode_single(moves[:, :4], torch.cat(proposals))
        counts = [len(boxes) for boxes in proposals]
        per_image = zip(moved.split(counts), logits.split(counts), shapes)
        return [(clip_boxes_to_image(boxes, shape), own_logits) for boxes, own_logits, shape in per_image]

    def predict(self, maps: Maps, shapes: list[Shape], boxes: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Class logits [R, K] and coded moves [R, 4 K] of the boxes of all images."""
        return self.roi_heads.box_predictor(self.roi_heads.box_roi_pool(maps.pyramid, boxes, shapes))

    def _propose(
        self, maps: Maps, shapes: list[Shape], targets: list[Target] | None
    ) -> tuple[list[Tensor], dict[str, Tensor]]:
        """Each image is taken alone, so that no padding enters its result."""
        proposals = []
        losses: dict = defaultdict(float)
        for image, (level,) in enumerate(maps.images):
            # The anchors take their stride from the size of this tensor, and nothing else.
            outline = level.new_empty(1, 0, level.shape[1] * self.stride, level.shape[2] * self.stride)
            features = {"0": self.narrow(level[None].float())}
            (boxes,), own = self.rpn(ImageList(outline, [shapes[image]]), features, targets and [targets[image]])
            proposals.append(boxes)
            for name, loss in own.items():
                losses[name] += loss / len(shapes)
        return proposals, dict(losses)


def zoomed(
    maps: Maps, shapes: list[Shape], targets: list[Target], most: float
) -> tuple[Maps, list[Shape], list[Target]]:
    """Each map and its boxes, scaled by a random factor from 1 / `most` to `most`. The backbone need not run again."""
    corner = maps.offset + 0.5 - 0.5 / maps.scales[0]  # Where the first cell begins, which is the point that stays.
    images, new_shapes, new_targets = [], [], []
    for (level,), (height, width), target in zip(maps.images, shapes, targets):
        factor = most ** (2 * torch.rand(()).item() - 1)
        rows, columns = (max(round(factor * cells), 1) for cells in level.shape[1:])
        down, across = rows / level.shape[1], columns / level.shape[2]
        boxes = target["boxes"]
        boxes = (boxes - corner) * boxes.new_tensor([across, down, across, down]) + corner
        images.append([F.interpolate(level[None], (rows, columns), mode="bilinear")[0]])
        new_shapes.append((round(height * down), round(width * across)))
        new_targets.append(target | {"boxes": boxes})
    return Maps(images, maps.scales, maps.offset), new_shapes, new_targets


class CentredAnchors(AnchorGenerator):
    """Anchors around the centres of the cells, of which the first lies at `centre`."""

    def __init__(self, sizes: Sequence[int], centre: float) -> None:
        super().__init__((tuple(sizes),), (_ASPECT_RATIOS,))
        self.centre = centre

    def forward(self, image_list: ImageList, feature_maps: list[Tensor]) -> list[Tensor]:
        return [anchors + self.centre for anchors in super().forward(image_list, feature_maps)]


class Regions(nn.Module):
    """What the RoI heads know of a box, side by side:

    - a grid over the box and its surroundings, on few channels and through two layers, which finds its edges;
    - the mean of all channels within it, and what the surroundings add to that, which tell its class;
    - its place in the image.
    """

    def __init__(self, channels: int, grid_channels: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.reduce = nn.Sequential(nn.Linear(channels, grid_channels), nn.ReLU())
        self.fc6 = nn.Linear(grid_channels * _BINS**2, hidden)
        self.place = nn.Linear(_PLACE_FEATURES, hidden)
        self.fc7 = nn.Sequential(nn.ReLU(), nn.Dropout(dropout), nn.Linear(hidden, hidden), nn.ReLU())
        self.out_features = hidden + 2 * channels + _PLACE_FEATURES

    def forward(self, pyramid: FeaturePyramid, per_image: list[Tensor], shapes: list[Shape]) -> Tensor:
        boxes = torch.cat(per_image)
        image = torch.cat([torch.full_like(own[:, 0], index, dtype=torch.long) for index, own in enumerate(per_image)])
        image_sides = torch.tensor([shape[::-1] for shape in shapes]).to(boxes)[image]
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        sides = (boxes[:, 2:] - boxes[:, :2]).clamp(min=1)
        reach = _SURROUNDINGS * sides / 2
        grown = torch.cat([centres - reach, centres + reach], 1)

        edges = 4 * boxes / image_sides.repeat(1, 2) - 2
        place = torch.cat([edges, (4 * sides / image_sides).log(), (sides / 100).log()], 1)
        grid = pyramid.map(self.reduce).pool(grown, image, _BINS, 1).flatten(1)
        inside = pyramid.pool(boxes, image, 1, 4).flatten(1)
        around = pyramid.pool(grown, image, 1, 4).flatten(1) - inside
        return torch.cat([self.fc7(self.fc6(grid) + self.place(place)), inside, around, place], 1)


class BoxPredictor(nn.Module):
    """All classes share one move of the box, since a rare class has too few boxes to learn its own."""

    def __init__(self, features: int, num_objects: int) -> None:
        super().__init__()
        self.classes = nn.Linear(features, num_objects)
        self.move = nn.Linear(features, 4)
        for layer in (self.classes, self.move):
            nn.init.normal_(layer.weight, std=0.001)
            nn.init.zeros_(layer.bias)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.classes(features), self.move(features).repeat(1, self.classes.out_features)
