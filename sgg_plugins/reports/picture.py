"""A picture of one scene graph: the labelled boxes beside the drawn graph."""

import math
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from sgg_plugins.errors import UserError
from sgg_plugins.files import atomic_write
from sgg_plugins.reports.fonts import font_for
from sgg_plugins.structures import Triplet

_SIDE = 1440  # of each half while drawing; the picture is scaled down at the end, which smooths its lines
_COLOURS = (
    *("#1f77b4", "#d95f02", "#1b8a3a", "#d62728", "#7b4fb5", "#8c564b"),
    *("#c2389b", "#0b8793", "#7a7a12", "#39499b", "#a3124d", "#4d6a79"),
)
_INK = "#30363d"

Rectangle = tuple[float, float, float, float]


class _Labels:
    """Puts each label at the first of its places where it covers no other, or else where it covers least."""

    def __init__(self, image: Image.Image, font_size: int) -> None:
        self.canvas, self.size, self.font_size = ImageDraw.Draw(image), image.size, font_size
        self.height, self.placed = 1.35 * font_size, np.zeros((0, 4))
        self.spared = np.zeros((0, 4))  # what a label covers only to avoid covering another label

    def width(self, text: str) -> float:
        return font_for(text, self.font_size).getlength(text) + self.height / 2

    def place(self, text: str, centres: Iterable[Sequence[float]]) -> Rectangle:
        half = np.array([self.width(text), self.height]) / 2
        inside = np.clip(np.array(list(centres)), half, np.maximum(self.size - half, half))
        options = np.hstack([inside - half, inside + half])
        best = options[(100 * _covered(options, self.placed) + _covered(options, self.spared)).argmin()]
        self.placed = np.vstack([self.placed, best])
        return tuple(best)

    def write(self, text: str, at: Rectangle, fill: str, ink: str) -> None:
        self.canvas.rounded_rectangle(at, 6, fill)
        self.canvas.text(tuple(_centre(at)), text, ink, font_for(text, self.font_size), "mm")


def _covered(options: np.ndarray, others: np.ndarray) -> np.ndarray:
    shared = np.minimum(options[:, None, 2:], others[:, 2:]) - np.maximum(options[:, None, :2], others[:, :2])
    return (shared + 2).clip(0).prod(2).sum(1)


def _centre(rectangle: Rectangle) -> np.ndarray:
    return np.reshape(rectangle, (2, 2)).mean(0)


