"""Box arithmetic. Boxes are (x1, y1, x2, y2) in inclusive pixels, as in the host."""

import torch
from torch import Tensor

from sgg_plugins.models.graph import Graph

BOX_GEOMETRY_DIM = 9
PAIR_GEOMETRY_DIM = 24


def sides(boxes: Tensor) -> Tensor:
    """Width and height."""
    return boxes[..., 2:] - boxes[..., :2] + 1


def area(boxes: Tensor) -> Tensor:
    return sides(boxes).prod(-1)


def union(a: Tensor, b: Tensor) -> Tensor:
    """The smallest box around both."""
    return torch.cat([torch.minimum(a[..., :2], b[..., :2]), torch.maximum(a[..., 2:], b[..., 2:])], -1)


def _shared_sides(a: Tensor, b: Tensor) -> Tensor:
    return (torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2]) + 1).clamp(min=0)


def iou(a: Tensor, b: Tensor) -> Tensor:
    common = _shared_sides(a, b).prod(-1)
    return common / (area(a) + area(b) - common)


def distinct_unions(boxes: Tensor, graph: Graph, *members: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The different boxes among the unions of groups of objects; group g is `members[0][g], members[1][g], ...`.

    Returns those boxes [R, 4], their images [R], and each group's index among them.
    """
    # Within an image a coordinate is known by its rank, so one integer names a union exactly.
    lower = (graph.pad(boxes)[graph.image] < boxes[:, None]) & graph.present[graph.image][..., None]
    ranks = lower.sum(1)
    corners = ranks.index_select(0, members[0])
    for member in members[1:]:
        corners = union(corners, ranks.index_select(0, member))
    key = graph.image[members[0]]
    for rank in corners.unbind(1):
        key = key * graph.size + rank
    keys, inverse = key.unique(return_inverse=True)
    example = torch.zeros_like(keys).scatter_(0, inverse, torch.arange(len(key), device=key.device))
    unions = boxes[members[0][example]]
    for member in members[1:]:
        unions = union(unions, boxes[member[example]])
    return unions, graph.image[members[0][example]], inverse


def pair_masks(first: Tensor, second: Tensor, size: int) -> Tensor:
    """[R, 2, size, size]: the share of each cell of the union box that each of the two boxes covers."""
    frame = union(first, second)
    both = torch.stack([first, second], 1)
    scale = (size / sides(frame))[:, None]
    start = ((both[..., :2] - frame[:, None, :2]) * scale)[..., None]
    stop = ((both[..., 2:] + 1 - frame[:, None, :2]) * scale)[..., None]
    cells = torch.arange(size, device=first.device, dtype=first.dtype)
    cover = (stop - cells).clamp_(0, 1) - (start - cells).clamp_(0, 1)  # [R, box, axis, size]
    return cover[:, :, 1, :, None] * cover[:, :, 0, None, :]


def box_geometry(boxes: Tensor, image_sizes: Tensor) -> Tensor:
    """[O, 9]: corners, centre, size and area, relative to the image."""
    size = sides(boxes) / image_sizes
    corners = boxes / image_sizes.repeat(1, 2)
    return torch.cat([corners, corners[:, :2] + size / 2, size, size.prod(1, keepdim=True)], 1)


def pair_geometry(a: Tensor, b: Tensor, image_sizes: Tensor) -> Tensor:
    """[M, 24]: where box b lies from box a, in numbers of about unit size. The paper's masks hold no absolute scale."""
    size_a, size_b, frame, shared = sides(a), sides(b), sides(union(a, b)), _shared_sides(a, b)
    offset = b[:, :2] + size_b / 2 - a[:, :2] - size_a / 2
    common = shared.prod(1, keepdim=True)
    features = [
        (offset / size_a).asinh(),
        (offset / size_b).asinh(),
        4 * offset / image_sizes,
        2 * (b - a) / frame.repeat(1, 2),
        (size_b / size_a).log(),
        (size_a / image_sizes).log() + 1.5,
        (size_b / image_sizes).log() + 1.5,
        (frame / image_sizes).log() + 0.5,
        2 * shared / torch.minimum(size_a, size_b) - 1,
        2 * common / size_a.prod(1, keepdim=True),
        2 * common / size_b.prod(1, keepdim=True),
        4 * iou(a, b)[:, None],
        4 * (offset / image_sizes).norm(dim=1, keepdim=True) - 1,
    ]
    return torch.cat(features, 1)
