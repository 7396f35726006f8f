"""`conv` and `conv_backward`."""

from __future__ import annotations

from typing import Any, Unpack

from .._errors import InvalidGraphError
from .._graph.graph import Graph
from .builder import Activation, Builder, PlanOptions, flag, is_integer, run
from .windows import Padding, Sizes, paddings, per_axis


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
    settings = (stride, padding, dilation, groups), activation
    return run(_conv, {"x": x, "w": w}, {"bias": bias, "residual": residual}, settings, options)[0]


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
    settings = (stride, padding, dilation, groups), return_dx, return_dw, return_dbias
    return run(_conv_backward, {"x": x, "w": w, "dy": dy}, {}, settings, options)


def _fields(
    builder: Builder, stride: Any, padding: Any, dilation: Any, groups: Any
) -> dict[str, Any]:
    builder.require_rank("x", 3, "[N, C, ...], with one or more spatial axes")
    builder.require_rank("w", 3, "[K, C / groups, ...], with x's spatial axes")
    x, w = builder.inputs["x"].dim, builder.inputs["w"].dim
    # A graph takes the groups from the channels, which would let a wrong filter pass for grouped.
    if not is_integer(groups) or w[1] * groups != x[1]:
        raise InvalidGraphError(
            f"groups is {groups!r}, but must be x's {x[1]} channels divided by w's {w[1]}"
        )
    axes = len(x) - 2
    return {
        "name": builder.name,
        "stride": per_axis("stride", stride, axes),
        "dilation": per_axis("dilation", dilation, axes),
        **paddings(padding, axes),
    }


def _conv(builder: Builder, geometry: tuple[Any, ...], activation: Any) -> None:
    x, w = builder.input("x"), builder.input("w")
    y = builder.graph.conv_fprop(x, w, **_fields(builder, *geometry))
    bias = builder.per_channel("bias", w.dim[0], len(x.dim)) if "bias" in builder.inputs else None
    builder.output(builder.epilogue(y, bias, activation), like=x)


def _conv_backward(
    builder: Builder, geometry: tuple[Any, ...], wants_dx: Any, wants_dw: Any, wants_dbias: Any
) -> None:
    graph, fields = builder.graph, _fields(builder, *geometry)
    x, w, dy = builder.input("x"), builder.input("w"), builder.input("dy")
    builder.require_dims(
        "dy", builder.result_dims(Graph.conv_fprop, x, w, **fields), "the dims of the result"
    )
    if flag("return_dx", wants_dx):
        builder.output(graph.conv_dgrad(dy, w, **fields).set_dim(x.dim), like=x)
    if flag("return_dw", wants_dw):
        builder.output(graph.conv_wgrad(dy, x, **fields).set_dim(w.dim), like=w)
    if flag("return_dbias", wants_dbias):
        channels = [size if axis == 1 else 1 for axis, size in enumerate(dy.dim)]
        builder.output(builder.summed(dy, channels), w.data_type, slice(1, 2))
