"""What makes one run another: its settings, its code, its data and the weights that it started from."""

import hashlib
import inspect
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from sgg_plugins.config import keys
from sgg_plugins.config.loading import resolve
from sgg_plugins.config.plugins import HOST_PREDICTORS, load_plugins
from sgg_plugins.data.catalog import Catalog
from sgg_plugins.data.datasets import parse_name
from sgg_plugins.data.word_vectors import WordVectors
from sgg_plugins.detectors.interface import DETECTORS
from sgg_plugins.engine import checkpoints
from sgg_plugins.engine.checkpoints import Checkpoint
from sgg_plugins.engine.model import read_detector_file
from sgg_plugins.errors import UserError
from sgg_plugins.files import read_json, write_json
from sgg_plugins.host import location
from sgg_plugins.host.predictor import HostPredictor
from sgg_plugins.models.registry import PREDICTORS
from sgg_plugins.relation.head import RelationHead
from sgg_plugins.relation.predictor import glove_folder
from sgg_plugins.settings.config import Config
from sgg_plugins.settings.declaring import Role, filled
from sgg_plugins.settings.head import HEAD
from sgg_plugins.settings.solver import COSINE, PLATEAU
from sgg_plugins.settings.values import SECOND_NAMES
from sgg_plugins.sources import code_digests, files_behind
from sgg_plugins.structures import Split
from sgg_plugins.weights import weights_digest

CODE_FILE = "code.json"  # Format 1 did not record a run's code, so the code that first takes it up is noted here.
TRAINING_ROLES = (Role.MODEL, Role.TRAINING, Role.BOTH)
TEST_ROLES = (Role.MODEL, Role.BOTH, Role.TEST)
_MACHINE = ("OUTPUT_DIR", "MODEL.DEVICE", "PATHS_")
OF_THE_GPU = ("DTYPE", "TF32", "SOLVER.ACCUMULATE")  # A run that resumes on another GPU may need other values.
LENGTH = ("SOLVER.MAX_ITER", "SOLVER.EPOCHS")
_ORIGINS = {
    "data": "DATASETS.ROOT holds other training annotations than it did",
    "images": "DATASETS.ROOT holds other training images than it did",
    "detections": "DATASETS.DETECTIONS holds other detections of the training images than it did",
    "validation": "DATASETS.ROOT holds another validation split than it did, and the schedule follows its scores",
    "detector": "MODEL.PRETRAINED_DETECTOR_CKPT is another detector than it was",
    "detector_weights": "MODEL.PRETRAINED_DETECTOR_CKPT is another detector than it was",
    "start": "MODEL.WEIGHT holds other weights than it did",
}


def digest(value: Any) -> str:
    return hashlib.sha256(repr(sorted(value.items()) if isinstance(value, dict) else value).encode()).hexdigest()[:16]


def portable(config: Config) -> dict[str, Any]:
    """The config without what belongs to this machine or process."""
    left_out = (*_MACHINE, *SECOND_NAMES, *keys.keys_of_other_plugins(config))
    return {key: value for key, value in config.values.items() if not key.startswith(left_out)}


def as_begun(config: Config, state: Checkpoint) -> Config:
    """For a run begun in format 1, the same request read with the packaged files of that time."""
    if state.format_1 is None or not config.request.files:
        return config
    return resolve(config.request.files, config.request.options, state.format_1)


def saved_values(saved: Mapping[str, Any], config: Config, *roles: Role) -> dict[str, Any]:
    """What a checkpoint's config says for the keys that this config reads. A key that it lacks had its default."""
    declared = keys.declared_settings()
    return {
        key: saved.get(key, declared[key].default if key in declared else value)
        for key, value in keys.values_in_use(config, *roles).items()
    }


def test_options(config: Config) -> dict[str, Any]:
    """The settings that a test's numbers depend on, but for the name of its split."""
    values = keys.values_in_use(config, *TEST_ROLES)
    return {key: value for key, value in values.items() if key not in ("DATASETS.TEST", "DATASETS.TO_TEST")}


def changed_settings(saved: Mapping[str, Any], config: Config, *roles: Role) -> dict[str, str]:
    now = config.values
    before = saved_values(saved, config, *roles)
    return {key: f"{key} was {old!r} and is {now[key]!r}" for key, old in before.items() if old != now[key]}


def model_differences(saved: Mapping[str, Any], config: Config) -> list[str]:
    """The settings that make a checkpoint's weights meaningless, even where all their shapes fit."""
    differences = list(changed_settings(saved, config, Role.MODEL).values())
    before = replace(filled(Config(), saved), predictor_is_hosts=config.predictor_is_hosts)
    if before.labels_given != config.labels_given:
        key = "USE_GT_OBJECT_LABEL" if "predcls" in (before.mode, config.mode) else "REFINE_LABELS"
        old, new = (getattr(other.head, key.lower()) for other in (before, config))
        differences.append(f"{HEAD}.{key} was {old} and is {new}")
    return differences


