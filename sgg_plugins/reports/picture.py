"""Pictures of one image's scene graph, alone or beside its truth."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from sgg_plugins.errors import UserError
from sgg_plugins.evaluation.evaluator import Rules, with_true_objects
from sgg_plugins.evaluation.verdicts import Cause, Verdict, judge
from sgg_plugins.files import atomic_write
from sgg_plugins.reports.fonts import font_for
from sgg_plugins.reports.panels import INK, Edge, Node, graph_panel, photo_panel, ring_order
from sgg_plugins.structures import Mode, Prediction, Scene, Triplet, Vocabulary, box_iou

HIT = "#1b8a3a"
MISS = "#d62728"
EXTRA = "#6e7781"
_NEUTRAL = ("#1f77b4", "#d95f02", "#7b4fb5", "#8c564b", "#c2389b", "#0b8793", "#7a7a12", "#39499b", "#4d6a79")
_COLOURS = (*_NEUTRAL[:2], HIT, MISS, *_NEUTRAL[2:], "#a3124d")
_MOST_TRUE_TRIPLETS = 30
_SIDE = 720  # pixels, of each of two panels
_SMALL_SIDE = 540  # of each of three or four
_HEADING = 36

Heading = Sequence[tuple[str, str]]  # words and their colours


def draw_scene_graph(
    image: Image.Image,
    boxes: np.ndarray,
    labels: Sequence[str],
    triplets: Sequence[Triplet],
    shown: Iterable[int],
    path: Path,
) -> None:
    """The labelled boxes beside the graph. Boxes that are in a triplet or in `shown` are drawn, with their index."""
    related = [index for triplet in triplets for index in (triplet.subject_index, triplet.object_index)]
    nodes = {
        index: Node(f"{labels[index]} {index}", _COLOURS[number % len(_COLOURS)], boxes[index])
        for number, index in enumerate(dict.fromkeys([*related, *shown]))
    }
    edges = [Edge(t.subject_index, t.object_index, t.predicate, nodes[t.subject_index].colour) for t in triplets]
    photo = photo_panel(image, image.size, list(nodes.values()), _SIDE)
    _save(_side_by_side([photo, graph_panel(nodes, edges, ring_order(edges), _SIDE)]), path)


def draw_against_truth(
    image: Image.Image | None,
    scene: Scene,
    prediction: Prediction,
    vocabulary: Vocabulary,
    mode: Mode,
    top: int,
    path: Path,
    relation_nms: bool = False,
) -> None:
    """The truth beside the first `top` predicted triplets, with hits, misses and extras in colour."""
    rules = Rules(mode, relation_nms=relation_nms)
    scored = with_true_objects(prediction, scene) if mode == "predcls" else prediction
    _save(against_truth(image, scene, judge(scene, scored, rules, top), vocabulary, rules, extras=top), path)


def against_truth(
    image: Image.Image | None, scene: Scene, verdict: Verdict, vocabulary: Vocabulary, rules: Rules, extras: int
) -> Image.Image:
    """Of the predicted triplets that hit nothing, the first `extras` are drawn."""
    # A true triplet that is annotated twice is drawn once.
    hits = dict(zip(map(tuple, scene.relations.tolist()), (verdict.causes == Cause.HIT).tolist()))
    true_edges = [
        Edge(subject, object_, vocabulary.predicates[predicate], HIT if hit else MISS, dashed=not hit)
        for (subject, object_, predicate), hit in hits.items()
    ][:_MOST_TRUE_TRIPLETS]

    unwanted = ~verdict.correct & (verdict.listed[:, 2] > 0)
    drawn = verdict.correct | (unwanted & (unwanted.cumsum() <= extras))
    listed = verdict.listed[drawn]
    keys = _node_keys(scene, verdict, rules, listed[:, :2].ravel().tolist())
    found_edges = [
        Edge(keys[subject], keys[object_], vocabulary.predicates[predicate], HIT if hit else EXTRA)
        for (subject, object_, predicate), hit in zip(listed.tolist(), verdict.correct[drawn])
    ]

    ring = ring_order([*true_edges, *found_edges])
    colours = {key: _NEUTRAL[number % len(_NEUTRAL)] for number, key in enumerate(ring)}

    def nodes(source: Scene | Verdict, chosen: Mapping[int, int]) -> dict[int, Node]:
        return {
            key: Node(f"{vocabulary.objects[source.labels[index]]} {index}", colours[key], source.boxes[index])
            for index, key in chosen.items()
        }

    true_nodes = nodes(scene, {key: key for key in ring if key < len(scene.boxes)})
    found_nodes = nodes(verdict, keys)
    hit_count = sum(hits.values())
    truth = [("Truth:", INK), (f"{hit_count} hit", HIT), (f"{len(hits) - hit_count} missed", MISS)]
    truth += [(f"({len(true_edges)} drawn)", INK)] * (len(true_edges) < len(hits))
    found = [(f"First {len(verdict.listed)} predicted:", INK), (f"{verdict.correct.sum()} hit", HIT)]
    found += [(f"{unwanted.sum()} extra", EXTRA)]
    found += [(f"({extras} drawn)", INK)] * (extras < int(unwanted.sum()))

    true_photo = photo_panel(image, scene.size, list(true_nodes.values()), _SMALL_SIDE)
    true_graph = graph_panel(true_nodes, true_edges, ring, _SMALL_SIDE)
    found_graph = graph_panel(found_nodes, found_edges, ring, _SMALL_SIDE)
    if rules.mode != "sgdet":
        return _side_by_side([true_photo, _column(truth, [true_graph]), _column(found, [found_graph])])
    found_photo = photo_panel(image, scene.size, list(found_nodes.values()), _SMALL_SIDE)
    columns = [_column(truth, [true_photo, true_graph]), _column(found, [found_photo, found_graph])]
    return _side_by_side(columns, gap=12)


def _node_keys(scene: Scene, verdict: Verdict, rules: Rules, indices: list[int]) -> dict[int, int]:
    """For each of these predicted boxes, the index of the true box that it stands for, or else a larger number."""
    given = rules.mode != "sgdet" and len(verdict.boxes) == len(scene.boxes)
    keys: dict[int, int] = {}
    for index in dict.fromkeys(indices):
        overlap = box_iou(scene.boxes, verdict.boxes[index])
        free = [true for true in np.flatnonzero(overlap >= rules.min_iou).tolist() if true not in keys.values()]
        fit = overlap + (scene.labels == verdict.labels[index])
        keys[index] = index if given else max(free, key=fit.__getitem__, default=len(scene.boxes) + index)
    return keys


def _column(heading: Heading, panels: Sequence[Image.Image]) -> Image.Image:
    size = (max(panel.width for panel in panels), _HEADING + sum(panel.height for panel in panels))
    column = Image.new("RGB", size, "white")
    canvas = ImageDraw.Draw(column)
    font = font_for("", 16)
    widths = [font.getlength(text) + 14 for text, _ in heading]
    left = (column.width - sum(widths)) / 2
    for (text, colour), width in zip(heading, widths):
        canvas.text((round(left), _HEADING // 2), text, colour, font, "lm")
        left += width
    top = _HEADING
    for panel in panels:
        column.paste(panel, ((column.width - panel.width) // 2, top))
        top += panel.height
    return column


def _side_by_side(panels: Sequence[Image.Image], gap: int = 0) -> Image.Image:
    size = (sum(panel.width + gap for panel in panels) - gap, max(panel.height for panel in panels))
    picture = Image.new("RGB", size, "white")
    left = 0
    for panel in panels:
        picture.paste(panel, (left, (picture.height - panel.height) // 2))
        left += panel.width + gap
    return picture


def _save(picture: Image.Image, path: Path) -> None:
    kind = Image.registered_extensions().get(path.suffix.lower())
    if kind is None:
        raise UserError(f"{path} must end in an image extension such as .jpg or .png.")
    with atomic_write(path) as file:
        picture.save(file, kind, quality=92, subsampling=0)
