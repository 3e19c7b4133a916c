"""The object classifier and the frequency table, which every model applies in the same way."""

import torch
from torch import Tensor, nn

from sgg_plugins.models.interface import Objects, Targets, Task, best_foreground
from sgg_plugins.models.layers import widen


def given_logits(class_probs: Tensor) -> Tensor:
    """The input distribution as logits; a one-hot one stays exactly one-hot under softmax."""
    return class_probs.log().clamp(min=-1000)


class ObjectClassifier(nn.Module):
    """[O, D] to logits [O, K]. If the labels are given, it has no parameters and repeats them.

    With EXTRAS.OBJECT_CORRECTION c the logits are those given plus c × W x, where W starts at 0. The model then
    begins as good as the classifier that feeds it, and learns only what the context adds.
    """

    def __init__(self, task: Task, width: int) -> None:
        super().__init__()
        self.linear = None if task.labels_given else nn.Linear(width, task.num_objects)
        self.correction = task.extras.object_correction
        self.dropout = nn.Dropout(task.extras.dropout)
        if self.linear is not None and self.correction:
            nn.init.zeros_(self.linear.weight)
            nn.init.zeros_(self.linear.bias)

    def forward(self, nodes: Tensor, objects: Objects) -> Tensor:
        if self.linear is None:
            return given_logits(objects.class_probs)
        if self.correction:
            return given_logits(objects.class_probs) + self.correction * widen(self.linear(self.dropout(nodes)))
        return widen(self.linear(nodes))


class LabelFeatures(nn.Module):
    """W × the word vector of each object's label, [O, width], for the pairs to build on.

    Recall counts a predicate only where both labels are right, so it pays to choose it as if they were.
    """

    def __init__(self, task: Task, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(task.word_vectors.shape[1], width)

    def forward(self, word_vectors: Tensor, object_logits: Tensor, objects: Objects, targets: Targets | None) -> Tensor:
        return self.linear(word_vectors[chosen_labels(object_logits, objects, targets)])


def label_features(task: Task, width: int) -> LabelFeatures | None:
    """They belong to EXTRAS.OBJECT_CORRECTION, under which a model's own features need not tell the label."""
    return LabelFeatures(task, width) if task.extras.object_correction and not task.labels_given else None


def chosen_labels(object_logits: Tensor, objects: Objects, targets: Targets | None) -> Tensor:
    """[O]: the reported labels in testing, the true ones in training."""
    if targets is None:
        return objects.decode(object_logits)
    return torch.where(targets.labels > 0, targets.labels, best_foreground(object_logits))


def pair_labels(object_logits: Tensor, objects: Objects, targets: Targets | None) -> tuple[Tensor, Tensor]:
    """The `chosen_labels` of each pair's subject and object, both [M]."""
    labels = chosen_labels(object_logits, objects, targets)
    return objects.graph.ends(labels, labels)


class FrequencyBias(nn.Module):
    """f_ij [M, P]: a trained table that starts as the training set's log P(predicate | classes of i and j)."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.table = nn.Parameter(task.log_frequencies.clone())

    def forward(self, object_logits: Tensor, objects: Objects, targets: Targets | None) -> Tensor:
        subject, object_ = pair_labels(object_logits, objects, targets)
        return self.table.flatten(0, 1).index_select(0, subject * len(self.table) + object_)
