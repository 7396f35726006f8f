"""Max and average pooling, over one to three spatial axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._errors import InvalidGraphError
from .._functional import pooling
from .._functional.cache import run
from .._functional.pooling import PoolSettings
from .._functional.recipe import Recipe
from .._functional.shortcuts import with_shortcuts
from .._functional.windows import Sizes
from ._autocast import autocast_up
from ._nodes import Derivative, Saved
from ._operators import Operator, needs_gradient
from ._tensors import (
    empty_like,
    in_format_of,
    over_axes,
    padded,
    per_axis,
    plan_options,
    require_dense,
    with_batch,
)

# The fields of `PoolSettings`.
_SETTINGS = (
    "SymInt[] window, SymInt[] stride, SymInt[] pre_padding, SymInt[] post_padding, "
    "SymInt[] dilation, bool count_padding, SymInt? divisor, bool return_index"
)


def _max_pool(
    axes: int,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    x = _batched("max", axes, input)
    windows = place_windows(x, kernel_size, stride, padding, dilation, ceil_mode)
    with_index = bool(return_indices) or needs_gradient([x])
    results = _MAX(in_format_of(x, x), *windows, False, None, with_index)
    if input.dim() != x.dim():
        results = [each.squeeze(0) for each in results]
    return (results[0], results[1].long()) if return_indices else results[0]


def _avg_pool(
    axes: int,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    x = _batched("avg", axes, input)
    windows = place_windows(x, kernel_size, stride, padding, 1, ceil_mode)
    sizes, steps, before, after, gaps = windows
    if divisor_override is None and count_include_pad and after != before:
        # The padding counts and the overhang does not, so the padding becomes part of the input.
        x, count_include_pad = padded(x, before, before) if any(before) else x, False
        overhang = tuple(end - start for start, end in zip(before, after, strict=True))
        windows = sizes, steps, (0,) * axes, overhang, gaps
    y = _AVERAGE(in_format_of(x, x), *windows, count_include_pad, divisor_override, False)[0]
    return y if input.dim() == x.dim() else y.squeeze(0)


max_pool1d = over_axes(1, _max_pool)
max_pool2d = over_axes(2, _max_pool)
max_pool3d = over_axes(3, _max_pool)
avg_pool2d = over_axes(2, _avg_pool)
avg_pool3d = over_axes(3, _avg_pool)


@with_shortcuts
def avg_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """`torch.nn.functional.avg_pool1d`, which has no `divisor_override`."""
    return _avg_pool(1, input, kernel_size, stride, padding, ceil_mode, count_include_pad)


def _batched(kind: str, axes: int, input: Tensor) -> Tensor:
    require_dense(input=input)
    if axes == 3:
        (input,) = autocast_up(f"{kind}_pool3d", input)
    return with_batch(input, axes)


def place_windows(
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
) -> tuple[tuple[int, ...], ...]:
    """The first five fields of `PoolSettings`."""
    axes = x.dim() - 2
    sizes, before = per_axis("kernel_size", kernel_size, axes), per_axis("padding", padding, axes)
    is_unset = stride is None or (isinstance(stride, (tuple, list)) and not stride)
    steps = sizes if is_unset else per_axis("stride", stride, axes)
    gaps, after = per_axis("dilation", dilation, axes), []
    for length, size, step, pad, gap in zip(x.shape[2:], sizes, steps, before, gaps, strict=True):
        if step < 1 or not 0 <= 2 * pad <= size:
            raise InvalidGraphError(
                f"stride is {steps} and padding {before}, but the stride must be positive and the "
                f"padding from 0 to half of kernel_size, {sizes}"
            )
        # `ceil_mode` adds a window that overhangs the padding, if it begins inside the input.
        span = gap * (size - 1) + 1
        overhang = (span - length - 2 * pad) % step if ceil_mode else 0
        after.append(pad + overhang if pad + overhang < span else pad)
    return sizes, steps, before, tuple(after), gaps


def _describe(x: Tensor, *fields: Any) -> list[Tensor]:
    settings = PoolSettings(*fields)
    dtypes = (x.dtype, torch.int32) if settings.return_index else (x.dtype,)
    return [empty_like(x, settings.result_dims(x.shape), dtype) for dtype in dtypes]


def _register(recipe: Recipe, backward_recipe: Recipe) -> Operator:
    """The forward operator of a kind of pooling. It has a backward one."""

    def forward(x: Tensor, *fields: Any) -> list[Tensor]:
        return run(recipe, fields, {"x": x}, options=plan_options())

    def backward(dy: Tensor, x: Tensor, index: Tensor | None, *fields: Any) -> list[Tensor]:
        arrays = {"x": x, "dy": in_format_of(x, dy)}
        return run(backward_recipe, fields, arrays, {"index": index}, options=plan_options())

    def save(ctx: Any, arguments: Sequence[Any], results: Sequence[Tensor]) -> Any:
        is_max = recipe is pooling.max_pool
        if is_max and len(results) == 1:  # The call was traced when nothing required grad.
            results = operator(*arguments[:-1], True)
        ctx.save_for_backward(arguments[0], results[1] if is_max else None)
        return arguments[1:]

    def gradients(given: Sequence[Tensor], saved: Saved) -> Any:
        return backward_operator(given[0], *saved.tensors, *saved.settings)

    backward_operator = Operator(
        backward_recipe.__name__,
        f"Tensor dy, Tensor x, Tensor? index, {_SETTINGS}",
        backward,
        lambda dy, x, *_: [empty_like(x)],
    )
    derivative = Derivative(1, save, gradients)
    operator = Operator(recipe.__name__, f"Tensor x, {_SETTINGS}", forward, _describe, derivative)
    return operator


_MAX = _register(pooling.max_pool, pooling.max_pool_backward)
_AVERAGE = _register(pooling.avg_pool, pooling.avg_pool_backward)
