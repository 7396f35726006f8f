"""Convolutions, plain and transposed, over one to three spatial axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._errors import InvalidGraphError
from .._functional import builder as graphs
from .._graph.graph import Graph
from ..ops.inference import packed_strides
from ._operators import Derivative, Operator, only_wanted, where_wanted, zeros_if_empty
from ._tensors import (
    Sizes,
    autocast_down,
    memory_format,
    padded,
    per_axis,
    plan_options,
    require_type_of_input,
    with_batch,
)


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """`torch.nn.functional.conv1d`."""
    return _conv(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """`torch.nn.functional.conv2d`."""
    return _conv(2, input, weight, bias, stride, padding, dilation, groups)


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """`torch.nn.functional.conv3d`."""
    return _conv(3, input, weight, bias, stride, padding, dilation, groups)


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """`torch.nn.functional.conv_transpose1d`."""
    extra = per_axis("output_padding", output_padding, 1)
    return _conv(1, input, weight, bias, stride, padding, dilation, groups, extra)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """`torch.nn.functional.conv_transpose2d`."""
    extra = per_axis("output_padding", output_padding, 2)
    return _conv(2, input, weight, bias, stride, padding, dilation, groups, extra)


def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """`torch.nn.functional.conv_transpose3d`."""
    extra = per_axis("output_padding", output_padding, 3)
    return _conv(3, input, weight, bias, stride, padding, dilation, groups, extra)


class _Geometry(NamedTuple):
    """The settings of both operators. A transposed convolution is a plain one's data gradient."""

    stride: Sequence[int]
    before: Sequence[int]
    after: Sequence[int]
    dilation: Sequence[int]
    output_padding: Sequence[int]
    groups: int
    transposed: bool

    def result_dims(self, x: Sequence[int], w: Sequence[int]) -> list[int]:
        dims = [x[0], w[1] * self.groups if self.transposed else w[0]]
        for axis, (size, taps) in enumerate(zip(x[2:], w[2:], strict=True)):
            span = self.dilation[axis] * (taps - 1) + 1 - self.before[axis] - self.after[axis]
            if self.transposed:
                dims.append((size - 1) * self.stride[axis] + span + self.output_padding[axis])
            else:
                dims.append((size - span) // self.stride[axis] + 1)
        return dims

    def node_fields(self, name: str) -> dict[str, Any]:
        return {
            "name": name,
            "stride": list(self.stride),
            "dilation": list(self.dilation),
            "pre_padding": list(self.before),
            "post_padding": list(self.after),
        }


_GEOMETRY_PARAMETERS = (
    "SymInt[] stride, SymInt[] before, SymInt[] after, SymInt[] dilation, "
    "SymInt[] output_padding, SymInt groups, bool transposed"
)


def _conv(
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
    require_type_of_input(input, weight=weight, bias=bias)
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
    y = _FORWARD(x, weight, bias, stride, before, after, dilation, extra, groups, transposed)[0]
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


def _run(build: Any, tensors: dict[str, Tensor], bias: Tensor | None, *settings: Any) -> list[Any]:
    """Runs with every tensor in one memory format, which the fast kernels need."""
    form = memory_format(tensors["x"], tensors["w"])
    tensors = {name: tensor.contiguous(memory_format=form) for name, tensor in tensors.items()}
    options = plan_options()
    options["deterministic"] = options["deterministic"] or torch._C._get_cudnn_deterministic()
    channels_last = form != torch.contiguous_format
    return list(graphs.run(build, tensors, {"bias": bias}, (channels_last, *settings), options))


def _output(builder: graphs.Builder, result: Any, channels_last: bool) -> None:
    dims = builder.dims_of(result)
    order = [0, *range(2, len(dims)), 1] if channels_last else None
    builder.output_strided(result, builder.inputs["x"].data_type, packed_strides(dims, order))


def _convolution(builder: graphs.Builder, channels_last: bool, settings: Sequence[Any]) -> None:
    geometry, x, w = _Geometry(*settings), builder.input("x"), builder.input("w")
    fields = geometry.node_fields(builder.name)
    if geometry.transposed:
        y = builder.graph.conv_dgrad(x, w, **fields).set_dim(geometry.result_dims(x.dim, w.dim))
    else:
        y = builder.graph.conv_fprop(x, w, **fields)
    bias = None
    if "bias" in builder.inputs:
        bias = builder.per_channel("bias", builder.dims_of(y)[1], len(x.dim))
    _output(builder, builder.epilogue(y, bias, None), channels_last)


def _convolution_backward(
    builder: graphs.Builder, channels_last: bool, settings: Sequence[Any], wanted: Sequence[bool]
) -> None:
    geometry, graph = _Geometry(*settings), builder.graph
    x, w, dy = builder.input("x"), builder.input("w"), builder.input("dy")
    builder.require_dims("dy", geometry.result_dims(x.dim, w.dim), "the dims of the result")
    fields = geometry.node_fields(builder.name)
    if wanted[0]:
        data_gradient = Graph.conv_fprop if geometry.transposed else Graph.conv_dgrad
        _output(builder, data_gradient(graph, dy, w, **fields).set_dim(x.dim), channels_last)
    if wanted[1]:
        factors = (x, dy) if geometry.transposed else (dy, x)
        _output(builder, graph.conv_wgrad(*factors, **fields).set_dim(w.dim), channels_last)
    if wanted[2]:
        channels = [size if axis == 1 else 1 for axis, size in enumerate(dy.dim)]
        builder.output(builder.summed(dy, channels), w.data_type, slice(1, 2))


def _forward(x: Tensor, w: Tensor, bias: Tensor | None, *geometry: Any) -> list[Tensor]:
    return _run(_convolution, {"x": x, "w": w}, bias, geometry)


def _backward(dy: Tensor, x: Tensor, w: Tensor, *settings: Any) -> list[Tensor]:
    tensors = {"x": x, "w": w, "dy": dy}
    return _run(_convolution_backward, tensors, None, settings[:-1], settings[-1])


def _empty(dims: Sequence[int], x: Tensor, w: Tensor) -> Tensor:
    return torch.empty(dims, dtype=x.dtype, device=x.device, memory_format=memory_format(x, w))


def _describe_forward(x: Tensor, w: Tensor, bias: Tensor | None, *geometry: Any) -> list[Tensor]:
    return [_empty(_Geometry(*geometry).result_dims(x.shape, w.shape), x, w)]


def _describe_backward(dy: Tensor, x: Tensor, w: Tensor, *settings: Any) -> list[Tensor]:
    gradients = _empty(x.shape, x, w), _empty(w.shape, x, w), w.new_empty(dy.shape[1])
    return only_wanted(settings[-1], gradients)


def _save(ctx: Any, arguments: Sequence[Any], results: Sequence[Tensor]) -> None:
    ctx.save_for_backward(*arguments[:2])
    ctx.geometry = arguments[3:]


def _gradients(ctx: Any, given: Sequence[Tensor]) -> list[Tensor | None]:
    wanted = ctx.needs_input_grad[:3]
    return where_wanted(wanted, _BACKWARD(given[0], *ctx.saved_tensors, *ctx.geometry, wanted))


_FORWARD = Operator(
    "convolution",
    f"Tensor x, Tensor w, Tensor? bias, {_GEOMETRY_PARAMETERS}",
    *zeros_if_empty(_forward, _describe_forward),
    Derivative(3, _save, _gradients),
)
_BACKWARD = Operator(
    "convolution_backward",
    f"Tensor dy, Tensor x, Tensor w, {_GEOMETRY_PARAMETERS}, bool[] wanted",
    *zeros_if_empty(_backward, _describe_backward),
)
