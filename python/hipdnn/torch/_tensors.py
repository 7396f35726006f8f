"""PyTorch's conventions for types, layouts, sizes and global settings."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

import torch
from torch import Tensor

from .._errors import InvalidGraphError, UnsupportedGraphError
from .._functional.builder import PlanOptions
from .._functional.shortcuts import with_shortcuts
from ..ops.shapes import dense_strides

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

INTEGERS = int, torch.SymInt  # A symbolic one is left to vary.
CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def require_dense(dtype: torch.dtype | None = None, /, **tensors: Any) -> None:
    """Refuses a tensor with no strides, or not of input's `dtype` if that is given."""
    for name, tensor in tensors.items():
        if tensor is not None and isinstance(tensor, Tensor):
            if tensor.layout is not torch.strided or tensor.is_nested:
                kind = "nested" if tensor.is_nested else tensor.layout
                raise UnsupportedGraphError(f"{name} is {kind}, but must be a dense tensor")
            if dtype is not None and tensor.dtype is not dtype:
                raise InvalidGraphError(f"{name} is {tensor.dtype}, but input is {dtype}")


def accumulator_dtype(*tensors: Tensor | None) -> torch.dtype:
    """The type of the statistics of a call on these."""
    double = any(each is not None and each.dtype == torch.float64 for each in tensors)
    return torch.float64 if double else torch.float32


def plan_options() -> PlanOptions:
    """Read when an operation runs, so that compiled code follows PyTorch's settings too."""
    return {
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "threads": torch.get_num_threads(),
    }


def empty_like(like: Tensor, dim: Sequence[int] | None = None, dtype: Any = None) -> Tensor:
    """A tensor laid out as the one-call functions lay out a result that follows `like`."""
    dim = like.shape if dim is None else dim
    return like.new_empty_strided(dim, dense_strides(dim, like.shape, like.stride()), dtype=dtype)


def is_channels_last(tensor: Tensor) -> bool:
    """Whether PyTorch would give a result that follows this tensor that memory format."""
    stride = tensor.stride()
    if len(stride) in CHANNELS_LAST and 0 < stride[1] <= stride[-1]:
        # Under torch.compile, only a branch turns a symbolic comparison into a bool.
        return True if stride[1] < stride[2] * tensor.shape[2] else False  # noqa: SIM210
    return False


def in_format_of(like: Tensor, tensor: Tensor) -> Tensor:
    """`tensor`, copied if it has gaps, repeats or another memory format than `like`."""
    if is_channels_last(like):
        return tensor.contiguous(memory_format=CHANNELS_LAST[like.dim()])
    return tensor.contiguous()


def with_real_rows(gradient: Tensor) -> Tensor:
    """A gradient that the fast kernels can read. That of `y.sum()`, for one, has strides of 0."""
    stride = gradient.stride()
    return gradient.contiguous() if stride[-1] != 1 or 0 in stride else gradient


def over_axes(
    axes: int, function: Callable[Concatenate[int, _Arguments], _Result]
) -> Callable[_Arguments, _Result]:
    """PyTorch's function for this many spatial axes, such as `conv2d` from 2 and `_conv`."""

    def bound(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        return function(axes, *arguments, **keywords)

    bound.__name__ = bound.__qualname__ = name = f"{function.__name__[1:]}{axes}d"
    bound.__module__, bound.__doc__ = function.__module__, f"`torch.nn.functional.{name}`."
    vars(bound)["__signature__"] = inspect.signature(functools.partial(function, axes))
    return with_shortcuts(bound)


def with_batch(input: Tensor, axes: int) -> Tensor:
    """[N, C, ...] for an input with `axes` spatial axes, which may lack N."""
    batched = input.unsqueeze(0) if input.dim() == axes + 1 else input
    dims = batched.shape
    if len(dims) != axes + 2 or (0 in dims and 0 in dims[1:]):
        raise InvalidGraphError(
            f"input has dims {list(input.shape)}, but must be [N, C, ...] or [C, ...] with "
            f"{axes} spatial axes, and only N may be 0"
        )
    return batched


def per_axis(name: str, sizes: Any, axes: int) -> tuple[int, ...]:
    if type(sizes) is int:
        return (sizes,) * axes
    listed = sizes if isinstance(sizes, (tuple, list)) else (sizes,)
    try:
        integers = tuple(n if isinstance(n, INTEGERS) else operator.index(n) for n in listed)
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
