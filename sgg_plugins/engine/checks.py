"""What must be in place before a run. Training, testing and `doctor` share these checks."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from yacs.config import CfgNode

from sgg_plugins.backends import location, vg_files
from sgg_plugins.backends.base import Backend
from sgg_plugins.backends.predictors import glove_dir
from sgg_plugins.config import derived
from sgg_plugins.data import layout
from sgg_plugins.data.images import image_problem
from sgg_plugins.data.word_vectors import glove_file
from sgg_plugins.engine.runtime import find_device
from sgg_plugins.errors import UserError, some
from sgg_plugins.structures import Split

DEMO_COMMAND = "sgg-plugins train --config-file demo/hlnet.yaml"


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


def prerequisites(cfg: CfgNode, splits: list[str], from_scratch: bool) -> Iterator[Finding]:
    """Quick checks that files exist. A run that starts from a checkpoint needs neither detector nor GloVe."""
    if cfg.BACKEND == "host":
        yield check("Host", location.require_host)
    yield check("Device", lambda: find_device(cfg.MODEL.DEVICE))
    yield check("Data", lambda: _data(cfg, splits))
    if from_scratch and derived.needs_detector(cfg):
        yield check("Detector", lambda: detector_file(cfg))
    if from_scratch and (folder := glove_dir(cfg)) is not None:
        yield check("GloVe", lambda: glove_file(folder, cfg.MODEL.ROI_RELATION_HEAD.EMBED_DIM))


def require(findings: Iterator[Finding]) -> None:
    """One error for everything that is wrong."""
    if problems := [f"\n- {finding.topic}: {finding.text}" for finding in findings if not finding.ok]:
        raise UserError(f"Cannot start.{''.join(problems)}\nThe demo needs none of this: {DEMO_COMMAND}")


def detector_file(cfg: CfgNode) -> Path:
    path = Path(cfg.MODEL.PRETRAINED_DETECTOR_CKPT).expanduser()
    if not path.is_file():
        raise UserError(
            f"The pretrained Faster R-CNN {path.absolute()} is missing. "
            "Put it there or set MODEL.PRETRAINED_DETECTOR_CKPT (see INSTALL.md)."
        )
    return path


def _data(cfg: CfgNode, names: list[str]) -> Path:
    remedy = "Put the data there or set DATASETS.ROOT (see INSTALL.md)."
    if derived.is_visual_genome(names[0]):
        files = vg_files.locate(cfg, names[0])
        root = files.graphs.parent
        missing = [path for path in files.missing() if path != files.images or derived.has_pixels(cfg)]
    else:
        root, (kind, _) = derived.layout_root(cfg, names[0]).absolute(), derived.parse_dataset_name(names[0])
        needed = [layout.vocabulary_file(root), *(_annotations(cfg, name).absolute() for name in names)]
        needed += [root / "images"] * derived.has_pixels(cfg)
        missing = [] if kind == "demo" else [path for path in dict.fromkeys(needed) if not path.exists()]
        if missing == [layout.annotation_file(root, "test")]:
            remedy = f"Add it, or test on another split: DATASETS.TEST {kind}_val."
        elif missing == [layout.annotation_file(root, "val")]:
            remedy = "Add it, or train without validation: SOLVER.TO_VAL False."
        elif missing == [root / "images"]:
            remedy = "Add it, or use boxes and labels alone: MODEL.BACKBONE.CONV_BODY none."
    if missing:
        raise UserError(f"Missing: {', '.join(map(str, missing))}. {remedy}")
    return root


def read_checked(backend: Backend, name: str) -> Split:
    """A split whose images all exist and have the size that their records say."""
    split = backend.read_split(name)
    if not split.scenes:
        raise UserError(f"{name} holds no image.")
    if derived.has_pixels(backend.cfg):
        with ThreadPoolExecutor() as pool:
            parts = pool.map(
                lambda i: list(map(image_problem, split.scenes[i : i + 256])), range(0, len(split.scenes), 256)
            )
            problems = enumerate(problem for part in parts for problem in part)
        if wrong := [f"\n  record {i} ({split.scenes[i].name}): {problem}" for i, problem in problems if problem]:
            file = name if derived.is_visual_genome(name) else _annotations(backend.cfg, name)
            rest = f"\n  and {len(wrong) - 5} more" if len(wrong) > 5 else ""
            raise UserError(f"{file} does not fit its images:{''.join(wrong[:5])}{rest}")
    return split


def _annotations(cfg: CfgNode, name: str) -> Path:
    return layout.annotation_file(derived.layout_root(cfg, name), derived.parse_dataset_name(name)[1])


def overlap(training: Split, other: Split) -> str | None:
    """A sentence if a split that should be held out shares images with the training split."""
    trained_on = {scene.name for scene in training.scenes}
    shared = [scene.name for scene in other.scenes if scene.name in trained_on]
    if not shared or other.name == training.name:
        return None
    return (
        f"{len(shared)} images of {other.name} are also in {training.name}, which flatters its scores: {some(shared)}."
    )
