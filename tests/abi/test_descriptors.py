"""The life cycle of descriptors, the conventions for counts, and the status of each misuse."""

import ctypes
import struct
import threading
from ctypes import byref, c_char_p, c_int64, c_size_t, c_void_p

import c_abi
import pytest
from c_abi import C, Handle, call, create, graph_of, lib, open_tensor, refused, sdpa, tensor

DESCRIPTOR = "BACKEND_DESCRIPTOR"
NULL_POINTER, NOT_FINALIZED = "BAD_PARAM_NULL_POINTER", "BAD_PARAM_NOT_FINALIZED"
DIMS = [1, 2, 8, 4]
CPU_ENGINE = -390659045688246536


def fnv1a(name):
    value = 0xCBF29CE484222325
    for byte in name.encode():
        value = (value ^ byte) * 0x100000001B3 % 2**64
    return c_int64(value).value


def node():
    return sdpa(*(tensor(uid, DIMS) for uid in range(4)))


def finalized_graph():
    return c_abi.finalized_on(Handle(), graph_of(node()))


def open_engine(engine_id=CPU_ENGINE):
    engine = create("ENGINE").set("ENGINE_OPERATION_GRAPH", DESCRIPTOR, finalized_graph())
    return engine.set("ENGINE_GLOBAL_INDEX", "INT64", engine_id)


def open_config():
    return create("ENGINECFG").set("ENGINECFG_ENGINE", DESCRIPTOR, open_engine().finalize())


def knob(name, tag, value):
    choice = create("KNOB_CHOICE").set("KNOB_CHOICE_KNOB_TYPE", "CHAR", name)
    return choice.set("KNOB_CHOICE_KNOB_VALUE", tag, value).finalize()


def valid_calls():
    """Arguments that each function accepts, and the places of those that may not be null."""
    handle, graph, size = Handle(), graph_of(node()), byref(c_size_t())
    out, zero, memory = byref(c_void_p()), c_size_t(0), ctypes.create_string_buffer(8)
    plan = c_abi.best_plan(handle, graph_of(node()))
    uid = C["ATTR_TENSOR_UNIQUE_ID"], C["TYPE_INT64"]
    binary, text = graph.binary(), graph.json().encode()
    return {
        "hipdnnCreate": ([out], [0]),
        "hipdnnCreateOnDevice_ext": ([out, b"cpu"], [0, 1]),
        "hipdnnDestroy": ([handle], [0]),
        "hipdnnGetDevice_ext": ([handle, out], [0, 1]),
        "hipdnnSetStream": ([handle, None], [0]),
        "hipdnnGetStream": ([handle, out], [0, 1]),
        "hipdnnAllocate_ext": ([handle, c_size_t(8), out], [0, 2]),
        "hipdnnFree_ext": ([handle, None], [0]),
        "hipdnnCopy_ext": ([handle, memory, memory, c_size_t(8)], [0, 1, 2]),
        "hipdnnSynchronize_ext": ([handle], [0]),
        "hipdnnBackendCreateDescriptor": ([C["BACKEND_TENSOR_DESCRIPTOR"], out], [1]),
        "hipdnnBackendDestroyDescriptor": ([graph], [0]),
        "hipdnnBackendFinalize": ([graph], [0]),
        "hipdnnBackendSetAttribute": ([create("TENSOR"), *uid, c_int64(1), memory], [0, 4]),
        "hipdnnBackendGetAttribute": ([tensor(1, DIMS), *uid, zero, size, None], [0, 4]),
        "hipdnnBackendExecute": ([handle, plan, c_abi.variant_pack({0: 16})], [0, 1, 2]),
        "hipdnnBackendExecutePointers_ext": ([handle, plan, zero, memory, None, None], [0, 1, 3]),
        "hipdnnBackendValidateGraph_ext": ([graph], [0]),
        "hipdnnBackendExplainGraph_ext": ([handle, graph, zero, size, None], [0, 1, 3]),
        "hipdnnBackendGetSerializedBinaryGraph_ext": ([graph, zero, size, None], [0, 2]),
        "hipdnnBackendGetSerializedJsonGraph_ext": ([graph, zero, size, None], [0, 2]),
        "hipdnnBackendCreateAndDeserializeGraph_ext": (
            [out, binary, c_size_t(len(binary))],
            [0, 1],
        ),
        "hipdnnBackendCreateAndDeserializeJsonGraph_ext": (
            [out, text, c_size_t(len(text))],
            [0, 1],
        ),
    }


def test_every_null_argument_is_refused():
    for function, (arguments, places) in valid_calls().items():
        for place in places:
            with refused(NULL_POINTER, "is null"):
                call(function, *arguments[:place], None, *arguments[place + 1 :])


