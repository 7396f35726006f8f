"""Turns nodes and tensors into backend descriptors."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .._errors import InvalidGraphError
from ..backend import Attribute, AttributeType, Descriptor, DescriptorType, lib
from ..ops import Operation
from ..ops.enums import WireEnum
from ..ops.fields import Field, Kind, Need
from ..ops.tensor import DEFAULT_ALIGNMENT, Tensor, convert_scalar
from . import validation
from .extensions import to_custom_op, uses_extension
from .validation import check_unique_uids as check_unique_uids
from .validation import is_set
from .validation import sort_nodes as sort_nodes

if TYPE_CHECKING:
    from .graph import Graph

ATTRIBUTE_TYPES = {
    Kind.TENSOR: AttributeType.BACKEND_DESCRIPTOR,
    Kind.TENSOR_LIST: AttributeType.BACKEND_DESCRIPTOR,
    Kind.BOOL: AttributeType.BOOLEAN,
    Kind.INT32: AttributeType.INT32,
    Kind.INT64: AttributeType.INT64,
    Kind.FLOAT: AttributeType.FLOAT,
    Kind.INT32_LIST: AttributeType.INT32,
    Kind.INT64_LIST: AttributeType.INT64,
    Kind.STRING: AttributeType.CHAR,
    Kind.BYTES: AttributeType.CHAR,
}

GRAPH_DATA_TYPES = {
    "compute_data_type": Attribute.OPERATIONGRAPH_COMPUTE_DATA_TYPE_EXT,
    "intermediate_data_type": Attribute.OPERATIONGRAPH_INTERMEDIATE_DATA_TYPE_EXT,
    "io_data_type": Attribute.OPERATIONGRAPH_IO_DATA_TYPE_EXT,
}


def check_nodes(nodes: Sequence[Operation]) -> None:
    validation.check_node_count(nodes)
    for node in nodes:
        validation.check_fields(node)


def lower_graph(graph: Graph, *, assign_uids: bool = True) -> Descriptor:
    """Sorts the nodes and infers what is unset. Returns a descriptor that is not finalized."""
    check_nodes(graph.nodes)
    validation.check_data_types(graph, GRAPH_DATA_TYPES, "the graph")
    check_unique_uids(validation.tensors_of(graph.nodes))
    graph.nodes[:] = sort_nodes(graph.nodes)
    for node in graph.nodes:
        validation.infer(
            node, graph.io_data_type, graph.intermediate_data_type, graph.compute_data_type
        )
    uids = choose_uids(validation.tensors_of(graph.nodes))
    descriptor = lower(graph, uids)
    if assign_uids:
        for tensor, uid in uids.items():
            tensor.uid = uid
    return descriptor


def choose_uids(tensors: Sequence[Tensor]) -> dict[Tensor, int]:
    """Each tensor's uid, or else the smallest that is free. The tensors are not changed."""
    taken = {tensor.uid for tensor in tensors}
    free = (uid for uid in itertools.count() if uid not in taken)
    return {tensor: next(free) if tensor.uid is None else tensor.uid for tensor in tensors}


def lower(graph: Graph, uids: Mapping[Tensor, int]) -> Descriptor:
    """A graph descriptor with no handle, not finalized, for a graph that inference completed."""
    tensors: dict[Tensor, Descriptor] = {}
    for tensor in sorted(uids, key=lambda each: each.ragged_offset is not None):
        try:
            tensors[tensor] = _lower_tensor(tensor, uids[tensor], tensors)
        except OverflowError:
            raise InvalidGraphError(
                f"{tensor._label()}: its uid, dims, strides and alignment must fit 64 bits"
            ) from None

    descriptor = Descriptor(DescriptorType.OPERATIONGRAPH_DESCRIPTOR)
    descriptor.set(Attribute.OPERATIONGRAPH_NAME_EXT, AttributeType.CHAR, graph.name)
    for name, attribute in GRAPH_DATA_TYPES.items():
        _set_enum(descriptor, attribute, getattr(graph, name))
    if graph.preferred_engine_id is not None:
        attribute = Attribute.OPERATIONGRAPH_PREFERRED_ENGINE_ID_EXT
        descriptor.set(attribute, AttributeType.INT64, graph.preferred_engine_id)
    if graph.is_override_shape_enabled:
        attribute = Attribute.OPERATIONGRAPH_IS_OVERRIDE_SHAPE_ENABLED_EXT
        descriptor.set(attribute, AttributeType.BOOLEAN, True)
    if operations := [_lower_node(node, tensors) for node in graph.nodes]:
        descriptor.set(Attribute.OPERATIONGRAPH_OPS, AttributeType.BACKEND_DESCRIPTOR, operations)
    return descriptor


