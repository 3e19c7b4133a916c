"""From the arguments of `compare` to its entries. Every config is resolved here, so that mistakes show at once."""

import re
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from sgg_plugins.config import keys
from sgg_plugins.config.layers import CONFIG_FILE, Layer, command_line_layer, find_config, read_layers
from sgg_plugins.config.loading import resolve
from sgg_plugins.config.plugins import key_prefixes, plugins_named_in
from sgg_plugins.engine.results import stored_result
from sgg_plugins.errors import UserError, some
from sgg_plugins.experiments import finished
from sgg_plugins.experiments.entries import KNEE, STRENGTH, Entry, Test, Values, words
from sgg_plugins.settings.config import Config
from sgg_plugins.settings.declaring import Role
from sgg_plugins.settings.head import HEAD
from sgg_plugins.settings.values import SECOND_NAMES

Grid = dict[str, list[str]]  # the values of each swept key

_BOXES, _LABELS = f"{HEAD}.USE_GT_BOX", f"{HEAD}.USE_GT_OBJECT_LABEL"
_MODES = {
    "predcls": {_BOXES: "True", _LABELS: "True"},
    "sgcls": {_BOXES: "True", _LABELS: "False"},
    "sgdet": {_BOXES: "False", _LABELS: "False"},
}


@dataclass
class _Model:
    """An entry that is to be trained, before it is multiplied by modes, seeds, folds and a sweep."""

    label: str
    files: list[str]
    values: Values
    grid: Grid


def plan(arguments: Namespace) -> list[Entry]:
    values = command_line_layer(arguments.opts).values
    values.pop("OUTPUT_DIR", None)  # --output decides.
    grid = _grid(arguments.grid)
    _check_flags(arguments, values, grid)
    named = [_labelled(text) for text in arguments.entries]
    texts = [text for _, text in named]
    models = {
        (label, text): _model(label or _name(text, texts), text, values, grid, arguments.config_file)
        for label, text in named
        if not Path(text).is_dir()
    }
    _leave_out_keys_of_other_plugins(list(models.values()))

    entries: list[Entry] = []
    for label, text in named:
        if (label, text) in models:
            entries += _to_train(models[label, text], arguments)
        else:
            folders = finished.run_folders(Path(text))
            entries += [_finished(label, folder, values, grid, arguments, bool(models)) for folder in folders]
    _check_entries(entries, grid)
    return entries


def short_name(entry: str) -> str:
    return " + ".join(Path(part).stem.removesuffix("Predictor") for part in entry.split("+"))


def _check_flags(arguments: Namespace, values: Values, grid: Grid) -> None:
    if arguments.folds is not None and arguments.folds < 2:
        raise UserError("--folds must be at least 2.")
    flags = {
        "--set": list(values),
        "--seeds": ["SEED"] if arguments.seeds else [],
        "--modes": [_BOXES, _LABELS] if arguments.modes else [],
        "--folds": ["DATASETS.FOLDS", "DATASETS.FOLD"] if arguments.folds else [],
        "--logit-adjustment": [STRENGTH] if arguments.logit_adjustment else [],
    }
    for flag, own_keys in flags.items():
        if both := [key for key in own_keys if key in grid]:
            raise UserError(f"{some(both)} is set by both --grid and {flag}. Remove one.")


def _check_entries(entries: list[Entry], grid: Grid) -> None:
    folder, count = Counter(entry.key for entry in entries).most_common(1)[0]
    if count > 1:
        raise UserError(f"Two entries share the folder {folder}. Leave one out, or name them apart with LABEL=ENTRY.")
    swept = {key for entry in entries for test in entry.tests for key in test.grid}
    if idle := [key for key in grid if key not in swept]:
        raise UserError(f"None of the runs reads {some(idle)}, so --grid would change nothing.")
    if len(entries) > 1 and any(not entry.trains and "MODEL.WEIGHT" in entry.values for entry in entries):
        raise UserError("--set MODEL.WEIGHT would give every finished run the same weights. Name one run only.")


def _labelled(entry: str) -> tuple[str | None, str]:
    label, _, rest = entry.rpartition("=")
    return (None, entry) if Path(entry).exists() or not label else (label, rest)


def _name(entry: str, entries: list[str]) -> str:
    """The stems of its parts, or its whole text where another entry has the same stems."""
    name = short_name(entry)
    return entry if any(other != entry and short_name(other) == name for other in entries) else name


def _grid(texts: list[str]) -> Grid:
    grid = {}
    for text in texts:
        key, _, listed = text.partition("=")
        choices = [choice.strip() for choice in re.findall(r"(?:[(\[].*?[)\]]|[^,])+", listed)]  # (1, 2) is one value.
        if not choices or key in grid:
            raise UserError(f"--grid takes each key once, with its values: SOLVER.BASE_LR=0.001,0.003. Not {text}.")
        grid[key] = list(dict.fromkeys(choices))
    return grid


def _points(grid: Grid) -> list[Values]:
    return [dict(zip(grid, choice)) for choice in product(*grid.values())]


def _tests(trained: Values, grid: Grid, strengths: list[float]) -> list[Test]:
    """`trained` is the run's own place in the sweep, and `grid` what is left to sweep by testing again."""
    adjustments = [{}, *({STRENGTH: f"{strength:g}"} for strength in dict.fromkeys(strengths) if strength)]
    return [Test(point | adjustment, trained | point) for point in _points(grid) for adjustment in adjustments]


