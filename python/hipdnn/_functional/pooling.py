"""The recipes of max and average pooling, and of their gradients."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._errors import InvalidGraphError
from .._graph.graph import Graph
from ..ops import DataType, PaddingMode, PointwiseMode, ResampleMode, shapes
from ..ops.tensor import Tensor
from .recipe import constant, flag, is_integer, laid_out, require_floats
from .windows import geometry, per_axis, spatial_axes


class PoolSettings(NamedTuple):
    """The first five fields are an integer, or one for each spatial axis."""

    window: Any
    stride: Any
    pre_padding: Any = 0
    post_padding: Any = 0
    dilation: Any = 1
    count_padding: bool = True
    divisor: int | None = None  # What an average divides each sum by, in place of a count.
    return_index: bool = False

    def result_dims(self, x: Sequence[int]) -> list[int]:
        """y's dims, which may be symbolic. The settings must have an entry for each axis."""
        windows = self.window, self.pre_padding, self.post_padding, self.stride, self.dilation
        return [*x[:2], *shapes.window_counts(x[2:], *windows)]


def max_pool(graph: Graph, settings: PoolSettings, x: Tensor) -> list[Tensor]:
    fields, dim = _fields_and_dims(settings, x, ResampleMode.MAXPOOL)
    with_index = flag("return_index", settings.return_index)
    y, index = graph.resample(x, generate_index=with_index, **fields)
    if index is None:
        return [laid_out(y, dim, x)]
    return [laid_out(y, dim, x), laid_out(index, dim, x).set_data_type(DataType.INT32)]


def max_pool_backward(
    graph: Graph, settings: PoolSettings, x: Tensor, dy: Tensor, index: Tensor
) -> list[Tensor]:
    require_floats(dy)
    fields, _ = _fields_and_dims(settings, x, ResampleMode.MAXPOOL)
    return [laid_out(graph.resample_bwd(dy, index=index, **fields), x.dim, x)]


def avg_pool(graph: Graph, settings: PoolSettings, x: Tensor) -> list[Tensor]:
    fields, dim = _fields_and_dims(settings, x, _average_mode(settings))
    y = graph.resample_fwd(x, **fields).set_dim(dim)
    return [laid_out(_with_divisor(graph, y, fields["window"], settings.divisor), dim, x)]


def avg_pool_backward(graph: Graph, settings: PoolSettings, x: Tensor, dy: Tensor) -> list[Tensor]:
    require_floats(dy)
    fields, _ = _fields_and_dims(settings, x, _average_mode(settings))
    dx = graph.resample_bwd(dy, **fields).set_dim(x.dim)
    return [laid_out(_with_divisor(graph, dx, fields["window"], settings.divisor), x.dim, x)]


def _average_mode(settings: PoolSettings) -> ResampleMode:
    if flag("count_padding", settings.count_padding) or settings.divisor is not None:
        return ResampleMode.AVGPOOL_INCLUDE_PADDING
    return ResampleMode.AVGPOOL_EXCLUDE_PADDING


def _with_divisor(graph: Graph, mean: Tensor, window: list[int], divisor: int | None) -> Tensor:
    """Scales a mean over whole windows to the sum over `divisor`, before it is rounded."""
    if divisor is None:
        return mean
    if not is_integer(divisor) or divisor == 0:
        raise InvalidGraphError(
            f"divisor_override must be an integer other than 0, not {divisor!r}"
        )
    factor = constant(graph, math.prod(window) / int(divisor))
    return graph.pointwise(mean, factor, mode=PointwiseMode.MUL)


def _fields_and_dims(
    settings: PoolSettings, x: Tensor, mode: ResampleMode
) -> tuple[dict[str, Any], list[int]]:
    """The fields of a node, and y's dims."""
    require_floats(x)
    axes = spatial_axes(x)
    fields = {"window": per_axis("window", settings.window, axes, 1), **geometry(settings, axes)}
    dim = settings._replace(**fields).result_dims(x.dim)
    if min(dim[1:]) < 1:
        raise InvalidGraphError(
            f"the window {fields['window']} is longer than the padded x, {x.dim}"
        )
    if max(fields["dilation"]) == 1:  # Dilation is our extension, which plugins do not know.
        del fields["dilation"]
    padding = PaddingMode.NEG_INF_PAD if mode is ResampleMode.MAXPOOL else PaddingMode.ZERO_PAD
    return fields | {"resample_mode": mode, "padding_mode": padding}, dim
