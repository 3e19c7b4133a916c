"""Small building blocks that several models share."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint


def widen(x: Tensor) -> Tensor:
    """At least float32, for arithmetic that half precision would spoil."""
    return x if x.dtype in (torch.float32, torch.float64) else x.float()


def full_precision(x: Tensor) -> torch.autocast:
    """A block in which mixed precision leaves products on the device of `x` as wide as their operands."""
    return torch.autocast(x.device.type, enabled=False)


def masked_softmax(logits: Tensor, mask: Tensor) -> Tensor:
    """Softmax over the last axis where `mask` holds. A row with nothing in it gives zeros."""
    logits = widen(logits)
    return logits.masked_fill(~mask, torch.finfo(logits.dtype).min).softmax(-1) * mask


def in_chunks(function: Callable[..., Tensor], *rows: Tensor, size: int, recompute: bool = False) -> Tensor:
    """Apply a row-wise function to `size` rows at a time.

    With `recompute`, the backward pass evaluates each chunk again instead of keeping its intermediate results.
    """
    if recompute and torch.is_grad_enabled():
        function = partial(checkpoint, function, use_reentrant=False)
    if len(rows[0]) <= size:
        return function(*rows)
    chunks = zip(*(tensor.split(size) for tensor in rows))
    if torch.is_grad_enabled():
        return torch.cat([function(*chunk) for chunk in chunks])
    # Without gradients nothing of a chunk has to stay, so the next one reuses its memory.
    first = function(*next(chunks))
    result = first.new_empty(len(rows[0]), *first.shape[1:])
    result[:size] = first
    for part, chunk in zip(result.split(size)[1:], chunks):
        part.copy_(function(*chunk))
    return result
