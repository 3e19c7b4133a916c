"""Which config keys make one run another, and which may change between its commands."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor
from yacs.config import CfgNode

from sgg_plugins.config.defaults import HEAD
from sgg_plugins.config.layers import CONFIG_DIR_TOKEN, to_yaml
from sgg_plugins.config.values import flatten
from sgg_plugins.files import write_text

CONFIG_FILE = "config.yml"

_MACHINE = ("OUTPUT_DIR", "MODEL.DEVICE", "PATHS_")
_NO_EFFECT = (
    *_MACHINE,
    *("GLOVE_DIR", "PLUGINS", "DATALOADER.NUM_WORKERS", "DATALOADER.FEATURE_CACHE_MB", "TEST.IMS_PER_BATCH"),
    *("SOLVER.CHECKPOINT_PERIOD", "SOLVER.KEEP_CHECKPOINTS", "SOLVER.PRINT_GRAD_FREQ", "SOLVER.PRE_VAL"),
)
# Data and detector are compared by their content instead of their path.
_FREE_ON_RESUME = (
    *_NO_EFFECT,
    *("TEST.", "DATASETS.TEST", "DATASETS.TO_TEST", "DATASETS.ROOT", "MODEL.PRETRAINED_DETECTOR_CKPT"),
    *("DTYPE", "SOLVER.ACCUMULATE", f"{HEAD}.CAUSAL.EFFECT_TYPE"),
)
_LENGTH = ("SOLVER.MAX_ITER", "SOLVER.EPOCHS")
# Changing these may leave every weight's shape as it is, and still makes the weights meaningless.
_MODEL = (
    *("BACKEND", "MODEL.BACKBONE.CONV_BODY", "MODEL.BACKBONE.STRIDE", "INPUT.PIXEL_", "INPUT.TO_BGR255"),
    *(f"{HEAD}.{name}" for name in ("PREDICTOR", "USE_GT_OBJECT_LABEL", "HLNET.", "KWGNN.", "EXTRAS.")),
)


def portable(cfg: CfgNode) -> dict[str, Any]:
    """The config without what belongs to this machine."""
    return {key: value for key, value in flatten(cfg).items() if not key.startswith(_MACHINE)}


def write_config(cfg: CfgNode) -> None:
    """A file that --config-file takes, and that names its own folder as the run's, wherever that is moved."""
    values = portable(cfg) | {"OUTPUT_DIR": CONFIG_DIR_TOKEN, "MODEL.WEIGHT": ""}
    write_text(Path(cfg.OUTPUT_DIR, CONFIG_FILE), to_yaml(values))


def _differences(saved: Mapping[str, Any], cfg: CfgNode) -> dict[str, str]:
    now = flatten(cfg)
    return {key: f"{key} was {old!r} and is {now[key]!r}" for key, old in saved.items() if now.get(key, old) != old}


def resume_differences(saved: Mapping[str, Any], cfg: CfgNode) -> list[str]:
    free = _FREE_ON_RESUME + (() if cfg.SOLVER.SCHEDULE.TYPE == "WarmupCosineLR" else _LENGTH)
    free += () if cfg.MODEL.WEIGHT else ("MODEL.WEIGHT",)
    return [text for key, text in _differences(saved, cfg).items() if not key.startswith(free)]


def model_differences(saved: Mapping[str, Any], cfg: CfgNode) -> list[str]:
    return [text for key, text in _differences(saved, cfg).items() if key.startswith(_MODEL)]


def config_digest(cfg: CfgNode) -> str:
    """Equal for configs that give the same result."""
    return _digest(flatten(cfg), _NO_EFFECT)


def settings_digest(trained: Mapping[str, Any], tested: CfgNode) -> str:
    """Equal for results that differ in nothing but their seed and their paths."""
    paths = (*_NO_EFFECT, "SEED", "MODEL.WEIGHT", "DATASETS.ROOT", "MODEL.PRETRAINED_DETECTOR_CKPT")
    return _digest(trained, paths) + _digest(flatten(tested), (*paths, "SOLVER."))


def _digest(config: Mapping[str, Any], ignored: tuple[str, ...]) -> str:
    values = sorted((key, value) for key, value in config.items() if not key.startswith(ignored))
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


def weights_digest(weights: Mapping[str, Tensor]) -> str:
    """From the start of every tensor, which tells trained models apart without reading them whole."""
    starts = (weights[key].flatten()[:64].float().numpy().tobytes() for key in sorted(weights))
    return hashlib.sha256(b"".join(starts)).hexdigest()[:16]
