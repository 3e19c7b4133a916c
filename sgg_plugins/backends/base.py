"""What the engine asks of a backend."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from yacs.config import CfgNode

from sgg_plugins.config import derived
from sgg_plugins.data import demo, layout
from sgg_plugins.data.statistics import Statistics
from sgg_plugins.structures import Prediction, Scene, Split


class SceneModel(nn.Module):
    """A whole model, from a backend's samples to losses or scene graphs."""

    detector_copies: tuple[str, ...] = ()  # prefixes of the trainable layers that start from the detector's

    def forward(self, samples: Sequence[Any]) -> dict[str, Tensor]:
        """The training losses."""
        raise NotImplementedError

    def predict(self, samples: Sequence[Any]) -> list[Prediction]:
        """Every pair of each image, ranked. A sample's result does not depend on the others."""
        raise NotImplementedError

    def load_detector(self, weights: dict[str, Tensor], source: str) -> None:
        raise NotImplementedError

    def trainable_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters() if parameter.requires_grad)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device


class Backend:
    def __init__(self, cfg: CfgNode) -> None:
        self.cfg = cfg

    def read_split(self, name: str) -> Split:
        kind, split = derived.parse_dataset_name(name)
        root = derived.layout_root(self.cfg, name)
        if kind == "demo":
            demo.ensure_demo(root)
        return layout.read_split(root, split, name)

    def published_zero_shot(self, split: Split) -> np.ndarray | None:
        """The data set's own list of unseen (subject, object, predicate) classes, if it has one."""
        return None

    def preparer(self, training: bool) -> Callable[[Scene], Any]:
        """A picklable function from a scene to a sample. It may run in a worker, whose global generators are seeded."""
        raise NotImplementedError

    def build_model(self, statistics: Statistics, pretrained: bool) -> SceneModel:
        """Without `pretrained`, no word vectors or backbone weights are read, since a checkpoint will follow."""
        raise NotImplementedError

    def reference_metrics(self, split: Split, predictions: list[Prediction]) -> dict[str, float | None]:
        """The scores of the host's own evaluator."""
        raise NotImplementedError


def predicate_matrix(scene: Scene) -> np.ndarray:
    """[N, N] for training: one predicate a pair, drawn at random as in the host, and no self-relation."""
    count = len(scene.boxes)
    relations = np.random.permutation(scene.relations[scene.relations[:, 0] != scene.relations[:, 1]])
    relations = relations[np.unique(relations[:, 0] * count + relations[:, 1], return_index=True)[1]]
    matrix = np.zeros((count, count), np.int64)
    matrix[relations[:, 0], relations[:, 1]] = relations[:, 2]
    return matrix
