"""sgg-plugins compare"""

import sys
from argparse import Namespace
from collections.abc import Iterator

from sgg_plugins import reports
from sgg_plugins.engine.results import stored_result
from sgg_plugins.errors import UserError
from sgg_plugins.experiments import local, slurm
from sgg_plugins.experiments.entries import Entry
from sgg_plugins.experiments.experiment import Experiment
from sgg_plugins.experiments.plan import plan, short_name
from sgg_plugins.experiments.standing import Standing


def run(arguments: Namespace) -> int:
    on_cluster = arguments.slurm is not None
    if on_cluster and (arguments.gpus or arguments.jobs):
        raise UserError("With --slurm the cluster gives each job its GPU. Leave out --gpus and --jobs.")
    cluster_options = slurm.parameters(arguments.slurm or ())
    reports.check_metric_names(arguments.metrics or ())
    entries = plan(arguments)
    baseline = _baseline(arguments.baseline, entries)
    experiment = Experiment(entries, arguments.output, arguments.alone, arguments.dry_run)
    slots = local.slots(arguments.jobs, arguments.gpus, experiment.devices())
    if unread := experiment.unread_keys():
        print(f"Warning: none of the runs reads {', '.join(sorted(unread))}.", file=sys.stderr)

    if arguments.dry_run:
        print(*experiment.script(len(slots)), sep="\n")
        return int(any(standing.failure for standing in experiment.standings.values()))
    if on_cluster:
        experiment.submit(cluster_options)
    else:
        experiment.run_here(slots)
    return _report(experiment, baseline, arguments)


def _baseline(asked: str | None, entries: list[Entry]) -> str | None:
    labels = list(dict.fromkeys(entry.label for entry in entries))
    if asked is None or asked in labels:
        return asked
    if short_name(asked) not in labels:
        raise UserError(f"--baseline must be one of the rows: {', '.join(labels)}.")
    return short_name(asked)


def _report(experiment: Experiment, baseline: str | None, arguments: Namespace) -> int:
    held = experiment.held()
    standings = list(experiment.standings.values())
    runs = [run for standing in standings if standing not in held for run in _runs(standing, arguments.metrics)]
    failures = [f"{s.entry.label} failed in {s.entry.folder}: {s.failure}" for s in standings if s.failure]
    for failure in failures:
        print(failure, file=sys.stderr)
    waiting = []
    if experiment.queued:
        numbers = ", ".join(dict.fromkeys(experiment.queued.values()))
        waiting.append(f"Some runs are still with SLURM (job {numbers}). Run the same command when they are done.")

    if runs:
        warnings = [_in_one_line(failure) for failure in failures] + waiting
        comparison = reports.Comparison.of(runs, baseline, warnings, arguments.metrics)
        reports.write_report(comparison, arguments.output)
        reports.print_table(comparison)
        if arguments.grid:
            print(f"The validation score is {_ranking_metric(arguments.metrics, runs[0])}.")
        print(f"Wrote report.html, table.md, table.tex, table.csv and plots/ to {arguments.output}.")
    elif waiting:
        print(*waiting)
    else:
        raise UserError("No run finished.")
    return 1 if failures else 0


def _runs(standing: Standing, metrics: list[str] | None) -> Iterator[reports.Run]:
    entry = standing.entry
    for test, folder in zip(entry.tests, standing.results):
        if folder is None or standing.moves or not test.shown:
            continue
        try:
            run = reports.Run.read(folder, entry.label, test.grid, standing.notes)
        except UserError as error:  # One damaged folder must not cost the whole table.
            standing.failure = str(error)
            continue
        on_validation = None if test.ranked_by is None else standing.results[test.ranked_by]
        scores = stored_result(on_validation)["metrics"] if on_validation else {}
        run.result["run"]["validation"] = scores.get(_ranking_metric(metrics, run))
        yield run


def _ranking_metric(metrics: list[str] | None, run: reports.Run) -> str:
    return metrics[0] if metrics else "score_wtd" if run.result["protocol"] == "oi" else "R@100"


def _in_one_line(failure: str) -> str:
    """Of a traceback, only the error that it ends with."""
    start, marker, rest = failure.partition("Traceback (most recent call last)")
    ending = [line for line in rest.splitlines()[1:] if not line.startswith(" ")]
    return " ".join((start + " ".join(ending) if marker else failure).split())
