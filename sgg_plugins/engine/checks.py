"""What must be in place before a run. Training, testing and `doctor` share these checks."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from sgg_plugins.config.validation import refuse_unsupported
from sgg_plugins.data.datasets import dataset_of, parse_name
from sgg_plugins.data.word_vectors import glove_file
from sgg_plugins.detectors.interface import DETECTORS
from sgg_plugins.engine.model import detector_file
from sgg_plugins.errors import UserError, some
from sgg_plugins.host import location
from sgg_plugins.machine import find_device
from sgg_plugins.relation.predictor import glove_folder
from sgg_plugins.settings.config import Config
from sgg_plugins.structures import Split

DEMO_COMMAND = "sgg-plugins train --config-file demo/hlnet.yaml"
_STOCK_PREDICTORS = ("Motif", "VCTree", "Transformer", "IMP", "CausalAnalysis")


@dataclass(frozen=True)
class Finding:
    topic: str
    ok: bool
    text: str


def check(topic: str, test: Callable[[], object]) -> Finding:
    try:
        return Finding(topic, True, str(test()))
    except UserError as error:
        return Finding(topic, False, str(error))


def split_names(config: Config, with_test: bool) -> list[str]:
    """The splits that training reads, the training split first."""
    names = (config.train_name, config.val_name, config.test_name if with_test or config.datasets.folds else None)
    return list(dict.fromkeys(filter(None, names)))


def prerequisites(config: Config, splits: list[str], from_scratch: bool) -> Iterator[Finding]:
    """Quick checks that files exist. A run that starts from a checkpoint needs neither detector nor GloVe."""
    refuse_unsupported(config)
    if config.backend == "host":
        yield check("Host", location.require_host)
    yield check("Device", lambda: find_device(config.model.device))
    yield check("Data", lambda: _data(config, splits))
    if config.mode == "sgdet" and config.datasets.detections:
        found = Path(config.datasets.detections).expanduser().absolute()
        yield Finding("Detections", found.is_file(), str(found) if found.is_file() else f"{found} is missing.")
    if from_scratch and DETECTORS[config.detector_kind].needs_weights:
        yield check("Detector", lambda: detector_file(config))
    # Another predictor in the host's style may want no word vectors, or other widths. Building it will tell.
    known = not config.predictor_is_hosts or config.head.predictor.removesuffix("Predictor") in _STOCK_PREDICTORS
    if from_scratch and known and (folder := glove_folder(config)) is not None:
        yield check("GloVe", lambda: glove_file(folder, config.head.embed_dim))


def require(findings: Iterable[Finding]) -> None:
    """One error for everything that is wrong."""
    if problems := [f"\n- {finding.topic}: {finding.text}" for finding in findings if not finding.ok]:
        raise UserError(f"Cannot start.{''.join(problems)}\nThe demo needs none of this: {DEMO_COMMAND}")


def _data(config: Config, names: list[str]) -> Path:
    dataset = dataset_of(config)
    dataset.require(config, [parse_name(name)[1] for name in names])
    return dataset.root(config)


def overlap(training: Split, other: Split) -> str | None:
    """A sentence if a split that should be held out shares images with the training split."""
    trained_on = {scene.name for scene in training.scenes}
    shared = [scene.name for scene in other.scenes if scene.name in trained_on]
    if not shared or other.name == training.name:
        return None
    return (
        f"{len(shared)} images of {other.name} are also in {training.name}, which flatters its scores: {some(shared)}."
    )
