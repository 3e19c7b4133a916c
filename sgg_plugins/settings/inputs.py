"""The keys under DATASETS, DATALOADER and INPUT."""

from dataclasses import dataclass
from typing import Any

from sgg_plugins.settings.declaring import Role, setting
from sgg_plugins.settings.head import in_sgdet

TRAINING = Role.TRAINING


def has_pixels(config: Any) -> bool:
    return bool(config.has_pixels)


def _true_boxes(config: Any) -> bool:
    return bool(config.trains_on_true_boxes)


def _cached(config: Any) -> bool:
    return has_pixels(config) and not config.host_backbone


@dataclass(frozen=True)
class DatasetSettings:
    train: tuple[str, ...] = setting((), "one name, such as custom_train", TRAINING)
    val: tuple[str, ...] = setting((), "one name, or none", TRAINING)
    test: tuple[str, ...] = setting((), "one name", Role.TEST, read_if=lambda c: not c.datasets.folds)
    to_test: str | None = setting(None, "test this role's split instead", Role.TEST, choices=("train", "val", "test"))
    root: str = setting("", "the data set's folder; empty means its usual place under datasets/", Role.NONE)
    detections: str = setting("", "a COCO results list, whose boxes SGDet then uses", Role.NONE, read_if=in_sgdet)
    folds: int = setting(0, "above 1: cut TRAIN and VAL together into this many folds", Role.BOTH, low=0)
    fold: int = setting(
        0, "the fold that is held out and tested", Role.BOTH, low=0, read_if=lambda c: c.datasets.folds > 0
    )


@dataclass(frozen=True)
class LoaderSettings:
    num_workers: int = setting(0, "processes that decode images", Role.NONE, low=0, read_if=lambda c: c.host_backbone)
    aspect_ratio_grouping: bool = setting(
        False, "batch upright images together, which saves padding", TRAINING, read_if=lambda c: c.host_backbone
    )
    feature_cache_mb: int = setting(
        4096, "main memory for the frozen backbone's maps", Role.NONE, low=0, read_if=_cached
    )
    disk_cache_mb: int = setting(
        10240, "disk space for a timm backbone's maps; 0 means none", Role.NONE, low=0, read_if=_cached
    )
    disk_cache_dir: str = setting("", "empty means ~/.cache/sgg-plugins/maps", Role.NONE, read_if=_cached)


@dataclass(frozen=True)
class InputSettings:
    min_size_train: tuple[int, ...] = setting(
        (600,), "the short side: one of these", TRAINING, low=1, read_if=has_pixels
    )
    max_size_train: int = setting(1000, "the long side at most", TRAINING, low=1, read_if=has_pixels)
    min_size_test: int = setting(600, "the short side", Role.BOTH, low=1, read_if=has_pixels)
    max_size_test: int = setting(1000, "the long side at most", Role.BOTH, low=1, read_if=has_pixels)
    size_rounding: str = setting(
        "auto",
        "of the long side; auto: down for the host's backbones",
        Role.BOTH,
        choices=("auto", "down"),
        read_if=has_pixels,
    )

    mirror_prob: float = setting(
        -1.0, "negative: 0.5 if the data set may be mirrored, else 0", TRAINING, low=-1, high=1
    )
    vertical_flip_prob_train: float = setting(0.0, "turn images upside down", TRAINING, low=0, high=1)
    object_dropout: float = setting(
        0.0, "leave out up to this share of an image's objects", TRAINING, low=0, high=1, read_if=_true_boxes
    )
    box_jitter: float = setting(
        0.0,
        "move box edges by this share of the side (standard deviation)",
        TRAINING,
        low=0,
        high=1,
        read_if=_true_boxes,
    )
    brightness: float = setting(0.0, "colour jitter", TRAINING, low=0, read_if=has_pixels)
    contrast: float = setting(0.0, "colour jitter", TRAINING, low=0, read_if=has_pixels)
    saturation: float = setting(0.0, "colour jitter", TRAINING, low=0, read_if=has_pixels)
    hue: float = setting(0.0, "colour jitter", TRAINING, low=0, high=0.5, read_if=has_pixels)
