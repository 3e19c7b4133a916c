"""What the benchmarks share: inputs, timing, peak memory, and running each contender in a process of its own."""

import argparse
import ctypes
import json
import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch

WIDTH, HEIGHT = 1000, 600
OBJECTS, PREDICATES = 151, 51
HEAD = "MODEL.ROI_RELATION_HEAD"


def random_boxes(rng: np.random.Generator, count: int) -> np.ndarray:
    """Sides from 30 pixels to most of the image, evenly on a log scale. One box in six nearly repeats another."""
    limit = np.array([WIDTH, HEIGHT])
    sides = np.exp(rng.uniform(np.log(30), np.log(450), (count, 1)) + rng.normal(0, 0.35, (count, 2))).clip(
        12, limit - 2
    )
    corner = rng.uniform(0, 1, (count, 2)) * (limit - 1 - sides)
    boxes = np.hstack([corner, corner + sides])
    for index in range(5, count, 6):
        boxes[index] = boxes[index - 1] + rng.normal(0, 0.05, 4) * np.tile(sides[index - 1], 2)
    return boxes.clip(0, np.tile(limit - 1, 2)).astype(np.float32)


def random_relations(rng: np.random.Generator, boxes: int, count: int) -> np.ndarray:
    subjects = rng.integers(boxes, size=count)
    objects = (subjects + rng.integers(1, boxes, count)) % boxes
    return np.column_stack([subjects, objects, rng.integers(1, PREDICATES, count)])


def _status_mb(field: str) -> float:
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) / 1024


def reset_peak(device: str) -> float:
    """Start a new peak, and return the megabytes in use: resident memory on the CPU (Linux), tensors on a GPU."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        return torch.cuda.memory_allocated() / 2**20
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return _status_mb("VmRSS")


def peak_mb(device: str) -> float:
    return torch.cuda.max_memory_allocated() / 2**20 if device == "cuda" else _status_mb("VmHWM")


def now(device: str) -> float:
    """On one thread this is CPU time, with that of finished child processes, which other work disturbs little."""
    if device == "cuda":
        torch.cuda.synchronize()
    elif torch.get_num_threads() == 1:
        times = os.times()
        return time.process_time() + times.children_user + times.children_system
    return time.perf_counter()


def measure(work: Callable[[], object], device: str, repeats: int) -> dict[str, float]:
    """The median time, and the peak memory above what was in use before."""
    before, times = reset_peak(device), []
    for _ in range(repeats):
        started = now(device)
        work()
        times.append(now(device) - started)
    return {"seconds": median(times), "peak_mb": peak_mb(device) - before}


def run_alone(script: str, task: dict[str, Any], host: Path | None = None) -> Any:
    """Run `script` on one task. The peer has the host's package name, so the two cannot share a process."""
    environment = os.environ | ({"SGG_BENCHMARK_ROOT": str(host.resolve())} if host else {})
    command = [sys.executable, script, "--task", json.dumps(task)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{task} failed with status {done.returncode}:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def main(
    parser: argparse.ArgumentParser, work: Callable[..., Any], compare: Callable[[argparse.Namespace], list]
) -> None:
    """Either do one task for `run_alone`, or run the whole comparison and write its cases."""
    if sys.argv[1:2] == ["--task"]:
        print("\n" + json.dumps(work(**json.loads(sys.argv[2]))))
        return
    parser.add_argument("--output", type=Path, help="a JSON file for the results")
    arguments = parser.parse_args()
    cases = compare(arguments)
    if arguments.output:
        on_gpu = getattr(arguments, "device", "cpu") == "cuda"
        machine = {"processor": torch.cuda.get_device_name() if on_gpu else platform.processor() or platform.machine()}
        machine |= {"threads": torch.get_num_threads(), "torch": torch.__version__}
        arguments.output.parent.mkdir(parents=True, exist_ok=True)
        arguments.output.write_text(json.dumps({"machine": machine, "cases": cases}, indent=2) + "\n")


def report(case: dict[str, Any]) -> dict[str, Any]:
    print(
        "  ".join(
            f"{key} {value:.4g}" if isinstance(value, float) else f"{key} {value}" for key, value in case.items()
        ),
        flush=True,
    )
    return case


def default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"
