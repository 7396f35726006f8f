"""Every field of every operation, from its C attribute to both formats and back."""

import json
import math
import struct

import c_abi
import pytest
from c_abi import C, from_binary, from_json, graph_of, refused
from hipdnn import ops
from wire_reader import SCHEMA, default_of, read_graph, tensors_by_uid

from . import graphs
from .graphs import DESCRIPTOR, attribute_of, open_node, stored_fields

FIELDS = [
    pytest.param(operation, field, id=f"{operation.schema.call}.{field.name}")
    for operation in ops.UPSTREAM_OPERATIONS
    for field in stored_fields(operation)
]

# The fields whose attribute is not their own name.
ATTRIBUTE_WORDS = {
    "custom_op_id": "ID",
    "forward_phase": "FWD_PHASE",
    "index": "IDX",
    "is_negative_scale": "NEG_SCALE",
    "window": "WINDOW_DIMS",
}


def round_trip(graph):
    """Checks that both formats keep all of a graph, and returns it as read back through them."""
    binary, text = graph.binary(), graph.json()
    assert from_binary(binary).binary() == binary
    reloaded = from_json(from_binary(binary).json())
    assert (reloaded.binary(), reloaded.json()) == (binary, text)
    return reloaded


def read_back(node, field):
    values = node.get(*attribute_of(field))
    if field.kind.name.startswith("TENSOR"):
        values = [tensor.one("TENSOR_UNIQUE_ID", "INT64") for tensor in values]
    return values


@pytest.mark.parametrize(("operation", "field"), FIELDS)
def test_field_reaches_its_own_slot_and_key(operation, field):
    word = ATTRIBUTE_WORDS.get(field.name, field.name.upper())
    word = "OPERATOR" if field.enum is ops.ReductionMode else word
    spelled = field.attribute.removesuffix("_EXT").removesuffix("DESC").removesuffix("_")
    assert spelled.endswith((f"_{word}", f"_{word}S"))

    node, expected = open_node(operation, [field])
    graph = graph_of(node.finalize())
    (wire,) = read_graph(graph.binary())["nodes"]
    table = operation.schema.table
    assert (wire["attributes_type"], wire["compute_data_type"]) == (table, "HALF")
    defaults = {row["name"]: default_of(row) for row in SCHEMA["tables"][table]}
    assert wire["attributes"] == defaults | expected

    (text,) = json.loads(graph.json())["nodes"]
    found = (text[field.json_group] if field.json_group else text)[field.wire_name]
    if field.enum:
        found = field.enum(found).wire_name if field.json_as_number else found.upper()
    assert found == expected[field.wire_name]

    reloaded = round_trip(graph).one("OPERATIONGRAPH_OPS", DESCRIPTOR)
    assert read_back(reloaded, field) == read_back(node, field) != []


@pytest.mark.parametrize("operation", ops.UPSTREAM_OPERATIONS)
def test_nullable_zero_is_not_unset(operation):
    node, expected = open_node(operation, [])
    for field in stored_fields(operation):
        if field.need.name == "NULLABLE" and field.role.name == "PARAMETER":
            node.set(*attribute_of(field), 0)
            expected[field.wire_name] = 0
    (wire,) = read_graph(round_trip(graph_of(node.finalize())).binary())["nodes"]
    assert {name: wire["attributes"][name] for name in expected} == expected


@pytest.mark.parametrize("operation", ops.UPSTREAM_OPERATIONS)
def test_operation_reports_its_type_and_name(operation):
    graph = round_trip(graph_of(open_node(operation, [])[0].finalize()))
    node = graph.one("OPERATIONGRAPH_OPS", DESCRIPTOR)
    expected = C[operation.schema.operation_type.removeprefix("HIPDNN_")]
    assert node.one("OPERATION_TYPE_EXT", "OPERATION_TYPE_EXT") == expected
    assert node.get("OPERATION_NAME_EXT", "CHAR") == operation.schema.call.encode() + b"\0"


def test_tensors_are_listed_in_order_of_first_use():
    node, expected = open_node(ops.SdpaAttributes, ops.SdpaAttributes.fields())
    fields = [row["name"] for row in SCHEMA["tables"]["SdpaAttributes"]]
    uids = [expected[name] for name in fields if name.endswith("_tensor_uid")]
    graph = graph_of(node.finalize(), graphs.holding(*graphs.unusual_tensors()[:2]), node)
    assert list(tensors_by_uid(read_graph(graph.binary()))) == [*uids, 0, -1, 1, 99]


