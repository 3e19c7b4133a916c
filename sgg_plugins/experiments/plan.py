"""From the arguments of `compare` to its runs, each with the tests that give its rows."""

import re
from argparse import Namespace
from collections import Counter
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

from sgg_plugins.config import keys
from sgg_plugins.config.layers import CONFIG_FILE, command_line_layer
from sgg_plugins.config.loading import resolve
from sgg_plugins.engine import folders
from sgg_plugins.engine.results import stored_result
from sgg_plugins.errors import UserError
from sgg_plugins.evaluation.metrics import METRICS_FILE
from sgg_plugins.settings.declaring import Role
from sgg_plugins.settings.head import HEAD

_MODE_KEYS = {"predcls": ("True", "True"), "sgcls": ("True", "False"), "sgdet": ("False", "False")}

Values = dict[str, str]  # by config key


@dataclass
class Test:
    """One row's share of a run."""

    values: Values  # what it sets besides the run's own options
    grid: Values  # its place in a sweep


@dataclass
class Entry:
    """One run folder."""

    label: str
    folder: Path
    files: list[str]
    values: Values
    trains: bool  # If not, it was given as a finished run.
    tests: list[Test] = field(default_factory=list)

    def options(self, test: Test | None = None) -> list[str]:
        values = self.values | (test.values if test else {}) | {"OUTPUT_DIR": str(self.folder)}
        if test and self.trains:
            values["MODEL.WEIGHT"] = ""  # It named where training starts.
        return words(values)


def words(values: Values) -> list[str]:
    return [word for item in values.items() for word in item]


def plan(arguments: Namespace) -> list[Entry]:
    """Every config is resolved here, so that a mistake in the last one shows before the first has trained."""
    named = [_labelled(text) for text in arguments.entries]
    values, grid = command_line_layer(arguments.opts).values, _grid(arguments.grid)
    if both := values.keys() & grid.keys():
        raise UserError(f"{', '.join(both)} is under both --grid and --set. Remove one.")
    entries = []
    for label, text in named:
        if Path(text).is_dir():
            entries += [_finished(label, folder, values, grid, arguments) for folder in _run_folders(Path(text))]
        else:
            entries += _to_train(label or _name(text, [other for _, other in named]), text, values, grid, arguments)
    folder, count = Counter(entry.folder.resolve() for entry in entries).most_common(1)[0]
    if count > 1:
        raise UserError(f"Two entries share the folder {folder}. Leave one out, or name them apart with LABEL=ENTRY.")
    return entries


def short_name(entry: str) -> str:
    return " + ".join(Path(part).stem.removesuffix("Predictor") for part in entry.split("+"))


def _labelled(entry: str) -> tuple[str | None, str]:
    label, _, rest = entry.rpartition("=")
    return (None, entry) if Path(entry).exists() or not label else (label, rest)


def _name(entry: str, entries: list[str]) -> str:
    """The stems of its parts, or its whole text where another entry has the same stems."""
    name = short_name(entry)
    return entry if any(other != entry and short_name(other) == name for other in entries) else name


def _grid(texts: list[str]) -> dict[str, list[str]]:
    grid = {}
    for text in texts:
        key, _, listed = text.partition("=")
        choices = [choice.strip() for choice in re.findall(r"(?:[(\[].*?[)\]]|[^,])+", listed)]  # (1, 2) is one value.
        if not choices or key in grid:
            raise UserError(f"--grid takes each key once, with its values: SOLVER.BASE_LR=0.001,0.003. Not {text}.")
        grid[key] = list(dict.fromkeys(choices))
    return grid


def _points(grid: dict[str, list[str]]) -> list[Values]:
    return [dict(zip(grid, choice)) for choice in product(*grid.values())]


def _tests(trained: Values, grid: dict[str, list[str]], arguments: Namespace) -> list[Test]:
    strengths = dict.fromkeys(f"{strength:g}" for strength in arguments.logit_adjustment if strength)
    adjustments = [{}, *({"TEST.LOGIT_ADJUSTMENT": strength} for strength in strengths)]
    return [Test(point | adjustment, trained | point) for point in _points(grid) for adjustment in adjustments]


