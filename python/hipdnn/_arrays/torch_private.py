"""Every private name of PyTorch that we use, so that a new release is checked in one place.

Each has no public counterpart, or one that costs more host time than a small kernel takes.
Importing this module imports PyTorch.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.autograd import forward_ad, profiler

_C: Any = torch._C

# The allocators of PyTorch's compiled code, which take half the time of `torch.empty_strided`. The
# GPU's uses the current device.
empty_strided_cpu = _C._dynamo.guards._empty_strided_cpu
empty_strided_gpu = _C._dynamo.guards._empty_strided_cuda

# Only GPU builds have these. The public ones take microseconds.
current_device: Any = getattr(_C, "_cuda_getDevice", None)
raw_stream: Any = getattr(_C, "_cuda_getCurrentRawStream", None)

below_autograd = _C._AutoDispatchBelowAutograd
is_any_autocast_enabled = _C._is_any_autocast_enabled
is_zero_tensor = torch.Tensor._is_zerotensor

# `Tensor.as_subclass` makes a view, and `torch.compile` then reads that view's base.
make_subclass = torch.Tensor._make_subclass


def has_autocast_rule(name: str, device_type: str) -> bool:
    key = f"Autocast{device_type.upper()}"
    return bool(_C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", key))


def version(tensor: torch.Tensor) -> int:
    """A count of the changes in place."""
    return int(tensor._version)


def is_forward_mode() -> bool:
    return bool(forward_ad._current_level >= 0)


def is_intercepted() -> bool:
    """Whether a mode, a transform, a tracer or the profiler expects to see each operator."""
    return bool(
        _C._len_torch_dispatch_stack()
        or _C._is_torch_function_mode_enabled()
        or _C._are_functorch_transforms_active()
        or _C._is_tracing()
        or profiler._is_profiler_enabled
        or forward_ad._current_level >= 0
    )
