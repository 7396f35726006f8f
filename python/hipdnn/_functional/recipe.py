"""What recipes are written with.

A recipe adds one operation to a graph: `recipe(graph, settings, **tensors)` returns its results.
It knows nothing of arrays or plans. `apply` runs one as part of a larger graph.

- `settings` is a NamedTuple, which the recipe checks. The plan cache reads its annotation.
- The tensors have the dims that a caller's arrays would have, such as [C] for a bias.
- The results have their types, dims and strides, and are still virtual.
- The graph's compute and intermediate types are the accumulator's, FLOAT or DOUBLE. So a value is
  rounded only once, when it becomes a result.
"""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from .._errors import InvalidGraphError, UnsupportedGraphError
from .._graph.graph import Graph
from ..ops import DataType, PointwiseMode, ReductionMode
from ..ops.fields import Role
from ..ops.shapes import dense_strides, packed_strides
from ..ops.tensor import Tensor

Recipe = Callable[..., Sequence[Tensor]]
Activation = Literal["relu", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh"]

_ACTIVATIONS = {
    "relu": PointwiseMode.RELU_FWD,
    "gelu": PointwiseMode.GELU_FWD,
    "gelu_tanh": PointwiseMode.GELU_APPROX_TANH_FWD,
    "silu": PointwiseMode.SWISH_FWD,
    "sigmoid": PointwiseMode.SIGMOID_FWD,
    "tanh": PointwiseMode.TANH_FWD,
}
_FLOATS = (DataType.FLOAT, DataType.HALF, DataType.BFLOAT16, DataType.DOUBLE)


# Views


@dataclass(kw_only=True, eq=False)
class View(Tensor):
    """The memory of `base` under other dims and strides.

    A one-call function gives both the same pointer, so its graph has only upstream's nodes, which
    plugins know. `apply` makes it a node. In a result, `fill` is the value of the elements that no
    node writes.
    """

    base: Tensor
    fill: float | None = None


def base_of(tensor: Tensor) -> Tensor:
    return tensor.base if isinstance(tensor, View) else tensor


def view(
    tensor: Tensor, dim: Sequence[int], stride: Sequence[int], fill: float | None = None
) -> Tensor:
    if (tensor.dim, tensor.stride, fill) == (list(dim), list(stride), None):
        return tensor
    return View(
        name=tensor.name,
        data_type=tensor.data_type,
        dim=list(dim),
        stride=list(stride),
        base=base_of(tensor),
        fill=fill,
    )


def with_rank(tensor: Tensor, rank: int) -> Tensor:
    """A view with leading axes of size 1 added, or with its leading axes removed."""
    ones = [1] * rank
    return view(tensor, [*ones, *tensor.dim][-rank:], [*ones, *tensor.stride][-rank:])


def per_channel(vector: Tensor, dim: Sequence[int]) -> Tensor:
    """A view [1, C, 1, ...] of a vector [C], for a tensor with the dims [N, C, ...]."""
    require_dims(vector, dim[1:2], "an entry for each channel")
    ones = [1] * (len(dim) - 2)
    return view(vector, [1, *vector.dim, *ones], [1, *vector.stride, *ones])


def strided(
    graph: Graph, tensor: Tensor, dim: Sequence[int], stride: Sequence[int], offset: int = 0
) -> Tensor:
    """A node's view of a tensor's memory, complete enough to be a recipe's input."""
    result = graph.as_strided(tensor, list(dim), list(stride), offset)
    return result.set_dim(dim).set_stride(stride).set_data_type(tensor.data_type)


def apply(graph: Graph, recipe: Recipe, settings: Any, /, **tensors: Tensor) -> list[Tensor]:
    """Adds a recipe to a larger graph. Its tensors may be virtual, and no result is a `View`."""

    def as_node(tensor: Tensor) -> Tensor:
        if not isinstance(tensor, View):
            return tensor
        if tensor.fill is not None:
            raise UnsupportedGraphError(f"{tensor.name} has elements that no node writes")
        return strided(graph, tensor.base, tensor.dim, tensor.stride)

    first = len(graph.nodes)
    results = recipe(graph, settings, **tensors)
    added, graph.nodes[first:] = graph.nodes[first:], []
    for node in added:
        for field, tensor in node.ports(Role.INPUT):
            if isinstance(tensor, View):
                setattr(node, field.name, as_node(tensor))
        graph.nodes.append(node)
    return list(map(as_node, results))


# Results


def laid_out(result: Tensor, dim: Sequence[int], like: Tensor | DataType) -> Tensor:
    """Gives a result its dims, and either a tensor's type and axis order or a type, row-major."""
    if isinstance(like, DataType):
        return result.set_dim(dim).set_data_type(like).set_stride(packed_strides(dim))
    stride = dense_strides(dim, like.dim, like.stride)
    return result.set_dim(dim).set_data_type(like.data_type).set_stride(stride)


def channel_dims(dim: Sequence[int]) -> list[int]:
    return [size if axis == 1 else 1 for axis, size in enumerate(dim)]


def as_channels(result: Tensor, dim: Sequence[int], data_type: DataType) -> Tensor:
    """A vector [C], from a result with an entry for each channel of the dims [N, C, ...]."""
    return view(laid_out(result, channel_dims(dim), data_type), dim[1:2], [1])


# Nodes


def constant(graph: Graph, value: float) -> Tensor:
    return Tensor(data_type=graph.compute_data_type).set_value(value)


def copied(graph: Graph, tensor: Tensor) -> Tensor:
    return graph.pointwise(tensor, mode=PointwiseMode.IDENTITY)


def zeros(graph: Graph, dim: Sequence[int]) -> Tensor:
    return copied(graph, constant(graph, 0.0)).set_dim(dim)


def summed(graph: Graph, tensor: Tensor, dim: Sequence[int]) -> Tensor:
    """A new result that sums `tensor` over the axes on which `dim` is 1."""
    if tensor.dim == list(dim):
        return copied(graph, tensor)
    return graph.reduction(tensor, mode=ReductionMode.ADD).set_dim(dim)


def epilogue(
    graph: Graph,
    result: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    activation: Activation | None,
) -> Tensor:
    """activation(result + bias + residual), each where it is given. `result` has its dims."""
    if residual is not None:
        require_dims(residual, result.dim, "the dims of the result")
    for term in (bias, residual):
        if term is not None:
            result = graph.pointwise(result, term, mode=PointwiseMode.ADD)
    if activation is None:
        return result
    if not isinstance(activation, str) or activation not in _ACTIVATIONS:
        known = ", ".join(f'"{name}"' for name in _ACTIVATIONS)
        raise InvalidGraphError(f"activation must be one of {known}, not {activation!r}")
    return graph.pointwise(result, mode=_ACTIVATIONS[activation])


# Checks


def require_floats(*tensors: Tensor | None) -> None:
    for tensor in filter(None, tensors):
        if tensor.data_type not in _FLOATS:
            raise UnsupportedGraphError(
                f"{tensor.name} has type {tensor.data_type.name}, but must be FLOAT, HALF, "
                "BFLOAT16 or DOUBLE: convert it, or build a Graph"
            )


def require_rank(tensor: Tensor, least: int, form: str) -> None:
    if len(tensor.dim) < least:
        raise InvalidGraphError(f"{tensor.name} has dims {tensor.dim}, but must be {form}")


def require_dims(tensor: Tensor, dim: Sequence[int], why: str) -> None:
    if tensor.dim != list(dim):
        raise InvalidGraphError(
            f"{tensor.name} has dims {tensor.dim}, but must have {list(dim)}: {why}"
        )


def flag(name: str, value: object) -> bool:
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise InvalidGraphError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def is_integer(value: object) -> bool:
    return isinstance(value, numbers.Integral)


def integers(name: str, value: Any) -> Any:
    """A sequence as a tuple of integers, which can be a setting. The recipe checks other values."""
    if type(value) is int:
        return value
    if not isinstance(value, (tuple, list)):
        return integers(name, value.tolist()) if isinstance(value, np.ndarray) else value
    try:
        return tuple(map(operator.index, value))
    except TypeError:
        raise InvalidGraphError(
            f"{name} must be an integer, or a sequence of integers, not {value!r}"
        ) from None
