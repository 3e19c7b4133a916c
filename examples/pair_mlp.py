"""A third predictor in one file: an MLP on each pair's features. pair_mlp.yaml selects it."""

import torch
from torch import nn
from yacs.config import CfgNode

from sgg_plugins import register_predictor
from sgg_plugins.models.classify import ObjectClassifier
from sgg_plugins.models.features import Extras, FeatureEncoder
from sgg_plugins.models.interface import Objects, Output, RelationModel, Targets, Task
from sgg_plugins.models.losses import classification_losses, cross_entropy


class PairMLP(RelationModel):
    def __init__(self, task: Task, width: int) -> None:
        super().__init__()
        self.features = FeatureEncoder(task, width, mask_channels=8, extras=Extras(geometry=True))
        self.objects = ObjectClassifier(task, width)
        self.pairs = nn.Sequential(nn.Linear(3 * width, width), nn.ReLU(), nn.Linear(width, task.num_predicates))

    def forward(self, objects: Objects, targets: Targets | None = None) -> Output:
        features = self.features(objects)
        subject, object_ = objects.graph.ends(features.nodes, features.nodes)
        object_logits = self.objects(features.nodes, objects)
        pair_logits = self.pairs(torch.cat([subject, object_, features.pairs], 1))
        losses = classification_losses(cross_entropy, object_logits, pair_logits, targets) if targets else {}
        return Output(object_logits, pair_logits, losses)


@register_predictor("PairMLPPredictor")
def build(cfg: CfgNode, task: Task) -> PairMLP:
    return PairMLP(task, cfg.MODEL.ROI_RELATION_HEAD.CONTEXT_HIDDEN_DIM)
