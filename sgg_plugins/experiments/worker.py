"""The process of one job: python -m sgg_plugins.experiments.worker JOB_FOLDER. It ends when its standard input does."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch

from sgg_plugins.config.loading import resolve
from sgg_plugins.data.catalog import Catalog
from sgg_plugins.engine import batches, runs
from sgg_plugins.engine.opening import Workspace
from sgg_plugins.engine.progress import console_handler, logging_to
from sgg_plugins.engine.results import test_together
from sgg_plugins.engine.run import Run, alive, explained
from sgg_plugins.engine.runtime import Runtime, start_runtime
from sgg_plugins.engine.training import train_together
from sgg_plugins.errors import Stopped
from sgg_plugins.experiments.jobs import Job, Order
from sgg_plugins.machine import available_memory

STOPPED = 143  # the exit status after SIGTERM
_BYTES_PER_PARAMETER = 16  # its value, its gradient and two moments


def carry_out(job: Job) -> None:
    """Train the job's runs, as many at a time as fit in memory, and then test them. Each may fail on its own."""
    failures: dict[str, str] = {}
    catalog = Catalog()
    first = job.orders[0]
    try:
        with start_runtime(resolve(first.files, first.training or first.tests[0])) as runtime:
            trainings = [(order, order.training) for order in job.orders if order.training is not None]
            _in_waves(trainings, _open_for_training, _train, runtime, catalog, failures)
            tests = [(order, test) for order in job.orders for test in order.tests if order.folder not in failures]
            _in_waves(tests, _open_for_testing, _test, runtime, catalog, failures)
    except Exception as error:  # It is nobody's own, such as a device that cannot be used.
        failures = {order.folder: explained(error) for order in job.orders} | failures
    for order in job.orders:
        job.record(order.folder, failures.get(order.folder))


Task = tuple[Order, list[str]]


def _in_waves(
    tasks: list[Task],
    open_run: Callable[[Workspace, Task], Run],
    work: Callable[[list[Run], Workspace, Order], None],
    runtime: Runtime,
    catalog: Catalog,
    failures: dict[str, str],
) -> None:
    waiting, at_most = list(tasks), len(tasks)
    while waiting:
        with Workspace(runtime, catalog) as workspace:
            wave = dict(_next_wave(waiting, at_most, open_run, workspace, failures))
            for group in _sharing(list(wave)):
                try:
                    work(group, workspace, wave[group[0]][0])
                except Exception as error:  # in what they share: the data or the detector
                    for run in alive(group):
                        run.error = error
        for run, task in wave.items():
            if isinstance(run.error, torch.OutOfMemoryError | MemoryError) and len(wave) > 1:
                waiting.append(task)
                at_most = len(wave) // 2
            elif run.error:
                failures[task[0].folder] = explained(run.error)
                print(f"Error in {task[0].folder}: {failures[task[0].folder]}", flush=True)
        del wave


def _next_wave(
    waiting: list[Task],
    at_most: int,
    open_run: Callable[[Workspace, Task], Run],
    workspace: Workspace,
    failures: dict[str, str],
) -> Iterator[tuple[Run, Task]]:
    """Opens runs while another as large as the largest would leave half the free memory for the activations."""
    device = workspace.runtime.device
    room = (torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else available_memory()) / 2
    sizes: list[int] = []
    while waiting and len(sizes) < at_most and (not sizes or sum(sizes) + max(sizes) <= room):
        task = waiting.pop(0)
        try:
            run = open_run(workspace, task)
        except Exception as error:
            failures[task[0].folder] = explained(error)
            print(f"Error in {task[0].folder}: {failures[task[0].folder]}", flush=True)
        else:
            sizes.append(_BYTES_PER_PARAMETER * run.model.count_trainable())
            yield run, task


def _sharing(opened: Sequence[Run]) -> list[list[Run]]:
    groups: dict[tuple, list[Run]] = {}
    for run in opened:
        groups.setdefault((batches.sharing_key(run.config), id(run.model.detector)), []).append(run)
    return list(groups.values())


def _open_for_training(workspace: Workspace, task: Task) -> Run:
    order, options = task
    return workspace.for_training(runs.ready_to_train(resolve(order.files, options), with_test=True), with_test=True)


def _open_for_testing(workspace: Workspace, task: Task) -> Run:
    order, options = task
    return workspace.for_testing(*runs.ready_to_test(resolve(order.files, options)))


def _train(group: list[Run], workspace: Workspace, order: Order) -> None:
    train_together(group, workspace.catalog, workspace.runtime)


def _test(group: list[Run], workspace: Workspace, order: Order) -> None:
    test_together(group, workspace.catalog, workspace.runtime, order.with_validation)


def _end_with_the_parent() -> None:
    """The pipe closes however the parent ends, also by SIGKILL. Training then saves at its next step."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> int:
    threading.Thread(target=_end_with_the_parent, daemon=True).start()
    try:
        with logging_to(console_handler()):
            carry_out(Job.read(Path(sys.argv[1])))
    except (Stopped, KeyboardInterrupt):
        return STOPPED
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
