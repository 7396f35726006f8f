"""Convolutions, plain and transposed, over one to three spatial axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._errors import InvalidGraphError
from .._functional.builder import PlanOptions
from .._functional.cache import run
from .._functional.convolution import ConvSettings, conv, conv_backward
from .._functional.windows import Sizes
from ._autocast import autocast_down
from ._nodes import Derivative, Saved, only_wanted, save_operands, saved_operands, where_wanted
from ._operators import Operator
from ._precision import allows_tf32
from ._tensors import (
    CHANNELS_LAST,
    is_channels_last,
    over_axes,
    padded,
    per_axis,
    plan_options,
    require_dense,
    with_batch,
)

# The first fields of `ConvSettings`.
_SETTINGS = (
    "SymInt[] stride, SymInt[] pre_padding, SymInt[] post_padding, SymInt[] dilation, "
    "SymInt groups, bool transposed, SymInt[] output_padding, bool channels_last"
)


def _conv(
    axes: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    return _convolve(axes, input, weight, bias, stride, padding, dilation, groups)


def _conv_transpose(
    axes: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    extra = per_axis("output_padding", output_padding, axes)
    return _convolve(axes, input, weight, bias, stride, padding, dilation, groups, extra)


conv1d = over_axes(1, _conv)
conv2d = over_axes(2, _conv)
conv3d = over_axes(3, _conv)
conv_transpose1d = over_axes(1, _conv_transpose)
conv_transpose2d = over_axes(2, _conv_transpose)
conv_transpose3d = over_axes(3, _conv_transpose)


def _convolve(
    axes: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
    output_padding: tuple[int, ...] | None = None,
) -> Tensor:
    """Transposed if it has an `output_padding`."""
    input, weight, bias = autocast_down(input, weight, bias)
    require_dense(input.dtype, input=input, weight=weight, bias=bias)
    x, w, transposed = with_batch(input, axes), weight.shape, output_padding is not None
    if len(w) != axes + 2 or groups < 1 or x.shape[1] != (w[0] if transposed else w[1] * groups):
        form = "[C, K / groups, ...]" if transposed else "[K, C / groups, ...]"
        raise InvalidGraphError(
            f"weight has dims {list(w)}, but must be {form} with {axes} spatial axes, where input "
            f"has C = {x.shape[1]} and groups is {groups}"
        )
    stride, dilation = per_axis("stride", stride, axes), per_axis("dilation", dilation, axes)
    if min(stride) < 1:
        raise InvalidGraphError(f"stride is {stride}, but must be positive")
    if isinstance(padding, str) and not transposed:
        before, after = _named_padding(padding, w[2:], stride, dilation)
    else:
        before = after = per_axis("padding", padding, axes)
    extra = (0,) * axes
    if output_padding is not None:
        x, extra = _within_stride(x, output_padding, stride, dilation)
    channels_last = is_channels_last(x) or is_channels_last(weight)
    settings = stride, before, after, dilation, groups, transposed, extra, channels_last
    y = _FORWARD(x, weight, bias, *settings)[0]
    return y if input.dim() == axes + 2 else y.squeeze(0)


def _named_padding(
    name: str, taps: Sequence[int], stride: Sequence[int], dilation: Sequence[int]
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    if name not in ("valid", "same"):
        raise InvalidGraphError(f'padding must be "valid", "same" or sizes, not {name!r}')
    if name == "same" and any(step != 1 for step in stride):
        raise InvalidGraphError(f'padding="same" needs a stride of 1, not {stride}')
    totals = [
        gap * (size - 1) if name == "same" else 0 for size, gap in zip(taps, dilation, strict=True)
    ]
    return tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)


def _within_stride(
    x: Tensor, extra: Sequence[int], stride: Sequence[int], dilation: Sequence[int]
) -> tuple[Tensor, tuple[int, ...]]:
    """Trades each whole stride of output padding, which no gradient has, for a row of zeros."""
    rows, rest = [], []
    for size, step, gap in zip(extra, stride, dilation, strict=True):
        if not 0 <= size < max(step, gap):
            raise InvalidGraphError(
                f"output_padding is {extra}, but must be at least 0, and less than the stride "
                f"{stride} or the dilation {dilation}"
            )
        rows.append(size // step)
        rest.append(size % step)
    return padded(x, [0] * len(rows), rows) if any(rows) else x, tuple(rest)


def _format(x: Tensor, channels_last: bool | None) -> torch.memory_format:
    """The one memory format of all the operands and results, which the fast kernels need."""
    return CHANNELS_LAST[x.dim()] if channels_last else torch.contiguous_format


def _options(x: Tensor) -> PlanOptions:
    options = plan_options()
    options["tf32"] = allows_tf32("convolution", x)
    options["deterministic"] = options["deterministic"] or torch.backends.cudnn.deterministic
    return options


def _forward(x: Tensor, w: Tensor, bias: Tensor | None, *fields: Any) -> list[Tensor]:
    form = _format(x, channels_last=fields[-1])
    arrays = {"x": x.contiguous(memory_format=form), "w": w.contiguous(memory_format=form)}
    return run(conv, fields, arrays, {"bias": bias}, options=_options(x))


def _backward(dy: Tensor, x: Tensor, w: Tensor, *fields: Any) -> list[Tensor]:
    settings = ConvSettings(*fields)
    form = _format(x, settings.channels_last)
    arrays = {
        "x": x.contiguous(memory_format=form) if settings.return_dw else x,
        "w": w.contiguous(memory_format=form) if settings.return_dx else w,
        "dy": dy.contiguous(memory_format=form),
    }
    return run(conv_backward, settings, arrays, options=_options(x))


def _empty(dims: Sequence[int], settings: ConvSettings, x: Tensor) -> Tensor:
    form = _format(x, settings.channels_last)
    return torch.empty(dims, dtype=x.dtype, device=x.device, memory_format=form)


def _describe_forward(x: Tensor, w: Tensor, bias: Tensor | None, *fields: Any) -> list[Tensor]:
    settings = ConvSettings(*fields)
    return [_empty(settings.result_dims(x.shape, w.shape), settings, x)]


def _describe_backward(dy: Tensor, x: Tensor, w: Tensor, *fields: Any) -> list[Tensor]:
    dx, dw = (_empty(each.shape, ConvSettings(*fields), x) for each in (x, w))
    return only_wanted(fields[-3:], [dx, dw, w.new_empty(dy.shape[1])])


def _save(ctx: Any, arguments: Sequence[Any], results: Sequence[Tensor]) -> Any:
    return save_operands(ctx, arguments[0], arguments[1]), arguments[3:]


def _gradients(given: Sequence[Tensor], saved: Saved) -> list[Tensor | None]:
    dy, (dims, fields), wanted = given[0], saved.settings, saved.needs_gradient[:3]
    return where_wanted(wanted, _BACKWARD(dy, *saved_operands(saved, dims, dy), *fields, *wanted))


def _forward_flops(x: Sequence[int], w: Sequence[int], bias: Any, *fields: Any) -> int:
    settings = ConvSettings(*fields)
    positions = (x if settings.transposed else settings.result_dims(x, w))[2:]
    return 2 * x[0] * math.prod(positions) * math.prod(w)


def _backward_flops(dy: Any, x: Sequence[int], w: Sequence[int], *fields: Any) -> int:
    """As PyTorch counts its own, which takes dw for ungrouped."""
    settings = ConvSettings(*fields)
    passes = settings.return_dx + settings.return_dw * settings.groups
    return passes * _forward_flops(x, w, None, *fields)


_FORWARD = Operator(
    "convolution",
    f"Tensor x, Tensor w, Tensor? bias, {_SETTINGS}",
    _forward,
    _describe_forward,
    Derivative(3, _save, _gradients),
    flops=_forward_flops,
)
_BACKWARD = Operator(
    "convolution_backward",
    f"Tensor dy, Tensor x, Tensor w, {_SETTINGS}, "
    "bool return_dx, bool return_dw, bool return_dbias",
    _backward,
    _describe_backward,
    flops=_backward_flops,
)
