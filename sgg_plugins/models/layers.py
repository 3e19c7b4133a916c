"""Small building blocks that several models share."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

_LARGE_WEIGHT = 1 << 20


def widen(x: Tensor) -> Tensor:
    """At least float32, for arithmetic that half precision would spoil."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, with large float32 products on the CPU sent through oneDNN's convolution.

    That is up to three times as fast as the BLAS route on AMD processors. The larger operand plays the
    channels-last image, so that only the smaller one is repacked.
    """
    large = x.ndim == 2 and len(x) > 1 and weight.numel() >= _LARGE_WEIGHT
    if not (large and x.is_cpu and x.dtype == torch.float32) or torch.is_autocast_enabled("cpu"):
        return F.linear(x, weight, bias)
    y = _convolved(x, weight) if len(x) > len(weight) else _convolved(weight, x).T.contiguous()
    return y if bias is None else y + bias


def _convolved(image: Tensor, kernel: Tensor) -> Tensor:
    """image @ kernelᵀ. Dilating a 1×1 kernel changes nothing, but makes PyTorch choose oneDNN on one thread too."""
    product = F.conv2d(image[None, :, None].permute(0, 3, 1, 2), kernel[:, :, None, None], dilation=(1, 2))
    return product.permute(0, 2, 3, 1).flatten(0, 2)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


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
