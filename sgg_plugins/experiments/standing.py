"""Which of a plan's runs and results are current, and what has to be done for the others."""

from dataclasses import dataclass, field
from pathlib import Path

from sgg_plugins.config.layers import CONFIG_FILE, read_layers
from sgg_plugins.config.loading import resolve
from sgg_plugins.data import layout, statistics
from sgg_plugins.data.catalog import Catalog
from sgg_plugins.data.datasets import dataset_of, parse_name
from sgg_plugins.engine import batches, checkpoints, folders, identity
from sgg_plugins.engine.checkpoints import Checkpoint
from sgg_plugins.engine.results import find_result, result_identity, stored_result
from sgg_plugins.engine.solver import Schedule
from sgg_plugins.errors import UserError, some
from sgg_plugins.evaluation.record import read_outcomes
from sgg_plugins.experiments.plan import Entry, Test
from sgg_plugins.host.location import find_host
from sgg_plugins.settings.config import Config
from sgg_plugins.settings.declaring import Role
from sgg_plugins.settings.values import SECOND_NAMES
from sgg_plugins.sources import code_digests, files_behind
from sgg_plugins.weights import weights_digest


@dataclass
class Standing:
    entry: Entry
    config: Config | None = None  # as the run goes on; None if nothing has to be done
    must_train: bool = False
    outdated_by: list[str] = field(default_factory=list)  # why the run in its folder is not the one that is asked for
    results: list[Path | None] = field(default_factory=list)  # for each test, where its current result is
    notes: list[str] = field(default_factory=list)
    failure: str | None = None

    @property
    def missing(self) -> list[Test]:
        return [test for test, result in zip(self.entry.tests, self.results) if result is None]


def standing_of(entry: Entry, catalog: Catalog, others_train: bool) -> Standing:
    """It changes nothing on disk. `others_train` says whether --set may be meant for the training of other entries."""
    standing = Standing(entry, results=[None] * len(entry.tests))
    try:
        if entry.trains:
            _look_at_own_run(standing, catalog)
        else:
            _look_at_finished_run(standing, catalog, others_train)
    except UserError as error:
        standing.failure = str(error)
    return standing


def make_room(standing: Standing, catalog: Catalog, output: Path) -> Standing:
    """Move an outdated run to `output`/earlier. If one there is the run that is asked for, it comes back."""
    entry = standing.entry
    shelf = output / folders.EARLIER / entry.folder.relative_to(output / "runs")
    with folders.locked(entry.folder):
        shelf.parent.mkdir(parents=True, exist_ok=True)
    earlier = [
        path for path in sorted(shelf.parent.iterdir()) if path.name == shelf.name or _is_numbered_twin(path, shelf)
    ]
    kept = entry.folder.rename(folders.unused_name(shelf))
    print(f"{entry.folder} is out of date, and is kept as {kept}: {'; '.join(standing.outdated_by)}.")
    config = resolve(entry.files, entry.options())
    for candidate in earlier:
        path = checkpoints.resumable(candidate)[0]
        state = Checkpoint.read(path) if path else None
        if state and state.format_1 is None and not _outdated_by(state, candidate, config, catalog):
            del state  # It maps a file that is about to move.
            candidate.rename(entry.folder)
            print(f"{candidate} is the run that is asked for, and takes its place.")
            break
    return standing_of(entry, catalog, True)


def _is_numbered_twin(path: Path, shelf: Path) -> bool:
    return path.name.removeprefix(f"{shelf.name}-").isdecimal()


def _look_at_own_run(standing: Standing, catalog: Catalog) -> None:
    entry = standing.entry
    standing.config = config = resolve(entry.files, entry.options())
    path = checkpoints.resumable(entry.folder)[0]
    best = entry.folder / checkpoints.BEST
    if path is None and not best.exists():
        standing.must_train = True
        return
    state = Checkpoint.read(path or best)
    if state.config is None:
        raise UserError(f"{entry.folder} holds one of the host's checkpoints. Choose another --output.")
    standing.config = config = identity.as_begun(config, state)
    standing.outdated_by = _outdated_by(state, entry.folder, config, catalog)
    longer = identity.changed_settings(state.config, config, Role.TRAINING).keys() & set(identity.LENGTH)
    goes_on = longer and state.trainer and not _schedule(config, state, catalog).finished(state.iteration)
    standing.must_train = bool(standing.outdated_by or goes_on or not state.finished)
    if not standing.must_train:
        weights = weights_digest(state.model)
        standing.results = [_current(entry, test, state, weights, catalog) for test in entry.tests]


def _outdated_by(state: Checkpoint, folder: Path, config: Config, catalog: Catalog) -> list[str]:
    reasons = identity.training_differences(state, config, catalog, () if state.finished else identity.OF_THE_GPU)
    if not reasons and state.iteration > _schedule(config, state, catalog).length:
        reasons.append(f"it has had {state.iteration} steps, which is more than is asked for")
    if changed := identity.changed_files(identity.recorded_code(state, folder), identity.code_of(config)):
        reasons.append(f"the code of {some(changed)} has changed")
    return reasons


