"""The two kinds of panel that pictures are made of: labelled boxes on a photo, and a graph on a ring."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from sgg_plugins.reports.fonts import font_for

INK = "#30363d"
_BOWS = (0.12, 0.29, -0.06, 0.45, -0.2)  # as shares of the panel, for the first and further arrows between two nodes
_NODE_ROOM = 40  # pixels of the panel's side that each node needs
_SMOOTHING = 2  # Arrows are drawn so many times larger, and scaled down.

Rectangle = tuple[float, float, float, float]


@dataclass(frozen=True)
class Node:
    text: str
    colour: str
    box: np.ndarray


@dataclass(frozen=True)
class Edge:
    start: int  # the key of a node
    end: int
    text: str
    colour: str
    dashed: bool = False


class _Labels:
    """Puts each label at the first of its places where it covers no other, or else where it covers least."""

    def __init__(self, image: Image.Image, font_size: int) -> None:
        self.canvas = ImageDraw.Draw(image)
        self.size = image.size
        self.font_size = font_size
        self.height = 1.35 * font_size
        self.placed = np.zeros((0, 4))
        self.spared = np.zeros((0, 4))  # what a label covers only to avoid covering another label

    def width(self, text: str) -> float:
        return font_for(text, self.font_size).getlength(text) + self.height / 2

    def place(self, text: str, centres: np.ndarray) -> Rectangle:
        half = np.array([self.width(text), self.height]) / 2
        inside = np.clip(centres, half, np.maximum(self.size - half, half))
        options = np.hstack([inside - half, inside + half])
        best = options[(100 * _covered(options, self.placed) + _covered(options, self.spared)).argmin()]
        self.placed = np.vstack([self.placed, best])
        return tuple(best)

    def write(self, text: str, at: Rectangle, fill: str, ink: str) -> None:
        self.canvas.rounded_rectangle(at, 3, fill)
        self.canvas.text(tuple(_centre(at).round()), text, ink, font_for(text, self.font_size), "mm")


def _covered(options: np.ndarray, others: np.ndarray) -> np.ndarray:
    shared = np.minimum(options[:, None, 2:], others[:, 2:]) - np.maximum(options[:, None, :2], others[:, :2])
    shared = np.maximum(shared + 1, 0)
    return (shared[..., 0] * shared[..., 1]).sum(1)


def _centre(rectangle: Rectangle) -> np.ndarray:
    x1, y1, x2, y2 = rectangle
    return np.array([x1 + x2, y1 + y2]) / 2


def _short(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= 28 else f"{text[:20]}…{text[-7:]}"


def photo_panel(photo: Image.Image | None, size: tuple[int, int], nodes: Sequence[Node], side: int) -> Image.Image:
    """At most `side` high, and a little wider. Boxes refer to an image of `size`. Without a photo they lie on grey."""
    scale = min(1.25 * side / size[0], side / size[1])
    scaled = (max(round(size[0] * scale), 1), max(round(size[1] * scale), 1))
    if photo is None:
        image = Image.new("RGB", scaled, "#eaeef2")
    else:
        image = photo.resize(scaled, Image.Resampling.BILINEAR, reducing_gap=2)
    labels = _Labels(image, 15 if len(nodes) <= 15 else 13)
    boxes = (np.reshape([node.box for node in nodes], (-1, 4)) + [0, 0, 1, 1]) * scale
    small = (boxes[:, 2:] - boxes[:, :2]).prod(1) < 8 * labels.height**2
    labels.spared = boxes[small] + [2, 2, -2, -2]
    places = []
    for node, box in zip(nodes, boxes):
        labels.canvas.rectangle(tuple(box), outline=node.colour, width=3)
        text = _short(node.text)
        at = labels.place(text, _around_the_box(box, labels.width(text), labels.height))
        labels.canvas.line([tuple(_centre(at)), tuple(np.clip(_centre(at), box[:2], box[2:]))], node.colour, 2)
        places.append(at)
    for node, at in zip(nodes, places):
        labels.write(_short(node.text), at, node.colour, "white")
    return image


def _around_the_box(box: np.ndarray, width: float, height: float) -> np.ndarray:
    """Centres for a label above and below a box, the nearest to its left corners first."""
    x1, y1, _, y2 = box
    across, away = (grid.ravel() for grid in np.meshgrid(np.arange(5, -6, -1) * width / 2, np.arange(8) * 1.1 * height))
    above = np.column_stack([x1 + width / 2 + across, y1 - height / 2 - away])
    below = np.column_stack([x1 + width / 2 + across, y2 + height / 2 + away])
    return np.vstack([above, below])[np.tile(np.hypot(across, away), 2).argsort(kind="stable")]


def ring_order(edges: Sequence[Edge]) -> list[int]:
    """The edges' nodes, depth first, so that related ones sit next to each other and few arrows cross."""
    links = [link for edge in edges for link in ((edge.start, edge.end), (edge.end, edge.start))][::-1]
    order: list[int] = []
    waiting = [node for node, _ in links]
    while waiting:
        node = waiting.pop()
        if node not in order:
            order.append(node)
            waiting += [other for own, other in links if own == node]
    return order


