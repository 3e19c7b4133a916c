"""Changes to a training scene's annotations, for any predictor on either backend. Neither paper uses them."""

from dataclasses import replace

import numpy as np

from sgg_plugins.structures import Scene, clip_boxes


def drop_objects(scene: Scene, most: float, rng: np.random.Generator) -> Scene:
    """Leave out a random share of the objects, up to `most`, but keep the two ends of one relation.

    It stops a model from recognising a scene by its number and kind of objects.
    """
    if most == 0:
        return scene
    ends = scene.relations[:, :2]
    keep = rng.random(len(scene.boxes)) >= rng.uniform(0, most)
    keep[rng.permutation(ends[ends[:, 0] != ends[:, 1]])[0]] = True
    relations = scene.relations[keep[ends].all(1)]
    relations[:, :2] = (np.cumsum(keep) - 1)[relations[:, :2]]
    return replace(scene, boxes=scene.boxes[keep], labels=scene.labels[keep], relations=relations)


def jitter_boxes(scene: Scene, amount: float, rng: np.random.Generator) -> Scene:
    """Move each edge of each box by a normal amount, whose deviation is `amount` times the box's side."""
    if amount == 0:
        return scene
    sides = np.tile(scene.boxes[:, 2:] - scene.boxes[:, :2], 2)
    corners = (scene.boxes + sides * rng.normal(0, amount, sides.shape)).reshape(-1, 2, 2)
    return replace(scene, boxes=clip_boxes(np.sort(corners, axis=1).reshape(-1, 4), scene.size))