def _model(label: str, text: str, values: Values, grid: Grid, common_files: list[str]) -> _Model:
    parts = [text] if Path(text).is_file() else text.split("+")
    files = [part for part in parts if part.lower().endswith((".yaml", ".yml"))]
    chosen = [part for part in parts if part not in files]
    if any(name.endswith(".py") for name in chosen):
        raise UserError(f"Give the name of the predictor in {text} as the entry, and the file with --set PLUGINS.")
    if any(slash in name for name in chosen for slash in "/\\") or len(chosen) > 1:
        raise UserError(f"{text} is not a folder, a YAML file or a predictor's name.")
    predictor = {f"{HEAD}.PREDICTOR": name for name in chosen}
    return _Model(label, [*common_files, *files] or ["hlnet.yaml"], values | predictor, dict(grid))


def _leave_out_keys_of_other_plugins(models: list[_Model]) -> None:
    """So --set and --grid may name a plugin's key although the baseline does not load that plugin."""
    own_prefixes = []
    for model in models:
        layers = [layer for name in model.files for layer in read_layers(find_config(name))]
        own_prefixes.append(key_prefixes(plugins_named_in([*layers, Layer("Command line", model.values)])))
    for model, own in zip(models, own_prefixes):
        foreign = tuple(set().union(*own_prefixes) - own)
        model.values = {key: value for key, value in model.values.items() if not key.startswith(foreign)}
        model.grid = {key: choices for key, choices in model.grid.items() if not key.startswith(foreign)}


def _to_train(model: _Model, arguments: Namespace) -> Iterator[Entry]:
    modes = [_MODES[mode] for mode in dict.fromkeys(arguments.modes or ())]
    seeds = [{"SEED": str(seed)} for seed in dict.fromkeys(arguments.seeds or ())]
    folds = [{"DATASETS.FOLDS": str(arguments.folds), "DATASETS.FOLD": str(n)} for n in range(arguments.folds or 0)]
    of_training, of_tests = _split_grid(model, [(folds or [{}])[0] | mode for mode in modes or [{}]])
    for point, mode, seed, fold in product(_points(of_training), modes or [{}], seeds or [{}], folds or [{}]):
        values = model.values | point | mode | seed | fold
        config = resolve(model.files, words(values))
        folder = arguments.output / "runs" / _file_name(model.label) / _run_name(config, point)
        entry = Entry(
            model.label, folder, model.files, values, True, _tests(point, of_tests, arguments.logit_adjustment)
        )
        if arguments.grid and not (config.val_name or config.datasets.folds):
            raise UserError("--grid ranks by the validation score, so it needs SOLVER.TO_VAL True, or --folds.")
        if config.model.weight:
            entry.start = Path(config.model.weight).expanduser().resolve()
        for test in entry.tests:
            resolve(entry.files, entry.options(test))
        entry.place_the_knee(config.test.logit_adjustment, config.test.adjustment_knee)
        if arguments.grid:
            entry.add_validation(config)
        yield entry


def _split_grid(model: _Model, variants: list[Values]) -> tuple[Grid, Grid]:
    """The swept keys that call for further runs, and those that need only further tests.

    A key that the model never reads is in neither, so a baseline is trained once.
    """
    roles: dict[str, Role] = {}
    for point, variant in product(_points(model.grid), variants) if model.grid else ():
        in_use = keys.settings_in_use(resolve(model.files, words(model.values | point | variant)))
        roles |= {key: in_use[name].role for key in model.grid if (name := SECOND_NAMES.get(key, key)) in in_use}
    read = {key: choices for key, choices in model.grid.items() if key in roles}
    of_tests = {key: choices for key, choices in read.items() if roles[key] is Role.TEST}
    return {key: choices for key, choices in read.items() if key not in of_tests}, of_tests


def _run_name(config: Config, point: Values) -> str:
    parts = [config.mode, f"seed{config.seed}"]
    if config.datasets.folds:
        parts.append(f"fold{config.datasets.fold}")
    parts += [f"{key.removeprefix(f'{HEAD}.')}_{value}" for key, value in point.items()]
    return "-".join(_file_name(part, ".") for part in parts)


def _file_name(text: str, also_allowed: str = "") -> str:
    return re.sub(rf"[^\w+{also_allowed}-]+", "_", text)


def _finished(
    label: str | None, folder: Path, values: Values, grid: Grid, arguments: Namespace, others_train: bool
) -> Entry:
    """It follows those of --set and --grid that a test can follow. The rest must be meant for other entries."""
    saved = finished.SavedConfig(folder)
    changes = saved.changes(values)
    if not others_train:
        saved.load_plugins_for([*changes, *grid])
        if fixed := [key for key in (*changes, *grid) if saved.is_fixed(key)]:
            raise UserError(f"{folder} is a finished run, so {some(fixed)} cannot be changed for it.")
    kept = [key for key in (*changes, *grid) if others_train and saved.is_for_other_runs(key)]
    changes = {key: value for key, value in changes.items() if key not in kept}
    grid = {key: choices for key, choices in grid.items() if key not in kept}

    label = label or short_name(stored_result(folder).get("predictor") or folder.name)
    tests = _tests({}, grid, arguments.logit_adjustment)
    entry = Entry(label, folder, [str(folder / CONFIG_FILE)], changes, False, tests)
    if noted := [key for key in kept if saved.is_fixed(key)]:
        entry.notes.append(f"As a finished run it keeps its own {some(noted)}.")
    if finished.asks_for_a_test(entry):
        config = resolve(entry.files, entry.options())
        options = config.test
        for test in tests:
            resolve(entry.files, entry.options(test))
        entry.place_the_knee(options.logit_adjustment, options.adjustment_knee)
        if options.adjustment_knee and not options.logit_adjustment and KNEE not in changes:
            entry.values[KNEE] = "0"  # Version 0.1.0 saved a knee that it did not use.
        if grid:
            entry.add_validation(config)
    return entry
