"""ATen's pointwise operators as pointwise nodes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from ...ops import PointwiseMode as Mode

aten, prims = torch.ops.aten, torch.ops.prims

CAST = prims.convert_element_type.default

# `formula(node, *arguments)` takes an operator's arguments. It returns the last of its calls to
# `node(mode, *operands, **fields)`, whose operands are tensors or numbers.
Formula = Callable[..., Any]


def _plain(mode: Mode) -> Formula:
    return lambda node, *operands: node(mode, *operands)


def _with_alpha(mode: Mode) -> Formula:
    return lambda node, a, b, alpha: node(mode, a, b if alpha == 1 else node(Mode.MUL, b, alpha))


def _divide(node: Any, a: Any, b: Any) -> Any:
    """PyTorch too multiplies by the reciprocal of a number."""
    if isinstance(b, int | float) and 1e-30 < abs(b) < 1e30:
        return node(Mode.MUL, a, 1 / b)
    return node(Mode.DIV, a, b)


def _power(node: Any, a: Any, exponent: float) -> Any:
    square = node(Mode.MUL, a, a)
    return square if exponent == 2 else node(Mode.MUL, square, a)


def _gelu(exact: Mode, approximate: Mode) -> Formula:
    return lambda node, *given: node(approximate if given[-1] == "tanh" else exact, *given[:-1])


_COMPARISONS = {
    aten.ge: Mode.CMP_GE,
    aten.gt: Mode.CMP_GT,
    aten.le: Mode.CMP_LE,
    aten.lt: Mode.CMP_LT,
}

# These give booleans. The others are taken only where they give floats.
PREDICATES: dict[Any, Formula] = {
    **{operator.Scalar: _plain(mode) for operator, mode in _COMPARISONS.items()},
    **{operator.Tensor: _plain(mode) for operator, mode in _COMPARISONS.items()},
    aten.bitwise_and.Tensor: _plain(Mode.LOGICAL_AND),
    aten.bitwise_or.Tensor: _plain(Mode.LOGICAL_OR),
    aten.logical_and.default: _plain(Mode.LOGICAL_AND),
    aten.logical_or.default: _plain(Mode.LOGICAL_OR),
    aten.logical_not.default: _plain(Mode.LOGICAL_NOT),
}

FORMULAS: dict[Any, Formula] = PREDICATES | {
    CAST: lambda node, a, dtype: node(Mode.IDENTITY, a),
    aten.abs.default: _plain(Mode.ABS),
    aten.add.Scalar: _with_alpha(Mode.ADD),
    aten.add.Tensor: _with_alpha(Mode.ADD),
    aten.clamp_max.default: _plain(Mode.MIN),
    aten.clamp_min.default: _plain(Mode.MAX),
    aten.div.Scalar: _divide,
    aten.div.Tensor: _divide,
    aten.erf.default: _plain(Mode.ERF),
    aten.exp.default: _plain(Mode.EXP),
    aten.gelu.default: _gelu(Mode.GELU_FWD, Mode.GELU_APPROX_TANH_FWD),
    aten.gelu_backward.default: _gelu(Mode.GELU_BWD, Mode.GELU_APPROX_TANH_BWD),
    aten.log.default: _plain(Mode.LOG),
    aten.maximum.default: _plain(Mode.MAX),
    aten.minimum.default: _plain(Mode.MIN),
    aten.mul.Scalar: _plain(Mode.MUL),
    aten.mul.Tensor: _plain(Mode.MUL),
    aten.neg.default: _plain(Mode.NEG),
    aten.pow.Tensor_Scalar: _power,
    aten.reciprocal.default: _plain(Mode.RECIPROCAL),
    aten.relu.default: _plain(Mode.RELU_FWD),
    aten.rsqrt.default: _plain(Mode.RSQRT),
    aten.sigmoid.default: _plain(Mode.SIGMOID_FWD),
    aten.silu.default: _plain(Mode.SWISH_FWD),
    aten.silu_backward.default: _plain(Mode.SWISH_BWD),
    aten.sqrt.default: _plain(Mode.SQRT),
    aten.sub.Tensor: _with_alpha(Mode.SUB),
    aten.tanh.default: _plain(Mode.TANH_FWD),
    aten.threshold_backward.default: lambda node, dy, x, zero: node(Mode.RELU_BWD, dy, x),
    aten.where.self: lambda node, condition, a, b: node(Mode.BINARY_SELECT, a, b, condition),
}

# The operators whose formula holds only for these values of the last argument.
_LAST_ARGUMENTS = {aten.pow.Tensor_Scalar: (2, 3), aten.threshold_backward.default: (0,)}


def has_formula(operator: Any, arguments: list[Any]) -> bool:
    if operator in _LAST_ARGUMENTS and arguments[-1] not in _LAST_ARGUMENTS[operator]:
        return False
    return all(is_constant(each) for each in arguments if isinstance(each, int | float | complex))


def is_constant(number: Any) -> bool:
    """Whether a graph can store this number in float32."""
    if not isinstance(number, int | float):
        return False
    return abs(number) <= torch.finfo(torch.float32).max or math.isinf(number)