def _set_enum(descriptor: Descriptor, attribute: int, member: WireEnum) -> None:
    if typed_value := _c_enum(member):
        descriptor.set(attribute, *typed_value)


@functools.cache
def _c_enum(member: WireEnum) -> tuple[int, int] | None:
    """A member's type of attribute and its value in the C ABI, if it has one there."""
    if member.c_name is None:
        return None
    return getattr(lib, member.spelling().attribute_type), getattr(lib, member.c_name)


def _lower_tensor(tensor: Tensor, uid: int, lowered: dict[Tensor, Descriptor]) -> Descriptor:
    descriptor = Descriptor(DescriptorType.TENSOR_DESCRIPTOR)
    descriptor.set(Attribute.TENSOR_UNIQUE_ID, AttributeType.INT64, uid)
    descriptor.set(Attribute.TENSOR_NAME_EXT, AttributeType.CHAR, tensor.name)
    _set_enum(descriptor, Attribute.TENSOR_DATA_TYPE, tensor.data_type)
    descriptor.set(Attribute.TENSOR_DIMENSIONS, AttributeType.INT64, tensor.dim)
    descriptor.set(Attribute.TENSOR_STRIDES, AttributeType.INT64, tensor.stride)
    if tensor.is_virtual:
        descriptor.set(Attribute.TENSOR_IS_VIRTUAL, AttributeType.BOOLEAN, True)
    if tensor.value is not None:
        value = convert_scalar(tensor.value, tensor.data_type, tensor._label())
        descriptor.set(Attribute.TENSOR_VALUE_EXT, AttributeType.CHAR, value.tobytes())
    if tensor.is_runtime_parameter:
        descriptor.set(Attribute.TENSOR_IS_RUNTIME_PASS_BY_VALUE_EXT, AttributeType.BOOLEAN, True)
    if tensor.alignment != DEFAULT_ALIGNMENT:
        descriptor.set(Attribute.TENSOR_BYTE_ALIGNMENT, AttributeType.INT64, tensor.alignment)
    if (offsets := tensor.ragged_offset) is not None:
        if offsets.ragged_offset is not None:
            raise InvalidGraphError(f"{tensor._label()}: its ragged offsets cannot be ragged too")
        descriptor.set(
            Attribute.TENSOR_RAGGED_OFFSET_DESC, AttributeType.BACKEND_DESCRIPTOR, lowered[offsets]
        )
    return descriptor.finalize()


def _lower_node(node: Operation, tensors: dict[Tensor, Descriptor]) -> Descriptor:
    if uses_extension(node):
        node = to_custom_op(node)
    descriptor = Descriptor(getattr(lib, node.schema.descriptor_type))
    descriptor.set(Attribute.OPERATION_NAME_EXT, AttributeType.CHAR, node.name)
    _set_enum(descriptor, getattr(lib, node.schema.compute_type_attribute), node.compute_data_type)
    for field in node.fields():
        value = getattr(node, field.name)
        if value is None or field.attribute is None or not is_set(field, value):
            continue
        if field.need is Need.DEFAULT and value is False:  # A new descriptor holds that already.
            continue
        attribute = getattr(lib, field.attribute)
        if field.kind is Kind.ENUM:
            _set_enum(descriptor, attribute, value)
        else:
            descriptor.set(attribute, ATTRIBUTE_TYPES[field.kind], _elements(field, value, tensors))
    return descriptor.finalize()


def _elements(field: Field, value: Any, tensors: dict[Tensor, Descriptor]) -> Any:
    if field.kind is Kind.TENSOR:
        return tensors[value]
    if field.kind is Kind.TENSOR_LIST:
        return [tensors[tensor] for tensor in value]
    return bool(value) if field.kind is Kind.BOOL else value
