"""KWGNN put together (Eq. 10 and 11)."""

from torch import nn

from sgg_plugins.models.classify import FrequencyBias, ObjectClassifier
from sgg_plugins.models.features import FeatureEncoder
from sgg_plugins.models.interface import Objects, Output, RelationModel, Targets, Task
from sgg_plugins.models.kwgnn.attention import AttentionBank
from sgg_plugins.models.kwgnn.incidence import Incidence
from sgg_plugins.models.kwgnn.scorers import GraphRCNNScorer, PairScorer, RelMNScorer, VCTreeScorer
from sgg_plugins.models.kwgnn.settings import KWGNNSettings
from sgg_plugins.models.kwgnn.wavelets import PolynomialBank, kumaraswamy, low_pass, pagerank
from sgg_plugins.models.layers import widen


class KWGNN(RelationModel):
    def __init__(self, task: Task, settings: KWGNNSettings) -> None:
        super().__init__()
        self.settings = s = settings
        self.features = FeatureEncoder(task, s.hidden_dim)
        self.roles = nn.Linear(
            s.hidden_dim, 2 * s.hidden_dim, bias=False
        )  # The graph is undirected, so direction is a feature.
        self.scorer = _scorer(task, s)
        self.phi1 = _layers(s.hidden_dim, 3)
        self.bank = _bank(s)  # includes the first linear layer of φ₂
        self.phi2 = nn.Sequential(nn.ReLU(), *_layers(s.hidden_dim, 2))
        self.object_classifier = ObjectClassifier(task, s.hidden_dim)
        self.pair_classifier = nn.Sequential(
            nn.Dropout(task.extras.dropout), nn.Linear(s.hidden_dim, task.num_predicates)
        )
        self.freq_bias = FrequencyBias(task) if s.frequency_bias and task.use_bias else None

    def forward(self, objects: Objects, targets: Targets | None = None) -> Output:
        graph, losses = objects.graph, {}
        features = self.features(objects)
        subject, object_ = graph.ends(*self.roles(features.nodes).chunk(2, 1))
        pairs = features.pairs + subject + object_

        relatedness = self.scorer(features.nodes.detach(), pairs.detach(), objects)
        incidence = Incidence(graph, self.scorer.weights(relatedness, graph))
        nodes, pairs = self.bank(self.phi1(features.nodes), self.phi1(pairs), incidence)

        object_logits = self.object_classifier(self.phi2(nodes), objects)
        pair_logits = widen(self.pair_classifier(self.phi2(pairs)))
        if self.freq_bias is not None:
            pair_logits = pair_logits + self.freq_bias(object_logits, objects, targets)

        if targets is not None:
            losses["loss_pair_score"] = self.scorer.loss(relatedness, graph, targets)
        return Output(object_logits, pair_logits, losses)


def _layers(width: int, count: int) -> nn.Sequential:
    """Linear layers with ReLU, started so that six of them in a row keep the signal's size."""
    layers = nn.Sequential()
    for _ in range(count):
        layer = nn.Linear(width, width)
        nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
        layers.extend(nn.Sequential(layer, nn.ReLU()))
    return layers


def _bank(s: KWGNNSettings) -> nn.Module:
    if s.filter == "gat":
        return AttentionBank(s.hidden_dim, s.num_filters)
    if s.filter == "gpr":
        return PolynomialBank(s.hidden_dim, pagerank(s.num_filters), trainable=True)
    return PolynomialBank(s.hidden_dim, {"kumaraswamy": kumaraswamy, "gnn": low_pass}[s.filter](s.num_filters))


def _scorer(task: Task, s: KWGNNSettings) -> PairScorer:
    if s.graph == "graph_rcnn":
        return GraphRCNNScorer(task.num_objects, s.top_k)
    return {"vctree": VCTreeScorer, "relmn": RelMNScorer}[s.graph](s.hidden_dim)
