"""From the entries of `compare` to the commands that give their results."""

import re
from argparse import Namespace
from collections import Counter
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from yacs.config import CfgNode

from sgg_plugins.backends import open_backend
from sgg_plugins.backends.resolve import load_config
from sgg_plugins.config import derived
from sgg_plugins.config.defaults import HEAD
from sgg_plugins.data.statistics import fingerprint
from sgg_plugins.engine.identity import CONFIG_FILE, config_digest
from sgg_plugins.errors import UserError
from sgg_plugins.evaluation.metrics import METRICS_FILE
from sgg_plugins.files import read_json

_MODE_KEYS = {"predcls": ("True", "True"), "sgcls": ("True", "False"), "sgdet": ("False", "False")}


class Fingerprints(dict[tuple, str | None]):
    """Of each split as it is now, read once. None if it cannot be read."""

    def of(self, cfg: CfgNode, name: str) -> str | None:
        key = (
            name,
            cfg.DATASETS.ROOT,
            derived.mode(cfg) == "sgdet",
            cfg.MODEL.ROI_RELATION_HEAD.get("REQUIRE_BOX_OVERLAP"),
        )
        if key not in self:
            try:
                self[key] = fingerprint(open_backend(cfg).read_split(name))
            except UserError:
                self[key] = None
        return self[key]


@dataclass(frozen=True)
class Step:
    """A command that leaves a result in `folder`. A folder that was given as finished has none."""

    folder: Path
    arguments: list[str]
    cfg: CfgNode | None = None

    @classmethod
    def of(cls, command: str, files: list[str], options: list[str], folder: Path) -> "Step":
        options = [*options, "OUTPUT_DIR", str(folder)]
        arguments = [command, *(word for file in files for word in ("--config-file", file)), *options]
        return cls(folder, arguments, load_config(files, options))

    def done(self, data: Fingerprints) -> bool:
        """Whether the folder holds the result of this very config, on the data as it is now."""
        path = self.folder / METRICS_FILE
        if self.cfg is None or not path.is_file():
            return path.is_file()
        run = read_json(path).get("run", {})
        splits = {"training data": self.cfg.DATASETS.TRAIN[0], "test data": derived.test_dataset(self.cfg)}
        return run.get("config_digest") == config_digest(self.cfg) and all(
            data.of(self.cfg, name) in (None, run["conditions"][role]) for role, name in splits.items()
        )


@dataclass(frozen=True)
class Job:
    """One run: its training, and then its tests with logit adjustment."""

    label: str
    steps: list[Step]


def plan(arguments: Namespace) -> list[Job]:
    """Every config is resolved here, so that a mistake in the last one shows before the first has trained."""
    entries = [_labelled(entry) for entry in arguments.entries]
    jobs = []
    for label, entry in entries:
        if Path(entry).is_dir():
            jobs += [_finished(label, folder, arguments) for folder in _run_folders(Path(entry))]
        else:
            jobs += _jobs(label or _name(entry, [other for _, other in entries]), entry, arguments)
    folder, count = Counter(job.steps[0].folder.resolve() for job in jobs).most_common(1)[0]
    if count > 1:
        raise UserError(f"Two entries share the folder {folder}. Leave one out, or name them apart with LABEL=ENTRY.")
    return jobs


def _labelled(entry: str) -> tuple[str | None, str]:
    label, _, rest = entry.rpartition("=")
    return (None, entry) if Path(entry).exists() or not label else (label, rest)


def short_name(entry: str) -> str:
    return " + ".join(Path(part).stem.removesuffix("Predictor") for part in entry.split("+"))


def _name(entry: str, entries: list[str]) -> str:
    """The stems of its parts, or its whole text where another entry has the same stems."""
    name = short_name(entry)
    return entry if any(other != entry and short_name(other) == name for other in entries) else name


def _jobs(label: str, entry: str, arguments: Namespace) -> list[Job]:
    parts = [entry] if Path(entry).is_file() else entry.split("+")
    files = [part for part in parts if part.lower().endswith((".yaml", ".yml"))]
    chosen = [word for part in parts if part not in files for word in (f"{HEAD}.PREDICTOR", part)]
    if any(slash in word for word in chosen for slash in "/\\"):
        raise UserError(f"{entry} is not a folder, a YAML file or a predictor's name.")
    files = [*arguments.config_file, *files] or ["hlnet.yaml"]
    jobs = []
    for mode, seed in product(dict.fromkeys(arguments.modes or [None]), dict.fromkeys(arguments.seeds or [None])):
        options = [*arguments.opts, *chosen, *(["SEED", str(seed)] if seed is not None else [])]
        if mode:
            options += [f"{HEAD}.USE_GT_BOX", _MODE_KEYS[mode][0], f"{HEAD}.USE_GT_OBJECT_LABEL", _MODE_KEYS[mode][1]]
        cfg = load_config(files, options)
        folder = arguments.output / "runs" / re.sub(r"[^\w+-]+", "_", label) / f"{derived.mode(cfg)}-seed{cfg.SEED}"
        jobs.append(
            Job(label, [Step.of("train", files, options, folder), *_adjusted(files, options, folder, arguments)])
        )
    return jobs


def _adjusted(files: list[str], options: list[str], run: Path, arguments: Namespace) -> list[Step]:
    options = [*options, "MODEL.WEIGHT", str(run), "TEST.LOGIT_ADJUSTMENT"]
    strengths = dict.fromkeys(f"{strength:g}" for strength in arguments.logit_adjustment if strength)
    return [Step.of("test", files, [*options, strength], run / f"adjusted-{strength}") for strength in strengths]


def _run_folders(folder: Path) -> list[Path]:
    """The folder if it is a run, else the runs below it."""
    found = (
        [folder] if (folder / METRICS_FILE).is_file() else sorted(path.parent for path in folder.rglob(METRICS_FILE))
    )
    if not found:
        raise UserError(f"{folder} holds no finished run: there is no {METRICS_FILE} in or below it.")
    return [run for run in found if run.parent not in found]


def _finished(label: str | None, folder: Path, arguments: Namespace) -> Job:
    label = label or short_name(read_json(folder / METRICS_FILE).get("predictor") or folder.name)
    return Job(label, [Step(folder, []), *_adjusted([str(folder / CONFIG_FILE)], arguments.opts, folder, arguments)])
