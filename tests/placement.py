"""A pretended GPU, so that a tensor on the wrong device fails on a machine that has only a CPU.

Everything is computed on the CPU. Tensors that were moved to "cuda", or made from such, say that they are there, and
refuse what CUDA's would refuse. It checks placement and counts waits; it says nothing of kernels, memory or speed.
"""

from collections import Counter
from contextlib import contextmanager, nullcontext
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

GPU = torch.device("cuda", 0)
_MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "expand_as", "view_as", "_pack_padded_sequence", "lstm"}
_WAITS = {
    "item",
    "tolist",
    "cpu",
    "nonzero",
    "unique",
    "unique_consecutive",
    "nms",
    "__bool__",
    "__int__",
    "__float__",
    "__index__",
}


def _there(tensor):
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def _tensors(values):
    """Those among the values, also in lists and tuples. This runs for every call, where pytree would be slow."""
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += _tensors(value)
    return found


def _put(value, there):
    for tensor in _tensors([value]):
        tensor.untyped_storage().on_gpu = there
    return value


class PretendedGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.waits = Counter()  # calls for which Python would wait for the device

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        if name in ("__get__", "__set__"):
            return self._attribute(function, args)
        if name in ("to", "cpu", "cuda"):
            return self._move(name, *args, **kwargs)
        tensors = _tensors([*args, *kwargs.values()])
        there = any(map(_there, tensors))
        if name != "_parse_to" and (device := kwargs.get("device")) is not None:
            return _put(function(*args, **kwargs | {"device": "cpu"}), torch.device(device).type == "cuda")
        if not there:
            return function(*args, **kwargs)
        if name in ("numpy", "__array__"):
            raise TypeError("a tensor on the GPU was given to numpy")
        if name in ("__getitem__", "__setitem__"):  # An index may be on the CPU, and a value is copied across.
            tensors = [args[0]] if _there(args[0]) else tensors
        if name not in _MAY_MIX and any(tensor.ndim and not _there(tensor) for tensor in tensors):
            raise RuntimeError(f"{name} got tensors on both devices")
        self.waits[name] += name in _WAITS
        result = function(*args, **kwargs)
        if name != "copy_":
            _put(result[0] if name == "_pack_padded_sequence" else result, True)
        return result

    def _attribute(self, function, args):
        name, there = function.__self__.__name__, _there(args[0])
        if there and name in ("device", "is_cuda", "is_cpu"):
            return {"device": GPU, "is_cuda": True, "is_cpu": False}[name]
        return _put(function(*args), there) if name == "grad" else function(*args)

    def _move(self, name, tensor, *args, **kwargs):
        if name != "to":
            args, kwargs = (name,), {}
        if args and isinstance(args[0], Tensor):
            there, dtype = _there(args[0]), args[0].dtype
        else:
            device, dtype, *_ = torch._C._nn._parse_to(*args, **{k: v for k, v in kwargs.items() if k != "copy"})
            there = _there(tensor) if device is None else device.type == "cuda"
        self.waits["cpu"] += _there(tensor) and not there
        return _put(tensor.to(dtype or tensor.dtype, copy=there != _there(tensor)), there)


@contextmanager
def pretended_gpu():
    with (
        patch.multiple(torch.cuda, device_count=lambda: 1, device=lambda _: nullcontext(), synchronize=lambda _: None),
        torch.backends.cudnn.flags(enabled=False),
        PretendedGpu() as gpu,
    ):
        yield gpu
