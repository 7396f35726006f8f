"""`matmul` and `matmul_backward`."""

from __future__ import annotations

import itertools
import math
from typing import Any, Unpack

from .._errors import InvalidGraphError
from .._graph.graph import Graph
from ..ops.tensor import Tensor
from .builder import Activation, Builder, PlanOptions, flag, run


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
    optional = {"bias": bias, "residual": residual}
    return run(_matmul, {"a": a, "b": b}, optional, [activation], options)[0]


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
    settings = return_da, return_db, return_dbias
    return run(_matmul_backward, {"a": a, "b": b, "dc": dc}, {}, settings, options)


def _operands(builder: Builder) -> tuple[Tensor, Tensor]:
    builder.require_rank("a", 2, "[..., M, K]")
    builder.require_rank("b", 2, "[..., K, N]")
    dims = [list(builder.inputs[name].dim) for name in "ab"]
    a, b = (builder.input(name, max(map(len, dims))) for name in "ab")
    # A graph would also repeat a batch axis whose size merely divides the other's.
    if any(1 != m != n != 1 for m, n in zip(a.dim[:-2], b.dim[:-2], strict=True)):
        raise InvalidGraphError(
            f"a has dims {dims[0]} and b {dims[1]}, whose batch axes do not broadcast"
        )
    return a, b


def _matmul(builder: Builder, activation: Any) -> None:
    a, b = _operands(builder)
    bias = None
    if "bias" in builder.inputs:
        builder.require_dims("bias", b.dim[-1:], "an entry for each column of b")
        bias = builder.input("bias", len(b.dim))
    c = builder.graph.matmul(a, b, name=builder.name)
    builder.output(builder.epilogue(c, bias, activation), a.data_type)


def _matmul_backward(builder: Builder, wants_da: Any, wants_db: Any, wants_dbias: Any) -> None:
    a, b = _operands(builder)
    rank = len(a.dim)
    dims = builder.result_dims(Graph.matmul, a, b, name=builder.name)
    builder.require_dims("dc", dims, "the dims of the result")

    def gradient(operand: Tensor, left: Tensor, right: Tensor) -> None:
        product = builder.graph.matmul(left, right, name=builder.name)
        own_axes = slice(rank - len(builder.inputs[operand.name].dim), None)
        builder.output(builder.summed(product, operand.dim), operand, own_axes)

    if flag("return_da", wants_da):
        gradient(a, builder.input("dc"), _transposed(builder.input("b", rank)))
    if flag("return_db", wants_db):
        rows, dc = builder.input("a", rank), builder.input("dc")
        if math.prod(b.dim[:-2]) == 1:
            _merge_batch_into_rows(rows, dc)
        gradient(b, _transposed(rows), dc)
    if flag("return_dbias", wants_dbias):
        columns = [1] * (rank - 1) + b.dim[-1:]
        builder.output(builder.summed(builder.input("dc"), columns), b.data_type, slice(-1, None))


def _transposed(tensor: Tensor) -> Tensor:
    for numbers in (tensor.dim, tensor.stride):
        numbers[-2:] = numbers[-1], numbers[-2]
    return tensor


def _merge_batch_into_rows(*tensors: Tensor) -> None:
    """Makes each one tall matrix if all can be, so that one product also sums over the batch."""
    steps = [_row_step(tensor) for tensor in tensors]
    if None in steps:
        return
    for tensor, step in zip(tensors, steps, strict=True):
        assert step is not None
        tensor.dim[:-1] = [*[1] * (len(tensor.dim) - 2), math.prod(tensor.dim[:-1])]
        tensor.stride[-2] = step


def _row_step(tensor: Tensor) -> int | None:
    """The stride from each row to the next, if it is the same throughout the batch."""
    axes = [axis for axis in zip(tensor.dim[:-1], tensor.stride, strict=False) if axis[0] > 1]
    if any(outer != size * step for (_, outer), (size, step) in itertools.pairwise(axes)):
        return None
    return axes[-1][1] if axes else 1
