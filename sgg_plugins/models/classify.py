"""The object classifier and the frequency table, which every model applies in the same way."""

import torch
from torch import Tensor, nn

from sgg_plugins.models.interface import Objects, Targets, Task, best_foreground
from sgg_plugins.models.layers import Linear, widen


def given_logits(class_probs: Tensor) -> Tensor:
    """The input distribution as logits; a one-hot one stays exactly one-hot under softmax."""
    return class_probs.log().clamp(min=-1000)


class ObjectClassifier(nn.Module):
    """[O, D] to logits [O, K]. In PredCls it has no parameters and repeats the given labels."""

    def __init__(self, task: Task, width: int) -> None:
        super().__init__()
        self.linear = None if task.labels_given else Linear(width, task.num_objects)

    def forward(self, nodes: Tensor, objects: Objects) -> Tensor:
        return given_logits(objects.class_probs) if self.linear is None else widen(self.linear(nodes))


def _look_up(table: Tensor, object_logits: Tensor, objects: Objects, targets: Targets | None) -> Tensor:
    """Each pair's row of a [K, K, ...] table: by the reported labels in testing, by the true ones in training."""
    if targets is None:
        labels = objects.decode(object_logits.detach())
    else:
        labels = torch.where(targets.labels > 0, targets.labels, best_foreground(object_logits))
    subject, object_ = objects.graph.ends(labels, labels)
    return table.flatten(0, 1).index_select(0, subject * len(table) + object_)


class FrequencyBias(nn.Module):
    """f_ij: the training set's log P(predicate | classes of i and j), [M, C]."""

    def __init__(self, task: Task, trainable: bool = True) -> None:
        super().__init__()
        self.table = nn.Parameter(task.log_frequencies.clone(), requires_grad=trainable)

    def forward(self, object_logits: Tensor, objects: Objects, targets: Targets | None) -> Tensor:
        return _look_up(self.table, object_logits, objects, targets)


class LateFrequency(nn.Module):
    """Mixes the training counts into tested predicate probabilities. Neither paper does this.

    On a small data set a table that is used in training holds the very labels being learned, so the model comes to
    trust it too much. Mixed in afterwards, it still recalls rare triplets. A pair of classes with n training triplets
    gives the counts the weight `share` × n / (n + 10). The probability of being related stays as it is.
    """

    counts: Tensor

    def __init__(self, task: Task, share: float) -> None:
        super().__init__()
        self.share = share
        self.register_buffer("counts", task.counts[..., 1:].to(task.log_frequencies))

    def forward(self, pair_logits: Tensor, object_logits: Tensor, objects: Objects) -> Tensor:
        counts, log_p = _look_up(self.counts, object_logits, objects, None), pair_logits.log_softmax(1)
        weights = self.share * counts / (counts.sum(1, keepdim=True) + 10)
        from_model = log_p[:, 1:] + torch.log1p(-weights.sum(1, keepdim=True))
        from_counts = log_p[:, 1:].logsumexp(1, keepdim=True) + weights.log()
        return torch.cat([log_p[:, :1], torch.logaddexp(from_model, from_counts)], 1)
