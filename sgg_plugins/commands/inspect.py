"""sgg-plugins inspect"""

from argparse import Namespace
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from sgg_plugins.commands import truth
from sgg_plugins.commands.saved import Saved, open_saved
from sgg_plugins.data.statistics import fingerprint
from sgg_plugins.errors import UserError, some
from sgg_plugins.evaluation.analysis import Analysis
from sgg_plugins.evaluation.evaluator import Evaluator
from sgg_plugins.evaluation.metrics import MODE_NAMES
from sgg_plugins.evaluation.record import diagnostics_of, read_outcomes
from sgg_plugins.evaluation.verdicts import Cause, judge
from sgg_plugins.reports.inspection import Inspected, causes_table, inspection_page
from sgg_plugins.reports.output import replace_files
from sgg_plugins.reports.tables import show

PAGE = "inspect.html"


def run(arguments: Namespace) -> None:
    if arguments.examples < 0:
        raise UserError("--examples must be at least 0.")
    if arguments.output.is_file():
        raise UserError(f"{arguments.output} is a file. Give --output a folder, which will get {PAGE}.")
    read_split = cache(truth.read_split)
    sources = [open_saved(path, arguments, read_split) for path in arguments.runs]
    for saved in sources:
        _apply_pixel_rule(saved)
    if len({fingerprint(saved.split) for saved in sources}) > 1:
        raise UserError("These runs were tested on different annotations. Inspect each on its own.")
    if not any(len(scene.relations) for scene in sources[0].split.scenes):
        raise UserError(f"{sources[0].split.name} has no true relation, so there are no errors to show.")

    titles = _titles(sources, arguments.runs)
    runs = [_inspect(saved, title, arguments.top) for saved, title in zip(sources, titles)]
    replace_files(arguments.output, {PAGE: inspection_page(runs, arguments.examples)}, "inspect")
    show(causes_table(runs))
    for inspected in runs:
        for note in inspected.notes:
            print(f"Warning: {inspected.title}: {note}")
    print(f"Wrote {arguments.output / PAGE}.")


def _titles(sources: list[Saved], given: list[Path]) -> list[str]:
    titles = []
    for saved, path in zip(sources, given):
        name = saved.record["predictor"].removesuffix("Predictor") if saved.record else str(path)
        protocol = ["Open Images protocol"] * (saved.rules.protocol == "oi")
        titles.append(", ".join([name, MODE_NAMES[saved.rules.mode], *protocol, *saved.labels]))
    return [f"{title} ({path})" if titles.count(title) > 1 else title for title, path in zip(titles, given)]


def _inspect(saved: Saved, title: str, top: int) -> Inspected:
    evaluator = Evaluator(saved.split, replace(saved.rules, detection=False))
    verdicts = {
        place: judge(saved.split.scenes[place], prediction, saved.rules, top)
        for place, prediction in saved.score(evaluator)
    }
    analysis = Analysis(saved.split, saved.rules, top, verdicts)
    notes = list(saved.notes)
    if missing := [scene.name for place, scene in enumerate(saved.split.scenes) if place not in verdicts]:
        notes.append(f"{len(missing)} images have no prediction, and count as boxes not found: {some(missing)}.")
    if analysis.unscored() > len(analysis.causes) / 20:
        notes.append(
            f"{analysis.unscored():,} true triplets have no scores, so wrong predicates among them count as ranked too "
            "low. If version 0.1.0 tested this run in SGDet, test it again, which now keeps those scores."
        )
    if saved.record and saved.folder:
        outcomes = read_outcomes(saved.folder, saved.record)
        if not np.array_equal(outcomes.get("pooled_rank", outcomes["rank"]) < top, analysis.causes == Cause.HIT):
            notes.append("This recall is not that of the run's test: its predictions were edited or ranked anew.")
    return Inspected(title, analysis, notes, diagnostics_of(saved.record or {}))


def _apply_pixel_rule(saved: Saved) -> None:
    """Whether boxes refer to an image as it is stored or as it is shown matters only for drawing."""
    if saved.record and truth.registered(saved.split.name).stored_pixels:
        saved.split = replace(saved.split, scenes=[replace(scene, verbatim=True) for scene in saved.split.scenes])
