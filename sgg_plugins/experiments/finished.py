"""Folders that are given as finished runs, as far as they can be known without importing the plugins that they name."""

from collections.abc import Iterable
from pathlib import Path

from yacs.config import CfgNode

from sgg_plugins.config import keys
from sgg_plugins.config.layers import CONFIG_FILE, Layer, read_layers
from sgg_plugins.config.loading import resolve
from sgg_plugins.config.plugins import load_plugins, plugin_file, plugins_named_in
from sgg_plugins.data import layout, statistics
from sgg_plugins.data.datasets import DATASETS, dataset_of, parse_name
from sgg_plugins.engine import checkpoints, folders
from sgg_plugins.engine.results import stored_result
from sgg_plugins.errors import UserError, some
from sgg_plugins.evaluation.metrics import METRICS_FILE
from sgg_plugins.experiments.entries import Entry, Values
from sgg_plugins.host.location import find_host
from sgg_plugins.settings.config import CORE_SETTINGS, Config
from sgg_plugins.settings.declaring import Role, Setting
from sgg_plugins.settings.values import SECOND_NAMES, add_missing, flatten, merge
from sgg_plugins.sources import code_digests, files_behind

_TESTED_FILES = ("MODEL.WEIGHT", "DATASETS.ROOT", "DATASETS.DETECTIONS", "PLUGINS")


def run_folders(folder: Path) -> list[Path]:
    """The folder if it is a run, else the runs below it, without their further and their earlier results."""
    if (folder / METRICS_FILE).is_file():
        return [folder]
    found = sorted(path.parent for path in folder.rglob(METRICS_FILE))
    found = [run for run in found if folders.EARLIER not in run.relative_to(folder).parts]
    if not found:
        raise UserError(f"{folder} holds no finished run: there is no {METRICS_FILE} in or below it.")
    owners = {run: run.parents[1] if run.parent.name == folders.RESULTS else run.parent for run in found}
    return [run for run in found if owners[run] not in found]


class SavedConfig:
    """A run's config.yml, of which no value is checked and no plugin imported."""

    def __init__(self, folder: Path) -> None:
        path = folder / CONFIG_FILE
        self.texts = read_layers(path)[-1].values if path.is_file() else {}
        self.plugins = plugins_named_in([Layer(str(path), self.texts)])
        self._node = add_missing(keys.add_keys(CfgNode()), self.texts)  # The host's keys stay text.
        merge(self._node, self.texts, str(path))
        self.values = flatten(self._node)

    def changes(self, values: Values) -> Values:
        """Those of the values that the run does not have already."""
        changed = self._node.clone()
        merge(changed, values, "Command line", skip_unknown=True)
        now = flatten(changed)
        return {key: value for key, value in values.items() if key not in now or now[key] != self.values[key]}

    def load_plugins_for(self, asked: Iterable[str]) -> None:
        """Only a plugin can say whether a test may change one of its keys."""
        if any(key not in CORE_SETTINGS for key in asked):
            load_plugins(self.plugins)

    def is_fixed(self, key: str) -> bool:
        """Whether training has settled the key."""
        setting = self._setting(key)
        return setting is not None and setting.role in (Role.MODEL, Role.TRAINING)

    def is_for_other_runs(self, key: str) -> bool:
        """Whether a key under --set is meant only for the entries that are trained."""
        return self._setting(key) is None or self.is_fixed(key) or key in ("MODEL.WEIGHT", "PLUGINS")

    def _setting(self, key: str) -> Setting | None:
        if key in _TESTED_FILES:
            return Setting(role=Role.NONE)
        return keys.all_settings(Config.of(self._node)).get(SECOND_NAMES.get(key, key))


def asks_for_a_test(entry: Entry) -> bool:
    """Whether the command line could give a finished run other numbers than those in its folder."""
    idle = [key for key, setting in CORE_SETTINGS.items() if setting.role is Role.NONE and key not in _TESTED_FILES]
    return any(key not in idle for key in entry.values) or any(test.values for test in entry.tests)


def can_be_checked(entry: Entry) -> bool:
    """Whether its weights and data are at hand, and reading its config imports nothing."""
    saved = SavedConfig(entry.folder)
    if not saved.texts or saved.plugins:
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


def changes_since_the_test(folder: Path) -> list[str]:
    """What shows without loading the run: edits of its plugins' files, and of test annotations in the JSON layout."""
    result, saved = stored_result(folder), SavedConfig(folder)
    if not result:
        return []
    notes = []
    if changed := _edited_files(saved.plugins, result["run"].get("code", {})):
        notes.append(f"The code of {some(changed)} has changed since it was tested.")
    root = _layout_root(result, saved)
    split = result["source"]["split"] if "source" in result else result["dataset"].rpartition("_")[2]
    if root and layout.annotation_file(root, split).is_file():
        now = statistics.fingerprint(layout.read_split(root, split))
        if now != result["run"]["conditions"]["test data"]:
            notes.append(f"The test annotations in {root} have changed since it was tested.")
    return notes


def _edited_files(plugins: Iterable[str], tested: dict[str, str]) -> list[str]:
    paths = [path for path in map(plugin_file, plugins) if path.is_file()]
    try:
        now = code_digests(files_behind(paths))
    except UserError:  # One is being edited, and is not valid Python.
        return [path.name for path in paths]
    return [name for name, code in tested.items() if now.get(name, code) != code]


def _layout_root(result: dict, saved: SavedConfig) -> Path | None:
    """The folder of the test split, unless that is a fold or is read by a plugin."""
    kinds = [dataset for kind, dataset in DATASETS.items() if result["dataset"].startswith(f"{kind}_")]
    if not kinds or any(dataset.source for dataset in kinds) or result["run"].get("fold") is not None:
        return None
    return Path(result["source"]["root"] if "source" in result else saved.values["DATASETS.ROOT"] or kinds[0].folder)
