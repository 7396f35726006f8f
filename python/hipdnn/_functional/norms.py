"""Layer, RMS and batch normalization, and their gradients."""

from __future__ import annotations

from typing import Any, Unpack

from .._errors import InvalidGraphError
from ..ops import NormFwdPhase, PointwiseMode
from ..ops.tensor import Tensor
from .builder import Activation, Builder, PlanOptions, flag, run

_CHANNELS = slice(1, 2)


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
    arrays = {"x": x, "scale": scale}
    results = run(_layer_norm, arrays, {"bias": bias}, [return_stats], options, epsilon=epsilon)
    return results if return_stats else results[0]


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
    return run(_layer_norm_backward, arrays, {}, [return_dbias], options)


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
    arrays = {"x": x, "scale": scale}
    results = run(_rms_norm, arrays, {"bias": bias}, [return_stats], options, epsilon=epsilon)
    return results if return_stats else results[0]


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
    return run(_rms_norm_backward, arrays, {}, [return_dbias], options)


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
    return run(_batch_norm, arrays, {"residual": residual}, [activation], options, epsilon=epsilon)[
        0
    ]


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
    return run(
        _batch_norm_training, arrays, running, [], options, epsilon=epsilon, momentum=momentum
    )


def batch_norm_backward(
    x: Any, scale: Any, dy: Any, mean: Any, inv_variance: Any, **options: Unpack[PlanOptions]
) -> tuple[Any, ...]:
    """The gradients of `batch_norm_training`, from its statistics: (dx, dscale, dbias)."""
    arrays = {"x": x, "scale": scale, "dy": dy, "mean": mean, "inv_variance": inv_variance}
    return run(_batch_norm_backward, arrays, {}, [], options)


class _Rows:
    """The tensors of a normalization over the last axes. They share a rank, with a leading axis."""

    def __init__(self, builder: Builder) -> None:
        x, scale = builder.inputs["x"].dim, builder.inputs["scale"].dim
        self.axes = len(scale)
        rank = max(len(x), self.axes + 1)
        statistic = [*x[: -self.axes], *[1] * self.axes]
        expected = {
            "x": (x, ""),
            "dy": (x, "the dims of x"),
            "scale": (x[-self.axes :], "the last dims of x"),
            "bias": (scale, "the dims of scale"),
        }
        for name in builder.inputs:
            builder.require_dims(name, *expected.get(name, (statistic, "as the forward pass gave")))
        self.tensors: dict[str, Any] = {name: builder.input(name, rank) for name in builder.inputs}
        self._builder = builder
        self._x_axes, self._scale_axes = slice(-len(x), None), slice(-self.axes, None)

    def output_like_x(self, result: Tensor) -> None:
        self._builder.output(result, self.tensors["x"], self._x_axes)

    def output_like_scale(self, *results: Tensor | None) -> None:
        for result in filter(None, results):
            self._builder.output(result, self.tensors["scale"], self._scale_axes)

    def output_statistics(self, *results: Tensor | None) -> None:
        for result in filter(None, results):
            self._builder.output(result, self._builder.sum_type, self._x_axes)


def _forward_fields(builder: Builder, wants_stats: Any) -> dict[str, Any]:
    phase = NormFwdPhase.TRAINING if flag("return_stats", wants_stats) else NormFwdPhase.INFERENCE
    return {"name": builder.name, "epsilon": builder.scalar("epsilon"), "forward_phase": phase}


def _layer_norm(builder: Builder, wants_stats: Any) -> None:
    rows, graph = _Rows(builder), builder.graph
    tensors = dict(rows.tensors)
    if "bias" not in tensors:  # The operation requires one, so this makes zeros.
        zero = Tensor().set_value(0.0)
        tensors["bias"] = graph.pointwise(tensors["scale"], zero, mode=PointwiseMode.LOGICAL_AND)
    y, *statistics = graph.layernorm(
        **tensors, **_forward_fields(builder, wants_stats), normalized_dim_count=rows.axes
    )
    rows.output_like_x(y)
    rows.output_statistics(*statistics)


def _layer_norm_backward(builder: Builder, wants_dbias: Any) -> None:
    rows = _Rows(builder)
    dx, dscale, dbias = builder.graph.layernorm_backward(
        **rows.tensors, name=builder.name, normalized_dim_count=rows.axes
    )
    rows.output_like_x(dx)
    rows.output_like_scale(dscale, dbias if flag("return_dbias", wants_dbias) else None)


def _rms_norm(builder: Builder, wants_stats: Any) -> None:
    rows = _Rows(builder)
    y, inv_rms = builder.graph.rmsnorm(**rows.tensors, **_forward_fields(builder, wants_stats))
    rows.output_like_x(y)
    rows.output_statistics(inv_rms)


def _rms_norm_backward(builder: Builder, wants_dbias: Any) -> None:
    rows = _Rows(builder)
    dx, dscale, dbias = builder.graph.rmsnorm_backward(
        **rows.tensors, name=builder.name, compute_dbias=flag("return_dbias", wants_dbias)
    )
    rows.output_like_x(dx)
    rows.output_like_scale(dscale, dbias)


def _channel_tensors(builder: Builder, *names: str) -> list[Tensor]:
    """x, and then the named arrays [C]."""
    builder.require_rank("x", 2, "[N, C, ...]")
    x = builder.input("x")
    return [x, *(builder.per_channel(name, x.dim[1], len(x.dim)) for name in names)]


def _batch_norm(builder: Builder, activation: Any) -> None:
    x, mean, variance, scale, bias = _channel_tensors(builder, "mean", "variance", "scale", "bias")
    y = builder.graph.batchnorm_inference_variance_ext(
        x, mean, variance, scale, bias, builder.scalar("epsilon"), name=builder.name
    )
    builder.output(builder.epilogue(y, None, activation), like=x)


def _batch_norm_training(builder: Builder) -> None:
    names = [name for name in ("running_mean", "running_variance") if name in builder.inputs]
    if len(names) == 1:
        raise InvalidGraphError("running_mean and running_variance must be given together")
    x, scale, bias, *running = _channel_tensors(builder, "scale", "bias", *names)
    fields: dict[str, Any] = {"name": builder.name, "epsilon": builder.scalar("epsilon")}
    if running:
        fields["prev_running_mean"], fields["prev_running_variance"] = running
        fields["momentum"] = builder.scalar("momentum")
    y, mean, inv_variance, *following = builder.graph.batchnorm(x, scale, bias, **fields)
    builder.output(y, like=x)
    for statistic in (mean, inv_variance):
        builder.output(statistic, builder.sum_type, _CHANNELS)
    for previous, updated in zip(running, following, strict=False):
        builder.output(updated, previous.data_type, _CHANNELS)


def _batch_norm_backward(builder: Builder) -> None:
    x, scale, mean, inv_variance = _channel_tensors(builder, "scale", "mean", "inv_variance")
    dx, dscale, dbias = builder.graph.batchnorm_backward(
        builder.input("dy"), x, scale, name=builder.name, mean=mean, inv_variance=inv_variance
    )
    builder.output(dx, like=x)
    builder.output(dscale, scale.data_type, _CHANNELS)
    builder.output(dbias, scale.data_type, _CHANNELS)
