"""Which of an entry's results are current, and what has to be done for the others."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from sgg_plugins.config import keys
from sgg_plugins.config.loading import resolve
from sgg_plugins.data.catalog import Catalog
from sgg_plugins.engine import batches, checkpoints, folders, identity
from sgg_plugins.engine.checkpoints import Checkpoint
from sgg_plugins.engine.results import find_result, result_identity, stored_result
from sgg_plugins.engine.solver import Schedule
from sgg_plugins.errors import UserError, some
from sgg_plugins.evaluation.record import read_outcomes
from sgg_plugins.experiments import finished
from sgg_plugins.experiments.entries import Entry, Test
from sgg_plugins.settings.config import Config
from sgg_plugins.settings.declaring import Role
from sgg_plugins.weights import weights_digest


@dataclass(eq=False)
class Standing:
    entry: Entry
    results: list[Path | None]  # for each test, where its current result is
    config: Config | None = None  # as the run goes on; None for a folder that is only reported
    must_train: bool = False
    outdated_by: list[str] = field(default_factory=list)  # why the run in its folder is not the one that is asked for
    aside: Path | None = None  # where the content of its folder has to go first
    comes_back: Path | None = None  # a run that was set aside earlier, and is the one that is asked for
    unread_keys: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    failure: str | None = None

    @property
    def missing(self) -> list[Test]:
        return [test for test, result in zip(self.entry.tests, self.results) if result is None]

    @property
    def moves(self) -> list[tuple[Path, Path]]:
        """From where to where folders must be moved, in order, before anything else is done."""
        folder = self.entry.folder
        return [(old, new) for old, new in ((folder, self.aside), (self.comes_back, folder)) if old and new]


def standing_of(entry: Entry, catalog: Catalog, output: Path) -> Standing:
    """It changes nothing on disk."""
    standing = Standing(entry, [None] * len(entry.tests), notes=list(entry.notes))
    try:
        if entry.trains:
            _look_at_own_run(standing, catalog, output / folders.EARLIER / entry.folder.relative_to(output / "runs"))
        else:
            _look_at_finished_run(standing, catalog)
    except UserError as error:
        standing.failure = str(error)
    if config := standing.config:
        standing.unread_keys = set(keys.unread_keys(config, set(keys.settings_in_use(config))))
    return standing


def make_room(standing: Standing, catalog: Catalog, output: Path) -> Standing:
    """Carry out its moves. Nothing is deleted."""
    folder = standing.entry.folder
    try:
        if standing.aside:
            with folders.locked(folder):  # It fails if another command is at work there.
                standing.aside.parent.mkdir(parents=True, exist_ok=True)
    except UserError as error:
        standing.failure = str(error)
        return standing
    folder.parent.mkdir(parents=True, exist_ok=True)
    for old, new in standing.moves:
        old.rename(new)
    if standing.outdated_by:
        print(f"{folder} is out of date, and is kept as {standing.aside}: {'; '.join(standing.outdated_by)}.")
    if standing.comes_back:
        print(f"{standing.comes_back} is the run that is asked for, and comes back as {folder}.")
    return standing_of(standing.entry, catalog, output)


def _look_at_own_run(standing: Standing, catalog: Catalog, shelf: Path) -> None:
    """`shelf` is where its outdated runs are kept: under that name, and then with -2, -3 and so on."""
    entry = standing.entry
    standing.config = config = resolve(entry.files, entry.options())
    standing.must_train = True
    state = _furthest(entry.folder)
    if state:
        standing.outdated_by = _outdated_by(state, entry.folder, config, catalog)
        if not standing.outdated_by:
            _take_up(standing, state, entry.folder, catalog)
            return
    standing.comes_back = next((run for run in _shelved(shelf) if _is_asked_for(run, config, catalog)), None)
    if entry.folder.exists() and (state or standing.comes_back):
        standing.aside = folders.unused_name(shelf)
    if standing.comes_back and (earlier := _furthest(standing.comes_back)):
        _take_up(standing, earlier, standing.comes_back, catalog)


def _furthest(folder: Path) -> Checkpoint | None:
    path = checkpoints.resumable(folder)[0] or folder / checkpoints.BEST
    if not path.exists():
        return None
    state = Checkpoint.read(path)
    if state.config is None:
        raise UserError(f"{folder} holds one of the host's checkpoints. Choose another --output.")
    return state


def _shelved(shelf: Path) -> list[Path]:
    beside = sorted(shelf.parent.glob("*"))
    return [path for path in beside if path == shelf or path.name.removeprefix(f"{shelf.name}-").isdecimal()]


def _is_asked_for(folder: Path, config: Config, catalog: Catalog) -> bool:
    try:
        state = _furthest(folder)
        return state is not None and not _outdated_by(state, folder, config, catalog)
    except UserError:  # A damaged run on the shelf is in nobody's way.
        return False


def _outdated_by(state: Checkpoint, folder: Path, config: Config, catalog: Catalog) -> list[str]:
    config = identity.as_begun(config, state)
    reasons = identity.training_differences(state, config, catalog, () if state.finished else identity.OF_THE_GPU)
    if not reasons and state.iteration > _schedule(config, state, catalog).length:
        reasons.append(f"it has had {state.iteration} steps, which is more than is asked for")
    if changed := identity.changed_files(identity.recorded_code(state, folder), identity.code_of(config)):
        reasons.append(f"the code of {some(changed)} has changed")
    return reasons


def _take_up(standing: Standing, state: Checkpoint, folder: Path, catalog: Catalog) -> None:
    """The run in `folder` is the one that is asked for. It may lack steps or tests."""
    assert standing.config is not None and state.config is not None
    standing.config = config = identity.as_begun(standing.config, state)
    other_length = identity.changed_settings(state.config, config, Role.TRAINING).keys() & set(identity.LENGTH)
    goes_on = other_length and state.trainer and not _schedule(config, state, catalog).finished(state.iteration)
    standing.must_train = bool(goes_on) or not state.finished
    if not standing.must_train:
        wanted = _identities(standing.entry, state, catalog)
        standing.results = [_current(folder, one) for one in wanted]


def _schedule(config: Config, state: Checkpoint, catalog: Catalog) -> Schedule:
    scenes = batches.trainable(catalog.checked(config, config.train_name).split.scenes)
    schedule = Schedule(config.solver, batches.epoch_length(config, len(scenes)))
    schedule.plateau.stage = state.trainer["plateau"]["stage"] if state.trainer else 0
    return schedule


def _identities(entry: Entry, state: Checkpoint, catalog: Catalog) -> list[dict[str, str]]:
    """Of the result that each of its tests would give."""
    weights = weights_digest(state.model)
    configs = [identity.as_begun(resolve(entry.files, entry.options(test)), state) for test in entry.tests]
    return [result_identity(config, state, weights, identity.code_of(config), catalog) for config in configs]


def _current(run_folder: Path, wanted: dict[str, str]) -> Path | None:
    folder = find_result(run_folder, wanted)
    if folder is None:
        return None
    try:
        read_outcomes(folder, stored_result(folder))
    except UserError:  # It is cut off or missing, and testing again mends that.
        return None
    return folder


def _look_at_finished_run(standing: Standing, catalog: Catalog) -> None:
    """Its own result is reported as it is, unless the command line, its weights or its data call for a new test."""
    entry = standing.entry
    if not finished.asks_for_a_test(entry) and not finished.can_be_checked(entry):
        standing.results = [entry.folder]
        standing.notes += finished.changes_since_the_test(entry.folder)
        return
    config = resolve(entry.files, entry.options())
    state = Checkpoint.read(checkpoints.find(Path(config.model.weight or entry.folder).expanduser()))
    standing.config = identity.as_begun(config, state)
    own = stored_result(entry.folder).get("run", {})
    for number, (test, wanted) in enumerate(zip(entry.tests, _identities(entry, state, catalog))):
        standing.results[number] = _current(entry.folder, wanted)
        if standing.results[number]:
            continue
        if "identity" not in own:  # Version 0.1.0 did not record it.
            is_plain = not finished.asks_for_a_test(replace(entry, tests=[test]))
            if is_plain and not finished.changes_since_the_test(entry.folder):
                standing.results[number] = entry.folder
        elif own["identity"] | {"code": ""} == wanted | {"code": ""} and own["identity"] != wanted:
            standing.results[number] = entry.folder  # New code would not give the numbers of these weights.
            if changed := identity.changed_files(own["code"], identity.code_of(standing.config)):
                standing.notes.append(f"The code of {some(changed)} has changed since it was tested.")