def training_differences(state: Checkpoint, config: Config, catalog: Catalog, free: tuple[str, ...]) -> list[str]:
    """Why the config does not lead to this checkpoint.

    The `free` keys may differ, and so may the length, unless the schedule depends on it. If MODEL.WEIGHT is among
    them, it may be left empty.
    """
    saved = state.config or {}
    free += LENGTH if config.solver.schedule.type != COSINE else ()
    differences = [text for key, text in changed_settings(saved, config, *TRAINING_ROLES).items() if key not in free]
    before, now = saved.get("MODEL.WEIGHT", ""), config.model.weight
    by_content = state.origin.get("start") and now and Path(now).expanduser().exists()
    if before != now and not by_content and (now or "MODEL.WEIGHT" not in free):
        differences.append(f"MODEL.WEIGHT was {before!r} and is {now!r}")
    if differences:
        return differences
    current = origin(config, catalog, skip_missing=True)
    for name, text in _ORIGINS.items():
        comparable = state.origin.get(name) and current.get(name) and not (before and name.startswith("detector"))
        if comparable and state.origin[name] != current[name]:
            differences.append(text)
    if not before and _other_word_vectors(state, config):
        differences.append("GLOVE_DIR holds other word vectors than it did")
    return list(dict.fromkeys(differences))


def origin(config: Config, catalog: Catalog, skip_missing: bool = False) -> dict[str, str | None]:
    """Fingerprints of the files that training starts from. A run that has begun no longer needs their weights."""
    training = catalog.checked(config, config.train_name).fingerprints
    found = {
        "data": training["annotations"],
        "images": training.get("images"),
        "detections": training.get("detections"),
    }
    if config.val_name and config.solver.schedule.type == PLATEAU:
        found["validation"] = digest(catalog.checked(config, config.val_name).fingerprints)
    start, detector = (Path(name).expanduser() for name in (config.model.weight, config.model.pretrained_detector_ckpt))
    if config.model.weight:
        if start.exists() or not skip_missing:
            found["start"] = weights_digest(Checkpoint.read(checkpoints.find(start)).model)
    elif DETECTORS[config.detector_kind].needs_weights and (detector.is_file() or not skip_missing):
        weights = read_detector_file(config)
        found |= {"detector": _digest_of_starts(weights), "detector_weights": weights_digest(weights)}
    return found


def _digest_of_starts(weights: Mapping[str, Tensor]) -> str:
    """How results name their detector, as those of format 1 do: by the first values of each tensor."""
    starts = (weights[key].flatten()[:64].float().numpy().tobytes() for key in sorted(weights))
    return hashlib.sha256(b"".join(starts)).hexdigest()[:16]


def _other_word_vectors(state: Checkpoint, config: Config) -> bool:
    words = WordVectors(glove_folder(config))
    try:
        found = {name: words.find(name.partition(" ")[2], len(vector)) for name, vector in state.word_vectors.items()}
    except UserError:  # The file is gone, and a run that has begun does not need it.
        return False
    return any(vector is None or not vector.equal(state.word_vectors[name]) for name, vector in found.items())


def image_marks(split: Split) -> np.ndarray:
    """A number for each image, by which a test recognises those that were trained on."""
    marks = b"".join(hashlib.sha256(scene.name.encode() + scene.boxes.tobytes()).digest()[:8] for scene in split.scenes)
    return np.frombuffer(marks, np.int64) >> 1


def model_files(config: Config) -> dict[str, Path]:
    """The source files that decide this run's numbers.

    A plugin counts unless all that it registers is for other runs.
    """
    plugins, host = load_plugins(config.plugins), location.find_host() if config.backend == "host" else None
    predictor = config.head.predictor
    used = {
        ("predictor", predictor),
        (HOST_PREDICTORS, predictor),
        ("loss", config.head.loss.type),
        ("dataset", parse_name(config.train_name)[0]),
        ("detector", config.detector_kind),
    }
    kinds = {kind for kind, _ in used}
    roots = [
        path
        for path, plugin in plugins.items()
        if used & plugin.entries.keys() or not plugin.entries or any(kind not in kinds for kind, _ in plugin.entries)
    ]
    parts: list[Any] = [RelationHead, DETECTORS[config.detector_kind], *[HostPredictor] * config.predictor_is_hosts]
    roots += [Path(inspect.getfile(part)) for part in parts]
    if not config.predictor_is_hosts:
        roots.append(PREDICTORS[predictor].source)
    if host:
        roots += location.model_files(host, config.host_backbone, config.predictor_is_hosts)
    return files_behind([path for path in roots if path.is_file()], host)


def code_of(config: Config) -> dict[str, str]:
    return code_digests(model_files(config))


def recorded_code(state: Checkpoint, folder: Path) -> dict[str, str] | None:
    """The code that trained a checkpoint in `folder`, as far as that is known."""
    if state.code is None and (folder / CODE_FILE).is_file():
        return dict(read_json(folder / CODE_FILE))
    return state.code


def record_code(state: Checkpoint, folder: Path, code: dict[str, str]) -> None:
    if state.format_1 is not None and recorded_code(state, folder) is None:
        write_json(folder / CODE_FILE, code)


def changed_files(before: Mapping[str, str] | None, now: Mapping[str, str], also_dropped: bool = True) -> list[str]:
    """The files whose code is new or, if there is none, those that are no longer used. A mere new name is no change."""
    if before is None:
        return []
    new = [name for name, code in now.items() if code not in before.values()]
    dropped = [name for name, code in before.items() if code not in now.values()]
    return new or (dropped if also_dropped else [])
