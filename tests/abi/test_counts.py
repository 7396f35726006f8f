"""What a count query gives, and what a short buffer gets, for each kind of attribute."""

import struct
from ctypes import c_int64, c_void_p

import c_abi
import pytest
from c_abi import C, Handle, call, create, graph_of, open_tensor, refused, tensor
from devices import SimulatedEngine

from abi import parts
from abi.parts import DESCRIPTOR, DIMS, FLATBUFFER, NULL_POINTER, node, open_config, open_engine


def array_of(tag, length):
    return (c_abi.ELEMENT_TYPES.get(tag, c_int64) * length)()


def get_with_no_count(descriptor, name, tag, requested, array):
    arguments = C[f"ATTR_{name}"], C[f"TYPE_{tag}"], c_int64(requested), None, array
    call("hipdnnBackendGetAttribute", descriptor, *arguments)


def test_count_query_is_a_null_array_or_a_request_for_nothing():
    descriptor, array = tensor(1, DIMS), (c_int64 * 4)()
    for requested, into in [(4, None), (0, array)]:
        assert descriptor.get_into("TENSOR_DIMENSIONS", "INT64", requested, into) == 4
        with refused(NULL_POINTER, "count"):
            get_with_no_count(descriptor, "TENSOR_DIMENSIONS", "INT64", requested, into)
        with refused("BAD_PARAM", "type"):
            descriptor.get_into("TENSOR_DIMENSIONS", "FLOAT", requested, into)
    assert list(array) == [0] * 4


def test_read_needs_its_type_but_no_count():
    descriptor, array = tensor(1, DIMS), (c_int64 * 4)()
    with refused("BAD_PARAM", "type"):
        descriptor.get_into("TENSOR_DIMENSIONS", "FLOAT", 4, array)
    with refused("BAD_PARAM", "negative"):
        descriptor.get_into("TENSOR_DIMENSIONS", "INT64", -1, array)
    get_with_no_count(descriptor, "TENSOR_DIMENSIONS", "INT64", 4, array)
    assert list(array) == DIMS


@pytest.mark.parametrize(
    ("name", "tag"),
    [
        ("SDPA_FWD_CAUSAL_MASK_EXT", "BOOLEAN"),
        ("SDPA_FWD_COMP_TYPE_EXT", "DATA_TYPE"),
        ("OPERATION_SDPA_FWD_QDESC", DESCRIPTOR),
    ],
)
def test_scalar_enum_and_tensor_count_one(name, tag):
    assert node().count(name, tag) == len(node().get(name, tag, 3)) == 1


def test_arrays_and_strings_truncate():
    descriptor = tensor(1, DIMS, name="query")
    assert descriptor.get("TENSOR_DIMENSIONS", "INT64", 3) == DIMS[:3]
    assert descriptor.get("TENSOR_DIMENSIONS", "INT64", 9) == DIMS
    assert descriptor.count("TENSOR_NAME_EXT", "CHAR") == 6
    assert descriptor.get("TENSOR_NAME_EXT", "CHAR", 3) == b"qu\0"
    assert tensor(1, DIMS).get("TENSOR_NAME_EXT", "CHAR") == b"\0"


def test_tensor_array_truncates_but_reports_its_length():
    custom = c_abi.custom_op("a.b", [tensor(uid, DIMS) for uid in (1, 2)], tensor(3, DIMS), b"")
    array = (c_void_p * 2)()
    assert custom.get_into("OPERATION_CUSTOM_OP_INPUTS_EXT", DESCRIPTOR, 1, array) == 2
    assert c_abi.Descriptor(array[0]).one("TENSOR_UNIQUE_ID", "INT64") == 1
    assert array[1] is None


