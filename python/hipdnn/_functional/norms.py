"""The recipes of layer, RMS and batch normalization, and of their gradients."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from .._errors import InvalidGraphError
from .._graph.graph import Graph
from ..ops import NormFwdPhase, PointwiseMode
from ..ops.tensor import Tensor
from .recipe import (
    Activation,
    as_channels,
    copied,
    epilogue,
    flag,
    laid_out,
    per_channel,
    require_dims,
    require_floats,
    require_rank,
    with_rank,
    zeros,
)


class NormSettings(NamedTuple):
    return_stats: bool = False
    return_dbias: bool = False
    training: bool = True  # For batch norm's gradients: whether the statistics were the batch's.
    activation: Activation | None = None


class _Rows:
    """The tensors of a normalization over the last axes. They share a rank, with a leading axis."""

    def __init__(self, graph: Graph, x: Tensor, scale: Tensor, **others: Tensor) -> None:
        require_floats(x, scale, *others.values())
        require_rank(scale, 1, "the last dims of x")
        self.axes = len(scale.dim)
        require_dims(scale, x.dim[-self.axes :], "the last dims of x")
        statistic = [*x.dim[: -self.axes], *[1] * self.axes]
        expected = {"dy": (x.dim, "the dims of x"), "bias": (scale.dim, "the dims of scale")}
        rank = max(len(x.dim), self.axes + 1)
        self.tensors: dict[str, Any] = {"x": with_rank(x, rank), "scale": with_rank(scale, rank)}
        for name, tensor in others.items():
            require_dims(tensor, *expected.get(name, (statistic, "as the forward pass gave")))
            self.tensors[name] = with_rank(tensor, rank)
        self._rank, self._accumulator = len(x.dim), graph.compute_data_type

    def forward_results(self, y: Tensor, *statistics: Tensor | None) -> list[Tensor]:
        x = self.tensors["x"]
        dim = [*x.dim[: -self.axes], *[1] * self.axes]
        results = [laid_out(each, dim, self._accumulator) for each in statistics if each]
        return [with_rank(each, self._rank) for each in (laid_out(y, x.dim, x), *results)]

    def backward_results(self, dx: Tensor, *sums: Tensor | None) -> list[Tensor]:
        x, scale = self.tensors["x"], self.tensors["scale"]
        results = [with_rank(laid_out(each, scale.dim, scale), self.axes) for each in sums if each]
        return [with_rank(laid_out(dx, x.dim, x), self._rank), *results]


def _phase(settings: NormSettings) -> NormFwdPhase:
    with_stats = flag("return_stats", settings.return_stats)
    return NormFwdPhase.TRAINING if with_stats else NormFwdPhase.INFERENCE


def layer_norm(
    graph: Graph, settings: NormSettings, epsilon: Tensor, **tensors: Tensor
) -> list[Tensor]:
    """Takes x, scale and perhaps bias."""
    rows = _Rows(graph, **tensors)
    if "bias" not in tensors:  # The node requires one.
        rows.tensors["bias"] = zeros(graph, rows.tensors["scale"].dim)
    results = graph.layernorm(
        **rows.tensors,
        epsilon=epsilon,
        forward_phase=_phase(settings),
        normalized_dim_count=rows.axes,
    )
    return rows.forward_results(*results)


def layer_norm_backward(graph: Graph, settings: NormSettings, **tensors: Tensor) -> list[Tensor]:
    """Takes x, scale, dy, mean and inv_variance."""
    rows = _Rows(graph, **tensors)
    dx, dscale, dbias = graph.layernorm_backward(**rows.tensors, normalized_dim_count=rows.axes)
    with_dbias = flag("return_dbias", settings.return_dbias)
    return rows.backward_results(dx, dscale, dbias if with_dbias else None)


def rms_norm(
    graph: Graph, settings: NormSettings, epsilon: Tensor, **tensors: Tensor
) -> list[Tensor]:
    """Takes x, scale and perhaps bias."""
    rows = _Rows(graph, **tensors)
    results = graph.rmsnorm(**rows.tensors, epsilon=epsilon, forward_phase=_phase(settings))
    return rows.forward_results(*results)


def rms_norm_backward(graph: Graph, settings: NormSettings, **tensors: Tensor) -> list[Tensor]:
    """Takes x, scale, dy and inv_rms."""
    rows, with_dbias = _Rows(graph, **tensors), flag("return_dbias", settings.return_dbias)
    return rows.backward_results(*graph.rmsnorm_backward(**rows.tensors, compute_dbias=with_dbias))


def _channel_views(x: Tensor, *vectors: Tensor) -> list[Tensor]:
    require_floats(x, *vectors)
    require_rank(x, 2, "[N, C, ...]")
    return [per_channel(each, x.dim) for each in vectors]


def batch_norm(
    graph: Graph,
    settings: NormSettings,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    epsilon: Tensor,
    residual: Tensor | None = None,
) -> list[Tensor]:
    """Inference. Its statistics are copies, which outlive an update of `mean` and `variance`."""
    require_floats(residual)
    mean, variance, scale, bias = _channel_views(x, mean, variance, scale, bias)
    y = graph.batchnorm_inference_variance_ext(x, mean, variance, scale, bias, epsilon)
    y = laid_out(epilogue(graph, y.set_dim(x.dim), None, residual, settings.activation), x.dim, x)
    if not flag("return_stats", settings.return_stats):
        return [y]
    shifted = graph.pointwise(variance, epsilon, mode=PointwiseMode.ADD)
    statistics = copied(graph, mean), graph.pointwise(shifted, mode=PointwiseMode.RSQRT)
    return [y, *(as_channels(each, x.dim, graph.compute_data_type) for each in statistics)]


def batch_norm_training(
    graph: Graph,
    settings: NormSettings,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    epsilon: Tensor,
    momentum: Tensor,
    running_mean: Tensor | None = None,
    running_variance: Tensor | None = None,
) -> list[Tensor]:
    """y, mean and inv_variance, and then the next running statistics if there are any."""
    given = [each for each in (running_mean, running_variance) if each is not None]
    if len(given) == 1:
        raise InvalidGraphError("running_mean and running_variance must be given together")
    scale, bias, *running = _channel_views(x, scale, bias, *given)
    fields: dict[str, Any] = {"epsilon": epsilon}
    if running:
        fields["prev_running_mean"], fields["prev_running_variance"] = running
        fields["momentum"] = momentum
    y, mean, inv_variance, *following = graph.batchnorm(x, scale, bias, **fields)
    if 0 in x.dim:  # An empty batch leaves the running statistics as they are.
        following = [copied(graph, each) for each in running]
    results = [laid_out(y, x.dim, x)]
    results += [as_channels(each, x.dim, graph.compute_data_type) for each in (mean, inv_variance)]
    for previous, updated in zip(running, following, strict=False):
        results.append(as_channels(updated, x.dim, previous.data_type))
    return results


def batch_norm_backward(
    graph: Graph,
    settings: NormSettings,
    x: Tensor,
    scale: Tensor,
    dy: Tensor,
    mean: Tensor,
    inv_variance: Tensor,
) -> list[Tensor]:
    """dx, dscale and dbias. In inference the statistics are constants, which changes only dx."""
    require_floats(dy)
    scale, mean, inv_variance = _channel_views(x, scale, mean, inv_variance)
    require_dims(dy, x.dim, "the dims of x")

    def times(a: Tensor, b: Tensor) -> Tensor:
        return graph.pointwise(a, b, mode=PointwiseMode.MUL)

    if settings.training or x.dim[0] * math.prod(x.dim[2:]) != 1:
        dx, *sums = graph.batchnorm_backward(dy, x, scale, mean=mean, inv_variance=inv_variance)
    else:  # The node refuses one value for each channel, and there is nothing to sum.
        centered = graph.pointwise(x, mean, mode=PointwiseMode.SUB)
        sums = [times(dy, times(centered, inv_variance)), copied(graph, dy)]
    if not settings.training:
        dx = times(dy, times(scale, inv_variance))
    return [laid_out(dx, x.dim, x), *(as_channels(each, x.dim, scale.data_type) for each in sums)]
