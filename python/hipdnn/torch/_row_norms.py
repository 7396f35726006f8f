"""Layer and RMS normalization."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._errors import InvalidGraphError
from .._functional import norms
from .._functional.cache import run
from .._functional.recipe import Recipe
from .._functional.shortcuts import with_shortcuts
from .._functional.windows import Sizes
from ._autocast import autocast_up
from ._nodes import Derivative, Saved, where_wanted
from ._operators import Operator, needs_gradient
from ._tensors import accumulator_dtype, empty_like, plan_options, require_dense


@with_shortcuts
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
    with_stats = needs_gradient((input, scale, bias))
    return _LAYER_NORM(input.contiguous(), scale, bias, eps, with_stats)[0]


@with_shortcuts
def rms_norm(
    input: Tensor, normalized_shape: Sizes, weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """`torch.nn.functional.rms_norm`. `eps` defaults to the epsilon of the accumulator's type."""
    require_dense(input=input, weight=weight)
    input, weight = autocast_up("rms_norm", input, weight)
    eps = torch.finfo(accumulator_dtype(input)).eps if eps is None else eps
    scale = _scale(input, normalized_shape, weight, None)
    return _RMS_NORM(input.contiguous(), scale, None, eps, needs_gradient((input, scale)))[0]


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


def _register(recipe: Recipe, backward_recipe: Recipe, *statistics: str) -> Operator:
    """The forward operator of a norm that has these statistics. It has a backward one."""
    tensors = "x", "scale", *statistics

    def forward(x: Tensor, scale: Tensor, bias: Tensor | None, *others: Any) -> list[Tensor]:
        arrays, (eps, with_stats) = {"x": x, "scale": scale}, others
        return run(recipe, (with_stats,), arrays, {"bias": bias}, {"epsilon": eps}, plan_options())

    def describe(x: Tensor, scale: Tensor, bias: Tensor | None, *others: Any) -> list[Tensor]:
        dims = (*x.shape[: -scale.dim()], *[1] * scale.dim())
        dtype = accumulator_dtype(x, scale, bias)
        return [empty_like(x), *(x.new_empty(dims, dtype=dtype) for _ in statistics if others[-1])]

    def backward(dy: Tensor, *others: Any) -> list[Tensor]:
        arrays = dict(zip(tensors, others, strict=False), dy=dy.contiguous())
        settings = norms.NormSettings(return_dbias=others[-1])
        return run(backward_recipe, settings, arrays, options=plan_options())

    def describe_backward(dy: Tensor, x: Tensor, scale: Tensor, *others: Any) -> list[Tensor]:
        return [empty_like(each) for each in (x, scale, scale)[: 2 + others[-1]]]

    def save(ctx: Any, arguments: Sequence[Any], results: Sequence[Tensor]) -> None:
        ctx.mark_non_differentiable(*results[1:])
        if len(results) == 1:  # The call was traced when nothing required grad.
            results = operator(*arguments[:-1], True)
        ctx.save_for_backward(*arguments[:2], *results[1:])

    def gradients(given: Sequence[Tensor], saved: Saved) -> Sequence[Tensor | None]:
        with_dbias = saved.needs_gradient[2]
        results = backward_operator(given[0], *saved.tensors, with_dbias)
        return where_wanted((True, True, with_dbias), results)

    schema = ", ".join(f"Tensor {name}" for name in tensors)
    backward_operator = Operator(
        backward_recipe.__name__,
        f"Tensor dy, {schema}, bool with_dbias",
        backward,
        describe_backward,
    )
    parameters = "Tensor x, Tensor scale, Tensor? bias, float eps, bool with_stats"
    derivative = Derivative(3, save, gradients)
    operator = Operator(recipe.__name__, parameters, forward, describe, derivative)
    return operator


_LAYER_NORM = _register(norms.layer_norm, norms.layer_norm_backward, "mean", "inv_variance")
_RMS_NORM = _register(norms.rms_norm, norms.rms_norm_backward, "inv_rms")
