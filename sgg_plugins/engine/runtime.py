"""Processes, devices, precision and seeds."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from yacs.config import CfgNode

from sgg_plugins.errors import UserError


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype
    rank: int = 0
    world_size: int = 1

    @classmethod
    def alone(cls, cfg: CfgNode) -> "Runtime":
        return cls(find_device(cfg.MODEL.DEVICE), getattr(torch, cfg.DTYPE))

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def autocast(self) -> torch.autocast:
        mixed = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if mixed else None, enabled=mixed)

    def share_buffers(self, model: torch.nn.Module) -> None:
        """Give every process the main one's batch-norm statistics, which are those that get saved."""
        for buffer in model.buffers() if self.world_size > 1 else ():
            dist.broadcast(buffer, 0)

    def gather(self, value: Any) -> list[Any]:
        """Every process's value, in every process."""
        if self.world_size == 1:
            return [value]
        values: list[Any] = [None] * self.world_size
        dist.all_gather_object(values, value)
        return values


def find_device(name: str) -> torch.device:
    try:
        device = torch.device(name)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise UserError(f"MODEL.DEVICE must be cpu, cuda or cuda:<number>, not {name}.")
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) if device.index is None else device.index)
        if device.index >= torch.cuda.device_count():
            raise UserError(
                f"There is no {device}: PyTorch sees {torch.cuda.device_count()} GPUs. Try MODEL.DEVICE cpu."
            )
    return device


@contextmanager
def start_runtime(cfg: CfgNode) -> Iterator[Runtime]:
    """Join the other processes if torchrun started this one."""
    alone = Runtime.alone(cfg)
    on_gpu = alone.device.type == "cuda"
    if on_gpu:
        torch.cuda.set_device(alone.device)
    else:  # Otherwise the gradients of the host's indexing are summed in the order in which threads finish.
        torch.use_deterministic_algorithms(True, warn_only=True)
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield alone
        return
    dist.init_process_group("nccl" if on_gpu else "gloo", timeout=timedelta(hours=2))
    yield Runtime(alone.device, alone.dtype, dist.get_rank(), dist.get_world_size())
    dist.barrier()
    dist.destroy_process_group()


def derive_seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])


def seed_generators(seed: int, device: torch.device | None = None) -> None:
    """Each sample and each step is seeded afresh, so that a resumed run needs no generator's state."""
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if device is not None and device.type == "cuda":
        torch.cuda.manual_seed(seed)
