"""Layer and RMS normalization."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._errors import InvalidGraphError
from .._functional import norms
from .._functional.cache import run
from .._functional.windows import Sizes
from ._autocast import autocast_up
from ._operators import Derivative, Operator
from ._tensors import empty_like, plan_options, require_dense, sum_dtype

_WITH_STATS = norms.NormSettings(return_stats=True)
_WITH_DBIAS = norms.NormSettings(return_dbias=True)


def layer_norm(
    input: Tensor,
    normalized_shape: Sizes,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """`torch.nn.functional.layer_norm`."""
    require_dense(input=input, weight=weight, bias=bias)
    input, weight, bias = autocast_up("layer_norm", input, weight, bias)
    scale = _scale(input, normalized_shape, weight, bias)
    return _LAYER_NORM(input.contiguous(), scale, bias, eps)[0]


def rms_norm(
    input: Tensor, normalized_shape: Sizes, weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """`torch.nn.functional.rms_norm`. `eps` defaults to the epsilon of the accumulator's type."""
    require_dense(input=input, weight=weight)
    input, weight = autocast_up("rms_norm", input, weight)
    eps = torch.finfo(sum_dtype(input)).eps if eps is None else eps
    return _RMS_NORM(input.contiguous(), _scale(input, normalized_shape, weight, None), eps)[0]


def _scale(input: Tensor, shape: Sizes, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    """The weight, or ones in its place."""
    dims = tuple(shape) if isinstance(shape, (tuple, list)) else (shape,)
    if not dims or input.shape[-len(dims) :] != dims:
        raise InvalidGraphError(
            f"normalized_shape is {list(dims)}, but must be the last of input's dims, "
            f"{list(input.shape)}"
        )
    if weight is None:
        return (input if bias is None else bias).new_ones(dims)
    if weight.shape != dims:
        raise InvalidGraphError(
            f"weight has dims {list(weight.shape)}, but normalized_shape is {list(dims)}"
        )
    return weight


def _layer_norm(x: Tensor, scale: Tensor, bias: Tensor | None, eps: float) -> list[Tensor]:
    arrays, scalars = {"x": x, "scale": scale}, {"epsilon": eps}
    return run(norms.layer_norm, _WITH_STATS, arrays, {"bias": bias}, scalars, plan_options())


def _layer_norm_backward(
    dy: Tensor, x: Tensor, scale: Tensor, mean: Tensor, inv_variance: Tensor
) -> list[Tensor]:
    dy = dy.contiguous()
    arrays = {"x": x, "scale": scale, "dy": dy, "mean": mean, "inv_variance": inv_variance}
    return run(norms.layer_norm_backward, _WITH_DBIAS, arrays, options=plan_options())


def _rms_norm(x: Tensor, scale: Tensor, eps: float) -> list[Tensor]:
    arrays, scalars = {"x": x, "scale": scale}, {"epsilon": eps}
    return run(norms.rms_norm, _WITH_STATS, arrays, scalars=scalars, options=plan_options())


def _rms_norm_backward(dy: Tensor, x: Tensor, scale: Tensor, inv_rms: Tensor) -> list[Tensor]:
    arrays = {"x": x, "scale": scale, "dy": dy.contiguous(), "inv_rms": inv_rms}
    return run(norms.rms_norm_backward, _WITH_STATS, arrays, options=plan_options())


def _describe(statistics: int, x: Tensor, scale: Tensor, bias: Tensor | None) -> list[Tensor]:
    dims, dtype = (*x.shape[: -scale.dim()], *[1] * scale.dim()), sum_dtype(x, scale, bias)
    return [empty_like(x), *(x.new_empty(dims, dtype=dtype) for _ in range(statistics))]


def _save(ctx: Any, arguments: Sequence[Any], results: Sequence[Tensor]) -> None:
    ctx.mark_non_differentiable(*results[1:])
    ctx.save_for_backward(*arguments[:2], *results[1:])


def _layer_norm_gradients(ctx: Any, given: Sequence[Tensor]) -> Sequence[Tensor | None]:
    dx, dscale, dbias = _LAYER_NORM_BACKWARD(given[0], *ctx.saved_tensors)
    return dx, dscale, dbias if ctx.needs_input_grad[2] else None


_LAYER_NORM = Operator(
    "layer_norm",
    "Tensor x, Tensor scale, Tensor? bias, float eps",
    _layer_norm,
    lambda x, scale, bias, eps: _describe(2, x, scale, bias),
    Derivative(3, _save, _layer_norm_gradients),
)
_LAYER_NORM_BACKWARD: Operator = Operator(
    "layer_norm_backward",
    "Tensor dy, Tensor x, Tensor scale, Tensor mean, Tensor inv_variance",
    _layer_norm_backward,
    lambda dy, x, scale, *_: list(map(empty_like, (x, scale, scale))),
)
_RMS_NORM = Operator(
    "rms_norm",
    "Tensor x, Tensor scale, float eps",
    _rms_norm,
    lambda x, scale, eps: _describe(1, x, scale, None),
    Derivative(2, _save, lambda ctx, given: _RMS_NORM_BACKWARD(given[0], *ctx.saved_tensors)),
)
_RMS_NORM_BACKWARD: Operator = Operator(
    "rms_norm_backward",
    "Tensor dy, Tensor x, Tensor scale, Tensor inv_rms",
    _rms_norm_backward,
    lambda dy, x, scale, _: [empty_like(x), empty_like(scale)],
)
