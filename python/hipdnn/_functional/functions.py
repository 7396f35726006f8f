"""The one-call functions other than attention. Each runs its recipe on the caller's arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from .._errors import InvalidGraphError
from . import convolution, gemm, norms, pooling
from .builder import PlanOptions
from .cache import non_negative, run
from .convolution import ConvSettings
from .gemm import MatmulSettings
from .norms import NormSettings
from .pooling import PoolSettings
from .recipe import Activation, integers
from .tensor_calls import with_shortcuts_for_tensors
from .windows import Sizes

# As `Sizes`, where an axis may also have a pair: (before, after).
Padding = int | Sequence[int | Sequence[int]]


@with_shortcuts_for_tensors
def conv(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    residual: Any = None,
    activation: Activation | None = None,
    **options: Unpack[PlanOptions],
) -> Any:
    """activation(x convolved with w + bias + residual), with the filters unflipped, as in PyTorch.

    The result [N, K, ...] is of x's library and type, and its axes nest as x's do.

    Args:
        x: [N, C, ...], with one to three spatial axes. Its strides may put the channels last.
        w: [K, C / groups, ...].
        bias: [K].
        stride, dilation: An integer, or one for each spatial axis.
        padding: The same, where an axis may also have a pair (before, after).
        residual: An array with the result's dims.
        activation: "relu", "gelu", "gelu_tanh", "silu", "sigmoid" or "tanh".
    """
    fields = *_geometry(stride, padding, dilation), groups
    settings = fields if activation is None else ConvSettings(*fields, activation=activation)
    optional = {"bias": bias, "residual": residual}
    return run(convolution.conv, settings, {"x": x, "w": w}, optional, options=options)[0]


@with_shortcuts_for_tensors
def conv_backward(
    x: Any,
    w: Any,
    dy: Any,
    *,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    return_dx: bool = True,
    return_dw: bool = True,
    return_dbias: bool = False,
    **options: Unpack[PlanOptions],
) -> tuple[Any, ...]:
    """The gradients of `conv` with no activation: those of dx, dw and dbias that are asked for.

    dx and dw have the dims, type and axis order of x and w. dbias has w's type.
    """
    settings = ConvSettings(
        *_geometry(stride, padding, dilation),
        groups,
        return_dx=return_dx,
        return_dw=return_dw,
        return_dbias=return_dbias,
    )
    arrays = {"x": x, "w": w, "dy": dy}
    return tuple(run(convolution.conv_backward, settings, arrays, options=options))


@with_shortcuts_for_tensors
def matmul(
    a: Any,
    b: Any,
    bias: Any = None,
    *,
    residual: Any = None,
    activation: Activation | None = None,
    **options: Unpack[PlanOptions],
) -> Any:
    """activation(a @ b + bias + residual). The result is row-major, of a's library and type.

    Args:
        a: [..., M, K].
        b: [..., K, N]. The batch axes broadcast as in NumPy. A transposed view costs no copy.
        bias: [N].
        residual: An array with the result's dims.
        activation: "relu", "gelu", "gelu_tanh", "silu", "sigmoid" or "tanh".
    """
    settings, optional = MatmulSettings(activation), {"bias": bias, "residual": residual}
    return run(gemm.matmul, settings, {"a": a, "b": b}, optional, options=options)[0]


@with_shortcuts_for_tensors
def matmul_backward(
    a: Any,
    b: Any,
    dc: Any,
    *,
    return_da: bool = True,
    return_db: bool = True,
    return_dbias: bool = False,
    **options: Unpack[PlanOptions],
) -> tuple[Any, ...]:
    """The gradients of `matmul` with no activation: those of da, db and dbias that are asked for.

    da and db have the dims, type and axis order of a and b. dbias has b's type.
    """
    settings = MatmulSettings(return_da=return_da, return_db=return_db, return_dbias=return_dbias)
    return tuple(run(gemm.matmul_backward, settings, {"a": a, "b": b, "dc": dc}, options=options))


@with_shortcuts_for_tensors
def layer_norm(
    x: Any,
    scale: Any,
    bias: Any = None,
    *,
    epsilon: float = 1e-5,
    return_stats: bool = False,
    **options: Unpack[PlanOptions],
) -> Any:
    """scale * (x - mean) * inv_variance + bias, where inv_variance = 1 / sqrt(variance + epsilon).

    The result has x's library, type and axis order.

    Args:
        scale, bias: The dims of x's last axes, which are those that are normalized.
        return_stats: Return (y, mean, inv_variance). The statistics have x's dims with 1 on the
            normalized axes, and are float32, or float64 if an input is.
    """
    settings, arrays = NormSettings(return_stats), {"x": x, "scale": scale}
    scalars = {"epsilon": non_negative("epsilon", epsilon)}
    results = run(norms.layer_norm, settings, arrays, {"bias": bias}, scalars, options)
    return tuple(results) if return_stats else results[0]


@with_shortcuts_for_tensors
def layer_norm_backward(
    x: Any,
    scale: Any,
    dy: Any,
    mean: Any,
    inv_variance: Any,
    *,
    return_dbias: bool = False,
    **options: Unpack[PlanOptions],
) -> tuple[Any, ...]:
    """The gradients of `layer_norm`, from its statistics: (dx, dscale), then dbias if asked for."""
    arrays = {"x": x, "scale": scale, "dy": dy, "mean": mean, "inv_variance": inv_variance}
    settings = NormSettings(return_dbias=return_dbias)
    return tuple(run(norms.layer_norm_backward, settings, arrays, options=options))


@with_shortcuts_for_tensors
def rms_norm(
    x: Any,
    scale: Any,
    bias: Any = None,
    *,
    epsilon: float = 1e-5,
    return_stats: bool = False,
    **options: Unpack[PlanOptions],
) -> Any:
    """scale * x * inv_rms + bias, where inv_rms = 1 / sqrt(mean(x^2) + epsilon).

    The arguments are those of `layer_norm`. With `return_stats` it returns (y, inv_rms).
    """
    settings, arrays = NormSettings(return_stats), {"x": x, "scale": scale}
    scalars = {"epsilon": non_negative("epsilon", epsilon)}
    results = run(norms.rms_norm, settings, arrays, {"bias": bias}, scalars, options)
    return tuple(results) if return_stats else results[0]


@with_shortcuts_for_tensors
def rms_norm_backward(
    x: Any,
    scale: Any,
    dy: Any,
    inv_rms: Any,
    *,
    return_dbias: bool = False,
    **options: Unpack[PlanOptions],
) -> tuple[Any, ...]:
    """The gradients of `rms_norm`, from its statistic: (dx, dscale), then dbias if asked for."""
    arrays = {"x": x, "scale": scale, "dy": dy, "inv_rms": inv_rms}
    settings = NormSettings(return_dbias=return_dbias)
    return tuple(run(norms.rms_norm_backward, settings, arrays, options=options))


@with_shortcuts_for_tensors
def batch_norm(
    x: Any,
    scale: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    *,
    epsilon: float = 1e-5,
    residual: Any = None,
    activation: Activation | None = None,
    **options: Unpack[PlanOptions],
) -> Any:
    """activation(scale * (x - mean) / sqrt(variance + epsilon) + bias + residual), for inference.

    The result has x's library, type and axis order.

    Args:
        x: [N, C, ...].
        scale, bias, mean, variance: [C].
        residual: An array with x's dims.
        activation: "relu", "gelu", "gelu_tanh", "silu", "sigmoid" or "tanh".
    """
    arrays = {"x": x, "scale": scale, "bias": bias, "mean": mean, "variance": variance}
    settings, optional = NormSettings(activation=activation), {"residual": residual}
    scalars = {"epsilon": non_negative("epsilon", epsilon)}
    return run(norms.batch_norm, settings, arrays, optional, scalars, options)[0]


@with_shortcuts_for_tensors
def batch_norm_training(
    x: Any,
    scale: Any,
    bias: Any,
    running_mean: Any = None,
    running_variance: Any = None,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.1,
    **options: Unpack[PlanOptions],
) -> tuple[Any, ...]:
    """Normalizes each channel of x [N, C, ...] by this batch: (y, mean, inv_variance).

    The other arrays are [C]. The statistics are float32, or float64 if an input is. Given running
    statistics, it leaves them as they are and appends their next values:
    (1 - momentum) * running + momentum * this batch's, with the variance unbiased as in PyTorch.
    """
    arrays = {"x": x, "scale": scale, "bias": bias}
    running = {"running_mean": running_mean, "running_variance": running_variance}
    scalars = {
        "epsilon": non_negative("epsilon", epsilon),
        "momentum": non_negative("momentum", momentum),
    }
    return tuple(run(norms.batch_norm_training, NormSettings(), arrays, running, scalars, options))


@with_shortcuts_for_tensors
def batch_norm_backward(
    x: Any, scale: Any, dy: Any, mean: Any, inv_variance: Any, **options: Unpack[PlanOptions]
) -> tuple[Any, ...]:
    """The gradients of `batch_norm_training`, from its statistics: (dx, dscale, dbias)."""
    arrays = {"x": x, "scale": scale, "dy": dy, "mean": mean, "inv_variance": inv_variance}
    return tuple(run(norms.batch_norm_backward, NormSettings(), arrays, options=options))


@with_shortcuts_for_tensors
def max_pool(
    x: Any,
    window: Sizes,
    *,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    return_index: bool = False,
    **options: Unpack[PlanOptions],
) -> Any:
    """The largest value in each window of x [N, C, ...]. Padding never wins.

    The result has x's library, type and axis order.

    Args:
        window, stride, dilation: An integer, or one for each spatial axis. The stride defaults to
            the window. The dilation is the distance between a window's elements.
        padding: The same, where an axis may also have a pair (before, after).
        return_index: Return (y, index), where the int32 index is each winner's row-major position
            among the spatial axes of x, as in PyTorch.
    """
    fields = _windows(window, stride, padding, dilation)
    settings = fields if return_index is False else PoolSettings(*fields, return_index=return_index)
    results = run(pooling.max_pool, settings, {"x": x}, options=options)
    return tuple(results) if return_index else results[0]


@with_shortcuts_for_tensors
def max_pool_backward(
    x: Any,
    dy: Any,
    index: Any,
    window: Sizes,
    *,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    **options: Unpack[PlanOptions],
) -> Any:
    """The gradient dx of `max_pool`, from its index. x gives only the dims, type and axis order."""
    arrays = {"x": x, "dy": dy, "index": index}
    settings = _windows(window, stride, padding, dilation)
    return run(pooling.max_pool_backward, settings, arrays, options=options)[0]


@with_shortcuts_for_tensors
def avg_pool(
    x: Any,
    window: Sizes,
    *,
    stride: Sizes | None = None,
    padding: Padding = 0,
    count_padding: bool = True,
    **options: Unpack[PlanOptions],
) -> Any:
    """The mean of each window of x [N, C, ...], where padding counts as zeros or else not at all.

    The other arguments are those of `max_pool`, without `dilation`.
    """
    settings = *_windows(window, stride, padding), count_padding
    return run(pooling.avg_pool, settings, {"x": x}, options=options)[0]


@with_shortcuts_for_tensors
def avg_pool_backward(
    x: Any,
    dy: Any,
    window: Sizes,
    *,
    stride: Sizes | None = None,
    padding: Padding = 0,
    count_padding: bool = True,
    **options: Unpack[PlanOptions],
) -> Any:
    """The gradient dx of `avg_pool`. x gives only the dims, type and axis order."""
    settings = *_windows(window, stride, padding), count_padding
    return run(pooling.avg_pool_backward, settings, {"x": x, "dy": dy}, options=options)[0]


def _windows(
    window: Any, stride: Any, padding: Any, dilation: Any = 1
) -> tuple[Sizes, Sizes, Sizes, Sizes, Sizes]:
    """The first fields of `PoolSettings`."""
    window = integers("window", window)
    return window, *_geometry(window if stride is None else stride, padding, dilation)


def _geometry(stride: Any, padding: Any, dilation: Any) -> tuple[Sizes, Sizes, Sizes, Sizes]:
    """The stride, the padding before and after, and the dilation, as settings hold them."""
    if type(stride) is type(padding) is type(dilation) is int:
        return stride, padding, padding, dilation
    try:
        before = after = integers("padding", padding)
    except InvalidGraphError:
        before, after = _sides(padding)
    return integers("stride", stride), before, after, integers("dilation", dilation)


def _sides(padding: Any) -> tuple[Sizes, Sizes]:
    pairs = [
        each if isinstance(each, (tuple, list, np.ndarray)) else (each, each) for each in padding
    ]
    try:
        before, after = zip(*pairs, strict=True)
        return integers("padding", before), integers("padding", after)
    except ValueError:
        raise InvalidGraphError(
            "padding must be an integer, or for each spatial axis an integer or a pair "
            f"(before, after), not {padding!r}"
        ) from None
