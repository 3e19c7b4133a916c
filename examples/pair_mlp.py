"""The smallest predictor: an MLP on each pair's features. pair_mlp.yaml selects it."""

from dataclasses import dataclass

import torch
from torch import nn

from sgg_plugins import register_predictor
from sgg_plugins.models.classify import ObjectClassifier
from sgg_plugins.models.features import FeatureEncoder
from sgg_plugins.models.interface import Objects, Output, RelationModel, Targets, Task


@dataclass(frozen=True)
class Settings:
    width: int = 128  # the key MODEL.ROI_RELATION_HEAD.PAIRMLP.WIDTH


@register_predictor("PairMLPPredictor", settings=Settings)
class PairMLP(RelationModel):
    def __init__(self, settings: Settings, task: Task) -> None:
        super().__init__()
        width = settings.width
        self.features = FeatureEncoder(task, width)
        self.objects = ObjectClassifier(task, width)
        self.pairs = nn.Sequential(nn.Linear(3 * width, width), nn.ReLU(), nn.Linear(width, task.num_predicates))

    def forward(self, objects: Objects, targets: Targets | None = None) -> Output:
        """It returns no loss: the criterion takes the object and predicate losses from these logits."""
        features = self.features(objects)
        subject, object_ = objects.graph.ends(features.nodes, features.nodes)
        object_logits = self.objects(features.nodes, objects)
        pair_logits = self.pairs(torch.cat([subject, object_, features.pairs], 1))
        return Output(object_logits, pair_logits)
