"""The test loop, which validation shares. It scores one run, or several on the same pass of the detector."""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import torch
from rich.progress import Progress

from sgg_plugins.data.datasets import dataset_of
from sgg_plugins.data.samples import Preparer, Sample
from sgg_plugins.detectors.interface import Detections
from sgg_plugins.engine import batches
from sgg_plugins.engine.run import Run
from sgg_plugins.engine.runtime import Runtime, seed_generators
from sgg_plugins.errors import Stopped, UserError, some
from sgg_plugins.evaluation.adjustment import Adjustment
from sgg_plugins.evaluation.evaluator import Evaluator, Rules
from sgg_plugins.evaluation.metrics import summarise
from sgg_plugins.host.effects import without_effects
from sgg_plugins.relation.head import RelationHead
from sgg_plugins.structures import Mode, Prediction, Split

# How much of a split's start is held for the predictors' diagnostics.
_DIAGNOSED_IMAGES = 64
_DIAGNOSED_BYTES = 2**29


def detect(runs: Sequence[Run], samples: Sequence[Sample], runtime: Runtime, training: bool) -> dict[Mode, Detections]:
    """One pass of the backbone that the runs share, and its detections for each of their modes."""
    detector = runs[0].model.detector
    seed_generators(samples[0].seed, runtime.device)  # A plugin's detector may draw random numbers.
    with runtime.autocast():
        maps = detector.features(samples)
        return {
            mode: detector.detect(maps, samples, mode, training)
            for mode in dict.fromkeys(run.config.mode for run in runs)
        }


def predict(
    head: RelationHead, detections: Detections, runtime: Runtime, test_options: bool = True
) -> list[Prediction]:
    """A batch's scene graphs, all of whose numbers are finite."""
    with torch.no_grad(), runtime.autocast(), nullcontext() if test_options else without_effects(head):
        predictions = head.predict(detections, test_options)
    if not all(np.isfinite(p.boxes.sum() + p.scores.sum() + p.rel_scores.sum()) for p in predictions):
        raise not_finite(FloatingPointError("the model's output is NaN or infinite"), detections.samples)
    return predictions


def not_finite(error: FloatingPointError, samples: Sequence[Sample]) -> UserError:
    names = some([sample.scene.name for sample in samples])
    return UserError(f"On the images {names}, {error}. Check the weights, or try DTYPE float32.")


class Scoring:
    """One run's pass over a split. Unless it is `final`, it leaves out mAP and the test-time options."""

    def __init__(
        self, run: Run, split: Split, final: bool, keep: Callable[[list[Prediction]], None] | None = None
    ) -> None:
        """`keep` is called in every process with each batch's predictions from all of them, in the split's order."""
        config, options = run.config, run.config.test
        self.run = run
        self.final = final
        self.keep = keep
        rules = Rules(config.mode, dataset_of(config).protocol, detection=final)
        self.adjustment = Adjustment()
        if final:
            rules = replace(rules, min_iou=options.relation.iou_threshold, relation_nms=options.relation.nms)
            self.adjustment = Adjustment.of(run.state.predicate_counts, options)
        self.evaluator = Evaluator(split, rules)
        self.seconds = 0.0  # of everything after the frozen detector, which is the same for all runs
        self.first_batches: list[Detections] = []
        self._batch: list[Prediction] = []

    def add(self, detections: Detections, runtime: Runtime) -> None:
        held = self.first_batches
        has_room = (
            sum(len(d.images) for d in held) < _DIAGNOSED_IMAGES and sum(d.maps.nbytes for d in held) < _DIAGNOSED_BYTES
        )
        if self.keep and has_room:
            held.append(detections)
        seed_generators(0, runtime.device)
        started = time.perf_counter()
        predictions = predict(self.run.model.head, detections, runtime, self.final)
        self.seconds += time.perf_counter() - started
        for prediction in map(self.adjustment, predictions):
            scored = self.evaluator.add(prediction)
            if self.keep:
                whole = self.run.config.test.evaluator == "host"
                self._batch.append(prediction if whole else self.evaluator.prune(scored))

    def end_batch(self, runtime: Runtime) -> None:
        if self.keep:
            shares, self._batch = runtime.gather(self._batch), []
            self.keep([share[i] for i in range(len(shares[0])) for share in shares if i < len(share)])

    def end_split(self, runtime: Runtime) -> None:
        results = runtime.gather((self.evaluator.tally(), self.seconds))
        for tally, _ in results:
            self.evaluator.merge(tally)
        self.seconds = sum(seconds for _, seconds in results)

    def validation_scores(self) -> dict[str, float]:
        """The last is the one that schedules and sweeps follow."""
        metrics = summarise(self.evaluator).metrics
        main = "score_wtd" if self.evaluator.rules.protocol == "oi" else "R@100"
        return {name: metrics[name] or 0.0 for name in ("R@50", "mR@50", main)}


def score_split(scorings: Sequence[Scoring], split: Split, runtime: Runtime, progress: Progress) -> None:
    """Score every image once for each run, over all processes."""
    config, detector = scorings[0].run.config, scorings[0].run.model.detector
    plan = batches.test_batches(config, len(split.scenes), runtime)
    task = progress.add_task(split.name, total=len(plan), status="")
    for scoring in scorings:
        runtime.share_buffers(scoring.run.model.head.eval())
    # Padding to a batch would change the features of the host's backbones, and SGDet has thousands of pairs an image.
    one_at_a_time = config.host_backbone or config.mode == "sgdet"
    with batches.load(config, split.scenes, Preparer(config, False, detector.backbone.size_multiple), plan) as loader:
        for samples in loader:
            for part in [[sample] for sample in samples] if one_at_a_time else filter(None, [samples]):
                _score_part(_going_on(scorings), part, runtime)
            for scoring in _going_on(scorings):
                with scoring.run.guarded():
                    scoring.end_batch(runtime)
            progress.advance(task)
            if not _going_on(scorings):
                break
            if runtime.must_stop():
                raise Stopped
    progress.remove_task(task)
    for scoring in _going_on(scorings):
        scoring.end_split(runtime)


def _going_on(scorings: Sequence[Scoring]) -> list[Scoring]:
    return [scoring for scoring in scorings if scoring.run.error is None]


def _score_part(scorings: list[Scoring], samples: list[Sample], runtime: Runtime) -> None:
    if not scorings:
        return
    try:
        by_mode = detect([scoring.run for scoring in scorings], samples, runtime, training=False)
    except FloatingPointError as error:
        raise not_finite(error, samples) from None
    next(iter(by_mode.values())).maps.prepare()
    runtime.wait_for_device()
    for scoring in scorings:
        with scoring.run.guarded():
            scoring.add(by_mode[scoring.run.config.mode], runtime)
