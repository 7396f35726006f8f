"""Max and average pooling, over one to three spatial axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._errors import InvalidGraphError, UnsupportedGraphError
from .._functional import pooling
from ._operators import Derivative, Operator, needs_gradient, zeros_if_empty
from ._tensors import (
    Sizes,
    autocast_up,
    empty_like,
    in_format_of,
    padded,
    per_axis,
    plan_options,
    with_batch,
)


def max_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """`torch.nn.functional.max_pool1d`, with no dilation."""
    return _max_pool(1, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


def max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """`torch.nn.functional.max_pool2d`, with no dilation."""
    return _max_pool(2, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


def max_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """`torch.nn.functional.max_pool3d`, with no dilation."""
    (input,) = autocast_up("max_pool3d", input)
    return _max_pool(3, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


def avg_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """`torch.nn.functional.avg_pool1d`."""
    geometry = kernel_size, stride, padding, ceil_mode
    return _avg_pool(1, input, geometry, count_include_pad, None)


def avg_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """`torch.nn.functional.avg_pool2d`."""
    geometry = kernel_size, stride, padding, ceil_mode
    return _avg_pool(2, input, geometry, count_include_pad, divisor_override)


def avg_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """`torch.nn.functional.avg_pool3d`."""
    (input,) = autocast_up("avg_pool3d", input)
    geometry = kernel_size, stride, padding, ceil_mode
    return _avg_pool(3, input, geometry, count_include_pad, divisor_override)


class _Windows(NamedTuple):
    size: Sequence[int]
    stride: Sequence[int]
    before: Sequence[int]
    after: Sequence[int]

    def result_dims(self, x: Tensor) -> list[int]:
        axes = zip(x.shape[2:], *self, strict=True)
        counts = [(n + before + after - size) // step + 1 for n, size, step, before, after in axes]
        return [*x.shape[:2], *counts]

    def keywords(self) -> dict[str, Any]:
        padding = tuple(zip(self.before, self.after, strict=True))
        return {"window": self.size, "stride": self.stride, "padding": padding, **plan_options()}


_WINDOW_PARAMETERS = "SymInt[] size, SymInt[] stride, SymInt[] before, SymInt[] after"


def _place_windows(
    x: Tensor, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, ceil_mode: bool
) -> _Windows:
    axes = x.dim() - 2
    sizes, before = per_axis("kernel_size", kernel_size, axes), per_axis("padding", padding, axes)
    is_unset = stride is None or (isinstance(stride, (tuple, list)) and not stride)
    steps = sizes if is_unset else per_axis("stride", stride, axes)
    after = []
    for length, size, step, pad in zip(x.shape[2:], sizes, steps, before, strict=True):
        if step < 1 or not 0 <= 2 * pad <= size:
            raise InvalidGraphError(
                f"stride is {steps} and padding {before}, but the stride must be positive and the "
                f"padding from 0 to half of kernel_size, {sizes}"
            )
        # `ceil_mode` adds a window that overhangs the padding, if it begins inside the input.
        overhang = (size - length - 2 * pad) % step if ceil_mode else 0
        after.append(pad + overhang if pad + overhang < size else pad)
    return _Windows(sizes, steps, before, tuple(after))


def _max_pool(
    axes: int,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
    return_indices: bool,
) -> Any:
    if per_axis("dilation", dilation, axes) != (1,) * axes:
        raise UnsupportedGraphError(f"dilation is {dilation}, but max pooling takes only 1")
    x = with_batch(input, axes)
    windows = _place_windows(x, kernel_size, stride, padding, ceil_mode)
    results = _MAX(in_format_of(x, x), *windows, bool(return_indices) or needs_gradient([x]))
    if input.dim() != x.dim():
        results = [each.squeeze(0) for each in results]
    return (results[0], results[1].long()) if return_indices else results[0]


def _avg_pool(
    axes: int, input: Tensor, geometry: tuple[Any, ...], count_padding: bool, divisor: int | None
) -> Tensor:
    if divisor == 0:
        raise InvalidGraphError("divisor_override must not be 0")
    x = with_batch(input, axes)
    windows = _place_windows(x, *geometry)
    if divisor is None and count_padding and windows.after != windows.before:
        # The padding counts and the overhang does not, so the padding becomes part of the input.
        size, stride, before, after = windows
        x, count_padding = padded(x, before, before) if any(before) else x, False
        overhang = tuple(end - start for start, end in zip(before, after, strict=True))
        windows = _Windows(size, stride, (0,) * axes, overhang)
    y = _AVERAGE(in_format_of(x, x), *windows, count_padding or divisor is not None)[0]
    if divisor is not None:
        y = y * (math.prod(windows.size) / divisor)
    return y if input.dim() == x.dim() else y.squeeze(0)


def _max(x: Tensor, *settings: Any) -> list[Tensor]:
    *windows, with_index = settings
    results = pooling.max_pool(x, return_index=with_index, **_Windows(*windows).keywords())
    return list(results) if with_index else [results]


def _describe_max(x: Tensor, *settings: Any) -> list[Tensor]:
    *windows, with_index = settings
    dims = _Windows(*windows).result_dims(x)
    return [empty_like(x, dims, dtype) for dtype in (x.dtype, torch.int32)[: 1 + with_index]]


def _save_max(ctx: Any, arguments: Sequence[Any], results: Sequence[Tensor]) -> None:
    if not arguments[-1]:  # The call was traced when nothing required grad.
        results = _MAX(*arguments[:-1], True)
    ctx.save_for_backward(arguments[0], results[1])
    ctx.windows = arguments[1:-1]


def _max_backward(dy: Tensor, x: Tensor, index: Tensor, *windows: Any) -> list[Tensor]:
    dy = in_format_of(x, dy)
    return [pooling.max_pool_backward(x, dy, index, **_Windows(*windows).keywords())]


def _average(x: Tensor, *settings: Any) -> list[Tensor]:
    *windows, count_padding = settings
    return [pooling.avg_pool(x, count_padding=count_padding, **_Windows(*windows).keywords())]


def _describe_average(x: Tensor, *settings: Any) -> list[Tensor]:
    return [empty_like(x, _Windows(*settings[:-1]).result_dims(x))]


def _save_average(ctx: Any, arguments: Sequence[Any], results: Sequence[Tensor]) -> None:
    ctx.save_for_backward(arguments[0])
    ctx.settings = arguments[1:]


def _average_backward(dy: Tensor, x: Tensor, *settings: Any) -> list[Tensor]:
    *windows, count_padding = settings
    dy, keywords = in_format_of(x, dy), _Windows(*windows).keywords()
    return [pooling.avg_pool_backward(x, dy, count_padding=count_padding, **keywords)]


def _describe_backward(dy: Tensor, x: Tensor, *others: Any) -> list[Tensor]:
    return [empty_like(x)]


_MAX = Operator(
    "max_pool",
    f"Tensor x, {_WINDOW_PARAMETERS}, bool with_index",
    *zeros_if_empty(_max, _describe_max),
    Derivative(
        1, _save_max, lambda ctx, given: _MAX_BACKWARD(given[0], *ctx.saved_tensors, *ctx.windows)
    ),
)
_MAX_BACKWARD: Operator = Operator(
    "max_pool_backward",
    f"Tensor dy, Tensor x, Tensor index, {_WINDOW_PARAMETERS}",
    *zeros_if_empty(_max_backward, _describe_backward),
)
_AVERAGE = Operator(
    "avg_pool",
    f"Tensor x, {_WINDOW_PARAMETERS}, bool count_padding",
    *zeros_if_empty(_average, _describe_average),
    Derivative(
        1,
        _save_average,
        lambda ctx, given: _AVERAGE_BACKWARD(given[0], *ctx.saved_tensors, *ctx.settings),
    ),
)
_AVERAGE_BACKWARD: Operator = Operator(
    "avg_pool_backward",
    f"Tensor dy, Tensor x, {_WINDOW_PARAMETERS}, bool count_padding",
    *zeros_if_empty(_average_backward, _describe_backward),
)
