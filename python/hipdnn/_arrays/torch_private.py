"""Every private name of PyTorch that we use, so that a new release is checked in one place.

Each has no public counterpart, or one that costs more host time than a small kernel takes.
Importing this module imports PyTorch.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch._subclasses.functional_tensor import FunctionalTensorMode as FunctionalTensorMode
from torch.autograd import forward_ad, profiler

from .huge_pages import LEAST_HUGE_BYTES, with_huge_pages

_C: Any = torch._C
_FRAMES = _C._dynamo.eval_frame
_SKIP_FRAMES = _FRAMES._FrameExecStrategy(_FRAMES._FrameAction.SKIP, _FRAMES._FrameAction.SKIP)

# The allocators of PyTorch's compiled code, which take half the time of `torch.empty_strided`. The
# GPU's uses the current device.
empty_on_small_pages = _C._dynamo.guards._empty_strided_cpu
empty_strided_gpu = _C._dynamo.guards._empty_strided_cuda

# Only GPU builds have these. The public ones take microseconds.
current_device: Any = getattr(_C, "_cuda_getDevice", None)
raw_stream: Any = getattr(_C, "_cuda_getCurrentRawStream", None)

below_autograd = _C._AutoDispatchBelowAutograd
is_any_autocast_enabled = _C._is_any_autocast_enabled
is_zero_tensor = torch.Tensor._is_zerotensor
has_function_mode = _C._is_torch_function_mode_enabled
is_transformed = _C._are_functorch_transforms_active
remove_registrations = torch.library.Library._destroy
safe_softmax = torch._safe_softmax

OPENMP_LIBRARY = os.fsencode(_C.__file__) if torch.backends.openmp.is_available() else None
TRACED_TYPES = frozenset({FakeTensor, FunctionalTensor})

# The operators behind the inference fast path of `torch.nn`, and the method of `CausalBias` that
# stands in for `scaled_dot_product_attention`.
MULTI_HEAD_ATTENTION = "_native_multi_head_attention"
ENCODER_LAYER = "_transformer_encoder_layer_fwd"
CAUSAL_BIAS_ATTENTION = "_dispatch"

# `Tensor.as_subclass` makes a view, and `torch.compile` then reads that view's base.
make_subclass = torch.Tensor._make_subclass


def empty_strided_cpu(dim: Sequence[int], stride: Sequence[int], dtype: Any) -> Any:
    return with_huge_pages(empty_on_small_pages(dim, stride, dtype))


def cpu_allocator(size: int) -> Any:
    """`empty_strided_cpu`, or a quicker equal for a tensor of this many bytes."""
    return empty_strided_cpu if size >= LEAST_HUGE_BYTES else empty_on_small_pages


def has_autocast_rule(name: str, device_type: str) -> bool:
    key = f"Autocast{device_type.upper()}"
    return bool(_C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", key))


def jagged_attention() -> tuple[Any, str]:
    """The module and the name of `scaled_dot_product_attention` for jagged tensors."""
    from torch.nested._internal import ops

    return ops, "jagged_scaled_dot_product_attention"


def nested_lengths(nested: torch.Tensor) -> torch.Tensor:
    """Of a strided nested tensor's sequences, on the CPU."""
    return nested._nested_tensor_size()[:, 0]


def nested_like(nested: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """A view of `values` with the layout of a strided nested tensor."""
    layout = nested._nested_tensor_strides(), nested._nested_tensor_storage_offsets()
    return torch._nested_view_from_buffer(values.flatten(), nested._nested_tensor_size(), *layout)


def hide_from_dynamo(function: Callable[..., Any]) -> None:
    """As `torch.compiler.disable`, with no wrapper to run at each call."""
    _FRAMES.set_code_exec_strategy(function.__code__, _SKIP_FRAMES)


def tensors_to_save(ctx: Any) -> Sequence[torch.Tensor | None]:
    """What an autograd function's `forward` has passed to `save_for_backward`."""
    return ctx.to_save or ()


def call_backward_directly(function: Any) -> None:
    """Spares an autograd function's nodes the Python that chooses between `backward` and `vjp`."""
    function._backward_cls.apply = function.backward


def version(tensor: torch.Tensor) -> int:
    """A count of the changes in place."""
    return int(tensor._version)


def is_forward_mode() -> bool:
    return bool(forward_ad._current_level >= 0)


def is_intercepted() -> bool:
    """Whether a mode, a transform, a tracer or the profiler expects to see each operator."""
    return bool(
        _C._len_torch_dispatch_stack()
        or is_transformed()
        or _C._is_tracing()
        or has_function_mode()
        or profiler._is_profiler_enabled
        or forward_ad._current_level >= 0
    )


def tensor_guard(tensors: Sequence[torch.Tensor]) -> Callable[..., bool]:
    """A test, as `torch.compile` makes it, that as many tensors, no two the same, are like these.

    It compares their classes, dtypes, devices, dims, strides, `requires_grad` and dispatch keys,
    this thread's included. It aborts the process on a nested tensor.
    """
    guard = _C._dynamo.guards.TensorGuards
    check: Callable[..., bool] = guard(
        *tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
    ).check
    return check


def settings_guard(tensors: Sequence[torch.Tensor]) -> Callable[[], bool]:
    """A test that the global settings for a call on these tensors are still as they are now.

    It compares grad mode, autocast, determinism, TF32, threads and the current GPU. It fails under
    the profiler and in forward mode. Neither guard sees a function mode.
    """
    common_hold = _C._dynamo.guards.GlobalStateGuard().check
    on_gpu = tensors[0].is_cuda
    has_float32 = on_gpu and any(each.dtype is torch.float32 for each in tensors)
    precision_of, is_deterministic = _C._get_fp32_precision_getter, _C._get_cudnn_deterministic
    determinism, precision = is_deterministic(), precision_of("cuda", "conv")
    index = on_gpu and current_device()

    def hold() -> Any:
        return (
            common_hold()
            and not profiler._is_profiler_enabled
            and forward_ad._current_level < 0
            and (not on_gpu or current_device() == index)
            and is_deterministic() is determinism
            and (not has_float32 or precision_of("cuda", "conv") == precision)
        )

    return hold
