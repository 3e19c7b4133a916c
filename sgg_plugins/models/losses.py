"""Parts of losses, in float32 or better. Each is 0, with a gradient of 0, when there is nothing to average."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from sgg_plugins.models.interface import Targets
from sgg_plugins.models.layers import widen


def average(total: Tensor, count: Tensor | int) -> Tensor:
    """total / count. The result remembers `count`, so that several processes can form the mean of their whole batch."""
    mean = total / (count.clamp(min=1) if isinstance(count, Tensor) else max(count, 1))
    mean.count = count  # type: ignore[attr-defined]
    return mean


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return average(F.cross_entropy(widen(logits), labels, reduction="sum"), len(labels))


def binary_loss(logits: Tensor, positive: Tensor, labelled: Tensor, balanced: bool = False) -> Tensor:
    """Mean binary cross-entropy over the labelled entries. `balanced` gives both classes the same total weight."""
    logits = widen(logits)
    weight = labelled.to(logits.dtype)
    if balanced:
        counts = torch.where(positive, (labelled & positive).sum(), (labelled & ~positive).sum())
        weight = weight / counts.clamp(min=1)
    total = F.binary_cross_entropy_with_logits(logits, positive.to(logits.dtype), weight, reduction="sum")
    return average(total, weight.sum())


def classification_losses(
    loss: Callable[[Tensor, Tensor], Tensor], object_logits: Tensor, pair_logits: Tensor, targets: Targets
) -> dict[str, Tensor]:
    """For a model that insists on its own object and predicate loss: under these names they replace the criterion's."""
    return {
        "loss_refine_obj": loss(object_logits, targets.labels),
        "loss_rel": loss(pair_logits.index_select(0, targets.pairs), targets.predicates),
    }