MISUSES = {
    "reserved descriptor": ("NOT_SUPPORTED", "LAYOUT_INFO", lambda: create("LAYOUT_INFO")),
    "unknown descriptor": (
        "NOT_SUPPORTED",
        "999",
        lambda: call("hipdnnBackendCreateDescriptor", 999, byref(c_void_p())),
    ),
    "another descriptor's attribute": (
        "NOT_SUPPORTED",
        "HIPDNN_ATTR_ENGINE_GLOBAL_INDEX",
        lambda: create("TENSOR").set("ENGINE_GLOBAL_INDEX", "FLOAT", None, -1),
    ),
    "set of a get-only attribute": (
        "NOT_SUPPORTED",
        "IS_BY_VALUE",
        lambda: create("TENSOR").set("TENSOR_IS_BY_VALUE", "BOOLEAN", True),
    ),
    "get of a set-only attribute": (
        "NOT_SUPPORTED",
        "HANDLE",
        lambda: finalized_graph().get("OPERATIONGRAPH_HANDLE", "HANDLE"),
    ),
    "wrong type, before a null array": (
        "BAD_PARAM",
        "HIPDNN_TYPE_INT64, not HIPDNN_TYPE_INT32",
        lambda: create("TENSOR").set("TENSOR_UNIQUE_ID", "INT32", None, 1),
    ),
    "null array, before a wrong count": (
        NULL_POINTER,
        "array",
        lambda: create("TENSOR").set("TENSOR_UNIQUE_ID", "INT64", None, 2),
    ),
    "an engine's wrong count, before a null array": (
        "BAD_PARAM",
        "count is 2",
        lambda: create("ENGINE").set("ENGINE_GLOBAL_INDEX", "INT64", None, 2),
    ),
    "negative count": (
        "BAD_PARAM",
        "count is -1",
        lambda: create("TENSOR").set("TENSOR_NAME_EXT", "CHAR", "x", -1),
    ),
    "empty array": (
        "BAD_PARAM",
        "count is 0",
        lambda: create("TENSOR").set("TENSOR_DIMENSIONS", "INT64", [1], 0),
    ),
    "absurd count": (
        "BAD_PARAM",
        "limit",
        lambda: create("TENSOR").set("TENSOR_DIMENSIONS", "INT64", [1], 2**62),
    ),
    "invalid enum": (
        "BAD_PARAM",
        "-1 is not",
        lambda: create("TENSOR").set("TENSOR_DATA_TYPE", "DATA_TYPE", -1),
    ),
    "heuristic mode": (
        "NOT_SUPPORTED",
        "FALLBACK",
        lambda: create("ENGINEHEUR").set("ENGINEHEUR_MODE", "HEUR_MODE", 1),
    ),
    "set after finalize": (
        "NOT_INITIALIZED",
        "finalized",
        lambda: tensor(1, DIMS).set("TENSOR_UNIQUE_ID", "INT64", 2),
    ),
    "get before finalize": (
        "NOT_INITIALIZED",
        "finalized",
        lambda: open_tensor(1, DIMS).get("TENSOR_UNIQUE_ID", "INT64"),
    ),
    "heuristic get before finalize": (
        NOT_FINALIZED,
        "finalized",
        lambda: create("ENGINEHEUR").count("ENGINEHEUR_RESULTS", DESCRIPTOR),
    ),
    "open tensor": (NOT_FINALIZED, "QDESC", lambda: sdpa(*[open_tensor(1, DIMS)] * 4)),
    "open operation": (NOT_FINALIZED, "OPS", lambda: graph_of(create("OPERATION_SDPA_FWD"))),
    "open graph": (NOT_FINALIZED, "GRAPH", lambda: c_abi.open_heuristic(graph_of(node()))),
    "operation as a tensor": ("BAD_PARAM", "TENSOR_DESCRIPTOR", lambda: sdpa(*[node()] * 4)),
    "tensor as an operation": ("NOT_SUPPORTED", "operations", lambda: graph_of(tensor(1, DIMS))),
    "tensor as a graph": ("BAD_PARAM", "OPERATIONGRAPH", lambda: tensor(1, DIMS).binary()),
    "null tensor": ("BAD_PARAM", "null", lambda: sdpa(*[[None]] * 4)),
    "null operation": (NULL_POINTER, "null", lambda: graph_of(None)),
    "null handle": (NULL_POINTER, "handle", lambda: c_abi.finalized_on([None], graph_of(node()))),
    "tensor with no type": ("BAD_PARAM", "data type", lambda: create("TENSOR").finalize()),
    "unequal ranks": ("BAD_PARAM", "4 dims but 1", lambda: tensor(1, DIMS, strides=[1])),
    "rank 9": ("BAD_PARAM", "limit of 8", lambda: tensor(1, [1] * 9)),
    "value before type": (
        "BAD_PARAM",
        "data type first",
        lambda: create("TENSOR").set("TENSOR_VALUE_EXT", "CHAR", bytes(4)),
    ),
    "value of the wrong size": (
        "BAD_PARAM",
        "4 bytes",
        lambda: open_tensor(1, [1]).set("TENSOR_VALUE_EXT", "CHAR", bytes(8)),
    ),
    "value of a sub-byte type": (
        "BAD_PARAM",
        "INT4",
        lambda: open_tensor(1, [1], "INT4").set("TENSOR_VALUE_EXT", "CHAR", bytes(1)),
    ),
    "type changed after the value": (
        "BAD_PARAM",
        "now INT32",
        lambda: (
            open_tensor(1, [1])
            .set("TENSOR_VALUE_EXT", "CHAR", bytes(4))
            .set("TENSOR_DATA_TYPE", "DATA_TYPE", C["DATA_INT32"])
            .finalize()
        ),
    ),
    "unset value": (
        "BAD_PARAM",
        "no value",
        lambda: tensor(1, [1]).get("TENSOR_VALUE_EXT", "CHAR"),
    ),
    "missing tensor": (
        "BAD_PARAM",
        "q is required",
        lambda: create("OPERATION_SDPA_FWD").finalize(),
    ),
    "missing compute type": (
        "BAD_PARAM",
        "COMP_TYPE",
        lambda: (
            create("OPERATION_CUSTOM_OP").set("OPERATION_CUSTOM_OP_ID_EXT", "CHAR", "a").finalize()
        ),
    ),
    "graph with no handle": ("BAD_PARAM", "HANDLE", lambda: graph_of(node()).finalize()),
    "empty graph": ("BAD_PARAM", "OPS", lambda: c_abi.finalized_on(Handle(), graph_of())),
    "one uid twice": ("BAD_PARAM", "uid 0", lambda: graph_of(node(), node()).binary()),
    "unknown engine": ("BAD_PARAM", "CPU_ENGINE", lambda: open_engine(42).finalize()),
    "engine of another device": (
        "BAD_PARAM",
        "runs on a GPU",
        lambda: open_engine(fnv1a("GPU_ENGINE")).finalize(),
    ),
    "second finalize": ("BAD_PARAM", "already", lambda: open_engine().finalize().finalize()),
    "count query of a strict attribute": (
        "BAD_PARAM",
        "must be 1",
        lambda: open_config().finalize().count("ENGINECFG_WORKSPACE_SIZE", "INT64"),
    ),
    "unknown knob": (
        "BAD_PARAM",
        '"warp".*deterministic',
        lambda: open_config().set("ENGINECFG_KNOB_CHOICES", DESCRIPTOR, knob("warp", "INT64", 1)),
    ),
    "knob out of range": (
        "BAD_PARAM",
        "from 0 to 1",
        lambda: open_config().set(
            "ENGINECFG_KNOB_CHOICES", DESCRIPTOR, knob("deterministic", "INT64", 2)
        ),
    ),
    "pack with too few pointers": (
        "BAD_PARAM",
        "2 uids but 1",
        lambda: (
            create("VARIANT_PACK")
            .set("VARIANT_PACK_UNIQUE_IDS", "INT64", [1, 2])
            .set("VARIANT_PACK_DATA_POINTERS", "VOID_PTR", [16])
            .finalize()
        ),
    ),
    "pack with a uid twice": (
        "BAD_PARAM",
        "uid 1",
        lambda: (
            create("VARIANT_PACK")
            .set("VARIANT_PACK_UNIQUE_IDS", "INT64", [1, 1])
            .set("VARIANT_PACK_DATA_POINTERS", "VOID_PTR", [16, 32])
            .finalize()
        ),
    ),
    "unknown device": ("BAD_PARAM", "tpu", lambda: Handle("tpu")),
}