def draw_scene_graph(
    image: Image.Image,
    boxes: np.ndarray,
    labels: Sequence[str],
    triplets: Sequence[Triplet],
    shown: Iterable[int],
    path: Path,
) -> None:
    """Boxes that are in a triplet or in `shown` are drawn, numbered as in the triplets."""
    kind = Image.registered_extensions().get(path.suffix.lower())
    if kind is None:
        raise UserError(f"{path} must end in an image extension such as .jpg or .png.")
    related = list(dict.fromkeys(index for t in triplets for index in (t.subject_index, t.object_index)))
    objects = {
        index: (_short(f"{labels[index]} {index}"), _COLOURS[number % len(_COLOURS)])
        for number, index in enumerate(dict.fromkeys([*related, *shown]))
    }
    left, right = _draw_boxes(image, boxes, objects), _draw_graph({i: objects[i] for i in related}, triplets)
    picture = Image.new("RGB", (left.width + right.width, max(left.height, right.height)), "white")
    picture.paste(left, (0, (picture.height - left.height) // 2))
    picture.paste(right, (left.width, (picture.height - right.height) // 2))
    with atomic_write(path) as file:
        picture.reduce(2).save(file, kind, quality=92, subsampling=0)


def _short(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= 28 else f"{text[:20]}…{text[-7:]}"


def _draw_boxes(image: Image.Image, boxes: np.ndarray, objects: dict[int, tuple[str, str]]) -> Image.Image:
    scale = min(1.25 * _SIDE / image.width, _SIDE / image.height)
    image = image.resize(
        (max(round(image.width * scale), 1), max(round(image.height * scale), 1)), Image.Resampling.BILINEAR
    )
    labels, tags = _Labels(image, 30 if len(objects) <= 15 else 26), []
    drawn = boxes[list(objects)] * scale
    small = (drawn[:, 2:] - drawn[:, :2]).prod(1) < 8 * labels.height**2
    labels.spared = drawn[small] + [4, 4, -4, -4]
    for index, (text, colour) in objects.items():
        x1, y1, x2, y2 = (boxes[index] + [0, 0, 1, 1]) * scale
        labels.canvas.rectangle((x1, y1, x2, y2), outline=colour, width=5)
        width, height = labels.width(text), labels.height
        columns = [x1 + width / 2 * (1 + step) for step in (0, 1, -1, 2, -2, 3, -3, 4, -4, 5, -5)]
        rows = [y for step in range(8) for y in (y1 - (step * 1.1 + 0.5) * height, y2 + (step * 1.1 + 0.5) * height)]
        centres = sorted(product(columns, rows), key=lambda c: min(math.dist(c, (columns[0], y)) for y in rows[:2]))
        at = labels.place(text, centres)
        labels.canvas.line([tuple(_centre(at)), tuple(np.clip(_centre(at), (x1, y1), (x2, y2)))], colour, 3)
        tags.append((text, at, colour))
    for text, at, colour in tags:
        labels.write(text, at, colour, "white")
    return image


def _around_the_ring(nodes: Iterable[int], triplets: Sequence[Triplet]) -> list[int]:
    """Depth first, so that related objects sit next to each other and few arrows cross."""
    order: list[int] = []
    waiting = list(nodes)[::-1]
    while waiting:
        if (node := waiting.pop()) not in order:
            order.append(node)
            waiting += [b for t in triplets[::-1] for a, b in _both_ways(t) if a == node]
    return order


def _both_ways(triplet: Triplet) -> tuple[tuple[int, int], ...]:
    return (triplet.subject_index, triplet.object_index), (triplet.object_index, triplet.subject_index)


def _draw_graph(nodes: dict[int, tuple[str, str]], triplets: Sequence[Triplet]) -> Image.Image:
    side = int(_SIDE * max(1, len(nodes) / 20))
    image = Image.new("RGB", (side, side), "white")
    labels, places = _Labels(image, 30), {}
    if not triplets:
        labels.write("no relation", labels.place("no relation", [(side / 2, side / 2)]), "white", _INK)
    for number, index in enumerate(_around_the_ring(nodes, triplets)):
        angle = 2 * math.pi * number / len(nodes)
        spoke = np.array([-0.41 * math.cos(angle), -0.44 * math.sin(angle)])
        places[index] = labels.place(nodes[index][0], [side * (0.5 + reach * spoke) for reach in (1, 1.08, 0.9, 0.8)])

    tags, drawn = [], set()
    for triplet in triplets:
        forward, backward = _both_ways(triplet)
        start, end = places[triplet.subject_index], places[triplet.object_index]
        curve = _curve(start, end, side / 2, deep=backward in drawn)
        drawn.add(forward)
        _arrow(labels.canvas, curve, nodes[triplet.subject_index][1])
        middle_first = sorted(range(len(curve)), key=lambda i: abs(i - len(curve) / 2))
        text = _short(triplet.predicate)
        tags.append((text, labels.place(text, curve[middle_first]), nodes[triplet.subject_index][1]))
    for text, at, colour in tags:
        labels.write(text, at, "white", colour)
    for index, at in places.items():
        labels.write(nodes[index][0], at, nodes[index][1], "white")
    return image


def _curve(start: Rectangle, end: Rectangle, middle: float, deep: bool) -> np.ndarray:
    """Points between two nodes, bowed towards the ring's middle; further for the second arrow of a pair."""
    a, b = _centre(start), _centre(end)
    normal = np.array([a[1] - b[1], b[0] - a[0]]) / max(math.dist(a, b), 1)
    if (normal @ (middle - (a + b) / 2), normal[1]) < (0, 0):
        normal = -normal
    t = np.linspace(0, 1, 120)[:, None]
    points = (1 - t) ** 2 * a + 2 * t * (1 - t) * ((a + b) / 2 + normal * (420 if deep else 170)) + t**2 * b
    clear = np.ones(len(points), bool)
    for x1, y1, x2, y2 in (start, end):
        clear &= ((points < (x1 - 6, y1 - 6)) | (points > (x2 + 6, y2 + 6))).any(1)
    return points[clear] if clear.sum() > 4 else points


def _arrow(canvas: ImageDraw.ImageDraw, curve: np.ndarray, colour: str) -> None:
    canvas.line([tuple(point) for point in curve[:-1]], colour, 4)
    back = (curve[-4] - curve[-1]) / max(math.dist(curve[-4], curve[-1]), 1e-6)
    wing = 11 * np.array([-back[1], back[0]])
    canvas.polygon([tuple(curve[-1] + offset) for offset in (0, 28 * back + wing, 28 * back - wing)], colour)