def _schedule(config: Config, state: Checkpoint, catalog: Catalog) -> Schedule:
    scenes = batches.trainable(catalog.checked(config, config.train_name).split.scenes)
    schedule = Schedule(config.solver, batches.epoch_length(config, len(scenes)))
    schedule.plateau.stage = state.trainer["plateau"]["stage"] if state.trainer else 0
    return schedule


def _identity(entry: Entry, test: Test, state: Checkpoint, weights: str, catalog: Catalog) -> dict[str, str]:
    config = identity.as_begun(resolve(entry.files, entry.options(test)), state)
    return result_identity(config, state, weights, identity.code_of(config), catalog)


def _current(entry: Entry, test: Test, state: Checkpoint, weights: str, catalog: Catalog) -> Path | None:
    folder = find_result(entry.folder, _identity(entry, test, state, weights, catalog))
    if folder is None or (test.grid and stored_result(folder)["run"]["validation"] is None):
        return None
    try:
        read_outcomes(folder, stored_result(folder))
    except UserError:  # It is cut off or missing, and testing again mends that.
        return None
    return folder


def _look_at_finished_run(standing: Standing, catalog: Catalog, others_train: bool) -> None:
    """Its own result is reported as it is, unless --set, its weights or its data call for a new test."""
    entry = standing.entry
    only_reported = not entry.values and not any(test.values for test in entry.tests)
    if only_reported and not _can_be_checked(entry):
        standing.results = [entry.folder]
        standing.notes += _changes_seen_from_outside(entry.folder)
        return
    config = resolve(entry.files, entry.options())
    path = checkpoints.find(Path(config.model.weight or entry.folder).expanduser())
    state = Checkpoint.read(path)
    _drop_training_keys(standing, state, others_train)
    standing.config = identity.as_begun(resolve(entry.files, entry.options()), state)

    stored, weights = stored_result(entry.folder).get("run", {}), weights_digest(state.model)
    for number, test in enumerate(entry.tests):
        standing.results[number] = _current(entry, test, state, weights, catalog)
        if only_reported or not (entry.values or test.values):
            wanted = _identity(entry, test, state, weights, catalog)
            own = stored.get("identity")
            if own is None and not _changes_seen_from_outside(entry.folder):  # It is of format 1.
                standing.results[number] = entry.folder
            elif own and own | {"code": ""} == wanted | {"code": ""}:
                standing.results[number] = entry.folder
                if changed := identity.changed_files(stored["code"], identity.code_of(standing.config)):
                    standing.notes.append(f"The code of {some(changed)} has changed since it was tested.")


def _saved_values(folder: Path) -> dict:
    return read_layers(folder / CONFIG_FILE)[-1].values if (folder / CONFIG_FILE).is_file() else {}


def _can_be_checked(entry: Entry) -> bool:
    """Whether its weights and data are at hand. Merely reporting a folder never imports the plugins that it names."""
    values = _saved_values(entry.folder)
    if not values or values.get("PLUGINS"):
        return False
    try:
        config = resolve(entry.files, entry.options())
        checkpoints.find(Path(config.model.weight or entry.folder).expanduser())
        dataset = dataset_of(config)
        dataset.require(config, [parse_name(config.test_name)[1]])
    except UserError:
        return False
    detections = config.datasets.detections if config.mode == "sgdet" else ""
    has_host = config.backend != "host" or find_host() is not None
    return has_host and dataset.root(config).exists() and (not detections or Path(detections).expanduser().exists())


def _changes_seen_from_outside(folder: Path) -> list[str]:
    """What shows without loading the run: edits of its plugins' files, and of test annotations in the JSON layout."""
    result, values, notes = stored_result(folder), _saved_values(folder), []
    run = result.get("run", {})
    plugins = [Path(name) for name in values.get("PLUGINS") or () if Path(name).is_file()]
    now = code_digests(files_behind(plugins))
    if changed := [name for name, code in run.get("code", {}).items() if now.get(name, code) != code]:
        notes.append(f"The code of {some(changed)} has changed since it was tested.")
    source = result.get("source") or {
        "root": values.get("DATASETS.ROOT"),
        "split": result.get("dataset", "").rpartition("_")[2],
    }
    root = Path(source["root"] or folder)
    readable = run and run.get("fold") is None and layout.annotation_file(root, source["split"]).is_file()
    if readable and statistics.fingerprint(layout.read_split(root, source["split"])) != run["conditions"]["test data"]:
        notes.append(f"The test annotations in {root} have changed since it was tested.")
    return notes


def _drop_training_keys(standing: Standing, state: Checkpoint, others_train: bool) -> None:
    """A finished run cannot follow them. If no other entry can either, that is a mistake."""
    entry = standing.entry
    for test in entry.tests:
        config = resolve(entry.files, entry.options(test))
        saved = state.config or resolve(entry.files).values
        changed = identity.changed_settings(saved, config, Role.TRAINING, Role.MODEL)
        asked = [key for key in (*entry.values, *test.values) if SECOND_NAMES.get(key, key) in changed]
        if asked and (not others_train or test.values.keys() & set(asked)):
            raise UserError(f"{entry.folder} is a finished run, so {some(asked)} cannot be changed for it.")
        if asked:
            standing.notes.append(f"As a finished run it keeps its own {some(asked)}.")
            entry.values = {key: value for key, value in entry.values.items() if key not in asked}