@pytest.mark.parametrize("misuse", MISUSES)
def test_misuse_has_its_status_and_names_its_cause(misuse):
    status, cause, action = MISUSES[misuse]
    with refused(status, cause):
        action()


def test_descriptor_can_be_corrected_after_a_failure():
    descriptor = open_tensor(1, DIMS, strides=[1])
    with refused("BAD_PARAM"):
        descriptor.finalize()
    descriptor.set("TENSOR_STRIDES", "INT64", [64, 32, 4, 1]).finalize().finalize()
    assert descriptor.get("TENSOR_STRIDES", "INT64") == [64, 32, 4, 1]


def test_failed_append_adds_no_operation():
    graph = graph_of(node())
    with refused(NOT_FINALIZED):
        graph.set("OPERATIONGRAPH_OPS", DESCRIPTOR, [node(), create("OPERATION_SDPA_FWD")])
    assert graph.count("OPERATIONGRAPH_OPS", DESCRIPTOR) == 1


def test_tensor_read_back_is_the_same_tensor():
    first = node()
    o = first.one("OPERATION_SDPA_FWD_ODESC", DESCRIPTOR)
    graph = graph_of(first, sdpa(o, o, o, tensor(4, DIMS)))
    del first, o
    assert graph.json().count('"uid"') == 5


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
    assert scalar.get("TENSOR_VALUE_EXT", "CHAR") == value
    with refused("BAD_PARAM"):
        scalar.get("TENSOR_VALUE_EXT", "CHAR", 4)


