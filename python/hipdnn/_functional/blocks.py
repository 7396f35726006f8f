"""The recipes of the operations that upstream lacks, and that transformer and UNet blocks need."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._errors import InvalidGraphError
from .._graph.graph import Graph
from ..ops import ResampleMode
from ..ops.tensor import Tensor
from .recipe import Activation, epilogue, flag, is_integer, laid_out, require_floats, require_rank
from .windows import per_axis, spatial_axes


class AxisSettings(NamedTuple):
    axis: int


class RotarySettings(NamedTuple):
    interleaved: bool = False
    rotary_dim: int | None = None


class GroupNormSettings(NamedTuple):
    groups: int
    return_stats: bool = False
    activation: Activation | None = None


class AdaptivePoolSettings(NamedTuple):
    size: Any  # An integer, or one for each spatial axis.


def softmax(graph: Graph, settings: AxisSettings, x: Tensor) -> list[Tensor]:
    require_floats(x)
    return [laid_out(graph.softmax(x, _axis(settings, x)), x.dim, x)]


def gather(graph: Graph, settings: AxisSettings, x: Tensor, index: Tensor) -> list[Tensor]:
    axis = _axis(settings, x)
    require_rank(index, 1, "an array with one or more axes")
    if x.dim[axis] == 0 and 0 not in index.dim:
        raise InvalidGraphError(f"x is {x.dim}, and has no entry on axis {axis} for index to name")
    dim = [*x.dim[:axis], *index.dim, *x.dim[axis + 1 :]]
    return [laid_out(graph.gather(x, index, axis), dim, x.data_type)]


def rotary(
    graph: Graph, settings: RotarySettings, x: Tensor, cos: Tensor, sin: Tensor
) -> list[Tensor]:
    require_floats(x, cos, sin)
    interleaved = flag("interleaved", settings.interleaved)
    y = graph.rotary(x, cos, sin, interleaved=interleaved, rotary_dim=settings.rotary_dim)
    return [laid_out(y, x.dim, x)]


def group_norm(
    graph: Graph,
    settings: GroupNormSettings,
    x: Tensor,
    epsilon: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
) -> list[Tensor]:
    """y, and then mean and inv_variance if they are asked for."""
    require_floats(x, scale, bias)
    require_rank(x, 2, "[N, C, ...]")
    if not is_integer(settings.groups) or settings.groups < 1:
        raise InvalidGraphError(f"groups must be a positive integer, not {settings.groups!r}")
    statistics: dict[str, Any] = {
        name: laid_out(
            Tensor(is_virtual=True), [x.dim[0], settings.groups], graph.compute_data_type
        )
        for name in ("mean", "inv_variance")
        if flag("return_stats", settings.return_stats)
    }
    y = graph.groupnorm(x, scale, bias, groups=settings.groups, epsilon=epsilon, **statistics)
    y = epilogue(graph, y.set_dim(x.dim), None, None, settings.activation)
    return [laid_out(y, x.dim, x), *statistics.values()]


def adaptive_avg_pool(graph: Graph, settings: AdaptivePoolSettings, x: Tensor) -> list[Tensor]:
    return _adaptive_pool(graph, settings, x, ResampleMode.AVGPOOL_INCLUDE_PADDING)


def adaptive_max_pool(graph: Graph, settings: AdaptivePoolSettings, x: Tensor) -> list[Tensor]:
    return _adaptive_pool(graph, settings, x, ResampleMode.MAXPOOL)


def _adaptive_pool(
    graph: Graph, settings: AdaptivePoolSettings, x: Tensor, mode: ResampleMode
) -> list[Tensor]:
    require_floats(x)
    size = per_axis("size", settings.size, spatial_axes(x), 1)
    return [laid_out(graph.adaptive_pool(x, size, mode=mode), [*x.dim[:2], *size], x)]


def _axis(settings: AxisSettings, x: Tensor) -> int:
    axis, rank = settings.axis, len(x.dim)
    if not is_integer(axis) or not -rank <= axis < rank:
        raise InvalidGraphError(f"axis must be one of x's, which is {x.dim}, not {axis!r}")
    return int(axis % rank)