def test_unset_value_reads_as_count_0_and_leaves_the_buffer():
    array = (c_int64 * 1)(7)
    assert node().get_into("SDPA_FWD_LEFT_BOUND_EXT", "INT64", 1, array) == 0
    assert node().get_into("OPERATION_SDPA_FWD_STATSDESC", DESCRIPTOR, 1, array) == 0
    assert node().get_into("SDPA_FWD_MMA_CORE_MODE_EXT", "DATA_TYPE", 1, array) == 0
    assert array[0] == 7


def test_value_reads_back_whole_or_not_at_all():
    value = struct.pack("d", 0.1)
    scalar = open_tensor(1, [1], "DOUBLE").set("TENSOR_VALUE_EXT", "CHAR", value).finalize()
    assert scalar.one("TENSOR_IS_BY_VALUE", "BOOLEAN")
    assert scalar.count("TENSOR_VALUE_EXT", "CHAR") == 8
    assert scalar.get("TENSOR_VALUE_EXT", "CHAR", 20) == value
    with refused("BAD_PARAM"):
        scalar.get("TENSOR_VALUE_EXT", "CHAR", 4)


def test_unset_tensor_and_data_type_insist_on_a_count():
    unset = {"OPERATION_SDPA_FWD_STATSDESC": DESCRIPTOR, "SDPA_FWD_MMA_CORE_MODE_EXT": "DATA_TYPE"}
    for name, tag in unset.items():
        assert node().count(name, tag) == 0
        with refused(NULL_POINTER, "count"):
            get_with_no_count(node(), name, tag, 1, (c_int64 * 1)())
    get_with_no_count(node(), "SDPA_FWD_LEFT_BOUND_EXT", "INT64", 1, (c_int64 * 1)())


def test_raw_bytes_truncate_and_gain_no_nul():
    custom = c_abi.custom_op("a.b", tensor(1, DIMS), tensor(2, DIMS), b"a\0cd")
    assert custom.count("OPERATION_CUSTOM_OP_DATA_EXT", "CHAR") == 4
    assert custom.get("OPERATION_CUSTOM_OP_DATA_EXT", "CHAR", 9) == b"a\0cd"
    assert custom.get("OPERATION_CUSTOM_OP_DATA_EXT", "CHAR", 3) == b"a\0c"


WHOLE = {
    "OPERATIONGRAPH_OPS": (lambda: graph_of(node(), node()), DESCRIPTOR, 2),
    "EXECUTION_PLAN_TENSOR_UIDS_EXT": (lambda: parts.open_plan().finalize(), "INT64", 4),
    "ENGINE_KNOB_INFO": (lambda: open_engine().finalize(), DESCRIPTOR, 8),
}


@pytest.mark.parametrize("name", WHOLE)
def test_some_lists_come_whole_or_not_at_all(name):
    make, tag, length = WHOLE[name]
    assert make().count(name, tag) == len(make().get(name, tag, length + 1)) == length
    with refused("BAD_PARAM", f"has {length} elements"):
        make().get(name, tag, length - 1)


def check_behavior_notes(device, engine_name):
    engine = create("ENGINE").set("ENGINE_GLOBAL_INDEX", "INT64", parts.fnv1a(engine_name))
    graph = c_abi.finalized_on(Handle(device), graph_of(node()))
    engine.set("ENGINE_OPERATION_GRAPH", DESCRIPTOR, graph).finalize()
    expected = ["RUNTIME_COMPILATION", "SUPPORTS_GRAPH_CAPTURE"] * (device != "cpu")
    expected += ["SUPPORTS_EXECUTION_PLAN_SERIALIZATION"]
    notes = "ENGINE_BEHAVIOR_NOTE", "BEHAVIOR_NOTE"
    assert engine.count(*notes) == len(expected)
    assert engine.get(*notes, 9) == [C[f"BEHAVIOR_NOTE_{name}"] for name in expected]
    if len(expected) > 1:
        with refused("BAD_PARAM", "has 3 elements"):
            engine.get(*notes, 2)


def test_behavior_notes_come_whole_or_not_at_all(simulated):
    check_behavior_notes("cpu", "CPU_ENGINE")
    simulated(SimulatedEngine, "gfx942").call(check_behavior_notes)


