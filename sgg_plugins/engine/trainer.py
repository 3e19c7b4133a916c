"""One run's side of training: its optimiser, schedule, curves and checkpoints."""

import filecmp
import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

import torch

from sgg_plugins.config.layers import CONFIG_FILE
from sgg_plugins.data.samples import Sample
from sgg_plugins.detectors.interface import Detections
from sgg_plugins.engine import checkpoints, folders, format_1, identity, solver
from sgg_plugins.engine.curves import Curves
from sgg_plugins.engine.run import Run
from sgg_plugins.engine.runtime import Runtime, derive_seed, seed_generators
from sgg_plugins.engine.step import Stepper
from sgg_plugins.errors import UserError, some
from sgg_plugins.files import write_text

MOST_SKIPPED_IN_A_ROW = 20  # float16 steps


class Trainer:
    def __init__(self, run: Run, epoch_length: int, runtime: Runtime) -> None:
        self.run = run
        self.runtime = runtime
        self.solver = run.config.solver
        self.folder = run.config.folder
        self.schedule = solver.Schedule(self.solver, epoch_length)
        if self.iteration > self.schedule.length:
            raise UserError(f"{self.folder} is past iteration {self.schedule.length}. Choose another OUTPUT_DIR.")
        self.parameters = run.model.trainable()
        self.stepper: Stepper | None = None  # A model may have nothing to train.
        if self.parameters:
            optimizer = solver.make_optimizer(self.solver, self.parameters, run.model.detector_copies)
            self.stepper = Stepper(self.solver, run.model.head, optimizer, runtime)
        self.best = -1.0
        self.validated = -1 if self.solver.pre_val else 0  # the iteration of the last validation
        self.skipped = 0
        self.skipped_in_a_row = 0
        self.status = ""
        if run.state.trainer:
            self._restore(run.state.trainer)
            run.state.trainer = None

        self._first = self._saved = self.iteration
        self._started = time.perf_counter()
        self._concluded = run.state.finished and self.finished
        self._curves: Curves | None = None
        if not self._concluded:
            self._begin()

    @property
    def iteration(self) -> int:
        return self.run.state.iteration

    @property
    def finished(self) -> bool:
        return self.stepper is None or self.schedule.finished(self.iteration)

    @property
    def must_validate(self) -> bool:
        due = self.iteration % self.schedule.validation_period == 0 and self.validated < self.iteration
        return due and self.run.config.val_name is not None and self.stepper is not None and not self._concluded

    @property
    def curves(self) -> Curves:
        if self._curves is None:
            self._curves = Curves(self.folder if self.runtime.is_main else None, self.run.state)
        return self._curves

    def learn(self, detections: Detections | None, images: int, number: int, last_pass: bool) -> None:
        assert self.stepper is not None
        if not self.run.model.head.training or self.iteration == self._first:
            self.run.model.head.train()
        seed = derive_seed(self.run.config.seed, self.iteration, self.runtime.rank, number)
        seed_generators(seed, self.runtime.device)
        self.stepper.learn(detections, images, last_pass)

    def finish_step(self, samples: Sequence[Sample]) -> None:
        assert self.stepper is not None
        factor, length = self.schedule.factor(self.iteration), self.schedule.length
        try:
            losses = self.stepper.finish(factor)
            self.curves.add(losses)
            self.status = _format(losses)
            self.skipped_in_a_row = 0
        except FloatingPointError as error:
            self._skip(error, samples)
        self.run.state.iteration += 1

        saves = self.iteration % self.solver.checkpoint_period == 0
        log_period = max(period for period in (1, 10, 50, 100, 200) if period == 1 or 20 * period <= length)
        if self.iteration % log_period == 0 or saves or self.must_validate:
            means = self.curves.record(rate=solver.applied_rate(self.solver) * factor)
            left = (time.perf_counter() - self._started) / (self.iteration - self._first) * (length - self.iteration)
            skipped = f"  skipped {self.skipped}" if self.skipped else ""
            self.run.log.info(
                f"Iteration {self.iteration}/{length}  {_format(means)}{skipped}  left {timedelta(seconds=int(left))}"
            )
        if saves and not self.finished:
            self.save_for_resuming()

    def observe(self, scores: dict[str, float]) -> None:
        """Take a validation's scores, of which the schedule follows the last."""
        self.validated = self.iteration
        self.curves.write({f"val/{name}": value for name, value in scores.items()})
        self.run.log.info(f"Validation at {self.iteration}  " + "  ".join(f"{n} {v:.2f}" for n, v in scores.items()))
        score = list(scores.values())[-1]
        if self.iteration > 0:
            self.schedule.observe(score / 100)
            if score > self.best:
                self.best = score
                self._save(checkpoints.BEST)

    def save_for_resuming(self) -> None:
        if self._saved < self.iteration and not self._concluded:
            self._save(checkpoints.numbered_name(self.iteration))
            self._saved = self.iteration

    def conclude(self) -> None:
        if self._concluded:
            return
        if self.skipped:
            self.run.state.notes.append(
                f"{self.skipped} of its {self.iteration} float16 steps overflowed and were skipped."
            )
        self._save(checkpoints.FINAL)
        self.run.state.finished = self._concluded = True

    def _begin(self) -> None:
        run, state = self.run, self.run.state
        run.weights_digest = None
        if run.changed_code:
            state.notes.append(f"Its code was changed at iteration {self.iteration}: {some(run.changed_code)}.")
        elif state.code is None:
            state.notes.append(f"It was trained up to iteration {self.iteration} by version 0.1.0.")
        state.code, run.changed_code = run.code, []
        state.config = identity.portable(run.config) | {"MODEL.WEIGHT": (state.config or {}).get("MODEL.WEIGHT", "")}
        if self.runtime.is_main and self.iteration > 0:
            outgrown = [name for name in folders.RESULT_FILES if (self.folder / name).exists()]
            if state.finished and (outgrown or not self._final_is_kept()):
                kept = folders.set_aside(
                    self.folder, self._earlier_name, outgrown, [checkpoints.FINAL, checkpoints.BEST]
                )
                run.log.info(f"The run as it was at iteration {self.iteration} is kept in {kept}.")
            elif outgrown:  # The final checkpoint is lost, and is being made again.
                folders.set_aside(self.folder, "before", outgrown)
            write_text(self.folder / CONFIG_FILE, folders.config_text(state.config))
        state.finished = False
        if not self.finished:
            run.log.info(
                f"Training from iteration {self.iteration} to {self.schedule.length}: {self.solver.optimizer}, "
                f"{self.solver.ims_per_batch} images a batch, effective learning rate "
                f"{solver.applied_rate(self.solver):g}, {self.schedule.kind}"
            )

    @property
    def _earlier_name(self) -> str:
        return f"iteration-{self.iteration}"

    def _final_is_kept(self) -> bool:
        copies = self.folder.glob(f"{folders.EARLIER}/{self._earlier_name}*/{checkpoints.FINAL}")
        return any(filecmp.cmp(copy, self.folder / checkpoints.FINAL, shallow=False) for copy in copies)

    def _skip(self, error: FloatingPointError, samples: Sequence[Sample]) -> None:
        """In float16 an overflow now and then is normal, and the loss scale adapts. Otherwise it ends the run."""
        self.skipped += 1
        self.skipped_in_a_row += 1
        in_half = self.runtime.dtype == torch.float16
        if in_half and self.skipped_in_a_row < min(MOST_SKIPPED_IN_A_ROW, self.schedule.length):
            return
        streak = (
            f" That makes {self.skipped_in_a_row} steps in a row; try DTYPE bfloat16 or float32." if in_half else ""
        )
        raise UserError(
            f"At iteration {self.iteration + 1}, {error}, on the images {some([s.scene.name for s in samples], 16)}."
            f"{streak} The checkpoints are whole. Check those images and the detector, or lower SOLVER.BASE_LR."
        ) from None

    def _restore(self, saved: dict[str, Any]) -> None:
        assert self.stepper is not None
        moments = saved["optimizer"]
        if "names" in saved:
            moments = format_1.optimizer_state(saved, self.solver, self.parameters, self.run.model.detector_copies)
        solver.restore_optimizer(self.stepper.optimizer, self.parameters, moments)
        if saved["scaler"]:
            self.stepper.scaler.load_state_dict(saved["scaler"])
        self.schedule.plateau = solver.Plateau(**saved["plateau"])
        self.best, self.validated = saved["best"], saved["validated"]
        if self.runtime.dtype == torch.float16:
            self.skipped_in_a_row = saved.get("skipped_in_a_row", 0)
        self.skipped = saved.get("skipped", 0)

    def _save(self, name: str) -> None:
        if not self.runtime.is_main:
            return
        trainer = None
        if self.stepper and name != checkpoints.BEST:
            trainer = {
                "optimizer": solver.optimizer_state(self.stepper.optimizer, self.parameters),
                "scaler": self.stepper.scaler.state_dict(),
                "plateau": vars(self.schedule.plateau),
                "best": self.best,
                "validated": self.validated,
                "skipped": self.skipped,
                "skipped_in_a_row": self.skipped_in_a_row,
            }
        finished = name == checkpoints.FINAL
        replace(self.run.state, model=self.run.model.weights(), finished=finished, trainer=trainer).save(
            self.folder / name
        )
        checkpoints.prune(self.folder, self.solver.keep_checkpoints)


def _format(values: dict[str, float]) -> str:
    return "  ".join(f"{name.removeprefix('loss_')} {value:.3g}" for name, value in values.items())
