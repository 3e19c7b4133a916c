"""Generated scenes of coloured shapes, whose predicates need geometry, appearance and context.

Only shapes near each other are related. The first rule that applies names the predicate:

    matches             they have the same colour                               (appearance)
    guards / follows    the subject is a triangle, with / without a star about  (context)
    above / left of     the subject lies mainly that way from the object        (geometry)
"""

import math
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock
from PIL import Image, ImageDraw

from sgg_plugins.data import layout

SHAPES = ("circle", "square", "triangle", "cross", "star")
PREDICATES = ("matches", "guards", "follows", "above", "left of")
SPLITS = {"train": 800, "val": 100, "test": 200}
SIZE = 192

_COLOURS = ((220, 60, 50), (50, 160, 70), (50, 100, 220), (235, 185, 40))
_NEAR = 80


@dataclass(frozen=True)
class Shape:
    kind: str
    colour: tuple[int, int, int]
    x: int
    y: int
    radius: int

    @property
    def box(self) -> list[int]:
        return [self.x - self.radius, self.y - self.radius, self.x + self.radius, self.y + self.radius]


def ensure_demo(root: Path) -> None:
    """Generate the data set unless it is there. The vocabulary is written last, so a half-written one is redone."""
    if layout.vocabulary_file(root).exists():
        return
    (root / "images").mkdir(parents=True, exist_ok=True)
    with FileLock(root / ".lock"):
        if layout.vocabulary_file(root).exists():
            return
        for split, count in SPLITS.items():
            layout.write_split(root, split, [_make(root, f"{split}_{number:04d}") for number in range(count)])
        layout.write_vocabulary(root, SHAPES, PREDICATES)


def predicate(subject: Shape, object_: Shape, star_present: bool) -> str | None:
    right, down = object_.x - subject.x, object_.y - subject.y
    if math.hypot(right, down) > _NEAR:
        return None
    if subject.colour == object_.colour:
        return "matches"
    if subject.kind == "triangle":
        return "guards" if star_present else "follows"
    return "above" if down > abs(right) else "left of" if right > abs(down) else None


def _make(root: Path, name: str) -> dict[str, Any]:
    rng = random.Random(name)
    shapes: list[Shape] = []
    wanted = rng.randint(4, 7)
    for _ in range(200):
        kind, radius = rng.choices(SHAPES, (3, 3, 4, 3, 1.7))[0], rng.randint(13, 20)
        x, y = (rng.randint(radius + 1, SIZE - radius - 2) for _ in range(2))
        if len(shapes) < wanted and all(max(abs(x - s.x), abs(y - s.y)) > radius + s.radius for s in shapes):
            shapes.append(Shape(kind, rng.choice(_COLOURS), x, y, radius))

    image = Image.new("RGB", (SIZE, SIZE), (238, 236, 230))
    for shape in shapes:
        _draw(ImageDraw.Draw(image), shape)
    image.save(root / "images" / f"{name}.jpg", quality=95)

    star = any(shape.kind == "star" for shape in shapes)
    named = [(i, j, predicate(a, b, star)) for i, a in enumerate(shapes) for j, b in enumerate(shapes) if i != j]
    return {
        "img_fn": name,
        "img_size": [SIZE, SIZE],
        "bbox": [shape.box for shape in shapes],
        "det_labels": [SHAPES.index(shape.kind) for shape in shapes],
        "rel": [[i, j, PREDICATES.index(word)] for i, j, word in named if word],
    }


def _draw(canvas: ImageDraw.ImageDraw, shape: Shape) -> None:
    x, y, r, (x1, y1, x2, y2) = shape.x, shape.y, shape.radius, shape.box
    if shape.kind == "circle":
        canvas.ellipse(shape.box, shape.colour)
    elif shape.kind == "square":
        canvas.rectangle(shape.box, shape.colour)
    elif shape.kind == "triangle":
        canvas.polygon([(x, y1), (x2, y2), (x1, y2)], shape.colour)
    elif shape.kind == "cross":
        canvas.rectangle([x1, y - r // 3, x2, y + r // 3], shape.colour)
        canvas.rectangle([x - r // 3, y1, x + r // 3, y2], shape.colour)
    else:
        reach = [(r if k % 2 == 0 else 0.42 * r, k * math.pi / 5) for k in range(10)]
        canvas.polygon([(x + d * math.sin(a), y - d * math.cos(a)) for d, a in reach], shape.colour)
