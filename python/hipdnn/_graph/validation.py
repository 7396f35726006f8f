"""Sorting, inference, and the checks that come before the library can be asked."""

from __future__ import annotations

import heapq
import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .._errors import ErrorCode, InvalidGraphError
from ..ops import DataType, Operation
from ..ops.fields import Field, Kind, Need, Role
from ..ops.operation import tensors_of as tensors_of
from ..ops.tensor import Tensor

_MOST_NODES = 65536


def node_label(node: Operation) -> str:
    return f'{node.schema.call} "{node.name}"'


def check_node_count(nodes: Sequence[Operation]) -> None:
    """The library refuses the same, but only after seconds of lowering."""
    if len(nodes) > _MOST_NODES:
        raise InvalidGraphError(
            f"the graph has {len(nodes)} nodes, over the limit of {_MOST_NODES}"
        )


def check_unique_uids(tensors: Iterable[Tensor]) -> None:
    owners: dict[int, Tensor] = {}
    for tensor in tensors:
        if tensor.uid is not None and owners.setdefault(tensor.uid, tensor) is not tensor:
            raise InvalidGraphError(
                f"{owners[tensor.uid]._label()} and {tensor._label()} both have uid {tensor.uid}"
            )


def sort_nodes(nodes: Sequence[Operation]) -> list[Operation]:
    """Puts each node after those whose results it reads, and otherwise keeps their order."""
    writers: dict[Tensor, int] = {}
    for index, node in enumerate(nodes):
        for _, tensor in node.ports(Role.OUTPUT):
            if tensor in writers:
                raise InvalidGraphError(
                    f"{tensor._label()} is written twice, by {node_label(nodes[writers[tensor]])} "
                    f"and by {node_label(node)}"
                )
            writers[tensor] = index
    readers: list[list[int]] = [[] for _ in nodes]
    waiting = [0] * len(nodes)
    for index, node in enumerate(nodes):
        for _, tensor in node.ports(Role.INPUT):
            if tensor in writers:
                readers[writers[tensor]].append(index)
                waiting[index] += 1
    ready = [index for index, count in enumerate(waiting) if not count]
    ordered = []
    while ready:
        index = heapq.heappop(ready)
        ordered.append(nodes[index])
        for reader in readers[index]:
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    if len(ordered) < len(nodes):
        stuck = next(node for node, count in zip(nodes, waiting, strict=True) if count)
        raise InvalidGraphError(f"the graph has a cycle, at or before {node_label(stuck)}")
    return ordered


def _is_integer(value: Any, bits: int) -> bool:
    return isinstance(value, numbers.Integral) and -(2 ** (bits - 1)) <= int(value) < 2 ** (
        bits - 1
    )


def _is_list(value: Any, accepts: Callable[[Any], bool]) -> bool:
    return isinstance(value, Sequence | np.ndarray) and all(map(accepts, value))


_KINDS: dict[Kind, tuple[str, Callable[[Any], bool]]] = {
    Kind.TENSOR: ("a Tensor", lambda value: isinstance(value, Tensor)),
    Kind.TENSOR_LIST: (
        "a list of Tensors",
        lambda value: _is_list(value, lambda each: isinstance(each, Tensor)),
    ),
    Kind.BOOL: ("True or False", lambda value: isinstance(value, bool | np.bool_)),
    Kind.INT32: ("a 32-bit integer", lambda value: _is_integer(value, 32)),
    Kind.INT64: ("a 64-bit integer", lambda value: _is_integer(value, 64)),
    Kind.FLOAT: ("a number", lambda value: isinstance(value, numbers.Real)),
    Kind.INT32_LIST: (
        "a list of 32-bit integers",
        lambda value: _is_list(value, lambda each: _is_integer(each, 32)),
    ),
    Kind.INT64_LIST: (
        "a list of 64-bit integers",
        lambda value: _is_list(value, lambda each: _is_integer(each, 64)),
    ),
    Kind.STRING: ("a string", lambda value: isinstance(value, str)),
    Kind.BYTES: ("bytes", lambda value: isinstance(value, bytes | bytearray)),
}


def is_set(field: Field, value: Any) -> bool:
    """Whether a field holds something that the C ABI can be given."""
    if field.kind is Kind.ENUM:
        return value is not None and value.c_name is not None
    return value is not None and not (hasattr(value, "__len__") and len(value) == 0)


def check_data_types(owner: object, names: Iterable[str], label: str) -> None:
    for name in names:
        if not isinstance(value := getattr(owner, name), DataType):
            raise InvalidGraphError(f"{label}: {name} must be a hipdnn.DataType, not {value!r}")


def check_fields(node: Operation) -> None:
    """Checks that a node has its required fields, and that each holds the right kind of value."""
    if node.has_unsupported_usage():
        raise InvalidGraphError(f"{node_label(node)}: {node.get_unsupported_reason()}")
    check_data_types(node, ["compute_data_type"], node_label(node))
    for field in node.fields():
        value = getattr(node, field.name)
        if value is None and field.need is Need.NULLABLE:
            continue
        if value is not None or field.need is Need.DEFAULT:
            if field.enum is not None:
                expected, fits = f"a {field.enum.__name__}", isinstance(value, field.enum)
            else:
                expected, accepts = _KINDS[field.kind]
                fits = accepts(value)
            if not fits:
                shown = repr(value) if np.isscalar(value) else type(value).__name__
                raise InvalidGraphError(
                    f"{node_label(node)}: {field.name} must be {expected}, not {shown}"
                )
        if field.need is Need.REQUIRED and not is_set(field, value):
            raise InvalidGraphError(
                f"{node_label(node)}: {field.name} is not set", ErrorCode.ATTRIBUTE_NOT_SET
            )
    for names in node.schema.together:
        given = [name for name in names if getattr(node, name) is not None]
        if given and (missing := [name for name in names if name not in given]):
            raise InvalidGraphError(
                f"{node_label(node)}: {missing[0]} must be set when {given[0]} is",
                ErrorCode.ATTRIBUTE_NOT_SET,
            )


def infer(node: Operation, io: DataType, intermediate: DataType, compute: DataType) -> None:
    """Fills in what the caller left unset, given that earlier nodes are complete."""
    node._infer_types(lambda tensor: intermediate if tensor.is_virtual else io)
    for _, tensor in node.ports(Role.INPUT):
        tensor.validate()
    node._infer_shapes()
    for tensor in tensors_of([node]):
        tensor.validate()
    if node.compute_data_type is DataType.NOT_SET:
        node.compute_data_type = compute
    if node.compute_data_type is DataType.NOT_SET:
        raise InvalidGraphError(
            f"{node_label(node)} has no compute_data_type, and nor has the graph",
            ErrorCode.ATTRIBUTE_NOT_SET,
        )
