"""Graphs that use everything a file can hold, with what an independent reader must find in them."""

import struct

import c_abi
from c_abi import C
from hipdnn import ops

DESCRIPTOR = "BACKEND_DESCRIPTOR"
TAGS = {
    "TENSOR": DESCRIPTOR,
    "TENSOR_LIST": DESCRIPTOR,
    "BOOL": "BOOLEAN",
    "INT32_LIST": "INT32",
    "INT64_LIST": "INT64",
    "STRING": "CHAR",
    "BYTES": "CHAR",
}

# For each type that can hold a value: its bytes, its union member, and the member's number.
VALUES = {
    "FLOAT": (struct.pack("f", 0.125), "Float32Value", 0.125),
    "DOUBLE": (struct.pack("d", 1e-5), "Float64Value", 1e-5),
    "HALF": (struct.pack("e", -1.5), "Float16Value", -1.5),
    "BFLOAT16": (struct.pack("f", 3.0)[2:], "BFloat16Value", 3.0),
    "INT32": (struct.pack("i", -42), "Int32Value", -42),
    "INT64": (struct.pack("q", 2**62 + 1), "Int64Value", 2**62 + 1),
    "BOOLEAN": (b"\1", "BoolValue", True),
    **dict.fromkeys(
        ["UINT8", "INT8", "FP8_E4M3", "FP8_E5M2", "FP8_E4M3_FNUZ", "FP8_E5M2_FNUZ"],
        (b"\xff", "Float8Value", 255),
    ),
}

# A grouped matmul in mode SCATTER only finalizes with all of these.
ROUTING = {"mode", "top_k", "token_index", "token_ks"}


def stored_fields(operation):
    return [field for field in operation.fields() if not field.extension]


def attribute_of(field):
    """The field's attribute and type tag, as c_abi spells them."""
    tag = field.enum.spelling().attribute_type if field.enum else field.kind.name
    return field.attribute.removeprefix("HIPDNN_ATTR_"), TAGS.get(tag, tag).removeprefix(
        "HIPDNN_TYPE_"
    )


def sample(field, uid):
    """A value that is not the field's default: as the C ABI takes it, and as the wire holds it."""
    if field.enum:
        member = list(field.enum)[-1]
        return C[member.c_name.removeprefix("HIPDNN_")], member.wire_name
    if field.kind.name == "TENSOR":
        is_index = field.name in ("first_token_offset", *ROUTING)
        return c_abi.tensor(uid, [2, 3], "INT32" if is_index else "FLOAT"), uid
    if field.kind.name == "TENSOR_LIST":
        return [c_abi.tensor(uid, [2]), c_abi.tensor(-uid, [3])], [uid, -uid]
    if field.kind.name == "BYTES":
        return b"\0\x80\xff", [0, 128, 255]
    value = {
        "BOOL": True,
        "INT32": 2 if field.name in ("block_size", "top_k") else -uid,
        "INT64": 2**60 + uid,
        "FLOAT": uid + 0.5,
        "INT32_LIST": [uid, -1],
        "INT64_LIST": [2**60 + uid, -1],
        "STRING": 'acme."naïve"',
    }[field.kind.name]
    return value, value


def open_node(operation, fields):
    """A node with `fields` and all that must go with them, and their wire values by wire name."""
    schema = operation.schema
    kind = schema.descriptor_type.removeprefix("HIPDNN_BACKEND_").partition("_DESCRIPTOR")[0]
    node = c_abi.create(kind).set("OPERATION_NAME_EXT", "CHAR", schema.call)
    node.set(
        schema.compute_type_attribute.removeprefix("HIPDNN_ATTR_"), "DATA_TYPE", C["DATA_HALF"]
    )
    names = {field.name for field in fields}
    names.update(*(group for group in schema.together if names & set(group)))
    if operation is ops.MoeGroupedMatmulAttributes and names & ROUTING:
        names |= ROUTING
    expected = {}
    for field in stored_fields(operation):
        if field.name in names or field.need.name == "REQUIRED":
            value, expected[field.wire_name] = sample(field, 100 * schema.union_tag + field.slot)
            node.set(*attribute_of(field), value)
    return node, expected


def scalar(uid, data_type, value):
    return c_abi.open_tensor(uid, [1], data_type).set("TENSOR_VALUE_EXT", "CHAR", value).finalize()


def unusual_tensors():
    ragged = (
        c_abi.open_tensor(0, [2, 3, 4, 5], "BFLOAT16", [0, -1, 2**40, 1], name="tökens")
        .set("TENSOR_RAGGED_OFFSET_DESC", DESCRIPTOR, c_abi.tensor(-1, [3, 1, 1, 1], "INT64"))
        .set("TENSOR_BYTE_ALIGNMENT", "INT64", 128)
        .set("TENSOR_IS_VIRTUAL", "BOOLEAN", True)
    )
    at_run_time = c_abi.open_tensor(1, [1]).set(
        "TENSOR_IS_RUNTIME_PASS_BY_VALUE_EXT", "BOOLEAN", True
    )
    scalars = [scalar(uid, name, VALUES[name][0]) for uid, name in enumerate(VALUES, 2)]
    return [ragged.finalize(), at_run_time.finalize(), *scalars]


def holding(*tensors):
    return c_abi.custom_op("acme.holder", tensors, c_abi.tensor(99, [1]), b"")


def everything():
    nodes = [open_node(op, op.fields())[0].finalize() for op in ops.UPSTREAM_OPERATIONS]
    return (
        c_abi.graph_of(*nodes, holding(*unusual_tensors()))
        .set("OPERATIONGRAPH_NAME_EXT", "CHAR", "everything")
        .set("OPERATIONGRAPH_COMPUTE_DATA_TYPE_EXT", "DATA_TYPE", C["DATA_DOUBLE"])
        .set("OPERATIONGRAPH_INTERMEDIATE_DATA_TYPE_EXT", "DATA_TYPE", C["DATA_INT4"])
        .set("OPERATIONGRAPH_IO_DATA_TYPE_EXT", "DATA_TYPE", C["DATA_FP6_E3M2_EXT"])
        .set("OPERATIONGRAPH_PREFERRED_ENGINE_ID_EXT", "INT64", 0)
        .set("OPERATIONGRAPH_IS_OVERRIDE_SHAPE_ENABLED_EXT", "BOOLEAN", True)
    )


def attention():
    tensors = (c_abi.tensor(uid, [1, 2, 8, 4], name=name) for uid, name in enumerate("QKVO"))
    return c_abi.graph_of(c_abi.sdpa(*tensors))
