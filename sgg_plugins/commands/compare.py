"""sgg-plugins compare"""

import os
import subprocess
import sys
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sgg_plugins.commands.plan import Fingerprints, Job, Step, plan, short_name
from sgg_plugins.errors import UserError
from sgg_plugins.reports.comparison import Comparison, Run
from sgg_plugins.reports.page import write_page
from sgg_plugins.reports.tables import print_table, write_tables


def run(arguments: Namespace) -> int:
    if arguments.jobs < 1:
        raise UserError("--jobs must be at least 1.")
    jobs = plan(arguments)
    labels = list(dict.fromkeys(job.label for job in jobs))
    baseline = arguments.baseline if arguments.baseline in (None, *labels) else short_name(arguments.baseline)
    if baseline not in (None, *labels):
        raise UserError(f"--baseline must be one of the rows: {', '.join(labels)}.")
    pool, data = ThreadPoolExecutor(arguments.jobs), Fingerprints()
    done: set[Path] = set()
    for training, *tests in (job.steps for job in jobs):
        if training.done(data):  # Once a run has to be trained, its adjusted tests are out of date too.
            done |= {training.folder, *(test.folder for test in tests if test.done(data))}
    try:
        outcomes = list(pool.map(lambda job: _carry_out(job, done, arguments.jobs), jobs))
    finally:
        pool.shutdown(cancel_futures=True)
    failures = [failure for _, failure in outcomes if failure]
    finished = [Run.read(step.folder, job.label) for job, (steps, _) in zip(jobs, outcomes) for step in steps]
    if not finished:
        raise UserError("No run finished.\n" + "\n".join(failures))

    comparison = Comparison.of(finished, baseline, failures)
    write_tables(comparison, arguments.output)
    write_page(comparison, arguments.output / "report.html")
    print_table(comparison)
    print(f"Wrote report.html, table.md, table.tex and table.csv to {arguments.output}.")
    return 1 if failures else 0


def _carry_out(job: Job, done: set[Path], at_a_time: int) -> tuple[list[Step], str | None]:
    """The steps that are done, and why the next one failed, if it did. Each runs in a process of its own."""
    for number, step in enumerate(job.steps):
        if step.folder in done:
            continue
        print(f"Running {job.label} in {step.folder}\n", end="", flush=True)  # One write, as threads share the line.
        environment = {"OMP_NUM_THREADS": str(max((os.cpu_count() or 1) // at_a_time, 1))} if at_a_time > 1 else {}
        step.folder.mkdir(parents=True, exist_ok=True)
        log = step.folder / "console.txt"
        with log.open("wb") as file:
            command = [sys.executable, "-m", "sgg_plugins", *step.arguments]
            status = subprocess.run(
                command, stdout=file, stderr=subprocess.STDOUT, env=environment | os.environ
            ).returncode
        if status:
            failure = f"{job.label} failed with status {status} (see {log}): {_last_words(log)}"
            print(f"{failure}\n", end="", file=sys.stderr, flush=True)
            return job.steps[:number], failure
    return job.steps, None


def _last_words(log: Path) -> str:
    text = log.read_text(encoding="utf-8", errors="replace").strip()
    _, marker, message = f"\n{text}".rpartition("\nError: ")
    return " ".join(message.split()) if marker else text.rpartition("\n")[2]