def _to_train(label: str, text: str, values: Values, grid: dict[str, list[str]], arguments: Namespace) -> list[Entry]:
    parts = [text] if Path(text).is_file() else text.split("+")
    files = [part for part in parts if part.lower().endswith((".yaml", ".yml"))]
    chosen = [part for part in parts if part not in files]
    if any(slash in name for name in chosen for slash in "/\\") or len(chosen) > 1:
        raise UserError(f"{text} is not a folder, a YAML file or a predictor's name.")
    files = [*arguments.config_file, *files] or ["hlnet.yaml"]
    values = values | {f"{HEAD}.PREDICTOR": name for name in chosen}

    # A sweep over a key that changes only the test needs no further run.
    settings = keys.all_settings(resolve(files, words(values | _points(grid)[0])))
    of_tests = {key: choices for key, choices in grid.items() if key in settings and settings[key].role is Role.TEST}
    of_training = {key: choices for key, choices in grid.items() if key not in of_tests}
    entries = []
    for point, mode, seed, fold in product(
        _points(of_training),
        dict.fromkeys(arguments.modes or [None]),
        dict.fromkeys(arguments.seeds or [None]),
        range(max(arguments.folds, 1)) if arguments.folds is not None else [None],
    ):
        own = values | point
        own |= {"SEED": str(seed)} if seed is not None else {}
        own |= dict(zip((f"{HEAD}.USE_GT_BOX", f"{HEAD}.USE_GT_OBJECT_LABEL"), _MODE_KEYS[mode])) if mode else {}
        own |= {"DATASETS.FOLDS": str(arguments.folds), "DATASETS.FOLD": str(fold)} if fold is not None else {}
        config = resolve(files, words(own))
        if grid and config.val_name is None:
            raise UserError("--grid ranks by the validation score, so it needs SOLVER.TO_VAL True, and no --folds.")
        name = [f"{config.mode}-seed{config.seed}", *([f"fold{fold}"] if fold is not None else [])]
        name += [f"{key.removeprefix(f'{HEAD}.')}_{value}" for key, value in point.items()]
        folder = arguments.output / "runs" / _file_name(label) / "-".join(_file_name(part, ".") for part in name)
        entry = Entry(label, folder, files, own, True, _tests(point, of_tests, arguments))
        _place_the_knee(entry, config.test.adjustment_knee and not config.test.logit_adjustment)
        for test in entry.tests:
            resolve(files, entry.options(test))
        entries.append(entry)
    return entries


def _place_the_knee(entry: Entry, knee: float | bool) -> None:
    """A knee without a strength of its own is meant for the adjusted rows, if there are any."""
    adjusted = [test for test in entry.tests if float(test.values.get("TEST.LOGIT_ADJUSTMENT", 0))]
    if knee and adjusted:
        value = str(resolve(entry.files, entry.options()).test.adjustment_knee)
        entry.values = entry.values | {"TEST.ADJUSTMENT_KNEE": "0"}
        for test in adjusted:
            test.values = {"TEST.ADJUSTMENT_KNEE": value} | test.values


def _file_name(text: str, also_allowed: str = "") -> str:
    return re.sub(rf"[^\w+{also_allowed}-]+", "_", text)


def _run_folders(folder: Path) -> list[Path]:
    """The folder if it is a run, else the runs below it, without their further and their earlier results."""
    if (folder / METRICS_FILE).is_file():
        return [folder]
    found = sorted(path.parent for path in folder.rglob(METRICS_FILE))
    found = [run for run in found if folders.EARLIER not in run.relative_to(folder).parts and run.parent not in found]
    found = [
        run for run in found if not (run.parent.name == folders.RESULTS and (run.parents[1] / CONFIG_FILE).exists())
    ]
    if not found:
        raise UserError(f"{folder} holds no finished run: there is no {METRICS_FILE} in or below it.")
    return found


def _finished(
    label: str | None, folder: Path, values: Values, grid: dict[str, list[str]], arguments: Namespace
) -> Entry:
    label = label or short_name(stored_result(folder).get("predictor") or folder.name)
    entry = Entry(label, folder, [str(folder / CONFIG_FILE)], dict(values), False, _tests({}, grid, arguments))
    if "TEST.ADJUSTMENT_KNEE" in values and "TEST.LOGIT_ADJUSTMENT" not in values:
        _place_the_knee(entry, True)
    return entry
