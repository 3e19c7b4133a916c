"""Class scores for SGCls where the detector has none."""

from torch import Tensor, nn

from sgg_plugins.detectors.interface import Detections
from sgg_plugins.models.layers import widen
from sgg_plugins.relation.predictor import region_encoder
from sgg_plugins.settings.config import Config


class RoIClassifier(nn.Module):
    """Stands in for a detector's box head, and is trained along. Without pixels it learns the classes' frequencies."""

    def __init__(self, config: Config, channels: int, num_objects: int) -> None:
        super().__init__()
        self.encoder = region_encoder(config, channels) if channels else None
        self.linear = nn.Linear(config.model.roi_box_head.mlp_head_dim, num_objects)

    def forward(self, detections: Detections) -> Tensor:
        """[O, K]"""
        boxes = detections.boxes
        if self.encoder is None:
            return widen(self.linear(boxes.new_zeros(len(boxes), self.linear.in_features)))
        return widen(self.linear(self.encoder(detections.maps.pyramid, boxes, detections.graph.image)))
