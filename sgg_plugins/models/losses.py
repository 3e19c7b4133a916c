"""Losses in float32 or better. Each is 0, with a gradient of 0, when there is nothing to average."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from sgg_plugins.models.interface import Targets
from sgg_plugins.models.layers import widen

Criterion = Callable[[Tensor, Tensor], Tensor]


def cross_entropy(logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
    return F.cross_entropy(widen(logits), labels, reduction="sum", label_smoothing=smoothing) / max(len(labels), 1)


def focal_loss(logits: Tensor, labels: Tensor, alpha: float, gamma: float) -> Tensor:
    """KWGNN's Eq. 11: the mean of -α (1 - p)^γ log p, where p is the softmax probability of the true class."""
    surprise = F.cross_entropy(widen(logits), labels, reduction="none")
    miss = (-torch.expm1(-surprise)).clamp(min=1e-12)  # For γ < 1 the power has no finite slope at 0.
    return alpha * (miss**gamma * surprise).sum() / max(len(labels), 1)


def binary_loss(logits: Tensor, positive: Tensor, labelled: Tensor, balanced: bool = False) -> Tensor:
    """Mean binary cross-entropy over the labelled entries. `balanced` gives both classes the same total weight."""
    logits = widen(logits)
    weight = labelled.to(logits.dtype)
    if balanced:
        counts = torch.where(positive, (labelled & positive).sum(), (labelled & ~positive).sum())
        weight = weight / counts.clamp(min=1)
    total = F.binary_cross_entropy_with_logits(logits, positive.to(logits.dtype), weight, reduction="sum")
    return total / weight.sum().clamp(min=1)


def classification_losses(
    criterion: Criterion, object_logits: Tensor, pair_logits: Tensor, targets: Targets, foreground: float = 0.0
) -> dict[str, Tensor]:
    """The object and predicate losses, under the names by which they replace the host's own."""
    sampled = pair_logits.index_select(0, targets.pairs)
    losses = {
        "loss_refine_obj": criterion(object_logits, targets.labels),
        "loss_rel": criterion(sampled, targets.predicates),
    }
    if foreground:
        # Most rows are background and say nothing of which predicate fits. Label -1 leaves them out.
        total = F.cross_entropy(widen(sampled[:, 1:]), targets.predicates - 1, ignore_index=-1, reduction="sum")
        losses["loss_foreground"] = foreground * total / (targets.predicates > 0).sum().clamp(min=1)
    return losses