def test_serialized_knobs_truncate_and_are_counted_only_by_a_request_for_nothing():
    engine, name = open_engine().finalize(), "KNOB_INFO_SERIALIZED_VALUE"
    assert engine.count(name, FLATBUFFER) == len(engine.get(name, FLATBUFFER, 9)) == 8
    assert len(engine.get(name, FLATBUFFER, 2)) == 2
    with refused(NULL_POINTER, "array"):
        engine.get_into(name, FLATBUFFER, 8, None)


def test_heuristic_results_report_how_many_were_filled():
    heuristic = c_abi.open_heuristic(parts.finalized_graph()).finalize()
    configs = [create("ENGINECFG") for _ in range(3)]
    array = (c_void_p * 3)(*(config._as_parameter_ for config in configs))
    assert heuristic.count("ENGINEHEUR_RESULTS", DESCRIPTOR) == 1
    assert heuristic.get_into("ENGINEHEUR_RESULTS", DESCRIPTOR, 3, array) == 1
    with refused(NULL_POINTER, "array"):
        heuristic.get_into("ENGINEHEUR_RESULTS", DESCRIPTOR, 1, None)
    with refused(NULL_POINTER, "count"):
        get_with_no_count(heuristic, "ENGINEHEUR_RESULTS", DESCRIPTOR, 1, array)


STRICT = {
    "ENGINEHEUR_OPERATION_GRAPH": (
        lambda: c_abi.open_heuristic(parts.finalized_graph()),
        DESCRIPTOR,
    ),
    "ENGINEHEUR_MODE": (lambda: c_abi.open_heuristic(parts.finalized_graph()), "HEUR_MODE"),
    "ENGINE_OPERATION_GRAPH": (open_engine, DESCRIPTOR),
    "ENGINE_GLOBAL_INDEX": (open_engine, "INT64"),
    "ENGINECFG_ENGINE": (open_config, DESCRIPTOR),
    "ENGINECFG_WORKSPACE_SIZE": (open_config, "INT64"),
    "EXECUTION_PLAN_ENGINE_CONFIG": (parts.open_plan, DESCRIPTOR),
    "EXECUTION_PLAN_WORKSPACE_SIZE": (parts.open_plan, "INT64"),
    "VARIANT_PACK_WORKSPACE": (lambda: parts.open_pack({0: 16}), "VOID_PTR"),
}


@pytest.mark.parametrize("name", STRICT)
def test_strict_attribute_takes_no_query(name):
    make, tag = STRICT[name]
    descriptor = make().finalize()
    assert len(descriptor.get(name, tag, 1)) == 1
    for requested in (0, 2):
        with refused("BAD_PARAM", "must be 1"):
            descriptor.get_into(name, tag, requested, array_of(tag, 2))
    with refused(NULL_POINTER, "array"):
        descriptor.get_into(name, tag, 1, None)


@pytest.mark.parametrize(
    ("text", "count", "stored"), [(b"abc", 2, b"ab"), (b"ab\0", 3, b"ab\0"), (b"a", 0, b"")]
)
def test_string_is_exactly_the_bytes_that_were_counted(text, count, stored):
    descriptor = open_tensor(1, DIMS, name="old").set("TENSOR_NAME_EXT", "CHAR", text, count)
    assert descriptor.finalize().get("TENSOR_NAME_EXT", "CHAR") == stored + b"\0"


def test_empty_string_still_needs_a_pointer_and_a_tensor_array_an_element():
    with refused(NULL_POINTER, "array"):
        create("TENSOR").set("TENSOR_NAME_EXT", "CHAR", None, 0)
    with refused("BAD_PARAM", "count is 0"):
        create("OPERATION_CUSTOM_OP").set("OPERATION_CUSTOM_OP_INPUTS_EXT", DESCRIPTOR, [None], 0)
