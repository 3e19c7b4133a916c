"""Facts that follow from a config."""

from pathlib import Path

import torch
from yacs.config import CfgNode

from sgg_plugins.errors import UserError, did_you_mean
from sgg_plugins.structures import Mode, Protocol

_USUAL_FOLDERS = {
    "openimage_v4": "datasets/openimages/open_image_v4",
    "openimage_v6": "datasets/openimages/open_image_v6",
    "custom": "datasets/custom",
    "demo": "datasets/demo",
}


def mode(cfg: CfgNode) -> Mode:
    head = cfg.MODEL.ROI_RELATION_HEAD
    return "sgdet" if not head.USE_GT_BOX else "predcls" if head.USE_GT_OBJECT_LABEL else "sgcls"


def needs_detector(cfg: CfgNode) -> bool:
    """Whether the backbone is one of the host's, which comes with a trained Faster R-CNN."""
    body = cfg.MODEL.BACKBONE.CONV_BODY
    return not (body in ("none", "pixels") or body.startswith("timm/"))


def has_pixels(cfg: CfgNode) -> bool:
    return bool(cfg.MODEL.BACKBONE.CONV_BODY != "none")


def is_visual_genome(name: str) -> bool:
    return name.startswith("VG_")


def parse_dataset_name(name: str) -> tuple[str, str]:
    """openimage_v6_val -> (openimage_v6, val)."""
    if is_visual_genome(name):
        kind, _, split = name.rpartition("_")
        return kind, split
    for kind in _USUAL_FOLDERS:
        if name.startswith(f"{kind}_"):
            return kind, name.removeprefix(f"{kind}_")
    kinds = [*_USUAL_FOLDERS, "VG_stanford_filtered_with_attribute"]
    hint = did_you_mean(name, [f"{kind}_{split}" for kind in kinds for split in ("train", "val", "test")])
    raise UserError(f"There is no data set {name}. Names are <kind>_<split>, of the kinds {', '.join(kinds)}.{hint}")


def is_benchmark(name: str) -> bool:
    """Visual Genome and Open Images, whose published protocol is kept."""
    return is_visual_genome(name) or name.startswith("openimage_")


def protocol(name: str) -> Protocol:
    return "oi" if name.startswith("openimage_") else "vg"


def layout_root(cfg: CfgNode, name: str) -> Path:
    """The folder of a data set in the JSON layout."""
    return Path(cfg.DATASETS.ROOT or _USUAL_FOLDERS[parse_dataset_name(name)[0]]).expanduser()


def test_dataset(cfg: CfgNode) -> str:
    """DATASETS.TEST, unless the host's DATASETS.TO_TEST names another split."""
    return str(cfg.DATASETS[(cfg.DATASETS.get("TO_TEST") or "test").upper()][0])


def mirror_probability(cfg: CfgNode) -> float:
    given = float(cfg.INPUT.MIRROR_PROB)
    return given if given >= 0 else 0.5 if all(map(is_benchmark, cfg.DATASETS.TRAIN)) else 0.0


def default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def default_output_dir(cfg: CfgNode) -> str:
    name = cfg.DATASETS.TRAIN[0]
    kind = parse_dataset_name(name)[0]
    folder = layout_root(cfg, name).resolve().name if kind == "custom" else kind
    return f"output/{folder}/{cfg.MODEL.ROI_RELATION_HEAD.PREDICTOR}-{mode(cfg)}"