def test_graph_and_tensor_fields():
    wire = read_graph(round_trip(graphs.everything()).binary())
    tensors = tensors_by_uid(wire)
    assert {key: wire[key] for key in wire if key not in ("tensors", "nodes")} == {
        "name": "everything",
        "compute_data_type": "DOUBLE",
        "intermediate_data_type": "INT4",
        "io_data_type": "FP6_E3M2",
        "preferred_engine_id": 0,
        "is_override_shape_enabled": True,
        "min_required_engine_api_version": {"major": 1, "minor": 3, "patch": 0},
        "id": None,
    }
    assert tensors[0] == {
        "uid": 0,
        "name": "tökens",
        "data_type": "BFLOAT16",
        "strides": [0, -1, 2**40, 1],
        "dims": [2, 3, 4, 5],
        "virtual": True,
        "value_type": "NONE",
        "value": None,
        "is_runtime_pass_by_value": False,
        "ragged_offset_tensor_uid": -1,
        "alignment": 128,
        "ragged_offset_multiplier": 1,
    }
    assert tensors[1]["is_runtime_pass_by_value"]
    for uid, (_, member, number) in enumerate(graphs.VALUES.values(), 2):
        assert (tensors[uid]["value_type"], tensors[uid]["value"]) == (member, {"value": number})


@pytest.mark.parametrize("name", [name for name in C if name.startswith("DATA_")])
def test_data_types_correspond_by_name(name):
    name = name.removeprefix("DATA_")
    graph = round_trip(graph_of(graphs.holding(c_abi.tensor(0, [8], name))))
    assert read_graph(graph.binary())["tensors"][0]["data_type"] == name.removesuffix("_EXT")
    assert json.loads(graph.json())["tensors"][0]["data_type"] == name.removesuffix("_EXT").lower()


@pytest.mark.parametrize(
    "number", [math.inf, -math.inf, math.nan, -0.0, 3.4028234663852886e38, 1e-45]
)
def test_extreme_floats_survive_json(number):
    value = struct.pack("f", number)
    node = c_abi.open_sdpa(*[graphs.scalar(0, "FLOAT", value)] * 4)
    graph = round_trip(
        graph_of(node.set("SDPA_FWD_ATTN_SCALE_VALUE_EXT", "FLOAT", number).finalize())
    )
    json.loads(graph.json(), parse_constant=pytest.fail)
    node = graph.one("OPERATIONGRAPH_OPS", DESCRIPTOR)
    assert node.one("OPERATION_SDPA_FWD_QDESC", DESCRIPTOR).get("TENSOR_VALUE_EXT", "CHAR") == value
    assert struct.pack("f", node.one("SDPA_FWD_ATTN_SCALE_VALUE_EXT", "FLOAT")) == value


def test_required_version_is_the_highest_that_applies():
    def minor(graph):
        return read_graph(graph.binary())["min_required_engine_api_version"]["minor"]

    ragged, at_run_time, *_ = graphs.unusual_tensors()
    overrides = "OPERATIONGRAPH_IS_OVERRIDE_SHAPE_ENABLED_EXT", "BOOLEAN", True
    assert minor(graphs.attention()) == 0
    assert minor(graphs.attention().set(*overrides)) == 1
    assert minor(graph_of(graphs.holding(at_run_time))) == 2
    assert minor(graph_of(graphs.holding(ragged, at_run_time))) == 3


def test_older_reference_graphs_name_the_types_otherwise():
    current = json.loads(graphs.attention().json())
    current |= {"io_data_type": "half", "intermediate_data_type": "double"}
    older = {key.replace("_data_type", "_type"): value for key, value in current.items()}
    assert from_json(older).binary() == from_json(current).binary()
    del older["nodes"][0]["compute_data_type"]
    assert json.loads(from_json(older).json())["nodes"][0]["compute_data_type"] == "unset"


def test_id_is_kept_until_the_graph_changes():
    text = "00112233-4455-6677-8899-aabbccddeeff"
    graph = round_trip(from_json(json.loads(graphs.attention().json()) | {"id": text.upper()}))
    assert json.loads(graph.json())["id"] == text
    c_abi.finalized_on(c_abi.Handle(), same := from_binary(graph.binary()))
    assert bytes(read_graph(same.binary())["id"]["bytes"]).hex() == text.replace("-", "")
    assert "id" not in json.loads(graph.set("OPERATIONGRAPH_NAME_EXT", "CHAR", "new").json())


def test_empty_graph():
    assert round_trip(graph_of()).count("OPERATIONGRAPH_OPS", DESCRIPTOR) == 0


def test_name_that_is_not_utf8_fits_only_the_binary_format():
    graph = graphs.attention().set("OPERATIONGRAPH_NAME_EXT", "CHAR", b"\xff")
    assert from_binary(graph.binary()).get("OPERATIONGRAPH_NAME_EXT", "CHAR") == b"\xff\0"
    with refused("BAD_PARAM", "UTF-8"):
        graph.json()
