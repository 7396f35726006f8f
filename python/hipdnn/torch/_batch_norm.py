"""Batch normalization, by the batch's statistics or by running ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from .._errors import InvalidGraphError
from .._functional import builder as graphs
from .._functional import norms
from ..ops import PointwiseMode
from ._operators import Derivative, Operator, zeros_if_empty
from ._tensors import empty_like, in_format_of, plan_options, sum_dtype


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
    if input.dim() < 2:
        raise InvalidGraphError(f"input has dims {list(input.shape)}, but must be [N, C, ...]")
    if (running_mean is None) != (running_var is None):
        raise InvalidGraphError("running_mean and running_var must be given together")
    if running_mean is None and not training:
        raise InvalidGraphError("running_mean and running_var are needed unless training is True")
    running = [each for each in (running_mean, running_var) if each is not None]
    if any(each.requires_grad for each in running):
        raise InvalidGraphError("running_mean and running_var have no gradients: detach them")
    x = in_format_of(input, input)
    scale = (x if bias is None else bias).new_ones(x.shape[1]) if weight is None else weight
    bias = scale.new_zeros(x.shape[1]) if bias is None else bias
    if not training:
        return _INFERENCE(x, scale, bias, *running, eps)[0]
    y, _, _, *following = _TRAINING(x, scale, bias, running_mean, running_var, momentum, eps)
    if x.numel():
        for statistic, value in zip(running, following, strict=True):
            statistic.copy_(value)
    return y


def _training(x: Tensor, scale: Tensor, bias: Tensor, *others: Any) -> list[Tensor]:
    mean, variance, momentum, eps = others
    return list(
        norms.batch_norm_training(
            x, scale, bias, mean, variance, epsilon=eps, momentum=momentum, **plan_options()
        )
    )


def _describe_training(x: Tensor, scale: Tensor, bias: Tensor, *others: Any) -> list[Tensor]:
    running = [each for each in others[:2] if each is not None]
    dtypes = [sum_dtype(x, scale, bias, *running)] * 2 + [each.dtype for each in running]
    return [empty_like(x), *(x.new_empty(x.shape[1], dtype=dtype) for dtype in dtypes)]


def _save_training(ctx: Any, arguments: Sequence[Any], results: Sequence[Tensor]) -> None:
    ctx.mark_non_differentiable(*results[1:])
    ctx.save_for_backward(*arguments[:2], *results[1:3])


def _training_backward(dy: Tensor, x: Tensor, scale: Tensor, *statistics: Tensor) -> list[Tensor]:
    dy = in_format_of(x, dy)
    return list(norms.batch_norm_backward(x, scale, dy, *statistics, **plan_options()))


def _inference(*arguments: Any) -> list[Tensor]:
    return [norms.batch_norm(*arguments[:-1], epsilon=arguments[-1], **plan_options())]


def _save_inference(ctx: Any, arguments: Sequence[Any], results: Sequence[Tensor]) -> None:
    x, scale, _, mean, variance, ctx.eps = arguments
    ctx.save_for_backward(x, scale, mean, variance)


def _inference_backward(
    dy: Tensor, x: Tensor, scale: Tensor, mean: Tensor, variance: Tensor, eps: float
) -> list[Tensor]:
    arrays = {"x": x, "dy": in_format_of(x, dy), "scale": scale, "mean": mean, "variance": variance}
    return list(graphs.run(_batch_norm_inference_backward, arrays, {}, (), plan_options(), eps=eps))


def _batch_norm_inference_backward(builder: graphs.Builder) -> None:
    """The parameters' gradients are those of training. x's lacks the terms of the statistics."""
    graph, x, dy = builder.graph, builder.input("x"), builder.input("dy")
    scale, mean, variance = (
        builder.per_channel(name, x.dim[1], len(x.dim)) for name in ("scale", "mean", "variance")
    )
    shifted = graph.pointwise(variance, builder.scalar("eps"), mode=PointwiseMode.ADD)
    inv_variance = graph.pointwise(shifted, mode=PointwiseMode.RSQRT)
    factor = graph.pointwise(scale, inv_variance, mode=PointwiseMode.MUL)
    wide_mean = graph.pointwise(mean, mode=PointwiseMode.IDENTITY)
    _, *sums = graph.batchnorm_backward(
        dy, x, scale, name=builder.name, mean=wide_mean, inv_variance=inv_variance
    )
    builder.output(graph.pointwise(dy, factor, mode=PointwiseMode.MUL), like=x)
    for each in sums:
        builder.output(each, scale.data_type, slice(1, 2))


def _describe_backward(dy: Tensor, x: Tensor, scale: Tensor, *others: Any) -> list[Tensor]:
    return [empty_like(x), scale.new_empty(scale.shape), scale.new_empty(scale.shape)]


_TRAINING = Operator(
    "batch_norm_training",
    "Tensor x, Tensor scale, Tensor bias, Tensor? running_mean, Tensor? running_variance, "
    "float momentum, float eps",
    *zeros_if_empty(_training, _describe_training),
    Derivative(
        3, _save_training, lambda ctx, given: _TRAINING_BACKWARD(given[0], *ctx.saved_tensors)
    ),
)
_TRAINING_BACKWARD: Operator = Operator(
    "batch_norm_training_backward",
    "Tensor dy, Tensor x, Tensor scale, Tensor mean, Tensor inv_variance",
    *zeros_if_empty(_training_backward, _describe_backward),
)
_INFERENCE = Operator(
    "batch_norm_inference",
    "Tensor x, Tensor scale, Tensor bias, Tensor mean, Tensor variance, float eps",
    *zeros_if_empty(_inference, lambda x, *_: [empty_like(x)]),
    Derivative(
        3,
        _save_inference,
        lambda ctx, given: _INFERENCE_BACKWARD(given[0], *ctx.saved_tensors, ctx.eps),
    ),
)
_INFERENCE_BACKWARD: Operator = Operator(
    "batch_norm_inference_backward",
    "Tensor dy, Tensor x, Tensor scale, Tensor mean, Tensor variance, float eps",
    *zeros_if_empty(_inference_backward, _describe_backward),
)
