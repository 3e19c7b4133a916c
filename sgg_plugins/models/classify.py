"""The object classifier and the frequency table, which every model applies in the same way."""

import torch
from torch import Tensor, nn

from sgg_plugins.models.interface import Objects, Targets, Task, best_foreground
from sgg_plugins.models.layers import widen


def given_logits(class_probs: Tensor) -> Tensor:
    """The input distribution as logits; a one-hot one stays exactly one-hot under softmax."""
    return class_probs.log().clamp(min=-1000)


class ObjectClassifier(nn.Module):
    """[O, D] to logits [O, K]. In PredCls it has no parameters and repeats the given labels."""

    def __init__(self, task: Task, width: int) -> None:
        super().__init__()
        self.linear = None if task.labels_given else nn.Linear(width, task.num_objects)

    def forward(self, nodes: Tensor, objects: Objects) -> Tensor:
        return given_logits(objects.class_probs) if self.linear is None else widen(self.linear(nodes))


def pair_labels(object_logits: Tensor, objects: Objects, targets: Targets | None) -> tuple[Tensor, Tensor]:
    """The classes of each pair's subject and object, both [M]: as reported in testing, the true ones in training."""
    if targets is None:
        labels = objects.decode(object_logits)
    else:
        labels = torch.where(targets.labels > 0, targets.labels, best_foreground(object_logits))
    return objects.graph.ends(labels, labels)


class FrequencyBias(nn.Module):
    """f_ij [M, P]: a trained table that starts as the training set's log P(predicate | classes of i and j)."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.table = nn.Parameter(task.log_frequencies.clone())

    def forward(self, object_logits: Tensor, objects: Objects, targets: Targets | None) -> Tensor:
        subject, object_ = pair_labels(object_logits, objects, targets)
        return self.table.flatten(0, 1).index_select(0, subject * len(self.table) + object_)
