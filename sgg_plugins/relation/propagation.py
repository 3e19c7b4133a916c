"""Lets each box's class scores depend on those of the boxes around it. Neither paper has this."""

from torch import Tensor, nn

from sgg_plugins.detectors.interface import Detections
from sgg_plugins.models.boxes import PAIR_GEOMETRY_DIM
from sgg_plugins.models.layers import widen

_WIDTH = 32
_GAIN = 4  # It starts at 0, and this lets it grow within a short schedule.


class ScorePropagation(nn.Module):
    """logits_i + Σ_j s_ij softmax(logits_j), where the signed weight s_ij is an MLP of the two boxes' geometry.

    It learns, for example, that a box inside another is rarely of the same class.
    """

    def __init__(self) -> None:
        super().__init__()
        last = nn.Linear(_WIDTH, 1)
        for parameter in last.parameters():
            nn.init.zeros_(parameter)
        self.weight_of_pair = nn.Sequential(nn.Linear(PAIR_GEOMETRY_DIM, _WIDTH), nn.ReLU(), last)

    def forward(self, logits: Tensor, detections: Detections) -> Tensor:
        """[O, K] to [O, K]."""
        graph = detections.graph
        weights = _GAIN * widen(self.weight_of_pair(detections.pair_geometry))[:, 0]
        return logits + widen(graph.unpad(graph.pad(graph.rows(weights)) @ graph.pad(logits.softmax(1))))
