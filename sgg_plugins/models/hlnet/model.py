"""HL-Net put together (Eq. 6, 7, 10 and 15)."""

from dataclasses import dataclass
from functools import partial

from torch import nn

from sgg_plugins.models.classify import FrequencyBias, LateFrequency, ObjectClassifier
from sgg_plugins.models.features import Extras, FeatureEncoder
from sgg_plugins.models.hlnet.art import ART
from sgg_plugins.models.hlnet.fusion import Fusion
from sgg_plugins.models.hlnet.hmp import EdgeSigns, NodeSigns, Triples, edge_sign_loss, node_sign_loss
from sgg_plugins.models.hlnet.rfp import propagate
from sgg_plugins.models.interface import Objects, Output, RelationModel, Targets, Task
from sgg_plugins.models.layers import Linear, widen
from sgg_plugins.models.losses import classification_losses, cross_entropy


@dataclass(frozen=True)
class HLNetSettings:
    """The defaults are the paper's."""

    width: int = 512
    ffn_width: int = 1024
    mask_channels: int = 32
    art: bool = True
    layers: int = 5  # U
    tau: float = 0.5
    rfp: bool = True
    steps: int = 4  # K
    beta: float = -0.5
    hmp: bool = True
    edge_width: int = 32
    edge_min_iou: float = 0.0
    balance_edges: bool = False
    frequency_bias: bool = True
    label_smoothing: float = 0.0
    extras: Extras = Extras()


class HLNet(RelationModel):
    def __init__(self, task: Task, settings: HLNetSettings) -> None:
        super().__init__()
        self.settings = s = settings
        self.features = FeatureEncoder(task, s.width, s.mask_channels, s.extras)
        self.node_signs = NodeSigns(s.width, task.num_objects) if s.hmp else None
        self.art = ART(s.width, s.ffn_width, s.layers, s.tau, adaptive=s.art)
        self.object_classifier = ObjectClassifier(task, s.width)
        self.fuse_nodes, self.fuse_pair = Fusion(s.width, s.width, s.width), Fusion(s.width, s.width, s.width)
        self.pair_classifier = nn.Sequential(
            Linear(s.width, s.width), nn.ReLU(), nn.Dropout(s.extras.dropout), Linear(s.width, task.num_predicates)
        )
        self.edge_signs = EdgeSigns(task, s.width, s.edge_width) if s.hmp and s.rfp else None
        self.freq_bias = FrequencyBias(task) if s.frequency_bias else None
        self.late_frequency = LateFrequency(task, s.extras.late_frequency) if s.extras.late_frequency else None

    def forward(self, objects: Objects, targets: Targets | None = None) -> Output:
        graph, s, losses = objects.graph, self.settings, {}
        features = self.features(objects)

        node_signs = None
        if self.node_signs is not None:
            logits = self.node_signs(features.pairs, objects.class_probs, graph)
            node_signs = logits.tanh()
            if targets is not None:
                losses["loss_node_sign"] = node_sign_loss(logits, graph, targets)
        nodes, coefficients = self.art(features.nodes, features.pairs, graph, node_signs)
        object_logits = self.object_classifier(nodes, objects)

        relations = self.fuse_pair(self.fuse_nodes(nodes, nodes, graph.subject, graph.object), features.pairs)
        pair_logits = widen(self.pair_classifier(relations))

        edge_signs = None
        if self.edge_signs is not None:
            triples = Triples.of(graph, objects.boxes, s.edge_min_iou)
            logits = self.edge_signs(nodes, features, objects, triples)
            edge_signs = triples.spread(logits.tanh(), graph)
            if targets is not None:
                losses["loss_edge_sign"] = edge_sign_loss(logits, triples, graph, targets, s.balance_edges)
        if s.rfp:
            pair_logits = propagate(pair_logits, coefficients, graph, s.steps, s.beta, edge_signs)
        if self.freq_bias is not None:
            pair_logits = pair_logits + self.freq_bias(object_logits, objects, targets)

        if targets is not None:
            criterion = partial(cross_entropy, smoothing=s.label_smoothing)
            losses |= classification_losses(criterion, object_logits, pair_logits, targets, s.extras.foreground_loss)
        elif self.late_frequency is not None:
            pair_logits = self.late_frequency(pair_logits, object_logits, objects)
        return Output(object_logits, pair_logits, losses)
