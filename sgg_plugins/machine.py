"""What this machine has."""

import os
from pathlib import Path

import psutil

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def available_memory() -> int:
    """Bytes of main memory that this process can still take, also inside a container or a SLURM job."""
    limits = []
    if _CONTAINER_LIMIT.is_file() and _CONTAINER_LIMIT.read_text().strip().isdecimal():
        limits.append(int(_CONTAINER_LIMIT.read_text()))
    if int(os.environ.get("SLURM_MEM_PER_NODE", 0)):
        limits.append(int(os.environ["SLURM_MEM_PER_NODE"]) * 2**20)
    in_use = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(limit - in_use for limit in limits)])


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
