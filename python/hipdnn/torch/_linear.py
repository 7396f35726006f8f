"""`linear`, over operators that take all but the last of x's axes as the rows of one matrix."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from .._errors import InvalidGraphError
from .._functional.builder import PlanOptions
from .._functional.cache import run
from .._functional.gemm import MatmulSettings, matmul, matmul_backward
from .._functional.shortcuts import with_shortcuts
from ._autocast import autocast_down
from ._nodes import Derivative, Saved, only_wanted, save_operands, saved_operands, where_wanted
from ._operators import Operator
from ._precision import allows_tf32
from ._tensors import empty_like, plan_options, require_dense, with_real_rows


@with_shortcuts
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`. The bias broadcasts to the result."""
    input, weight, bias = autocast_down(input, weight, bias)
    require_dense(input.dtype, input=input, weight=weight, bias=bias)
    x, w = input.shape, weight.shape
    if len(w) not in (1, 2) or not x or x[-1] != w[-1]:
        raise InvalidGraphError(
            f"input has dims {list(x)} and weight {list(w)}, but they must be [..., K] and "
            "[N, K] or [K]"
        )
    if len(w) == 1:
        weight = weight.unsqueeze(0)
    if bias is not None and (len(w) == 1 or bias.shape != (w[0],)):
        bias = _row_or_matrix(bias, x[:-1], w[:-1])
    if len(w) == 2 and (len(x) == 2 or input.is_contiguous()):
        return _FORWARD(input, weight, bias)[0]
    # If the matrix is a copy, the backward pass has it too.
    return _FORWARD(_matrix(input), weight, bias)[0].view((*x[:-1], *w[:-1]))


def _matrix(x: Tensor) -> Tensor:
    return x if x.dim() == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _rows(x: Tensor) -> tuple[int, ...] | None:
    return None if x.dim() == 2 else tuple(x.shape[:-1])


def _row_or_matrix(bias: Tensor, rows: Sequence[int], columns: Sequence[int]) -> Tensor:
    """The bias as [N] if that is all it holds, and otherwise as [M, N]."""
    dims, width = (*rows, *columns), math.prod(columns)
    if bias.numel() == width and (width == 1 or bias.shape[-1] == width):
        return bias.reshape(width)
    from_last = zip(reversed(bias.shape), reversed(dims), strict=False)
    if bias.dim() > len(dims) or any(size != 1 and size != full for size, full in from_last):
        raise InvalidGraphError(
            f"bias has dims {list(bias.shape)}, but must broadcast to the result's, {list(dims)}"
        )
    return bias.expand(dims).reshape(math.prod(rows), width)


def _options(x: Tensor) -> PlanOptions:
    options = plan_options()
    options["tf32"] = allows_tf32("matmul", x)
    return options


def _forward(x: Tensor, w: Tensor, bias: Tensor | None) -> list[Tensor]:
    arrays = {"a": _matrix(x), "b": w}
    if bias is not None:
        arrays["bias" if bias.dim() == 1 else "residual"] = bias
    return run(matmul, MatmulSettings(transposed=True, rows=_rows(x)), arrays, options=_options(x))


def _backward(dy: Tensor, x: Tensor, w: Tensor, wanted: tuple[bool, bool, bool]) -> list[Tensor]:
    settings = MatmulSettings(None, True, *wanted, _rows(x))
    arrays = {"a": _matrix(x), "b": w, "dc": with_real_rows(_matrix(dy))}
    return run(matmul_backward, settings, arrays, options=_options(x))


def _describe_backward(dy: Tensor, x: Tensor, w: Tensor, wanted: Sequence[bool]) -> list[Tensor]:
    dx = empty_like(x) if x.dim() == 2 else x.new_empty(x.shape)
    return only_wanted(wanted, [dx, empty_like(w), w.new_empty(w.shape[0])])


def _save(ctx: Any, arguments: Sequence[Any], results: Sequence[Tensor]) -> Any:
    x, w, bias = arguments
    return save_operands(ctx, x, w), bias is not None and bias.dim() == 2


def _gradients(given: Sequence[Tensor], saved: Saved) -> list[Tensor | None]:
    dy, (dims, bias_is_matrix) = given[0], saved.settings
    needs_dx, needs_dw, needs_dbias = saved.needs_gradient[:3]
    wanted = needs_dx, needs_dw, needs_dbias and not bias_is_matrix
    results = _BACKWARD(dy, *saved_operands(saved, dims, dy), wanted) if any(wanted) else []
    dx, dw, dbias = where_wanted(wanted, results)
    return [dx, dw, _matrix(dy) if bias_is_matrix else dbias]


_FORWARD = Operator(
    "linear",
    "Tensor x, Tensor w, Tensor? bias",
    _forward,
    lambda x, w, bias: [x.new_empty((*x.shape[:-1], w.shape[0]))],
    Derivative(3, _save, _gradients),
    flops=lambda x, w, bias: 2 * math.prod(x) * w[0],
)
_BACKWARD = Operator(
    "linear_backward",
    "Tensor dy, Tensor x, Tensor w, bool[] wanted",
    _backward,
    _describe_backward,
    flops=lambda dy, x, w, wanted: 2 * math.prod(x) * w[0] * sum(wanted[:2]),
)
