"""The training loop."""

import time
from copy import deepcopy
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from rich.progress import Progress

from sgg_plugins.backends.base import Backend, SceneModel
from sgg_plugins.engine import batches, checkpoints
from sgg_plugins.engine.checkpoints import Checkpoint
from sgg_plugins.engine.curves import Curves
from sgg_plugins.engine.progress import log, progress_bar
from sgg_plugins.engine.runtime import Runtime, derive_seed, seed_generators
from sgg_plugins.engine.solver import Plateau, Schedule, applied_rate, make_optimizer
from sgg_plugins.engine.step import Stepper
from sgg_plugins.engine.testing import rules_for, run_split
from sgg_plugins.errors import UserError, some
from sgg_plugins.evaluation.metrics import summarise
from sgg_plugins.structures import Split


class Trainer:
    """Takes a run from `state`, a new or a saved checkpoint whose weights are in `model`, to its end."""

    def __init__(
        self, backend: Backend, model: SceneModel, state: Checkpoint, train: Split, val: Split | None, runtime: Runtime
    ) -> None:
        self.backend, self.cfg, self.model, self.state = backend, backend.cfg, model, state
        self.val, self.runtime, self.folder = val, runtime, Path(backend.cfg.OUTPUT_DIR)
        self.scenes, solver = batches.trainable(train.scenes), backend.cfg.SOLVER
        if not self.scenes:
            raise UserError(f"{train.name} has no relation between two boxes, so there is nothing to learn.")
        self.schedule = Schedule(solver, batches.epoch_length(self.cfg, len(self.scenes)))
        if state.iteration > self.schedule.length:
            raise UserError(f"{self.folder} is past iteration {self.schedule.length}. Choose another OUTPUT_DIR.")
        optimizer = make_optimizer(solver, model)
        self.step = Stepper(solver, model, optimizer, runtime) if optimizer else None
        self.best = -1.0
        if self.step and state.trainer:
            saved = deepcopy(state.trainer)  # Its tensors are mapped from a file that pruning will delete.
            self.step.optimizer.load_state_dict(saved["optimizer"] | {"param_groups": self._groups()})
            if saved["scaler"]:
                self.step.scaler.load_state_dict(saved["scaler"])
            self.schedule.plateau, self.best = Plateau(**saved["plateau"]), saved["best"]

    @property
    def finished(self) -> bool:
        return self.step is None or self.schedule.finished(self.state.iteration)

    def run(self) -> Checkpoint:
        if not self.finished:
            solver = self.cfg.SOLVER
            log.info(
                f"Training from iteration {self.state.iteration} to {self.schedule.length}: {solver.OPTIMIZER}, "
                f"{solver.IMS_PER_BATCH} images a batch, effective learning rate {applied_rate(solver):g}, "
                f"{self.schedule.kind}"
            )
            curves = Curves(self.folder if self.runtime.is_main else None, self.state)
            with progress_bar(self.runtime.is_main) as progress, curves:
                self._loop(progress, curves)
            self._save(checkpoints.FINAL)
        elif checkpoints.latest(self.folder) != self.folder / checkpoints.FINAL:
            self._save(checkpoints.FINAL)
        return replace(self.state, finished=True)

    def _loop(self, progress: Progress, curves: Curves) -> None:
        assert self.step is not None
        cfg, state, solver, length = self.cfg, self.state, self.cfg.SOLVER, self.schedule.length
        task = progress.add_task("Training", total=length, completed=state.iteration, status="")
        if solver.PRE_VAL and self.val and state.iteration == 0:
            self._validate(self.val, progress, curves)
        first, started = state.iteration, time.perf_counter()
        log_period = max(period for period in (1, 10, 50, 100, 200) if period == 1 or 20 * period <= length)
        plan = batches.training_batches(cfg, self.scenes, self.runtime, first, length)
        prepare = batches.augmented(cfg, self.backend.preparer(training=True))
        for samples in batches.load(cfg, self.scenes, prepare, plan):
            if not self.model.training or state.iteration == first:
                self.model.train()
            seed_generators(derive_seed(cfg.SEED, state.iteration, self.runtime.rank), self.runtime.device)
            factor = self.schedule.factor(state.iteration)
            try:
                losses = self.step(samples, factor)
            except FloatingPointError as error:
                raise UserError(
                    f"At iteration {state.iteration + 1}, {error}, on the images "
                    f"{some([sample.scene.name for sample in samples], 16)}. The checkpoints are whole. "
                    "Check those images and the detector, or lower SOLVER.BASE_LR."
                ) from None
            state.iteration += 1
            curves.add(losses)
            progress.update(task, advance=1, status=_format(losses))

            saves = state.iteration % solver.CHECKPOINT_PERIOD == 0
            if state.iteration % log_period == 0 or saves:
                means = curves.record(rate=applied_rate(solver) * factor)
                left = (time.perf_counter() - started) / (state.iteration - first) * (length - state.iteration)
                log.info(f"Iteration {state.iteration}/{length}  {_format(means)}  left {timedelta(seconds=int(left))}")
            if self.val and state.iteration % solver.VAL_PERIOD == 0:
                score = self._validate(self.val, progress, curves)
                self.schedule.observe(score / 100)
                if score > self.best:
                    self.best = score
                    self._save(checkpoints.BEST)
            if self.finished:
                break
            if saves:
                self._save(checkpoints.numbered_name(state.iteration))

    def _validate(self, split: Split, progress: Progress, curves: Curves) -> float:
        rules = rules_for(self.backend, split, final=False)
        metrics = summarise(run_split(self.backend, self.model, split, self.runtime, progress, rules)[0]).metrics
        main = "score_wtd" if rules.protocol == "oi" else "R@100"
        shown = {name: metrics[name] or 0.0 for name in ("R@50", "mR@50", main)}
        curves.write({f"val/{name}": value for name, value in shown.items()})
        log.info(f"Validation at {self.state.iteration}  " + "  ".join(f"{n} {v:.2f}" for n, v in shown.items()))
        return shown[main]

    def _groups(self) -> list[dict[str, Any]]:
        """This machine's parameter groups, whose kernel options may differ from those of the one that saved."""
        assert self.step is not None
        return list(self.step.optimizer.state_dict()["param_groups"])

    def _save(self, name: str) -> None:
        if not self.runtime.is_main:
            return
        trainer = None
        if self.step and name != checkpoints.BEST:
            trainer = {
                "optimizer": self.step.optimizer.state_dict(),
                "scaler": self.step.scaler.state_dict(),
                "plateau": vars(self.schedule.plateau),
                "best": self.best,
            }
        state = replace(self.state, model=self.model.state_dict(), finished=name == checkpoints.FINAL, trainer=trainer)
        state.save(self.folder / name)
        checkpoints.prune(self.folder, self.cfg.SOLVER.KEEP_CHECKPOINTS)


def _format(values: dict[str, float]) -> str:
    return "  ".join(f"{name.removeprefix('loss_')} {value:.3g}" for name, value in values.items())
