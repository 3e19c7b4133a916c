"""sgg-plugins evaluate"""

from argparse import Namespace
from pathlib import Path

from sgg_plugins.commands import truth
from sgg_plugins.commands.saved import Saved, open_saved
from sgg_plugins.config.layers import CONFIG_FILE
from sgg_plugins.data.predictions import FILE_NAME
from sgg_plugins.errors import UserError
from sgg_plugins.evaluation.evaluator import Evaluator
from sgg_plugins.evaluation.metrics import METRICS_FILE, OUTCOMES_FILE, summarise, to_record
from sgg_plugins.evaluation.record import Record, is_record, is_run_record, labels_of
from sgg_plugins.files import read_json, write_json
from sgg_plugins.reports.scores import print_scores

_LARGEST_RECORD = 2**24  # bytes


def run(arguments: Namespace) -> None:
    output = arguments.output
    earlier = _earlier_output(output) if output else None
    result = _evaluate(open_saved(arguments.predictions, arguments))
    print_scores(result)
    if earlier and not _same_result(earlier, result):
        raise UserError(
            f"{output} holds the scores of other predictions or options, and is kept. Name another --output."
        )
    if output:
        write_json(output, result)


def _evaluate(saved: Saved) -> Record:
    facts = saved.facts or truth.training_facts(saved.root, saved.split.vocabulary)
    evaluator = Evaluator(saved.split, saved.rules)
    for _ in saved.score(evaluator):
        pass
    run = saved.record or {}
    result = to_record(evaluator, summarise(evaluator, facts), run.get("predictor"))
    result["options"] = run.get("options", {}) | result["options"]
    result["labels"] = saved.labels
    result["notes"] = saved.notes + (_departures(result, run) if run else [])
    return result


def _departures(result: Record, run: Record) -> list[str]:
    """Why a run's predictions do not give the run's scores again, if they do not."""
    changed = [name for name, value in result["metrics"].items() if _differ(value, run["metrics"].get(name))]
    if run.get("evaluator") == "host":
        return ["The run's own scores are from the host's evaluator, and these are from ours."]
    if any("zR" not in name for name in changed):
        return [f"These scores are not those in the run's {METRICS_FILE}: its predictions were edited or ranked anew."]
    if changed:
        return ["Zero-shot recall is not the run's own, which was counted against other training annotations."]
    return []


def _differ(a: float | None, b: float | None) -> bool:
    return a != b if a is None or b is None else abs(a - b) > 1e-6


def _earlier_output(path: Path) -> Record | None:
    """What `evaluate` wrote there before, if anything. Any other file is refused before the work starts."""
    if not path.exists():
        reserved = path.name in (METRICS_FILE, OUTCOMES_FILE, FILE_NAME) or path.suffix == ".pth"
        if reserved and (path.parent / CONFIG_FILE).is_file():
            raise UserError(f"The run in {path.parent} needs the name {path.name} for itself. Name another --output.")
        return None
    if path.is_dir():
        raise UserError(f"{path} is a folder. Give --output the name of a file, such as {path / 'scores.json'}.")
    try:
        content = read_json(path) if path.is_file() and path.stat().st_size < _LARGEST_RECORD else None
    except UserError:
        content = None
    if not is_record(content) or is_run_record(content):
        raise UserError(f"--output would overwrite {path}, which evaluate did not write. Name another file.")
    return content


def _same_result(earlier: Record, result: Record) -> bool:
    """Whether nothing is lost by replacing it."""
    same_scores = not any(_differ(value, result["metrics"].get(name)) for name, value in earlier["metrics"].items())
    same_fields = same_scores and all(earlier[key] == result[key] for key in ("mode", "protocol"))
    return (
        same_fields and labels_of(earlier) == labels_of(result) and earlier["predictor"] in (None, result["predictor"])
    )
