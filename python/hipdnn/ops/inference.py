"""Fills in what the caller left unset of a tensor. Each function passes over an absent one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .enums import DataType
from .shapes import packed_strides as packed_strides

if TYPE_CHECKING:
    from hipdnn.ops.tensor import Tensor


def infer_type(tensor: Tensor | None, data_type: DataType) -> None:
    if tensor is not None and tensor.data_type is DataType.NOT_SET:
        tensor.data_type = data_type


def infer_shape(
    tensor: Tensor | None,
    dim: Sequence[int],
    like: Tensor | None = None,
    order: Sequence[int] | None = None,
) -> None:
    """Gives dims, and strides with no gap: row-major, or in the axis order of `like` or `order`."""
    if tensor is None:
        return
    tensor.set_dim(tensor.dim or dim)
    if not tensor.stride:
        order = order if like is None else layout_order(like.stride)
        fits = order is not None and len(order) == len(tensor.dim)
        tensor.stride = packed_strides(tensor.dim, order if fits else None)


def infer_copy(tensor: Tensor | None, source: Tensor | None) -> None:
    """Gives the dims and strides of `source`, gaps included, if an output can have them."""
    if tensor is None or source is None:
        return
    tensor.dim = tensor.dim or list(source.dim)
    if tensor.dim == source.dim and _is_writable(source):
        tensor.stride = tensor.stride or list(source.stride)
    infer_shape(tensor, source.dim, like=source)


def window_counts(
    sizes: Sequence[int],
    windows: Sequence[int],
    pre_padding: Sequence[int],
    post_padding: Sequence[int],
    strides: Sequence[int],
) -> list[int]:
    """How many times a sliding window fits on each padded axis."""
    axes = zip(sizes, windows, pre_padding, post_padding, strides, strict=False)
    return [
        max((size + pre + post - window) // max(stride, 1) + 1, 1)
        for size, window, pre, post, stride in axes
    ]


def layout_order(stride: Sequence[int]) -> list[int]:
    """The axes from the outermost. A tie goes to the earlier axis, unless channels come last."""
    if 0 in stride:  # A broadcast says nothing about where its axis belongs.
        return list(range(len(stride)))
    steps = [abs(step) for step in stride]
    order = sorted(range(len(steps)), key=lambda axis: -steps[axis])
    if len(steps) > 2 and order[0] == 0 and min(steps) == steps[1] < max(steps[2:]):
        order.append(order.pop(order.index(1)))
    return order


def _is_writable(tensor: Tensor) -> bool:
    """Whether the strides are positive and give each element a place of its own."""
    span = 1
    for step, size in sorted(zip(tensor.stride, tensor.dim, strict=False)):
        if step < (span if size > 1 else 1):
            return False
        span += step * (size - 1)
    return True
