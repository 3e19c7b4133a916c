"""Scene graphs for one's own images, from a run folder alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sgg_plugins.backends import open_backend
from sgg_plugins.backends.resolve import restore_config
from sgg_plugins.config import derived
from sgg_plugins.data.images import load_image, upright_size
from sgg_plugins.data.records import parse_records
from sgg_plugins.engine import checkpoints, runs, testing
from sgg_plugins.engine.checkpoints import Checkpoint
from sgg_plugins.engine.runtime import Runtime
from sgg_plugins.errors import UserError
from sgg_plugins.evaluation import ranking, relation_nms
from sgg_plugins.evaluation.adjustment import Adjustment
from sgg_plugins.reports.picture import draw_scene_graph
from sgg_plugins.structures import Mode, Prediction, Scene, Triplet, Vocabulary


@dataclass(frozen=True)
class SceneGraph:
    """One image's objects and relations."""

    scene: Scene
    prediction: Prediction
    vocabulary: Vocabulary
    nms_iou: float | None = None

    @property
    def boxes(self) -> np.ndarray:
        """[N, 4]: x1, y1, x2, y2 in the pixels of the upright original image."""
        return self.prediction.boxes

    @property
    def labels(self) -> list[str]:
        """Each box's class name."""
        return [self.vocabulary.objects[label] for label in self.prediction.labels]

    def triplets(self, top: int = 10) -> list[Triplet]:
        """The most confident relations, one predicate a pair."""
        p, labels, ranked = self.prediction, self.labels, ranking.constrained(self.prediction, self.nms_iou)
        rows, predicates = ranked.rows[ranked.predicates > 0][:top], ranked.predicates[ranked.predicates > 0][:top]
        scores = p.pair_confidence()[rows] * p.rel_scores[rows, predicates]
        return [
            Triplet(labels[s], self.vocabulary.predicates[predicate], labels[o], float(score), s, o)
            for (s, o), predicate, score in zip(p.pairs[rows].tolist(), predicates, scores)
        ]

    def save_picture(self, path: str | Path, top: int = 10) -> None:
        """The labelled boxes beside the drawn graph. A picture shows no scores, so it leaves out mere guesses."""
        ranked = self.triplets(top)
        triplets = [triplet for triplet in ranked if triplet.score >= ranked[0].score / 20]
        shown = np.flatnonzero(self.prediction.scores >= (0 if len(self.scene.boxes) else 0.3)).tolist()
        draw_scene_graph(load_image(self.scene), self.boxes, self.labels, triplets, shown, Path(path))


class SceneGraphGenerator:
    """A trained model, from its run folder or one of its checkpoints. `options` are KEY VALUE overrides."""

    def __init__(self, run: str | Path, options: Sequence[Any] = ()) -> None:
        path = checkpoints.find(Path(run).expanduser())
        state = Checkpoint.read(path)
        if state.config is None or state.vocabulary is None:
            raise UserError(f"{path} was not written by sgg-plugins, so it holds no config and no class names.")
        cfg = restore_config(state.config, options)
        backend = open_backend(cfg)
        self.mode: Mode = derived.mode(cfg)
        self.vocabulary: Vocabulary = state.vocabulary
        self._runtime = Runtime.alone(cfg)
        self._model = runs.load_model(cfg, backend, state, path, state.vocabulary).to(self._runtime.device).eval()
        self._prepare = backend.preparer(training=False)
        self._adjust = Adjustment(state.predicate_counts or (), cfg.TEST.LOGIT_ADJUSTMENT, cfg.TEST.ADJUSTMENT_KNEE)
        self._nms_iou = relation_nms.threshold(self.mode) if cfg.TEST.RELATION.NMS else None

    def __call__(
        self,
        image: str | Path,
        boxes: Sequence[Sequence[float]] | np.ndarray | None = None,
        labels: Sequence[str] | Sequence[int] | np.ndarray | None = None,
    ) -> SceneGraph:
        """An SGDet run takes the image file alone, an SGCls run also boxes, and a PredCls run also their labels.

        Boxes are [x1, y1, x2, y2] in pixels. Labels are class names, or indices from 0.
        """
        needed = {"sgdet": "the image alone", "sgcls": "boxes", "predcls": "boxes and labels"}[self.mode]
        if (boxes is None) != (self.mode == "sgdet") or (labels is None and self.mode == "predcls"):
            raise UserError(f"This is a {self.mode} run, which takes {needed}.")
        path = Path(image).expanduser()
        record: dict[str, Any] = {"img_fn": path.stem, "img_size": upright_size(path), "bbox": boxes}
        if labels is not None:
            record["det_labels"] = list(labels)
        (scene,), _ = parse_records([record], "The boxes", self.vocabulary, lambda _: path, ("det_labels", "rel"))
        return self.for_scene(scene)

    def for_scene(self, scene: Scene) -> SceneGraph:
        (prediction,) = testing.predict(self._model, [self._prepare(scene)], self._runtime)
        return SceneGraph(scene, self._adjust(prediction), self.vocabulary, self._nms_iou)
