"""The ATen operators that get a kernel of their own, and how each becomes a recipe.

A region forms around these anchors: pointwise operators join it only by fusing into one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from ..._functional import convolution, gemm, norms, pooling
from ..._functional.recipe import apply, constant
from ..._graph.graph import Graph
from ...ops import DataType, PointwiseMode, ReductionMode
from ...ops.tensor import Tensor
from .._nodes import where_wanted
from .._pooling import place_windows
from .private import BATCH_NORM, BATCH_NORM_WITHOUT_STATISTICS, RMS_NORM, RMS_NORM_BACKWARD
from .values import axis_order

aten = torch.ops.aten

Results = Sequence[Tensor | None]
Order = Sequence[int] | None


def _as_traced(*arguments: Any) -> list[Order]:
    return [None]


class Anchor(NamedTuple):
    """Each function takes the operator's arguments: `lower` a graph's, the others fake tensors.

    `orders` has an entry for each leading result that takes an epilogue. It lists the result's axes
    from the outermost, or is None for the layout that PyTorch gives it. `refusal` says why the
    operator must be left to PyTorch, if it must.
    """

    family: str
    lower: Callable[..., Results]
    orders: Callable[..., list[Order]] = _as_traced
    refusal: Callable[..., str | None] = lambda *arguments: None


def _like_first(x: torch.Tensor, *others: Any) -> list[Order]:
    return [axis_order(x)]


def _like_second(dy: torch.Tensor, x: torch.Tensor, *others: Any) -> list[Order]:
    return [axis_order(x)]


def _given(**tensors: Tensor | None) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in tensors.items() if tensor is not None}


# GEMM


def _mm(graph: Graph, a: Tensor, b: Tensor) -> Results:
    return apply(graph, gemm.matmul, gemm.MatmulSettings(), a=a, b=b)


def _addmm(graph: Graph, bias: Tensor, a: Tensor, b: Tensor, beta: float, alpha: float) -> Results:
    def times(tensor: Tensor, factor: float) -> Tensor:
        if factor == 1:
            return tensor
        return graph.pointwise(tensor, constant(graph, factor), mode=PointwiseMode.MUL)

    (c,) = apply(graph, gemm.matmul, gemm.MatmulSettings(), a=a, b=b)
    result = times(c.set_data_type(graph.compute_data_type), alpha)
    if beta != 0:  # Otherwise even a NaN in the bias is ignored.
        result = graph.pointwise(result, times(bias, beta), mode=PointwiseMode.ADD)
    return [result.set_dim(c.dim)]


# Convolution


def channels_last(x: torch.Tensor) -> Order:
    return [0, *range(2, x.dim()), 1]


def _conv_settings(x: Tensor, *geometry: Any) -> convolution.ConvSettings:
    """ATen lets one size stand for all the axes."""
    stride, padding, dilation, transposed, output_padding, groups = (
        each[0] if isinstance(each, list) and len(each) == 1 else each for each in geometry
    )
    return convolution.ConvSettings(
        stride, padding, padding, dilation, groups, transposed, output_padding
    )


def _conv(graph: Graph, x: Tensor, w: Tensor, bias: Tensor | None, *geometry: Any) -> Results:
    settings = _conv_settings(x, *geometry)
    return apply(graph, convolution.conv, settings, **_given(x=x, w=w, bias=bias))


def _conv_backward(graph: Graph, dy: Tensor, x: Tensor, w: Tensor, *others: Any) -> Results:
    _, *geometry, wanted = others
    settings = _conv_settings(x, *geometry)._replace(
        return_dx=wanted[0], return_dw=wanted[1], return_dbias=wanted[2]
    )
    return where_wanted(wanted, apply(graph, convolution.conv_backward, settings, x=x, w=w, dy=dy))


# Normalization

_WITH_STATS = norms.NormSettings(return_stats=True)


def _row_refusal(x: torch.Tensor, shape: Sequence[int], weight: Any, *others: Any) -> str | None:
    if weight is None:
        return "it has no weight"
    return "it has one row" if x.dim() == len(shape) else None


def _layer_norm(
    graph: Graph, x: Tensor, shape: Any, weight: Tensor, bias: Any, eps: float
) -> Results:
    tensors = _given(x=x, scale=weight, bias=bias, epsilon=constant(graph, eps))
    return apply(graph, norms.layer_norm, _WITH_STATS, **tensors)


def _layer_norm_backward(graph: Graph, dy: Tensor, x: Tensor, *others: Any) -> Results:
    _, mean, rstd, weight, _, wanted = others
    tensors = {"x": x, "scale": weight, "dy": dy, "mean": mean, "inv_variance": rstd}
    settings = norms.NormSettings(return_dbias=wanted[2])
    return apply(graph, norms.layer_norm_backward, settings, **tensors)


def _rms_norm(graph: Graph, x: Tensor, shape: Any, weight: Tensor, eps: float | None) -> Results:
    if eps is None:
        is_double = graph.compute_data_type is DataType.DOUBLE
        eps = torch.finfo(torch.float64 if is_double else torch.float32).eps
    epsilon = constant(graph, eps)
    return apply(graph, norms.rms_norm, _WITH_STATS, x=x, scale=weight, epsilon=epsilon)


def _rms_norm_backward(graph: Graph, dy: Tensor, x: Tensor, *others: Any) -> Results:
    _, rstd, weight, _ = others
    tensors = {"x": x, "scale": weight, "dy": dy, "inv_rms": rstd}
    return apply(graph, norms.rms_norm_backward, norms.NormSettings(), **tensors)


def _batch_norm_refusal(x: torch.Tensor, weight: Any, bias: Any, *others: Any) -> str | None:
    if not others[-3]:
        return "with running statistics it is pointwise"
    return "it has no weight or no bias" if weight is None or bias is None else None


def _batch_norm(graph: Graph, x: Tensor, weight: Tensor, bias: Tensor, *others: Any) -> Results:
    *running, _, momentum, eps = others
    tensors = dict(zip(("running_mean", "running_variance"), running, strict=False))
    tensors |= {"epsilon": constant(graph, eps), "momentum": constant(graph, momentum)}
    return apply(
        graph, norms.batch_norm_training, _WITH_STATS, x=x, scale=weight, bias=bias, **tensors
    )


def _batch_norm_backward_refusal(dy: Any, x: Any, weight: Any, *others: Any) -> str | None:
    return _batch_norm_refusal(x, weight, weight, *others)


def _batch_norm_backward(
    graph: Graph, dy: Tensor, x: Tensor, weight: Tensor, *others: Any
) -> Results:
    tensors = {"x": x, "scale": weight, "dy": dy, "mean": others[2], "inv_variance": others[3]}
    return apply(graph, norms.batch_norm_backward, norms.NormSettings(), **tensors)


# Pooling and sums


def _max_pool(graph: Graph, x: Tensor, *fields: Any) -> Results:
    return apply(graph, pooling.max_pool, pooling.PoolSettings(*fields), x=x)


def _max_pool_backward(graph: Graph, dy: Tensor, x: Tensor, index: Tensor, *fields: Any) -> Results:
    settings = pooling.PoolSettings(*fields)
    return apply(graph, pooling.max_pool_backward, settings, x=x, dy=dy, index=index)


def _average_settings(x: Tensor, *arguments: Any) -> pooling.PoolSettings:
    kernel_size, stride, padding, ceil_mode, count_include_pad, divisor = arguments
    shadow = torch.empty(x.dim, device="meta")
    windows: Any = place_windows(shadow, kernel_size, stride, padding, 1, ceil_mode)
    # With `ceil_mode`, a window's overhang does not count, and there is no padding that does.
    count_padding = count_include_pad and not ceil_mode
    return pooling.PoolSettings(*windows)._replace(count_padding=count_padding, divisor=divisor)


def _average_refusal(axes: int, x: torch.Tensor, *arguments: Any) -> str | None:
    _, _, padding, ceil_mode, count_include_pad, _ = arguments
    if ceil_mode and count_include_pad and any(padding):
        return "it counts the padding but not the overhang"
    return "it has no batch axis" if x.dim() != axes + 2 else None


def _average_anchor(axes: int) -> Anchor:
    def lower(graph: Graph, x: Tensor, *arguments: Any) -> Results:
        return apply(graph, pooling.avg_pool, _average_settings(x, *arguments), x=x)

    return Anchor("pooling", lower, _like_first, lambda *each: _average_refusal(axes, *each))


def _average_backward_anchor(axes: int) -> Anchor:
    def lower(graph: Graph, dy: Tensor, x: Tensor, *arguments: Any) -> Results:
        settings = _average_settings(x, *arguments)
        return apply(graph, pooling.avg_pool_backward, settings, x=x, dy=dy)

    return Anchor("pooling", lower, _like_second, lambda dy, *each: _average_refusal(axes, *each))


def _reduction(mode: ReductionMode) -> Anchor:
    """For global pooling and the gradient of a bias."""

    def lower(graph: Graph, x: Tensor, axes: list[int], *others: Any) -> Results:
        reduced = {axis % len(x.dim) for axis in axes}
        dim = [1 if axis in reduced else size for axis, size in enumerate(x.dim)]
        return [graph.reduction(x, mode=mode).set_dim(dim)]

    def refusal(x: torch.Tensor, axes: list[int] | None, keepdim: bool, dtype: Any) -> str | None:
        long_axes = [axis for axis in axis_order(x) if x.shape[axis] != 1]
        reduced = {axis % x.dim() for axis in axes or ()}
        is_across_rows = reduced.intersection(long_axes) and long_axes[-1] not in reduced
        if dtype not in (None, torch.promote_types(x.dtype, torch.float32)):
            return f"it sums in {dtype}"
        return None if keepdim and is_across_rows else "PyTorch can fuse it with its neighbours"

    return Anchor("reduction", lower, _like_first, refusal)


_GEMM, _BIASED_GEMM = Anchor("matmul", _mm), Anchor("matmul", _addmm)
_BATCH_NORM = Anchor("norm", _batch_norm, _like_first, _batch_norm_refusal)

ANCHORS: dict[Any, Anchor] = {
    aten.mm.default: _GEMM,
    aten.bmm.default: _GEMM,
    aten.addmm.default: _BIASED_GEMM,
    aten.baddbmm.default: _BIASED_GEMM,
    aten.convolution.default: Anchor("convolution", _conv, lambda x, *_: [channels_last(x)]),
    aten.convolution_backward.default: Anchor(
        "convolution", _conv_backward, lambda dy, *_: [channels_last(dy), None]
    ),
    aten.native_layer_norm.default: Anchor("norm", _layer_norm, refusal=_row_refusal),
    aten.native_layer_norm_backward.default: Anchor(
        "norm",
        _layer_norm_backward,
        refusal=lambda dy, x, shape, mean, rstd, weight, *_: _row_refusal(x, shape, weight),
    ),
    RMS_NORM: Anchor("norm", _rms_norm, refusal=_row_refusal),
    RMS_NORM_BACKWARD: Anchor(
        "norm",
        _rms_norm_backward,
        refusal=lambda dy, x, shape, rstd, weight, *_: _row_refusal(x, shape, weight),
    ),
    BATCH_NORM: _BATCH_NORM,
    BATCH_NORM_WITHOUT_STATISTICS: _BATCH_NORM,
    aten.native_batch_norm_backward.default: Anchor(
        "norm", _batch_norm_backward, _like_second, _batch_norm_backward_refusal
    ),
    torch.ops.hipdnn.max_pool.default: Anchor(
        "pooling", _max_pool, lambda x, *fields: _like_first(x) * (2 if fields[-1] else 1)
    ),
    torch.ops.hipdnn.max_pool_backward.default: Anchor("pooling", _max_pool_backward, _like_second),
    aten.avg_pool2d.default: _average_anchor(2),
    aten.avg_pool3d.default: _average_anchor(3),
    aten.avg_pool2d_backward.default: _average_backward_anchor(2),
    aten.avg_pool3d_backward.default: _average_backward_anchor(3),
    aten.mean.dim: _reduction(ReductionMode.AVG),
    aten.sum.dim_IntList: _reduction(ReductionMode.ADD),
}
