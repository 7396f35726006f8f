"""Batch normalization, by the batch's statistics or by running ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from .._errors import InvalidGraphError
from .._functional import norms
from .._functional.cache import non_negative, run
from .._functional.recipe import Recipe
from .._functional.shortcuts import with_shortcuts
from ._nodes import Derivative, Saved
from ._operators import Operator, needs_gradient
from ._tensors import accumulator_dtype, empty_like, in_format_of, plan_options, require_dense


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """`torch.nn.functional.batch_norm`. Training updates the running statistics in place."""
    normalize = _normalize if training else _normalize_for_inference
    return normalize(input, running_mean, running_var, weight, bias, training, momentum, eps)


def _normalize(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    require_dense(input=input, weight=weight, bias=bias, mean=running_mean, var=running_var)
    if input.dim() == 1 and not input.numel():  # PyTorch takes this for a batch with no channels.
        others = running_mean, running_var, weight, bias, training, momentum, eps
        return batch_norm(input.unsqueeze(1).expand(0, 0), *others).reshape(0)
    if input.dim() < 2:
        raise InvalidGraphError(f"input has dims {list(input.shape)}, but must be [N, C, ...]")
    if (running_mean is None) != (running_var is None):
        raise InvalidGraphError("running_mean and running_var must be given together")
    if running_mean is None and not training:
        raise InvalidGraphError("running_mean and running_var are needed unless training is True")
    running = () if running_mean is None or running_var is None else (running_mean, running_var)
    if running and (running[0].requires_grad or running[1].requires_grad):
        raise InvalidGraphError("running_mean and running_var have no gradients: detach them")
    x = in_format_of(input, input)
    scale = (x if bias is None else bias).new_ones(x.shape[1]) if weight is None else weight
    bias = scale.new_zeros(x.shape[1]) if bias is None else bias
    if not training:
        with_stats = needs_gradient((x, scale, bias))
        return _FORWARD(x, scale, bias, *running, 0.0, eps, False, with_stats)[0]
    results = _FORWARD(x, scale, bias, running_mean, running_var, momentum, eps, True, True)
    for statistic, value in zip(running, results[3:], strict=True):
        statistic.copy_(value)
    return results[0]


_normalize_for_inference = with_shortcuts(_normalize)


def _forward(x: Tensor, scale: Tensor, bias: Tensor, *others: Any) -> list[Tensor]:
    mean, variance, momentum, eps, training, with_stats = others
    arrays, scalars = {"x": x, "scale": scale, "bias": bias}, {"epsilon": non_negative("eps", eps)}
    recipe: Recipe = norms.batch_norm
    statistics = {"mean": mean, "variance": variance}
    if training:
        recipe, scalars["momentum"] = norms.batch_norm_training, momentum
        statistics = {"running_mean": mean, "running_variance": variance}
    return run(recipe, (with_stats,), arrays, statistics, scalars, plan_options())


def _backward(dy: Tensor, x: Tensor, scale: Tensor, *others: Any) -> list[Tensor]:
    dy, (mean, inv_variance, training) = in_format_of(x, dy), others
    arrays = {"x": x, "scale": scale, "dy": dy, "mean": mean, "inv_variance": inv_variance}
    settings = norms.NormSettings(training=training)
    return run(norms.batch_norm_backward, settings, arrays, options=plan_options())


def _describe(x: Tensor, scale: Tensor, bias: Tensor, *others: Any) -> list[Tensor]:
    running, (training, with_stats) = [each for each in others[:2] if each is not None], others[-2:]
    dtypes = [accumulator_dtype(x, scale, bias, *running)] * 2 if with_stats else []
    if training:
        dtypes += [each.dtype for each in running]
    return [empty_like(x), *(x.new_empty(x.shape[1], dtype=dtype) for dtype in dtypes)]


def _save(ctx: Any, arguments: Sequence[Any], results: Sequence[Tensor]) -> Any:
    """Saves the statistics that were used, never the running ones, which training overwrites."""
    ctx.mark_non_differentiable(*results[1:])
    if len(results) == 1:  # The call was traced when nothing required grad.
        results = _FORWARD(*arguments[:-1], True)
    ctx.save_for_backward(*arguments[:2], *results[1:3])
    return arguments[-2]


def _gradients(given: Sequence[Tensor], saved: Saved) -> Any:
    return _BACKWARD(given[0], *saved.tensors, saved.settings)


_FORWARD = Operator(
    "batch_norm",
    "Tensor x, Tensor scale, Tensor bias, Tensor? running_mean, Tensor? running_variance, "
    "float momentum, float eps, bool training, bool with_stats",
    _forward,
    _describe,
    Derivative(3, _save, _gradients),
)
_BACKWARD = Operator(
    "batch_norm_backward",
    "Tensor dy, Tensor x, Tensor scale, Tensor mean, Tensor inv_variance, bool training",
    _backward,
    lambda dy, x, scale, *_: [empty_like(x), *(scale.new_empty(scale.shape) for _ in range(2))],
)
