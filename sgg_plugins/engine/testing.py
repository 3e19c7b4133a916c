"""The test loop, which validation shares."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from rich.progress import Progress

from sgg_plugins.backends.base import Backend, SceneModel
from sgg_plugins.config import derived
from sgg_plugins.engine import batches
from sgg_plugins.engine.runtime import Runtime
from sgg_plugins.errors import UserError, some
from sgg_plugins.evaluation.adjustment import Adjustment
from sgg_plugins.evaluation.evaluator import Evaluator, Rules
from sgg_plugins.structures import Prediction, Split


def predict(model: SceneModel, samples: Sequence[Any], runtime: Runtime) -> list[Prediction]:
    """A batch's scene graphs, all of whose numbers are finite."""
    if not samples:
        return []
    try:
        with torch.no_grad(), runtime.autocast():
            predictions = model.predict(samples)
        if not all(np.isfinite(p.boxes.sum() + p.scores.sum() + p.rel_scores.sum()) for p in predictions):
            raise FloatingPointError("the model's output is NaN or infinite")
    except FloatingPointError as error:
        names = some([sample.scene.name for sample in samples])
        raise UserError(f"On the images {names}, {error}. Check the weights, or try DTYPE float32.") from None
    return predictions


def run_split(
    backend: Backend,
    model: SceneModel,
    split: Split,
    runtime: Runtime,
    progress: Progress,
    rules: Rules,
    adjustment: Adjustment | None = None,
    keep: Callable[[list[Prediction]], None] | None = None,
) -> tuple[Evaluator, float]:
    """Score every image once, over all processes. Returns the evaluator and the model's seconds per image.

    `keep` is called in every process with each batch's predictions from all of them, in the split's order.
    """
    cfg, evaluator, seconds = backend.cfg, Evaluator(split, rules), 0.0
    plan = batches.test_batches(cfg, len(split.scenes), runtime)
    task = progress.add_task(split.name, total=len(plan), status="")
    runtime.share_buffers(model.eval())
    for samples in batches.load(cfg, split.scenes, backend.preparer(training=False), plan):
        started = time.perf_counter()
        predictions = predict(model, samples, runtime)
        seconds += time.perf_counter() - started
        predictions = list(map(adjustment, predictions)) if adjustment else predictions
        scored = [evaluator.add(prediction) for prediction in predictions]
        if keep:
            shares = runtime.gather(predictions if cfg.TEST.EVALUATOR == "host" else list(map(evaluator.prune, scored)))
            keep([share[i] for i in range(len(shares[0])) for share in shares if i < len(share)])
        progress.advance(task)
    progress.remove_task(task)
    results = runtime.gather((evaluator.tally(), seconds))
    for tally, _ in results:
        evaluator.merge(tally)
    return evaluator, sum(seconds for _, seconds in results) / len(split.scenes)


def rules_for(backend: Backend, split: Split, final: bool) -> Rules:
    """Validation leaves out mAP and the test-time options, so that they cannot change what is trained."""
    cfg = backend.cfg
    relation = cfg.TEST.RELATION
    return Rules(derived.mode(cfg), derived.protocol(split.name), relation.IOU_THRESHOLD, final and relation.NMS, final)
