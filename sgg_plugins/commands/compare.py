"""sgg-plugins compare"""

import sys
from argparse import Namespace

from sgg_plugins import reports
from sgg_plugins.config import keys
from sgg_plugins.data.catalog import Catalog
from sgg_plugins.errors import UserError
from sgg_plugins.experiments import local, slurm
from sgg_plugins.experiments.jobs import Job, into_jobs
from sgg_plugins.experiments.plan import plan, short_name
from sgg_plugins.experiments.standing import Standing, make_room, standing_of


def run(arguments: Namespace) -> int:
    on_cluster, output = arguments.slurm is not None, arguments.output
    if on_cluster and (arguments.gpus or arguments.jobs):
        raise UserError("With --slurm the cluster gives each job its GPU. Leave out --gpus and --jobs.")
    cluster_options = slurm.parameters(arguments.slurm or ())
    slots = local.slots(arguments.jobs, arguments.gpus)
    reports.check_metric_names(arguments.metrics or ())
    entries = plan(arguments)
    labels = list(dict.fromkeys(entry.label for entry in entries))
    baseline = arguments.baseline if arguments.baseline in (None, *labels) else short_name(arguments.baseline)
    if baseline not in (None, *labels):
        raise UserError(f"--baseline must be one of the rows: {', '.join(labels)}.")

    catalog, some_train = Catalog(), any(entry.trains for entry in entries)
    queued, failures = slurm.look_back(output, forget_ended=not arguments.dry_run)
    standings = [standing_of(entry, catalog, some_train) for entry in entries if str(entry.folder) not in queued]
    _check_devices(standings, arguments)
    _name_unread_keys(standings)
    if not on_cluster:
        failures = {}  # They get another try here.
    if not arguments.dry_run:
        standings = [make_room(s, catalog, output) if s.outdated_by and not s.failure else s for s in standings]
    due = [s for s in standings if s.missing and not s.failure and str(s.entry.folder) not in failures]
    jobs = into_jobs(due, output, len(slots), arguments.alone)

    if arguments.dry_run:
        return _print_plan(standings, jobs, queued)
    if on_cluster:
        slurm.submit(jobs, cluster_options)
        queued |= {order.folder: "just submitted" for job in jobs for order in job.orders}
    else:
        failures = local.run_jobs(jobs, slots, output)
        done = {id(standing): standing_of(standing.entry, catalog, some_train) for standing in due}
        standings = [done.get(id(standing), standing) for standing in standings]
    return _report(standings, failures, queued, baseline, arguments)


def _check_devices(standings: list[Standing], arguments: Namespace) -> None:
    devices = {standing.config.model.device for standing in standings if standing.config and standing.missing}
    if arguments.gpus and devices - {"cuda"}:
        raise UserError(f"--gpus chooses each job's device, so leave out MODEL.DEVICE {min(devices - {'cuda'})}.")


def _name_unread_keys(standings: list[Standing]) -> None:
    """Those that no run reads. Each run's log names its own."""
    configs = [standing.config for standing in standings if standing.config]
    asked = {key for config in configs for key in config.request.own_keys}
    for config in configs:
        asked -= config.request.own_keys - set(keys.unread_keys(config, set(keys.settings_in_use(config))))
    if asked:
        print(f"Warning: none of the runs reads {', '.join(sorted(asked))}.")


def _print_plan(standings: list[Standing], jobs: list[Job], queued: dict[str, str]) -> int:
    for standing in standings:
        if standing.failure:
            print(f"# {standing.entry.folder} would fail: {standing.failure}")
        elif standing.outdated_by:
            print(f"# {standing.entry.folder} would be set aside: {'; '.join(standing.outdated_by)}.")
        elif not standing.missing:
            print(f"# {standing.entry.folder} is up to date.")
    for folder, job_id in queued.items():
        print(f"# {folder} is with SLURM job {job_id}.")
    for number, job in enumerate(jobs, 1):
        sharing = f", whose {len(job.orders)} runs share the detector's passes" if len(job.orders) > 1 else ""
        print(
            f"# Job {number} of {len(jobs)}{sharing}",
            *(line for order in job.orders for line in order.commands()),
            sep="\n",
        )
    return int(any(standing.failure for standing in standings))


def _report(
    standings: list[Standing],
    failures: dict[str, str],
    queued: dict[str, str],
    baseline: str | None,
    arguments: Namespace,
) -> int:
    runs, problems = [], []
    for standing in standings:
        entry, folder = standing.entry, str(standing.entry.folder)
        failure = failures.get(folder) if standing.missing else None
        failure = failure or standing.failure
        if standing.missing and not failure and folder not in queued:
            failure = "its code, config or data changed while it ran. Run the command again."
        if failure:
            problems.append(f"{entry.label} failed in {folder}: {failure}")
            print(problems[-1], file=sys.stderr)
        for test, result in zip(entry.tests, standing.results):
            if result and not standing.failure:
                runs.append(reports.Run.read(result, entry.label, test.grid, standing.notes))
    waiting = [f"{len(queued)} runs are with SLURM. The same command reports them once they are done."] * bool(queued)
    if not runs and not waiting:
        raise UserError("No run finished.")
    if runs:
        briefly = [_last_line_of_a_traceback(problem) for problem in problems]
        comparison = reports.Comparison.of(runs, baseline, briefly + waiting, arguments.metrics)
        reports.write_report(comparison, arguments.output)
        reports.print_table(comparison)
        print(f"Wrote report.html, table.md, table.tex, table.csv and plots/ to {arguments.output}.")
    else:
        print(*waiting)
    return 1 if problems else 0


def _last_line_of_a_traceback(problem: str) -> str:
    start, marker, rest = problem.partition("Traceback (most recent call last)")
    return start + rest.rpartition("\n")[2] if marker else " ".join(problem.split())
