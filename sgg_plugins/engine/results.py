"""The final test of a model, and the files that it leaves in the run folder."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from yacs.config import CfgNode

from sgg_plugins.backends.base import Backend, SceneModel
from sgg_plugins.config import derived
from sgg_plugins.config.values import flatten
from sgg_plugins.data import predictions as prediction_file
from sgg_plugins.data import statistics
from sgg_plugins.engine import identity
from sgg_plugins.engine.checkpoints import Checkpoint
from sgg_plugins.engine.progress import log, progress_bar
from sgg_plugins.engine.runtime import Runtime
from sgg_plugins.engine.spectrum import SpectrumRecorder
from sgg_plugins.engine.testing import rules_for, run_split
from sgg_plugins.errors import UserError
from sgg_plugins.evaluation import metrics
from sgg_plugins.evaluation.adjustment import Adjustment
from sgg_plugins.evaluation.metrics import METRICS_FILE, OUTCOMES_FILE, TrainingFacts
from sgg_plugins.files import atomic_write, write_json
from sgg_plugins.structures import Prediction, Split

# What runs must share for their scores to be comparable, besides their data and detector.
_PROTOCOL = (
    *("BACKEND", "MODEL.BACKBONE.", "MODEL.ROI_HEADS.", "MODEL.RPN.", "INPUT.", "TEST.EVALUATOR", "TEST.RELATION."),
    *(
        f"MODEL.ROI_RELATION_HEAD.{name}"
        for name in ("BATCH_SIZE_PER", "POSITIVE_FRACTION", "WORD_VECTORS", "REQUIRE_BOX_OVERLAP", "ADD_GTBOX")
    ),
)


def discard(folder: Path) -> None:
    """Remove results that further training is about to outdate."""
    for name in (METRICS_FILE, OUTCOMES_FILE, prediction_file.FILE_NAME):
        (folder / name).unlink(missing_ok=True)


def test_and_write(
    cfg: CfgNode,
    backend: Backend,
    model: SceneModel,
    state: Checkpoint,
    split: Split,
    training: Split | None,
    runtime: Runtime,
) -> dict[str, Any] | None:
    folder, strength = Path(cfg.OUTPUT_DIR), cfg.TEST.LOGIT_ADJUSTMENT
    counts = state.predicate_counts or (statistics.predicate_counts(training) if training else None)
    if strength and counts is None:
        raise UserError(
            "TEST.LOGIT_ADJUSTMENT needs the training split, since this checkpoint has no predicate counts."
        )
    adjustment = Adjustment(counts or (), strength, cfg.TEST.ADJUSTMENT_KNEE)
    spectrum, held = SpectrumRecorder(model), []

    with atomic_write(folder / prediction_file.FILE_NAME) if runtime.is_main else nullcontext() as file:

        def keep(predictions: list[Prediction]) -> None:
            if file:
                file.writelines(map(prediction_file.to_line, predictions))
                held.extend(predictions if cfg.TEST.EVALUATOR == "host" else [])

        with progress_bar(runtime.is_main) as progress:
            rules = rules_for(backend, split, final=True)
            evaluator, seconds = run_split(backend, model, split, runtime, progress, rules, adjustment, keep)
        if not runtime.is_main:
            return None
        (folder / METRICS_FILE).unlink(missing_ok=True)  # It is written last, and vouches for the other files.

    seen = statistics.class_triplets(training) if training else None
    summary = metrics.summarise(evaluator, TrainingFacts(seen, backend.published_zero_shot(split), counts))
    result = metrics.to_record(evaluator, summary, cfg.MODEL.ROI_RELATION_HEAD.PREDICTOR)
    if cfg.TEST.EVALUATOR == "host":
        result |= {"metrics": result["metrics"] | backend.reference_metrics(split, held), "evaluator": "host"}
    result["options"] |= {"logit_adjustment": strength, "adjustment_knee": adjustment.knee}
    result["run"] = {
        "seed": (state.config or flatten(cfg))["SEED"],
        "iteration": state.iteration,
        "parameters": model.trainable_parameters(),
        "seconds_per_image": seconds,
        "device": runtime.device.type,
        "finished": state.finished,
        "config_digest": identity.config_digest(cfg),
        "settings_digest": identity.settings_digest(state.config or flatten(cfg), cfg),
        "conditions": {key: value for key, value in flatten(cfg).items() if key.startswith(_PROTOCOL)}
        | {
            "INPUT.MIRROR_PROB": derived.mirror_probability(cfg),
            "test data": statistics.fingerprint(split),
            "training data": state.origin.get("data"),
            "detector": state.origin.get("detector"),
        },
        "spectrum": spectrum.finish(),
        "history": state.history,
    }
    with atomic_write(folder / OUTCOMES_FILE) as file:
        np.savez_compressed(file, **summary.outcomes)  # type: ignore[arg-type]
    write_json(folder / METRICS_FILE, result)
    log.info(f"Wrote {METRICS_FILE} and {prediction_file.FILE_NAME} to {folder}")
    return result
