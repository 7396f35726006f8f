"""Python's operators on tensors. Each adds a node to the graph that its tensors belong to."""

from __future__ import annotations

import numbers
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from .._errors import InvalidGraphError
from .enums import DataType
from .enums import PointwiseMode as Mode

NUMBERS = (numbers.Real, np.generic)

_ROOTS = {0.5: Mode.SQRT, -0.5: Mode.RSQRT, -1: Mode.RECIPROCAL}


def _binary(mode: Mode, *, reflected: bool = False, boolean: bool = False) -> Callable[..., Any]:
    def operate(self: TensorOperators, other: object) -> Any:
        if not isinstance(other, (TensorOperators, *NUMBERS)):
            return NotImplemented
        operands = (other, self) if reflected else (self, other)
        result = _graph_of(*operands).pointwise(*operands, mode=mode)
        return result.set_data_type(DataType.BOOLEAN) if boolean else result

    return operate


def _graph_of(*operands: object) -> Any:
    graphs = {each.graph for each in operands if isinstance(each, TensorOperators)} - {None}
    if len(graphs) != 1:
        raise InvalidGraphError(
            f"the operands belong to {'different graphs' if graphs else 'no graph'}: make them "
            "with one graph's tensor or tensor_like, or call a method of the graph"
        )
    return graphs.pop()


def _listed(values: Sequence[Any]) -> list[int]:
    """From f(1, 2) or f([1, 2])."""
    return list(values[0] if len(values) == 1 and not np.isscalar(values[0]) else values)


class TensorOperators:
    """The part of `Tensor` that computes. `==` stays identity, since tensors are keys."""

    dim: list[int]

    # A strong reference would keep a graph's plans alive until the collector next runs.
    _graph: Callable[[], Any] | None = None

    __array_ufunc__ = None  # So that `numpy.float32(2) * x` comes here.
    __iter__ = None  # Or else Python would index it without end.

    @property
    def graph(self) -> Any:
        """The `Graph` that made the tensor, or else that first used it. None if there is none."""
        return self._graph() if self._graph else None

    def belong_to(self, graph: object) -> Self:
        """Sets `graph`, unless it is set."""
        if self._graph is None or self._graph() is None:
            self._graph = weakref.ref(graph)
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_graph"}

    @property
    def shape(self) -> tuple[int, ...]:
        """The dims. Those of a result are inferred at once, where `dim` waits for `validate`."""
        if not self.dim:
            _graph_of(self).infer_dims(self)
        return tuple(self.dim)

    __add__, __radd__ = _binary(Mode.ADD), _binary(Mode.ADD, reflected=True)
    __sub__, __rsub__ = _binary(Mode.SUB), _binary(Mode.SUB, reflected=True)
    __mul__, __rmul__ = _binary(Mode.MUL), _binary(Mode.MUL, reflected=True)
    __truediv__, __rtruediv__ = _binary(Mode.DIV), _binary(Mode.DIV, reflected=True)
    __lt__, __le__ = _binary(Mode.CMP_LT, boolean=True), _binary(Mode.CMP_LE, boolean=True)
    __gt__, __ge__ = _binary(Mode.CMP_GT, boolean=True), _binary(Mode.CMP_GE, boolean=True)
    __and__ = __rand__ = _binary(Mode.LOGICAL_AND, boolean=True)
    __or__ = __ror__ = _binary(Mode.LOGICAL_OR, boolean=True)

    def _unary(self, mode: Mode) -> Self:
        result: Self = _graph_of(self).pointwise(self, mode=mode)
        return result

    def __neg__(self) -> Self:
        return self._unary(Mode.NEG)

    def __abs__(self) -> Self:
        return self._unary(Mode.ABS)

    def __invert__(self) -> Any:
        return (
            _graph_of(self).pointwise(self, mode=Mode.LOGICAL_NOT).set_data_type(DataType.BOOLEAN)
        )

    def __pow__(self, exponent: float) -> Any:
        if isinstance(exponent, numbers.Real) and exponent in _ROOTS:
            return self._unary(_ROOTS[exponent])
        if not isinstance(exponent, numbers.Real) or exponent < 1 or exponent % 1 != 0:
            raise InvalidGraphError(
                f"the exponent must be a positive integer, 0.5, -0.5 or -1, not {exponent!r}"
            )
        if exponent == 1:
            return self._unary(Mode.IDENTITY)
        half = self if exponent < 4 else self ** (exponent // 2)
        return half * half * self if exponent % 2 else half * half

    def __matmul__(self, other: object) -> Any:
        """As `Graph.matmul`, but the operand of lower rank gains leading axes."""
        if not isinstance(other, TensorOperators):
            return NotImplemented
        graph, ranks = _graph_of(self, other), (len(self.shape), len(other.shape))
        rank = max(ranks) if min(ranks) > 1 else 0  # The node refuses a vector.
        a, b = (
            graph.reshape(each, [1] * (rank - own) + each.dim) if own < rank else each
            for each, own in zip((self, other), ranks, strict=True)
        )
        return graph.matmul(a, b)

    def __getitem__(self, index: Any) -> Self:
        result: Self = _graph_of(self).slice(self, [None] if index is None else index)
        return result

    def reshape(self, *shape: int | Sequence[int]) -> Self:
        """`Graph.reshape` of this tensor."""
        result: Self = _graph_of(self).reshape(self, _listed(shape))
        return result

    def permute(self, *axes: int | Sequence[int]) -> Self:
        """`Graph.permute` of this tensor."""
        result: Self = _graph_of(self).permute(self, _listed(axes))
        return result

    @property
    def T(self) -> Self:
        """The tensor with its last two axes swapped."""
        return self.permute(*range(len(self.shape) - 2), -1, -2)
