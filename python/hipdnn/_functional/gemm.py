"""The recipes of matrix multiplication and of its gradients."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from .._errors import InvalidGraphError
from .._graph.graph import Graph
from ..ops.shapes import packed_strides
from ..ops.tensor import Tensor
from .recipe import (
    Activation,
    epilogue,
    flag,
    laid_out,
    require_dims,
    require_floats,
    require_rank,
    summed,
    view,
    with_rank,
    zeros,
)


class MatmulSettings(NamedTuple):
    activation: Activation | None = None
    transposed: bool = False  # b and db are [..., N, K], as a linear layer's weight is.
    return_da: bool = True
    return_db: bool = True
    return_dbias: bool = False
    rows: tuple[int, ...] | None = None  # For a matrix a, the dims that its rows have in c and da.


def matmul(
    graph: Graph,
    settings: MatmulSettings,
    a: Tensor,
    b: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
) -> list[Tensor]:
    require_floats(a, b, bias, residual)
    left, right, dim = _operands(settings, a, b)
    if bias is not None:
        require_dims(bias, dim[-1:], "an entry for each column of b")
        bias = with_rank(bias, len(dim))
    c = graph.matmul(left, right).set_dim(dim) if a.dim[-1] else zeros(graph, dim)
    c = laid_out(epilogue(graph, c, bias, residual, settings.activation), dim, a.data_type)
    return [_with_rows(c, settings.rows)]


def matmul_backward(
    graph: Graph, settings: MatmulSettings, a: Tensor, b: Tensor, dc: Tensor
) -> list[Tensor]:
    """Those of da, db and dbias that are asked for. Only da reads b, and only db reads a."""
    require_floats(a, b, dc)
    left, right, dim = _operands(settings, a, b)
    require_dims(dc, dim, "the dims of the result")

    def gradient(first: Tensor, second: Tensor, like: Tensor) -> Tensor:
        result = graph.matmul(first, second).set_dim(_result_dims(first, second))
        if result.dim != like.dim:  # The operand was broadcast over the batch.
            result = summed(graph, result, like.dim)
        return laid_out(result, like.dim, like)

    gradients, summand, kept_axis = [], dc, -1
    if flag("return_da", settings.return_da):
        da = with_rank(gradient(dc, _transposed(right), left), len(a.dim))
        gradients.append(_with_rows(da, settings.rows))
    if flag("return_db", settings.return_db):
        is_shared = math.prod(right.dim[:-2]) == 1
        rows, dc_rows = _batch_merged_into_rows(left, dc) if is_shared else (left, dc)
        # dbias sums the GEMM's own operand, so that one kernel may compute both.
        summand, kept_axis = (_transposed(dc_rows), -2) if settings.transposed else (dc_rows, -1)
        operands = (summand, rows) if settings.transposed else (_transposed(rows), summand)
        gradients.append(with_rank(gradient(*operands, with_rank(b, len(dim))), len(b.dim)))
    if flag("return_dbias", settings.return_dbias):
        columns = [1] * len(dim)
        columns[kept_axis] = dim[-1]
        dbias = laid_out(summed(graph, summand, columns), columns, b.data_type)
        gradients.append(view(dbias, dim[-1:], [1]))
    return gradients


def _operands(settings: MatmulSettings, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, list[int]]:
    """Views [..., M, K] and [..., K, N] of one rank, and the dims of the result."""
    require_rank(a, 2, "[..., M, K]")
    require_rank(b, 2, "[..., K, N]")
    rank = max(len(a.dim), len(b.dim))
    left, right = with_rank(a, rank), with_rank(_transposed(b) if settings.transposed else b, rank)
    if left.dim[-1] != right.dim[-2]:
        raise InvalidGraphError(f"b is {b.dim}, and must have {a.dim[-1]} rows, as a has columns")
    # A graph would also repeat a batch axis whose size merely divides the other's.
    if any(1 != m != n != 1 for m, n in zip(left.dim[:-2], right.dim[:-2], strict=True)):
        raise InvalidGraphError(
            f"a has dims {a.dim} and b {b.dim}, whose batch axes do not broadcast"
        )
    return left, right, _result_dims(left, right)


def _result_dims(a: Tensor, b: Tensor) -> list[int]:
    batch = [n if m == 1 else m for m, n in zip(a.dim[:-2], b.dim[:-2], strict=True)]
    return [*batch, a.dim[-2], b.dim[-1]]


def _with_rows(result: Tensor, rows: tuple[int, ...] | None) -> Tensor:
    """A matrix as a row-major result [*rows, columns]."""
    if rows is None:
        return result
    dim = [*rows, result.dim[-1]]
    return view(laid_out(result, result.dim, result.data_type), dim, packed_strides(dim))


def _transposed(tensor: Tensor) -> Tensor:
    dim, stride = ([*each[:-2], each[-1], each[-2]] for each in (tensor.dim, tensor.stride))
    return view(tensor, dim, stride)


def _batch_merged_into_rows(*tensors: Tensor) -> list[Tensor]:
    """Each as one tall matrix if all can be, so that one GEMM also sums over the batch."""
    merged = []
    for tensor in tensors:
        axes = [axis for axis in zip(tensor.dim[:-1], tensor.stride, strict=False) if axis[0] > 1]
        if any(outer != size * step for (_, outer), (size, step) in itertools.pairwise(axes)):
            return list(tensors)
        dim = [math.prod(tensor.dim[:-1]), tensor.dim[-1]]
        matrix = view(tensor, dim, [axes[-1][1] if axes else 1, tensor.stride[-1]])
        merged.append(with_rank(matrix, len(tensor.dim)))
    return merged
