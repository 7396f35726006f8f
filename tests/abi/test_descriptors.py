"""The status of each misuse of the C ABI, and what handles and errors report."""

import contextlib
import ctypes
import shutil
import subprocess
import threading
from ctypes import byref, c_char_p, c_int64, c_size_t, c_void_p

import c_abi
import hipdnn
import pytest
from c_abi import C, Handle, call, create, graph_of, lib, open_tensor, refused, sdpa, tensor

from abi import parts
from abi.parts import (
    CPU_ENGINE,
    DESCRIPTOR,
    DIMS,
    NOT_FINALIZED,
    NULL_POINTER,
    finalized_graph,
    fnv1a,
    knob,
    node,
    open_config,
    open_engine,
)


def valid_calls():
    """Arguments that each function accepts, and the places of those that may not be null."""
    handle, graph, size = Handle(), graph_of(node()), byref(c_size_t())
    out, zero, memory = byref(c_void_p()), c_size_t(0), ctypes.create_string_buffer(8)
    plan = c_abi.best_plan(handle, graph_of(node()))
    uid = C["ATTR_TENSOR_UNIQUE_ID"], C["TYPE_INT64"]
    binary, text = graph.binary(), graph.json().encode()
    saved = c_abi.saved_plan(plan)
    saved_size = c_size_t(len(saved))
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
        "hipdnnBackendExecuteBuffers_ext": (
            [handle, plan, zero, memory, None, None, None],
            [0, 1, 3],
        ),
        "hipdnnBackendSetBufferSizes_ext": ([create("VARIANT_PACK"), zero, memory], [0, 2]),
        "hipdnnBackendDescribeSavedPlan_ext": ([saved, saved_size, zero, size, None], [0, 3]),
        "hipdnnBackendCreateAndTrustExecutionPlan_ext": (
            [handle, out, saved, saved_size],
            [0, 1, 2],
        ),
        "hipdnnGetNumThreads_ext": ([size], [0]),
        "hipdnnBackendValidateGraph_ext": ([graph], [0]),
        "hipdnnBackendExplainGraph_ext": ([handle, graph, zero, size, None], [0, 1, 3]),
        "hipdnnBackendGetSerializedBinaryGraph_ext": ([graph, zero, size, None], [0, 2]),
        "hipdnnBackendGetSerializedJsonGraph_ext": ([graph, zero, size, None], [0, 2]),
        "hipdnnBackendGetSerializedExecutionPlan_ext": ([plan, zero, size, None], [0, 2]),
        "hipdnnBackendGetSerializedBinaryGraphAndPlan_ext": (
            [graph, plan, zero, size, None],
            [0, 3],
        ),
        "hipdnnBackendGetSerializedBinaryContents_ext": ([saved, saved_size, size], [0, 2]),
        "hipdnnBackendCreateAndDeserializeExecutionPlan_ext": (
            [handle, out, saved, saved_size],
            [0, 1, 2],
        ),
        "hipdnnBackendCreateAndRebuildExecutionPlan_ext": (
            [handle, out, saved, saved_size],
            [0, 1, 2],
        ),
        "hipdnnBackendCreateGraphOfPlan_ext": ([plan, out], [0, 1]),
        "hipdnnBackendGetKernelSources_ext": ([graph, b"sm_80", zero, size, None], [0, 1, 3]),
        "hipdnnBackendCompileGraph_ext": ([graph, b"sm_80", zero, size, None], [0, 1]),
        "hipdnnDescribeSystem_ext": ([zero, size, None], [1]),
        "hipdnnGetKernelCacheInfo_ext": ([zero, size, None], [1]),
        "hipdnnGetVersion_ext": ([out], [0]),
        "hipdnnStoreTuning_ext": ([handle, b"key", b"record"], [0, 1, 2]),
        "hipdnnFindTuning_ext": ([handle, b"key", zero, size, None], [0, 1, 3]),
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
    "set after finalize, before an unknown attribute": (
        "NOT_INITIALIZED",
        "finalized",
        lambda: tensor(1, DIMS).set("ENGINE_GLOBAL_INDEX", "FLOAT", None, -1),
    ),
    "a pack's null array, before an unknown attribute": (
        NULL_POINTER,
        "array",
        lambda: create("VARIANT_PACK").set("ENGINE_GLOBAL_INDEX", "INT64", None, 1),
    ),
    "wrong count, before an invalid enum": (
        "BAD_PARAM",
        "count is 2",
        lambda: create("TENSOR").set("TENSOR_DATA_TYPE", "DATA_TYPE", [-1, -1]),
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
    "open tensor": (NOT_FINALIZED, "QDESC", lambda: sdpa(*[open_tensor(1, DIMS)] * 4)),
    "open operation": (NOT_FINALIZED, "OPS", lambda: graph_of(create("OPERATION_SDPA_FWD"))),
    "open graph": (NOT_FINALIZED, "GRAPH", lambda: c_abi.open_heuristic(graph_of(node()))),
    "operation as a tensor": ("BAD_PARAM", "TENSOR_DESCRIPTOR", lambda: sdpa(*[node()] * 4)),
    "tensor as an operation": ("NOT_SUPPORTED", "operations", lambda: graph_of(tensor(1, DIMS))),
    "tensor as a graph": ("BAD_PARAM", "OPERATIONGRAPH", lambda: tensor(1, DIMS).binary()),
    "null tensor": ("BAD_PARAM", "null", lambda: sdpa(*[[None]] * 4)),
    "null engine": (
        NULL_POINTER,
        "null",
        lambda: create("ENGINECFG").set("ENGINECFG_ENGINE", DESCRIPTOR, [None]),
    ),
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
        "q is not set",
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
    "execute of an open plan": (
        "BAD_PARAM",
        "plan is not finalized",
        lambda: c_abi.execute(Handle(), parts.open_plan(), {0: 16}),
    ),
    "execute with an open pack": (
        "BAD_PARAM",
        "pack is not finalized",
        lambda: call(
            "hipdnnBackendExecute", Handle(), parts.open_plan().finalize(), parts.open_pack({0: 16})
        ),
    ),
    "no bytes": ("BAD_PARAM", "empty", lambda: c_abi.from_binary(b"")),
    "bytes that fail verification": (
        "BAD_PARAM",
        "verification",
        lambda: c_abi.from_binary(b"\xff" * 64),
    ),
    "bad JSON": ("BAD_PARAM", "JSON", lambda: c_abi.from_json("{")),
    "JSON that is no graph": ("BAD_PARAM", "object|graph", lambda: c_abi.from_json("[1]")),
    "node with a tensor that the graph lacks": (
        "INTERNAL_ERROR",
        "uid",
        lambda: c_abi.from_json(graph_of(node()).json().replace('"uid":3', '"uid":9')),
    ),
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


@pytest.mark.parametrize(
    ("kind", "name", "tag"),
    [
        ("ENGINE", "ENGINE_GLOBAL_INDEX", "INT64"),
        ("ENGINECFG", "ENGINECFG_ENGINE", DESCRIPTOR),
        ("ENGINECFG", "ENGINECFG_KNOB_CHOICES", DESCRIPTOR),
        ("ENGINEHEUR", "ENGINEHEUR_MODE", "HEUR_MODE"),
        ("EXECUTION_PLAN", "EXECUTION_PLAN_ENGINE_CONFIG", DESCRIPTOR),
        ("OPERATIONGRAPH", "OPERATIONGRAPH_HANDLE", "HANDLE"),
    ],
)
def test_some_descriptors_check_the_count_before_a_null_array(kind, name, tag):
    with refused("BAD_PARAM", "count is 0"):
        create(kind).set(name, tag, None, 0)
    with refused(NULL_POINTER, "array"):
        create(kind).set(name, tag, None, 1)


# A descriptor that is ready to be finalized, an attribute to read and its type, and the statuses of
# a get before finalizing and of a second finalize.
LIFE_CYCLES = {
    "tensor": (lambda: open_tensor(1, DIMS), "TENSOR_UNIQUE_ID", "INT64", "NOT_INITIALIZED", None),
    "operation": (
        lambda: c_abi.open_sdpa(*(tensor(uid, DIMS) for uid in range(4))),
        "SDPA_FWD_CAUSAL_MASK_EXT",
        "BOOLEAN",
        "NOT_INITIALIZED",
        None,
    ),
    "graph": (
        lambda: graph_of(node()).set("OPERATIONGRAPH_HANDLE", "HANDLE", Handle()),
        "OPERATIONGRAPH_OPS",
        DESCRIPTOR,
        None,
        None,
    ),
    "pack": (
        lambda: parts.open_pack({0: 16}),
        "VARIANT_PACK_UNIQUE_IDS",
        "INT64",
        "NOT_INITIALIZED",
        None,
    ),
    "heuristic": (
        lambda: c_abi.open_heuristic(finalized_graph()),
        "ENGINEHEUR_MODE",
        "HEUR_MODE",
        NOT_FINALIZED,
        "BAD_PARAM",
    ),
    "engine": (open_engine, "ENGINE_GLOBAL_INDEX", "INT64", "NOT_INITIALIZED", "BAD_PARAM"),
    "config": (open_config, "ENGINECFG_WORKSPACE_SIZE", "INT64", "NOT_INITIALIZED", "BAD_PARAM"),
    "plan": (
        parts.open_plan,
        "EXECUTION_PLAN_WORKSPACE_SIZE",
        "INT64",
        "NOT_INITIALIZED",
        "BAD_PARAM",
    ),
    "knob info": (
        parts.open_knob_info,
        "KNOB_INFO_DEFAULT_VALUE",
        "INT64",
        "NOT_INITIALIZED",
        "BAD_PARAM",
    ),
    "knob choice": (
        lambda: parts.open_knob("a", "INT64", 1),
        "KNOB_CHOICE_KNOB_VALUE",
        "INT64",
        "NOT_INITIALIZED",
        "BAD_PARAM",
    ),
    "profiling": (
        lambda: parts.timer("START", "STOP"),
        "PROFILING_ELAPSED_MS_EXT",
        "FLOAT",
        "NOT_INITIALIZED",
        "BAD_PARAM",
    ),
}


@pytest.mark.parametrize("kind", LIFE_CYCLES)
def test_calls_out_of_order(kind):
    make, name, tag, early_get, second_finalize = LIFE_CYCLES[kind]
    descriptor = make()
    with refused(early_get, "finalized") if early_get else contextlib.nullcontext():
        descriptor.one(name, tag)
    descriptor.finalize().one(name, tag)
    with refused("NOT_INITIALIZED", "finalized"):
        descriptor.set(name, tag, [0])
    with refused(second_finalize, "already") if second_finalize else contextlib.nullcontext():
        descriptor.finalize()


THROWING_ALLOCATOR = """
#include <cstdio>
#include <cstdlib>
#include <utility>

#include <hipdnn_backend.h>

static bool throws = false;

void* operator new(std::size_t bytes) {
  if (std::exchange(throws, false)) throw 42;
  return std::malloc(bytes);
}

int main() {
  hipdnnBackendDescriptor_t tensor = nullptr;
  throws = true;
  for (int attempt = 0; attempt < 2; ++attempt)
    std::puts(hipdnnGetErrorString(
        hipdnnBackendCreateDescriptor(HIPDNN_BACKEND_TENSOR_DESCRIPTOR, &tensor)));
}
"""


def test_any_other_exception_is_an_internal_error(tmp_path):
    compiler = shutil.which("c++") or pytest.skip("needs c++: apt-get install g++")
    library, program = hipdnn.library_path(), tmp_path / "program"
    (tmp_path / "main.cpp").write_text(THROWING_ALLOCATOR)
    command = [compiler, "-std=c++17", f"-I{hipdnn.include_dir()}", tmp_path / "main.cpp", library]
    subprocess.run([*command, f"-Wl,-rpath,{library.parent}", "-o", program], check=True)
    statuses = subprocess.check_output([program], text=True).split()
    assert statuses == ["HIPDNN_STATUS_INTERNAL_ERROR", "HIPDNN_STATUS_SUCCESS"]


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


@pytest.mark.parametrize(
    "form", ["BinaryGraph", "JsonGraph", "ExecutionPlan", "BinaryGraphAndPlan"]
)
def test_small_serialization_buffer_is_left_alone(form):
    graph, plan = graph_of(node()), parts.open_plan().finalize()
    sources = [graph] * ("Graph" in form) + [plan] * ("Plan" in form)
    buffer, size = ctypes.create_string_buffer(16), c_size_t()
    with refused("BAD_PARAM_SIZE_INSUFFICIENT"):
        call(f"hipdnnBackendGetSerialized{form}_ext", *sources, c_size_t(16), byref(size), buffer)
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
