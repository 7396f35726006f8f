"""The recipes of convolution, plain or transposed, and of its gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from .._errors import InvalidGraphError
from .._graph.graph import Graph
from ..ops import shapes
from ..ops.tensor import Tensor
from .recipe import (
    Activation,
    as_channels,
    channel_dims,
    epilogue,
    flag,
    is_integer,
    laid_out,
    per_channel,
    require_dims,
    require_floats,
    summed,
)
from .windows import geometry, per_axis, spatial_axes


class ConvSettings(NamedTuple):
    """The first four fields and `output_padding` are an integer, or one for each spatial axis."""

    stride: Any = 1
    pre_padding: Any = 0
    post_padding: Any = 0
    dilation: Any = 1
    groups: int = 1
    transposed: bool = False  # The data gradient of a plain convolution. w is [C, K / groups, ...].
    output_padding: Any = 0  # Added to the size of a transposed convolution's result.
    channels_last: bool | None = None  # With None, each result's axes nest as its input's do.
    return_dx: bool = True
    return_dw: bool = True
    return_dbias: bool = False
    activation: Activation | None = None

    def result_dims(self, x: Sequence[int], w: Sequence[int]) -> list[int]:
        """y's dims, which may be symbolic. The settings must have an entry for each axis."""
        windows = w[2:], self.pre_padding, self.post_padding, self.stride, self.dilation
        if not self.transposed:
            return [x[0], w[0], *shapes.window_counts(x[2:], *windows)]
        axes = zip(x[2:], *windows, self.output_padding, strict=True)
        sizes = [
            (count - 1) * step + spacing * (taps - 1) + 1 - pre - post + extra
            for count, taps, pre, post, step, spacing, extra in axes
        ]
        return [x[0], w[1] * self.groups, *sizes]


def conv(
    graph: Graph,
    settings: ConvSettings,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
) -> list[Tensor]:
    require_floats(x, w, bias, residual)
    fields, dim = _fields_and_dims(settings, x, w)
    y = (graph.conv_dgrad if settings.transposed else graph.conv_fprop)(x, w, **fields)
    bias = None if bias is None else per_channel(bias, dim)
    y = epilogue(graph, y.set_dim(dim), bias, residual, settings.activation)
    return [_laid_out(settings, y, dim, x)]


def conv_backward(
    graph: Graph, settings: ConvSettings, x: Tensor, w: Tensor, dy: Tensor
) -> list[Tensor]:
    """Those of dx, dw and dbias that are asked for. Only dx reads w, and only dw reads x."""
    require_floats(x, w, dy)
    fields, dim = _fields_and_dims(settings, x, w)
    require_dims(dy, dim, "the dims of the result")
    gradients = []
    if flag("return_dx", settings.return_dx):
        dx = (graph.conv_fprop if settings.transposed else graph.conv_dgrad)(dy, w, **fields)
        gradients.append(_laid_out(settings, dx, x.dim, x))
    if flag("return_dw", settings.return_dw):
        operands = (x, dy) if settings.transposed else (dy, x)
        gradients.append(_laid_out(settings, graph.conv_wgrad(*operands, **fields), w.dim, w))
    if flag("return_dbias", settings.return_dbias):
        gradients.append(as_channels(summed(graph, dy, channel_dims(dim)), dim, w.data_type))
    return gradients


def _fields_and_dims(
    settings: ConvSettings, x: Tensor, w: Tensor
) -> tuple[dict[str, Any], list[int]]:
    """The fields of a node, and y's dims."""
    axes, groups = spatial_axes(x), settings.groups
    if len(w.dim) != len(x.dim) or 0 in w.dim:
        raise InvalidGraphError(f"w is {w.dim}, and must have rank {len(x.dim)}, with no size of 0")
    # A graph takes the groups from the channels, which would let a wrong filter pass for grouped.
    if not is_integer(groups) or not (settings.transposed or w.dim[1] * groups == x.dim[1]):
        raise InvalidGraphError(
            f"groups is {groups!r}, but must be x's {x.dim[1]} channels divided by w's {w.dim[1]}"
        )
    fields = geometry(settings, axes)
    extra = per_axis("output_padding", settings.output_padding, axes, 0)
    dim = settings._replace(**fields, output_padding=extra).result_dims(x.dim, w.dim)
    if min(dim[1:]) < 1:
        raise InvalidGraphError(
            f"the result would have dims {dim}, from x {x.dim} and w {w.dim}: the filter and the "
            "padding must leave it an element on each spatial axis"
        )
    return fields, dim


def _laid_out(settings: ConvSettings, result: Tensor, dim: list[int], like: Tensor) -> Tensor:
    if settings.channels_last is None:
        return laid_out(result, dim, like)
    order = [0, *range(2, len(dim)), 1] if settings.channels_last else None
    return laid_out(result, dim, like).set_stride(shapes.packed_strides(dim, order))
