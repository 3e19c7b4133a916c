"""From the entries of `compare` to the commands that give their results."""

import re
from argparse import Namespace
from collections import Counter
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from sgg_plugins.backends.resolve import load_config
from sgg_plugins.config import derived
from sgg_plugins.config.defaults import HEAD
from sgg_plugins.engine.identity import CONFIG_FILE, config_digest
from sgg_plugins.errors import UserError
from sgg_plugins.evaluation.metrics import METRICS_FILE
from sgg_plugins.files import read_json

_MODE_KEYS = {"predcls": ("True", "True"), "sgcls": ("True", "False"), "sgdet": ("False", "False")}


@dataclass(frozen=True)
class Step:
    """A command that leaves a result in `folder`. A folder that was given as finished has none."""

    folder: Path
    arguments: list[str]
    digest: str | None = None

    @classmethod
    def of(cls, command: str, files: list[str], options: list[str], folder: Path) -> "Step":
        options = [*options, "OUTPUT_DIR", str(folder)]
        arguments = [command, *(word for file in files for word in ("--config-file", file)), *options]
        return cls(folder, arguments, config_digest(load_config(files, options)))

    def done(self) -> bool:
        """Whether the folder holds the result of this very config."""
        path = self.folder / METRICS_FILE
        return path.is_file() and self.digest in (None, read_json(path).get("run", {}).get("config_digest"))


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
    if shared := [
        folder for folder, count in Counter(job.steps[0].folder.resolve() for job in jobs).items() if count > 1
    ]:
        raise UserError(
            f"Two entries share the folder {shared[0]}. Leave one out, or name them apart with LABEL=ENTRY."
        )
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
    return [
        Step.of(
            "test",
            files,
            [*options, "MODEL.WEIGHT", str(run), "TEST.LOGIT_ADJUSTMENT", str(s)],
            run / f"adjusted-{s:g}",
        )
        for s in dict.fromkeys(arguments.logit_adjustment)
        if s
    ]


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
