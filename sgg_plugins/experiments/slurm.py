"""Runs jobs on a SLURM cluster, through submitit."""

import shutil
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sgg_plugins.errors import UserError
from sgg_plugins.experiments import local
from sgg_plugins.experiments.jobs import Job
from sgg_plugins.experiments.worker import STOPPED
from sgg_plugins.files import read_json, write_json

SUBMISSION_FILE = "slurm.json"
_DEFAULTS = {"gpus_per_node": 1, "cpus_per_task": 8, "mem": "48G", "time": 24 * 60, "signal_delay_s": 300}
_MOST_REQUEUES = 100


@dataclass
class _Supervisor:
    """What SLURM runs: the job's usual process, which it lets save before the job is put back in the queue."""

    folder: Path
    process: subprocess.Popen | None = None

    def __call__(self) -> None:
        self.process = local.start(Job.read(self.folder), {})
        while self.process.poll() is None:
            time.sleep(0.2)
        if self.process.returncode in (STOPPED, -15):
            time.sleep(600)  # It is being pre-empted or cancelled. Ending now would count as being done.

    def checkpoint(self) -> Any:
        """submitit calls this shortly before a time-out or pre-emption."""
        if self.process:
            self.process.terminate()
            self.process.wait()
        return _submitit().helpers.DelayedSubmission(_Supervisor(self.folder))


def _submitit() -> Any:
    try:
        import submitit
    except ImportError:
        raise UserError('--slurm needs submitit. In the project\'s folder: pip install -e ".[slurm]"') from None
    return submitit


def parameters(options: Sequence[str]) -> dict[str, Any]:
    """KEY=VALUE options over the defaults."""
    values: dict[str, Any] = dict(_DEFAULTS)
    for option in options:
        key, equals, value = option.partition("=")
        if not equals:
            raise UserError(f"--slurm takes KEY=VALUE options such as partition=gpu, not {option}.")
        values[key.removeprefix("slurm_").replace("-", "_")] = int(value) if value.isdecimal() else value
    return values


def submit(jobs: Sequence[Job], values: dict[str, Any]) -> None:
    for job in jobs:
        job.write()
        executor = _executor(job.folder, values)
        try:
            submitted = executor.submit(_Supervisor(job.folder.absolute()))
        except _submitit().core.utils.FailedJobError as error:
            raise UserError(f"SLURM refused the job: {error}") from None
        write_json(job.folder / SUBMISSION_FILE, {"id": submitted.job_id})
        print(f"Submitted job {submitted.job_id}: {', '.join(order.folder for order in job.orders)}")


def _executor(folder: Path, values: dict[str, Any]) -> Any:
    try:
        executor = _submitit().SlurmExecutor(folder, max_num_timeout=_MOST_REQUEUES)
        executor.update_parameters(
            **{"job_name": "sgg-plugins"} | {key: value for key, value in values.items() if value != 0}
        )
    except RuntimeError:
        raise UserError("--slurm needs SLURM's commands, such as sbatch. Run it on a login node.") from None
    except ValueError as error:
        raise UserError(f"--slurm: {error}") from None
    return executor


def look_back(output: Path, forget_ended: bool) -> tuple[dict[str, str], dict[str, str]]:
    """By run folder: the SLURM job that still has it, and why it failed in one that has ended."""
    queued: dict[str, str] = {}
    failures: dict[str, str] = {}
    for path in sorted(output.glob(f"jobs/*/{SUBMISSION_FILE}")):
        job, number = Job.read(path.parent), read_json(path)["id"]
        if not job.outcomes() and _is_in_queue(number):
            queued |= {order.folder: number for order in job.orders}
        else:
            failures |= local.failures_of(job, f"SLURM job {number} ended early")
            if forget_ended:  # so that the next call submits what failed again
                path.unlink()
    return queued, failures


def _is_in_queue(number: str) -> bool:
    """By squeue, since many clusters keep no accounts, which submitit would ask for."""
    if shutil.which("squeue") is None:
        return True  # It cannot be known here, and a second job in the same folder would be worse than waiting.
    answer = subprocess.run(
        ["squeue", "--noheader", "--jobs", number, "--format", "%T"], capture_output=True, text=True
    )
    if answer.returncode and "Invalid job id" not in answer.stderr:
        raise UserError(f"squeue failed: {answer.stderr.strip()}")
    return bool(answer.stdout.strip())