@pytest.mark.parametrize("form", ["Binary", "Json"])
def test_small_serialization_buffer_is_left_alone(form):
    buffer, size = ctypes.create_string_buffer(16), c_size_t()
    with refused("BAD_PARAM_SIZE_INSUFFICIENT"):
        arguments = graph_of(node()), c_size_t(16), byref(size), buffer
        call(f"hipdnnBackendGetSerialized{form}Graph_ext", *arguments)
    assert buffer.raw == bytes(16)


def test_engine_ids_are_hashes_of_their_names():
    assert fnv1a("MIOPEN_ENGINE") == 0x15B46865C717A122  # upstream's own example
    answers = graph_of(node()).explain(Handle())
    assert [(answer["engine"], answer["id"], answer["supported"]) for answer in answers] == [
        (name, fnv1a(name), name == "CPU_ENGINE")
        for name in ("HOPPER_ENGINE", "GPU_ENGINE", "CPU_ENGINE")
    ]
    assert "the device is the CPU" in answers[1]["reason"]


def test_plan_leads_back_to_its_engine_and_graph():
    config = open_config().set(
        "ENGINECFG_KNOB_CHOICES", DESCRIPTOR, knob("deterministic", "INT64", 1)
    )
    plan = c_abi.plan_of(config)
    assert plan.get("EXECUTION_PLAN_TENSOR_UIDS_EXT", "INT64") == [0, 1, 2, 3]
    assert plan.one("EXECUTION_PLAN_ENGINE_GLOBAL_INDEX_EXT", "INT64") == CPU_ENGINE
    workspace = plan.one("EXECUTION_PLAN_WORKSPACE_SIZE", "INT64")
    assert workspace == config.one("ENGINECFG_WORKSPACE_SIZE", "INT64")
    engine = plan.one("EXECUTION_PLAN_ENGINE_CONFIG", DESCRIPTOR).one(
        "ENGINECFG_ENGINE", DESCRIPTOR
    )
    assert engine.one("ENGINE_OPERATION_GRAPH", DESCRIPTOR).binary() == graph_of(node()).binary()


def test_knob_choice_reads_back_with_the_type_it_was_given():
    assert knob("a", "DOUBLE", 0.5).one("KNOB_CHOICE_KNOB_VALUE", "DOUBLE") == 0.5
    assert knob("a", "CHAR", "on").get("KNOB_CHOICE_KNOB_VALUE", "CHAR") == b"on\0"
    with refused("BAD_PARAM"):
        knob("a", "DOUBLE", 0.5).one("KNOB_CHOICE_KNOB_VALUE", "INT64")


def test_handle_keeps_its_device_and_stream():
    handle, device, stream = Handle(), c_char_p(), c_void_p()
    call("hipdnnSetStream", handle, c_void_p(0x1234))
    call("hipdnnGetStream", handle, byref(stream))
    call("hipdnnGetDevice_ext", handle, byref(device))
    assert (device.value, stream.value) == (b"cpu", 0x1234)


def test_status_names():
    for value, name in {**c_abi.STATUS_NAMES, 99: "UNKNOWN"}.items():
        assert lib.hipdnnGetErrorString(value).decode() == f"HIPDNN_STATUS_{name}"


def test_last_error_belongs_to_a_thread_and_stays_until_it_is_taken():
    lib.hipdnnDestroy(None)
    Handle()
    elsewhere = []
    thread = threading.Thread(target=lambda: elsewhere.append(c_abi.last_error()))
    thread.start()
    thread.join()
    assert elsewhere == [""]
    assert c_abi.last_error(lib.hipdnnPeekLastErrorString_ext, capacity=5) == "hand"
    assert c_abi.last_error() == "handle is null"
    assert c_abi.last_error() == ""
