"""One training step."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from yacs.config import CfgNode

from sgg_plugins.backends.base import SceneModel
from sgg_plugins.engine.runtime import Runtime


class _TotalLoss(nn.Module):
    """Has a gradient even for a batch without a pair, so that its process still joins the others' averaging."""

    def __init__(self, model: SceneModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, samples: Sequence[Any]) -> tuple[Tensor, dict[str, Tensor]]:
        losses = self.model(samples)
        total = sum(losses.values(), torch.zeros((), device=self.model.device))
        if not total.requires_grad:
            total = total + 0 * next(p for p in self.model.parameters() if p.requires_grad).sum()
        return total, {name: loss.detach() for name, loss in losses.items()}


class Stepper:
    """One optimiser step: mixed precision, accumulation, averaging over processes and clipping."""

    def __init__(self, solver: CfgNode, model: SceneModel, optimizer: torch.optim.Optimizer, runtime: Runtime) -> None:
        self.solver, self.optimizer, self.runtime = solver, optimizer, runtime
        self.parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        self.scaler = torch.amp.GradScaler(runtime.device.type, enabled=runtime.dtype == torch.float16)
        self.module: nn.Module = _TotalLoss(model)
        if runtime.world_size > 1:
            self.module = DistributedDataParallel(self.module, broadcast_buffers=False, find_unused_parameters=True)

    def __call__(self, samples: Sequence[Any], rate_factor: float) -> dict[str, float]:
        """Returns the losses. Raises FloatingPointError, with the weights unchanged, if one is not finite."""
        passes = min(self.solver.ACCUMULATE, len(samples))
        totals: dict[str, Any] = defaultdict(float)
        for number in range(passes):
            part = samples[number::passes]
            waits = isinstance(self.module, DistributedDataParallel) and number < passes - 1
            with self.module.no_sync() if waits else nullcontext():  # type: ignore[operator]
                with self.runtime.autocast():
                    total, losses = self.module(part)
                self.scaler.scale(total * (len(part) / len(samples))).backward()
            for name, loss in losses.items():
                totals[name] += loss.float() * (len(part) / len(samples))

        self.scaler.unscale_(self.optimizer)
        limit = self.solver.GRAD_NORM_CLIP if self.solver.GRAD_NORM_CLIP > 0 else math.inf
        norm = nn.utils.clip_grad_norm_(self.parameters, limit, foreach=True)
        gradient, *values = torch.stack([norm, *totals.values()]).tolist()  # the step's one wait for the device
        if wrong := [name for name, value in zip(totals, values) if not math.isfinite(value)]:
            raise FloatingPointError(f"{' and '.join(wrong)} became NaN or infinite")
        if not (math.isfinite(gradient) or self.scaler.is_enabled()):  # The scaler skips such a step by itself.
            raise FloatingPointError(f"the gradient of {' + '.join(totals)} became NaN or infinite")
        for group in self.optimizer.param_groups:
            group["lr"] = group["full_lr"] * rate_factor
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return dict(zip(totals, values))