def graph_panel(nodes: Mapping[int, Node], edges: Sequence[Edge], ring: Sequence[int], side: int) -> Image.Image:
    """`ring` has a place for each key. Panels with the same ring show an object at the same place."""
    side = max(side, _NODE_ROOM * len(ring))
    image = Image.new("RGB", (side, side), "white")
    labels = _Labels(image, 15)
    if not edges:
        labels.write("no relation", labels.place("no relation", np.full((1, 2), side / 2)), "white", INK)
    related = {key for edge in edges for key in (edge.start, edge.end)}
    places = {}
    for number, key in enumerate(ring):
        if key in related:
            angle = 2 * math.pi * number / len(ring)
            spoke = [-0.41 * math.cos(angle), -0.44 * math.sin(angle)]
            places[key] = labels.place(_short(nodes[key].text), side * (0.5 + np.outer([1, 1.08, 0.9, 0.8], spoke)))

    drawn: Counter[frozenset[int]] = Counter()
    tags = []
    for edge in edges:
        pair = frozenset((edge.start, edge.end))
        curve = _curve(places[edge.start], places[edge.end], side / 2, side * _BOWS[drawn[pair] % len(_BOWS)])
        drawn[pair] += 1
        _arrow(image, curve, edge)
        middle_first = abs(np.arange(len(curve)) - len(curve) / 2).argsort(kind="stable")
        tags.append(labels.place(_short(edge.text), curve[middle_first]))
    for edge, at in zip(edges, tags):
        labels.write(_short(edge.text), at, "white", edge.colour)
    for key, at in places.items():
        labels.write(_short(nodes[key].text), at, nodes[key].colour, "white")
    return image


def _curve(start: Rectangle, end: Rectangle, middle: float, bow: float) -> np.ndarray:
    """Points from one node to another, bowed towards the ring's middle. A node's relation to itself is a loop."""
    a = _centre(start)
    b = _centre(end)
    t = np.linspace(0, 1, 80)[:, None]
    if start == end:
        inward = (middle - a) / max(math.dist(a, (middle, middle)), 1)
        sideways = np.array([-inward[1], inward[0]])
        points = a + (20 + abs(bow) / 4) * ((1 - np.cos(2 * np.pi * t)) * inward + np.sin(2 * np.pi * t) * sideways)
    else:
        normal = np.array([a[1] - b[1], b[0] - a[0]]) / max(math.dist(a, b), 1)
        if (round(normal @ (middle - (a + b) / 2), 3), normal[1]) < (0, 0):
            normal = -normal
        points = (1 - t) ** 2 * a + 2 * t * (1 - t) * ((a + b) / 2 + bow * normal) + t**2 * b
    clear = np.ones(len(points), bool)
    for x1, y1, x2, y2 in (start, end):
        clear &= ((points < (x1 - 3, y1 - 3)) | (points > (x2 + 3, y2 + 3))).any(1)
    return points[clear] if clear.sum() > 4 else points


def _arrow(image: Image.Image, curve: np.ndarray, edge: Edge) -> None:
    """Pillow's lines are jagged, so the arrow is drawn larger on a mask of its own size."""
    corner = curve.min(0).astype(int) - 16
    points = (curve - corner) * _SMOOTHING
    width, height = (curve.max(0).astype(int) + 16 - corner) * _SMOOTHING
    mask = Image.new("L", (width, height))
    canvas = ImageDraw.Draw(mask)
    line = list(map(tuple, points[:-1].tolist()))
    for part in [line[start : start + 3] for start in range(0, len(line), 3)] if edge.dashed else [line]:
        canvas.line(part, 255, 2 * _SMOOTHING)
    back = _SMOOTHING * (points[-4] - points[-1]) / max(math.dist(points[-4], points[-1]), 1e-6)
    wing = 5.5 * np.array([-back[1], back[0]])
    canvas.polygon([tuple(points[-1] + offset) for offset in (0, 14 * back + wing, 14 * back - wing)], 255)
    image.paste(edge.colour, tuple(corner.tolist()), mask.reduce(_SMOOTHING))
