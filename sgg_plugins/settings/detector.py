"""The keys of the frozen detector and of the layers that pool its maps."""

from dataclasses import dataclass

from sgg_plugins.settings.declaring import Role, setting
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


@dataclass(frozen=True)
class RegionSettings:
    """MODEL.ROI_BOX_HEAD"""

    mlp_head_dim: int = setting(1024, "width of fc6 and fc7", low=1)
    pooler_resolution: int = setting(7, "bins along each side of a pooled region", low=1)
    pooler_sampling_ratio: int = setting(2, "samples along each side of a bin", low=1)


@dataclass(frozen=True)
class DetectionSettings:
    """MODEL.ROI_HEADS"""

    detections_per_img: int = setting(80, "the best are kept", Role.BOTH, low=1, high=MAX_BOXES)
    score_thresh: float = setting(0.01, "detections must score above this", Role.BOTH, low=0, high=1)
    nms: float = setting(
        0.3, "IoU of the class-wise NMS", Role.BOTH, low=0, high=1, read_if=lambda c: not c.datasets.detections
    )
    fg_iou_threshold: float = setting(0.5, "IoU at which a detection is a true box", Role.TRAINING, low=0, high=1)
