"""The keys of the frozen detector and of the layers that pool its maps."""

from dataclasses import dataclass
from typing import Any

from sgg_plugins.settings.declaring import Role, section, setting
from sgg_plugins.structures import MAX_BOXES

USUAL_STRIDE = 16


@dataclass(frozen=True)
class BackboneSettings:
    conv_body: str = setting("R-101-FPN", "one of the host's, timm/<name>, pixels or none")
    stride: int = setting(
        USUAL_STRIDE,
        "which map of a timm or pixels backbone is pooled; 16 means the nearest that the model has",
        low=1,
        read_if=lambda c: c.has_pixels and not c.host_backbone,
    )
    vit_block: int = setting(
        0,
        "above 0: a ViT gives this block, without the final norm and the half-cell shift",
        low=0,
        read_if=lambda c: c.model.backbone.conv_body.startswith("timm/"),
    )


@dataclass(frozen=True)
class RegionSettings:
    """MODEL.ROI_BOX_HEAD"""

    mlp_head_dim: int = setting(1024, "width of fc6 and fc7", low=1)
    pooler_resolution: int = setting(7, "bins along each side of a pooled region", low=1)
    pooler_sampling_ratio: int = setting(2, "samples along each side of a bin", low=1)


def _own_heads(config: Any) -> bool:
    return bool(config.detector_kind == "trained")


def _of_its_training(default: Any, meaning: str, **limits: Any) -> Any:
    """Only train-detector reads it. A relation run knows its detector by the weights."""
    return setting(default, meaning, Role.NONE, read_if=_own_heads, **limits)


@dataclass(frozen=True)
class TrainedDetectorSettings:
    """The detector that train-detector makes: all but the last key are for a timm or pixels backbone."""

    width: int = setting(128, "channels of the RPN; the RoI layers are twice as wide", low=1, read_if=_own_heads)
    anchor_sizes: tuple[int, ...] = setting(
        (16, 28, 48, 80, 128, 200, 320), "in pixels of the scaled image", low=1, read_if=_own_heads
    )
    proposals: int = setting(500, "of the RPN, for each tested image", Role.BOTH, low=1, read_if=_own_heads)
    dropout: float = _of_its_training(0.2, "in the RPN and the RoI layers", low=0, high=1)
    zoom: float = _of_its_training(1.4, "scale each map at random, by up to this factor either way", low=1, high=4)
    epochs: int = _of_its_training(20, "under a cosine schedule", low=1)
    ims_per_batch: int = _of_its_training(4, "images of a step", low=1)
    base_lr: float = _of_its_training(0.002, "of AdamW", low=0)
    weight_decay: float = _of_its_training(0.1, "of AdamW", low=0)
    host_recipe: str = setting(
        "",
        "a YAML file with the SOLVER keys and MODEL.WEIGHT for a host's backbone; empty means the host's own",
        Role.NONE,
        read_if=lambda c: c.host_backbone,
    )


@dataclass(frozen=True)
class DetectionSettings:
    """MODEL.ROI_HEADS"""

    detections_per_img: int = setting(80, "the best are kept", Role.BOTH, low=1, high=MAX_BOXES)
    score_thresh: float = setting(0.01, "detections must score above this", Role.BOTH, low=0, high=1)
    nms: float = setting(
        0.3, "IoU of the class-wise NMS", Role.BOTH, low=0, high=1, read_if=lambda c: not c.datasets.detections
    )
    fg_iou_threshold: float = setting(0.5, "IoU at which a detection is a true box", Role.TRAINING, low=0, high=1)
    trained: TrainedDetectorSettings = section(TrainedDetectorSettings)
