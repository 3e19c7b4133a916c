"""One training step of one run."""

import math
from collections import defaultdict
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from sgg_plugins.detectors.interface import Detections
from sgg_plugins.engine.runtime import Runtime
from sgg_plugins.settings.solver import SolverSettings


class _TotalLoss(nn.Module):
    """The sum of the losses, weighted so that averaging the processes' gradients gives that of their whole batch."""

    def __init__(self, head: nn.Module, runtime: Runtime) -> None:
        super().__init__()
        self.head = head
        self.runtime = runtime

    def forward(self, detections: Detections | None, images: int) -> tuple[Tensor, dict[str, Tensor], int]:
        """Without `detections` the detector has overflowed. Also returns how many images all processes had."""
        nan = torch.tensor(math.nan, device=self.runtime.device) if detections is None else None
        losses = self.head(detections) if nan is None else {"the detector's output": nan}
        weights, all_images = dict.fromkeys(losses, 1.0), images
        if self.runtime.world_size > 1:
            # A loss from `average` knows how many terms it is the mean of. Any other counts as a mean over the images.
            counts = {name: float(getattr(loss, "count", images)) for name, loss in losses.items()}
            everyone = self.runtime.gather((counts, images))
            all_images = sum(own_images for _, own_images in everyone)
            for name, count in counts.items():
                total_count = sum(other.get(name, 0) for other, _ in everyone)
                weights[name] = self.runtime.world_size * count / max(total_count, 1)
        total = sum(
            (weights[name] * loss for name, loss in losses.items()), torch.zeros((), device=self.runtime.device)
        )
        if not total.requires_grad:  # a batch without a pair; its process must still join the others' averaging
            total = total + 0 * next(p for p in self.head.parameters() if p.requires_grad).sum()
        # A loss that is not finite makes the gradients NaN, which is how the other processes learn of it.
        total = total * (1 + 0 * total.detach())
        return total, {name: loss.detach() for name, loss in losses.items()}, all_images


class Stepper:
    """One optimiser step: mixed precision, accumulation, averaging over processes and clipping."""

    def __init__(
        self, solver: SolverSettings, head: nn.Module, optimizer: torch.optim.Optimizer, runtime: Runtime
    ) -> None:
        self.solver = solver
        self.optimizer = optimizer
        self.runtime = runtime
        self.parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        self.scaler = torch.amp.GradScaler(runtime.device.type, enabled=runtime.dtype == torch.float16)
        self.module: nn.Module = _TotalLoss(head, runtime)
        if runtime.world_size > 1:
            self.module = DistributedDataParallel(self.module, broadcast_buffers=False, find_unused_parameters=True)
        self._losses: dict[str, Any] = defaultdict(float)
        # An overflow in the forward pass gets into the batch-norm statistics, so a skipped step must take them back.
        buffers = head.named_buffers() if self.scaler.is_enabled() else ()
        self._statistics = [buffer for name, buffer in buffers if name.endswith(("running_mean", "running_var"))]
        self._sound_statistics = [buffer.clone() for buffer in self._statistics]

    def learn(self, detections: Detections | None, images: int, last_pass: bool) -> None:
        """Add the gradient of this process's `images` in one pass of the batch."""
        waits = isinstance(self.module, DistributedDataParallel) and not last_pass
        with self.module.no_sync() if waits else nullcontext():  # type: ignore[operator]
            with self.runtime.autocast():
                total, losses, all_images = self.module(detections, images)
            share = all_images / self.solver.ims_per_batch
            self.scaler.scale(total * share).backward()
        for name, loss in losses.items():
            self._losses[name] += loss.float() * share

    def finish(self, rate_factor: float) -> dict[str, float]:
        """Take the step and return the losses. If the gradient is not finite, raise FloatingPointError instead."""
        self.scaler.unscale_(self.optimizer)
        limit = self.solver.grad_norm_clip if self.solver.grad_norm_clip > 0 else math.inf
        norm = nn.utils.clip_grad_norm_(self.parameters, limit, foreach=True)
        gradient, *values = torch.stack([norm, *self._losses.values()]).tolist()  # the step's one wait for the device
        losses = dict(zip(self._losses, values))
        if math.isfinite(gradient):
            for group in self.optimizer.param_groups:
                group["lr"] = group["full_lr"] * rate_factor
            self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        self._losses.clear()
        if self._statistics:
            sound, current = self._sound_statistics, self._statistics
            torch._foreach_copy_(*((sound, current) if math.isfinite(gradient) else (current, sound)))
        if not math.isfinite(gradient):
            wrong = " and ".join(name for name, value in losses.items() if not math.isfinite(value))
            raise FloatingPointError(f"{wrong or 'the gradient of ' + ' + '.join(losses)} became NaN or infinite")
        return losses
