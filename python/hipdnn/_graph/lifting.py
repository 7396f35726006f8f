"""Turns backend descriptors into nodes and tensors."""

from __future__ import annotations

from typing import Any, TypeVar

import numpy as np

from ..backend import Attribute, AttributeType, Descriptor, lib
from ..ops import OPERATIONS, CustomOpAttributes, DataType, Operation
from ..ops.dtypes import TO_NUMPY
from ..ops.enums import WireEnum
from ..ops.fields import Field, Kind
from ..ops.tensor import Tensor
from .extensions import from_custom_op
from .lowering import ATTRIBUTE_TYPES, GRAPH_DATA_TYPES

_Enum = TypeVar("_Enum", bound=WireEnum)

_CLASSES = {getattr(lib, cls.schema.operation_type): cls for cls in OPERATIONS}


def lift(graph: Descriptor) -> dict[str, Any]:
    """The fields of the `Graph` that a graph descriptor holds, with one `Tensor` for each uid."""
    tensors: dict[int, Tensor] = {}
    operations = graph.get(Attribute.OPERATIONGRAPH_OPS, AttributeType.BACKEND_DESCRIPTOR)
    return {
        "name": _string(graph, Attribute.OPERATIONGRAPH_NAME_EXT),
        **{name: _enum(graph, attribute, DataType) for name, attribute in GRAPH_DATA_TYPES.items()},
        "preferred_engine_id": _one(
            graph, Attribute.OPERATIONGRAPH_PREFERRED_ENGINE_ID_EXT, AttributeType.INT64
        ),
        "is_override_shape_enabled": _one(
            graph, Attribute.OPERATIONGRAPH_IS_OVERRIDE_SHAPE_ENABLED_EXT, AttributeType.BOOLEAN
        ),
        "nodes": [_lift_node(operation, tensors) for operation in operations],
    }


def _one(descriptor: Descriptor, attribute: int, attribute_type: int) -> Any:
    """The only element of an attribute, or None if it is unset."""
    return next(iter(descriptor.get(attribute, attribute_type, count=1)), None)


def _string(descriptor: Descriptor, attribute: int) -> str:
    return bytes(descriptor.get(attribute, AttributeType.CHAR)[:-1]).decode(errors="replace")


def _enum(descriptor: Descriptor, attribute: int, enum: type[_Enum]) -> _Enum:
    number = _one(descriptor, attribute, getattr(lib, enum.spelling().attribute_type))
    return next(
        member for member in enum if (member.c_name and getattr(lib, member.c_name)) == number
    )


def _lift_tensor(descriptor: Descriptor, tensors: dict[int, Tensor]) -> Tensor:
    uid = _one(descriptor, Attribute.TENSOR_UNIQUE_ID, AttributeType.INT64)
    if uid in tensors:
        return tensors[uid]
    tensor = tensors[uid] = Tensor(
        uid=uid,
        name=_string(descriptor, Attribute.TENSOR_NAME_EXT),
        data_type=_enum(descriptor, Attribute.TENSOR_DATA_TYPE, DataType),
        dim=descriptor.get(Attribute.TENSOR_DIMENSIONS, AttributeType.INT64),
        stride=descriptor.get(Attribute.TENSOR_STRIDES, AttributeType.INT64),
        is_virtual=_one(descriptor, Attribute.TENSOR_IS_VIRTUAL, AttributeType.BOOLEAN),
        is_runtime_parameter=_one(
            descriptor, Attribute.TENSOR_IS_RUNTIME_PASS_BY_VALUE_EXT, AttributeType.BOOLEAN
        ),
        alignment=_one(descriptor, Attribute.TENSOR_BYTE_ALIGNMENT, AttributeType.INT64),
    )
    if _one(descriptor, Attribute.TENSOR_IS_BY_VALUE, AttributeType.BOOLEAN):
        raw = descriptor.get(Attribute.TENSOR_VALUE_EXT, AttributeType.CHAR)
        tensor.value = np.frombuffer(raw, TO_NUMPY[tensor.data_type])[0]
    offsets = _one(
        descriptor, Attribute.TENSOR_RAGGED_OFFSET_DESC, AttributeType.BACKEND_DESCRIPTOR
    )
    if offsets is not None:
        tensor.ragged_offset = _lift_tensor(offsets, tensors)
    return tensor


def _lift_node(descriptor: Descriptor, tensors: dict[int, Tensor]) -> Operation:
    cls = _CLASSES[_one(descriptor, Attribute.OPERATION_TYPE_EXT, AttributeType.OPERATION_TYPE_EXT)]
    node = cls(
        name=_string(descriptor, Attribute.OPERATION_NAME_EXT),
        compute_data_type=_enum(
            descriptor, getattr(lib, cls.schema.compute_type_attribute), DataType
        ),
    )
    for field in cls.fields():
        if field.attribute is not None:
            value = _lift_field(descriptor, getattr(lib, field.attribute), field, tensors)
            setattr(node, field.name, value)
    return from_custom_op(node) if isinstance(node, CustomOpAttributes) else node


def _lift_field(
    descriptor: Descriptor, attribute: int, field: Field, tensors: dict[int, Tensor]
) -> Any:
    if field.enum is not None:
        return _enum(descriptor, attribute, field.enum)
    if field.kind is Kind.STRING:
        return _string(descriptor, attribute)
    values = descriptor.get(attribute, ATTRIBUTE_TYPES[field.kind])
    if field.kind in (Kind.TENSOR, Kind.TENSOR_LIST):
        values = [_lift_tensor(each, tensors) for each in values]
    if field.kind in (Kind.TENSOR_LIST, Kind.INT32_LIST, Kind.INT64_LIST, Kind.BYTES):
        return values
    return values[0] if values else None
