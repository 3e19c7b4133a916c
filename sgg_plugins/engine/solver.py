"""Optimisers and learning-rate schedules."""

import math
from dataclasses import dataclass

import torch
from yacs.config import CfgNode

from sgg_plugins.backends.base import SceneModel


def applied_rate(solver: CfgNode) -> float:
    """The host multiplies SGD's rate by the batch size. Adam's is as given."""
    return float(solver.BASE_LR * (solver.IMS_PER_BATCH if solver.OPTIMIZER == "SGD" else 1))


def make_optimizer(solver: CfgNode, model: SceneModel) -> torch.optim.Optimizer | None:
    """With the host's rule for names that contain "bias". None if the model has nothing to train."""
    groups: dict[tuple[float, float], list[torch.nn.Parameter]] = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            factor, decay = (
                (solver.BIAS_LR_FACTOR, solver.WEIGHT_DECAY_BIAS) if "bias" in name else (1, solver.WEIGHT_DECAY)
            )
            factor *= solver.DETECTOR_LR_FACTOR if name.startswith(model.detector_copies) else 1
            groups.setdefault((applied_rate(solver) * factor, decay), []).append(parameter)
    if not groups:
        return None
    options = [{"params": p, "lr": rate, "full_lr": rate, "weight_decay": decay} for (rate, decay), p in groups.items()]
    if solver.OPTIMIZER != "SGD":
        return (torch.optim.Adam if solver.OPTIMIZER == "Adam" else torch.optim.AdamW)(options, fused=True)
    optimizer = torch.optim.SGD(options, momentum=solver.MOMENTUM, fused=True)
    # The fused kernel cannot start the momentum of a layer whose first gradient comes later than the others'.
    for parameters in groups.values():
        optimizer.state.update({p: {"momentum_buffer": torch.zeros_like(p)} for p in parameters})
    return optimizer


@dataclass
class Plateau:
    """The state of WarmupReduceLROnPlateau."""

    best: float = 0.0
    bad: int = 0
    cooldown: int = 0
    stage: int = 0


class Schedule:
    """The factor on the learning rate after a number of steps."""

    def __init__(self, solver: CfgNode, epoch_length: int) -> None:
        self.solver, self.kind, self.epoch_length = solver, solver.SCHEDULE.TYPE, epoch_length
        self.length = solver.EPOCHS * epoch_length or solver.MAX_ITER
        self.plateau = Plateau(cooldown=max(solver.SCHEDULE.COOLDOWN - 1, 0))  # as the host's after construction

    def factor(self, steps: int) -> float:
        solver, warmup = self.solver, 1.0
        if steps < solver.WARMUP_ITERS:
            progress = steps / solver.WARMUP_ITERS if solver.WARMUP_METHOD == "linear" else 0
            warmup = solver.WARMUP_FACTOR + (1 - solver.WARMUP_FACTOR) * progress
        if self.kind == "WarmupMultiStepLR":
            return float(warmup * solver.GAMMA ** sum(steps >= milestone for milestone in solver.STEPS))
        if self.kind == "WarmupEpochStepLR":
            return float(warmup * solver.GAMMA ** (steps // (solver.STEP_EPOCHS * self.epoch_length)))
        if self.kind == "WarmupCosineLR":
            return warmup * (1 + math.cos(math.pi * steps / self.length)) / 2
        return float(warmup * solver.SCHEDULE.FACTOR**self.plateau.stage)

    def observe(self, score: float) -> None:
        """Take a validation score between 0 and 1."""
        state, rule = self.plateau, self.solver.SCHEDULE
        state.best, state.bad = (score, 0) if score > state.best + rule.THRESHOLD else (state.best, state.bad + 1)
        if state.cooldown > 0:
            state.cooldown, state.bad = state.cooldown - 1, 0
        if state.bad >= rule.PATIENCE:
            state.stage, state.cooldown, state.bad = state.stage + 1, rule.COOLDOWN, 0

    def finished(self, steps: int) -> bool:
        decayed = self.kind == "WarmupReduceLROnPlateau" and self.plateau.stage >= self.solver.SCHEDULE.MAX_DECAY_STEP
        return bool(decayed or steps >= self.length)
