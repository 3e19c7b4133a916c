"""Small building blocks that several models share."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint


def widen(x: Tensor) -> Tensor:
    """At least float32, for arithmetic that half precision would spoil."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def masked_softmax(logits: Tensor, mask: Tensor) -> Tensor:
    """Softmax over the last axis where `mask` holds. A row with nothing in it gives zeros."""
    logits = widen(logits)
    return logits.masked_fill(~mask, torch.finfo(logits.dtype).min).softmax(-1) * mask


def in_chunks(function: Callable[..., Tensor], *rows: Tensor, size: int, recompute: bool = False) -> Tensor:
    """Apply a row-wise function to `size` rows at a time.

    With `recompute`, the backward pass evaluates each chunk again instead of keeping its intermediate results.
    """
    if len(rows[0]) <= size:
        return function(*rows)
    chunks = zip(*(tensor.split(size) for tensor in rows))
    if recompute and torch.is_grad_enabled():
        return torch.cat([checkpoint(function, *chunk, use_reentrant=False) for chunk in chunks])
    return torch.cat([function(*chunk) for chunk in chunks])
