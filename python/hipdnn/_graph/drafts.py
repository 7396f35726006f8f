"""Describes nodes and tensors as a draft, the JSON that the library completes and sorts.

hipdnn_ext.h gives the format. Only Python's types are checked here: the library judges the values.
"""

from __future__ import annotations

import json
import math
import numbers
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._errors import InvalidGraphError
from ..ops import OPERATIONS, DataType, Operation
from ..ops.dtypes import as_data_type
from ..ops.fields import Field, Kind, Need
from ..ops.tensor import DEFAULT_ALIGNMENT, Tensor, convert_scalar

Draft = dict[str, Any]

GRAPH_DATA_TYPES = ("compute_data_type", "intermediate_data_type", "io_data_type")

_MOST_NODES = 65536
_LISTS = (list, tuple, np.ndarray, Sequence)


class _Encoding(NamedTuple):
    """What a kind of field takes, and how it becomes JSON. `convert` may raise TypeError."""

    expected: str
    types: Any
    convert: Callable[[Any], Any]


def _tensor(value: Any) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError
    return value


def _real(value: float) -> float | str:
    """JSON has no number for NaN or infinity."""
    return float(value) if math.isfinite(value) else json.dumps(float(value))


_INTEGER = _Encoding("an integer", (int, numbers.Integral), int)
_INTEGERS = _Encoding("a list of integers", _LISTS, lambda each: list(map(operator.index, each)))
_ENCODINGS = {
    Kind.TENSOR: _Encoding("a Tensor", Tensor, _tensor),
    Kind.TENSOR_LIST: _Encoding("a list of Tensors", _LISTS, lambda each: list(map(_tensor, each))),
    Kind.BOOL: _Encoding("True or False", (bool, np.bool_), bool),
    Kind.INT32: _INTEGER,
    Kind.INT64: _INTEGER,
    Kind.FLOAT: _Encoding("a number", (float, numbers.Real), _real),
    Kind.INT32_LIST: _INTEGERS,
    Kind.INT64_LIST: _INTEGERS,
    Kind.STRING: _Encoding("a string", str, str),
    Kind.BYTES: _Encoding("bytes", (bytes, bytearray), lambda data: data.hex()),
}


def _encoding(field: Field) -> _Encoding:
    if field.enum is None:
        return _ENCODINGS[field.kind]
    return _Encoding(f"a {field.enum.__name__}", field.enum, operator.attrgetter("json_name"))


def _omitted(field: Field) -> object:
    """The value that a draft leaves out. None is no value for a field that has a default."""
    if field.need is not Need.DEFAULT:
        return None
    return False if field.kind is Kind.BOOL else object()


_FIELDS = {
    cls.schema.table: [
        (field.name, _omitted(field), field.wire_name, _encoding(field)) for field in cls.fields()
    ]
    for cls in OPERATIONS
}


def type_name(owner: object, name: str) -> str:
    """How a draft spells the DataType that an attribute holds. A dtype there becomes one."""
    if not isinstance(value := getattr(owner, name), DataType):
        if not isinstance(value := as_data_type(value), DataType):
            label = getattr(owner, "label", "the graph")
            raise InvalidGraphError(
                f"{label}: {name} must be a hipdnn.DataType, or a dtype that has one, not {value!r}"
            )
        setattr(owner, name, value)
    return value.json_name


def describe_nodes(nodes: Sequence[Operation]) -> list[Draft]:
    """Each node's draft. Its ports hold the tensors themselves, until `encode` has their uids."""
    if len(nodes) > _MOST_NODES:  # The library refuses the same, but only after seconds.
        raise InvalidGraphError(
            f"the graph has {len(nodes)} nodes, over the limit of {_MOST_NODES}"
        )
    return list(map(_describe_node, nodes))


def _describe_node(node: Operation) -> Draft:
    draft: Draft = {
        "type": node.schema.table,
        "name": node.name,
    }
    if node.compute_data_type is not DataType.NOT_SET:
        draft["compute_data_type"] = type_name(node, "compute_data_type")
    for name, omitted, key, encoding in _FIELDS[node.schema.table]:
        if (value := getattr(node, name)) is omitted:
            continue
        try:
            if not isinstance(value, encoding.types):
                raise TypeError
            draft[key] = encoding.convert(value)
        except (TypeError, OverflowError):
            shown = repr(value) if np.isscalar(value) else type(value).__name__
            raise InvalidGraphError(
                f"{node.label}: {name} must be {encoding.expected}, not {shown}"
            ) from None
    return draft


def describe_tensor(tensor: Tensor, uid: int, io_data_type: DataType) -> Draft:
    draft: Draft = {"uid": uid, "name": tensor.name}
    if tensor.data_type is not DataType.NOT_SET:
        draft["data_type"] = type_name(tensor, "data_type")
    if len(tensor.dim) or len(tensor.stride):
        draft["dims"], draft["strides"] = tensor.dim, tensor.stride
    if tensor.is_virtual:
        draft["virtual"] = True
    if tensor.value is not None:
        if tensor.data_type is DataType.NOT_SET:  # Its bytes cannot wait for inference.
            tensor.data_type, draft["data_type"] = io_data_type, io_data_type.json_name
        draft["value_bytes"] = (
            convert_scalar(tensor.value, tensor.data_type, tensor.label).tobytes().hex()
        )
    if tensor.is_runtime_parameter:
        draft["is_runtime_pass_by_value"] = True
    if tensor.alignment != DEFAULT_ALIGNMENT:
        draft["alignment"] = tensor.alignment
    if tensor.ragged_offset is not None:
        draft["ragged_offset_tensor_uid"] = tensor.ragged_offset
    if tensor.ragged_offset_multiplier != 1:
        draft["ragged_offset_multiplier"] = tensor.ragged_offset_multiplier
    return draft


def encode(draft: Draft, uids: Mapping[Tensor, int]) -> bytes:
    """The draft as JSON, with each tensor's uid in its place."""

    def plain_value(value: object) -> object:
        if isinstance(value, Tensor):
            return uids[value]
        if isinstance(value, np.generic | np.ndarray):
            return value.tolist()
        raise InvalidGraphError(f"a graph cannot hold {value!r}, a {type(value).__name__}")

    encoder = json.JSONEncoder(default=plain_value, separators=(",", ":"), check_circular=False)
    return encoder.encode(draft).encode()
