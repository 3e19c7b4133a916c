"""HL-Net put together (Eq. 6, 7, 10 and 15)."""

from torch import nn

from sgg_plugins.models.classify import FrequencyBias, ObjectClassifier
from sgg_plugins.models.features import FeatureEncoder
from sgg_plugins.models.hlnet.art import ART
from sgg_plugins.models.hlnet.fusion import Fusion
from sgg_plugins.models.hlnet.hmp import EdgeSigns, NodeSigns, Triples, edge_sign_loss, node_sign_loss
from sgg_plugins.models.hlnet.rfp import propagate
from sgg_plugins.models.hlnet.settings import HLNetSettings
from sgg_plugins.models.interface import Objects, Output, RelationModel, Targets, Task
from sgg_plugins.models.layers import widen


class HLNet(RelationModel):
    def __init__(self, task: Task, settings: HLNetSettings) -> None:
        super().__init__()
        self.settings = s = settings
        self.features = FeatureEncoder(task, s.hidden_dim)
        self.node_signs = NodeSigns(s.hidden_dim, task.num_objects) if s.hmp.enabled else None
        self.art = ART(s.hidden_dim, s.art.ffn_dim, s.art.num_layers, s.art.tau, adaptive=s.art.enabled)
        self.object_classifier = ObjectClassifier(task, s.hidden_dim)
        self.fuse_nodes, self.fuse_pair = (
            Fusion(s.hidden_dim, s.hidden_dim, s.hidden_dim),
            Fusion(s.hidden_dim, s.hidden_dim, s.hidden_dim),
        )
        self.pair_classifier = nn.Sequential(
            nn.Linear(s.hidden_dim, s.hidden_dim),
            nn.ReLU(),
            nn.Dropout(task.extras.dropout),
            nn.Linear(s.hidden_dim, task.num_predicates),
        )
        self.edge_signs = EdgeSigns(task, s.hidden_dim, s.hmp.edge_dim) if s.hmp.enabled and s.rfp.enabled else None
        self.freq_bias = FrequencyBias(task) if s.frequency_bias and task.use_bias else None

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
            triples = Triples.of(graph, objects.boxes, s.hmp.edge_min_iou)
            logits = self.edge_signs(nodes, features, objects, triples)
            edge_signs = triples.spread(logits.tanh(), graph)
            if targets is not None:
                losses["loss_edge_sign"] = edge_sign_loss(logits, triples, graph, targets, s.hmp.balance_edges)
        if s.rfp.enabled:
            pair_logits = propagate(pair_logits, coefficients, graph, s.rfp.num_steps, s.rfp.beta, edge_signs)
        if self.freq_bias is not None:
            pair_logits = pair_logits + self.freq_bias(object_logits, objects, targets)
        return Output(object_logits, pair_logits, losses)
