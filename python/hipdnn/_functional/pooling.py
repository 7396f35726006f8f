"""Max and average pooling, and their gradients."""

from __future__ import annotations

from typing import Any, Unpack

from ..ops import DataType, PaddingMode, ResampleMode
from .builder import Builder, PlanOptions, flag, run
from .windows import Padding, Sizes, paddings, per_axis


def max_pool(
    x: Any,
    window: Sizes,
    *,
    stride: Sizes | None = None,
    padding: Padding = 0,
    return_index: bool = False,
    **options: Unpack[PlanOptions],
) -> Any:
    """The largest value in each window of x [N, C, ...]. Padding never wins.

    The result has x's library, type and axis order.

    Args:
        window, stride: An integer, or one for each spatial axis. The stride defaults to the window.
        padding: The same, where an axis may also have a pair (before, after).
        return_index: Return (y, index), where the int32 index is each winner's row-major position
            among the spatial axes of x, as in PyTorch.
    """
    results = run(_max_pool, {"x": x}, {}, [(window, stride, padding), return_index], options)
    return results if return_index else results[0]


def max_pool_backward(
    x: Any,
    dy: Any,
    index: Any,
    window: Sizes,
    *,
    stride: Sizes | None = None,
    padding: Padding = 0,
    **options: Unpack[PlanOptions],
) -> Any:
    """The gradient dx of `max_pool`, from its index. x gives only the dims, type and axis order."""
    arrays = {"x": x, "dy": dy, "index": index}
    return run(_max_pool_backward, arrays, {}, [(window, stride, padding)], options)[0]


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

    The other arguments are those of `max_pool`.
    """
    return run(_avg_pool, {"x": x}, {}, [(window, stride, padding), count_padding], options)[0]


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
    settings = (window, stride, padding), count_padding
    return run(_avg_pool_backward, {"x": x, "dy": dy}, {}, settings, options)[0]


def _fields(builder: Builder, geometry: tuple[Any, ...], mode: ResampleMode) -> dict[str, Any]:
    builder.require_rank("x", 3, "[N, C, ...], with one or more spatial axes")
    axes = len(builder.inputs["x"].dim) - 2
    window, stride, padding = geometry
    is_max = mode is ResampleMode.MAXPOOL
    return {
        "name": builder.name,
        "resample_mode": mode,
        "padding_mode": PaddingMode.NEG_INF_PAD if is_max else PaddingMode.ZERO_PAD,
        "window": per_axis("window", window, axes),
        "stride": per_axis("stride", window if stride is None else stride, axes),
        **paddings(padding, axes),
    }


def _average(count_padding: Any) -> ResampleMode:
    if flag("count_padding", count_padding):
        return ResampleMode.AVGPOOL_INCLUDE_PADDING
    return ResampleMode.AVGPOOL_EXCLUDE_PADDING


def _max_pool(builder: Builder, geometry: tuple[Any, ...], wants_index: Any) -> None:
    x, fields = builder.input("x"), _fields(builder, geometry, ResampleMode.MAXPOOL)
    y, index = builder.graph.resample(x, generate_index=flag("return_index", wants_index), **fields)
    builder.output(y, like=x)
    if index is not None:
        builder.output(index, like=builder.graph.tensor(x, data_type=DataType.INT32))


def _avg_pool(builder: Builder, geometry: tuple[Any, ...], count_padding: Any) -> None:
    x, fields = builder.input("x"), _fields(builder, geometry, _average(count_padding))
    builder.output(builder.graph.resample_fwd(x, **fields), like=x)


def _max_pool_backward(builder: Builder, geometry: tuple[Any, ...]) -> None:
    _backward(
        builder, index=builder.input("index"), **_fields(builder, geometry, ResampleMode.MAXPOOL)
    )


def _avg_pool_backward(builder: Builder, geometry: tuple[Any, ...], count_padding: Any) -> None:
    _backward(builder, **_fields(builder, geometry, _average(count_padding)))


def _backward(builder: Builder, **fields: Any) -> None:
    x = builder.input("x")
    builder.output(builder.graph.resample_bwd(builder.input("dy"), **fields).set_dim(x.dim), like=x)
