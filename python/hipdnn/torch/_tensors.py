"""PyTorch's conventions for types, layouts and sizes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._arrays import Layout
from .._errors import InvalidGraphError
from .._functional.builder import PlanOptions
from ..ops import DataType

Sizes = int | Sequence[int]

_INTEGERS = int, torch.SymInt  # A symbolic one is left to vary.
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}

# The operations that autocast runs in float32, of those that we have. The list varies by release.
_AUTOCAST_TO_FLOAT32 = frozenset(
    (name, device)
    for name in ("layer_norm", "rms_norm", "avg_pool3d", "max_pool3d")
    for device in ("cpu", "cuda")
    if torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", f"Autocast{device.upper()}")
)


def autocast_down(*tensors: Any) -> Sequence[Any]:
    """The arguments of a product, in autocast's type if it is on. Any but the first may be None."""
    if not torch._C._is_any_autocast_enabled() or not _is_autocast(tensors[0]):
        return tensors
    return _cast(tensors, torch.get_autocast_dtype(tensors[0].device.type))


def autocast_up(name: str, *tensors: Any) -> Sequence[Any]:
    """The arguments in float32, if autocast is on and does that for PyTorch's `name`."""
    if not torch._C._is_any_autocast_enabled() or not _is_autocast(tensors[0]):
        return tensors
    widens = (name, tensors[0].device.type) in _AUTOCAST_TO_FLOAT32
    return _cast(tensors, torch.float32) if widens else tensors


def _is_autocast(tensor: Tensor) -> bool:
    return bool(not tensor.is_meta and torch.is_autocast_enabled(tensor.device.type))


def _cast(tensors: Sequence[Any], dtype: torch.dtype) -> list[Any]:
    eligible = torch.float32, torch.float16, torch.bfloat16
    return [t.to(dtype) if t is not None and t.dtype in eligible else t for t in tensors]


def require_type_of_input(input: Tensor, **others: Tensor | None) -> None:
    for name, other in others.items():
        if other is not None and other.dtype != input.dtype:
            raise InvalidGraphError(f"{name} is {other.dtype}, but input is {input.dtype}")


def sum_dtype(*tensors: Tensor | None) -> torch.dtype:
    """The type of the statistics of a call on these."""
    double = any(each is not None and each.dtype == torch.float64 for each in tensors)
    return torch.float64 if double else torch.float32


def plan_options() -> PlanOptions:
    """Read when an operation runs, so that compiled code follows PyTorch's flag too."""
    return {"deterministic": torch.are_deterministic_algorithms_enabled()}


def empty_like(like: Tensor, dim: Sequence[int] | None = None, dtype: Any = None) -> Tensor:
    """A tensor laid out as the one-call functions lay out a result that follows `like`."""
    layout = Layout(DataType.NOT_SET, like.shape, like.stride(), "")
    dense = layout.dense(layout.dim if dim is None else tuple(dim))
    return like.new_empty_strided(dense.dim, dense.stride, dtype=dtype)


def memory_format(*tensors: Tensor) -> torch.memory_format:
    """Channels last if any of them is, as PyTorch chooses for a result."""
    for tensor in tensors:
        stride = tensor.stride()
        if (
            len(stride) in _CHANNELS_LAST
            and 0 < stride[1] <= stride[-1]
            and stride[1] < stride[2] * tensor.shape[2]
        ):
            return _CHANNELS_LAST[len(stride)]
    return torch.contiguous_format


def in_format_of(like: Tensor, tensor: Tensor) -> Tensor:
    """`tensor`, copied if it has gaps, repeats or another memory format than `like`."""
    return tensor.contiguous(memory_format=memory_format(like))


def with_real_rows(gradient: Tensor) -> Tensor:
    """A gradient that the fast kernels can read. That of `y.sum()`, for one, has strides of 0."""
    stride = gradient.stride()
    return gradient.contiguous() if stride[-1] != 1 or 0 in stride else gradient


def with_batch(input: Tensor, axes: int) -> Tensor:
    """[N, C, ...] for an input with `axes` spatial axes, which may lack N."""
    batched = input.unsqueeze(0) if input.dim() == axes + 1 else input
    if batched.dim() != axes + 2 or 0 in batched.shape[1:]:
        raise InvalidGraphError(
            f"input has dims {list(input.shape)}, but must be [N, C, ...] or [C, ...] with "
            f"{axes} spatial axes, and only N may be 0"
        )
    return batched


def per_axis(name: str, sizes: Any, axes: int) -> tuple[int, ...]:
    if isinstance(sizes, int):
        return (sizes,) * axes
    listed = sizes if isinstance(sizes, (tuple, list)) else (sizes,)
    try:
        integers = tuple(n if isinstance(n, _INTEGERS) else operator.index(n) for n in listed)
    except TypeError:
        integers = ()
    if len(integers) not in (1, axes):
        raise InvalidGraphError(
            f"{name} must be an integer, or one for each of the {axes} spatial axes, not {sizes!r}"
        )
    return integers * (axes // len(integers))


def padded(tensor: Tensor, before: Sequence[int], after: Sequence[int]) -> Tensor:
    """`tensor` with zeros around its last axes."""
    pairs = list(zip(before, after, strict=True))
    return torch.nn.functional.pad(tensor, [size for pair in reversed(pairs) for size in pair])
