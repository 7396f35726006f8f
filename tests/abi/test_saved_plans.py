"""Saved plans and containers through the C ABI, checked with Python's flatbuffers."""

import contextlib
from ctypes import byref, c_int, c_size_t

import c_abi
import flatbuffers
import numpy as np
import pytest
import wire_reader
from c_abi import AbiError, Handle, call, container, graph_of, load_plan, refused, saved_plan

from abi import parts
from abi.parts import CPU_ENGINE, DESCRIPTOR, NULL_POINTER
from abi.test_execution import assert_close, attention, chain, random_arrays

GRAPH, GRAPH_AND_PLAN = 1, 3


@pytest.fixture(scope="module")
def plan():
    return c_abi.best_plan(Handle(), chain())


def fields_of(data):
    return wire_reader.read_graph(data, "SerializedExecutionPlan")


def rewritten(plan, **changes):
    fields, builder = fields_of(saved_plan(plan)) | changes, flatbuffers.Builder()
    uids = builder.CreateNumpyVector(np.array(fields["tensor_uids"], np.int64))
    payload = builder.CreateByteVector(bytes(fields["plugin_payload"]))
    builder.StartObject(6)
    builder.PrependUint32Slot(0, fields["version"], 0)
    builder.PrependInt64Slot(1, fields["engine_id"], 0)
    builder.PrependInt64Slot(2, fields["workspace_size"], 0)
    builder.PrependUOffsetTRelativeSlot(3, uids, 0)
    builder.PrependUOffsetTRelativeSlot(4, payload, 0)
    builder.PrependBoolSlot(5, fields["is_override_shape_enabled"], False)
    builder.Finish(builder.EndObject())
    return bytes(builder.Output())


def contents(data):
    flags = c_int()
    call("hipdnnBackendGetSerializedBinaryContents_ext", data, c_size_t(len(data)), byref(flags))
    return flags.value


def test_plan_has_upstreams_layout(plan):
    fields = fields_of(saved_plan(plan))
    del fields["plugin_payload"]
    assert fields == {
        "version": 1,
        "engine_id": CPU_ENGINE,
        "workspace_size": plan.one("EXECUTION_PLAN_WORKSPACE_SIZE", "INT64"),
        "tensor_uids": [4, 1, 2, 3, 0],
        "is_override_shape_enabled": False,
    }
    recipe = parts.recipe_of(saved_plan(plan))
    assert (recipe["version"], bytes(recipe["graph"])) == (1, chain().binary())


@pytest.mark.parametrize("how", ["Deserialize", "Rebuild", "Trust"])
@pytest.mark.parametrize("save", [saved_plan, lambda plan: container(chain(), plan), rewritten])
def test_loaded_plan_runs_and_saves_the_same_bytes(plan, save, how):
    loaded, arrays = load_plan(Handle(), save(plan), how), random_arrays()
    c_abi.run(Handle(), loaded, arrays)
    q, k, v, o = arrays.values()
    assert_close(o, attention(attention(q, k, v), k, v))
    assert saved_plan(loaded) == saved_plan(plan)


def test_loaded_plan_is_finalized_and_has_a_graph_but_no_config(plan):
    loaded, graph = load_plan(Handle(), saved_plan(plan)), c_abi.Descriptor()
    assert loaded.one("EXECUTION_PLAN_ENGINE_GLOBAL_INDEX_EXT", "INT64") == CPU_ENGINE
    with refused("BAD_PARAM", "already"):
        loaded.finalize()
    with refused(NULL_POINTER, "config"):
        loaded.one("EXECUTION_PLAN_ENGINE_CONFIG", DESCRIPTOR)
    call("hipdnnBackendCreateGraphOfPlan_ext", loaded, graph.out)
    assert graph.binary() == chain().binary()


def test_workspace_size_is_the_planners_and_never_the_files(plan):
    loaded, name = (
        load_plan(Handle(), rewritten(plan, workspace_size=1)),
        "EXECUTION_PLAN_WORKSPACE_SIZE",
    )
    assert loaded.one(name, "INT64") == plan.one(name, "INT64") > 1


@pytest.mark.parametrize(
    ("change", "status", "cause"),
    [
        ({"version": 0}, "NOT_SUPPORTED", "version 0"),
        ({"version": 2}, "NOT_SUPPORTED", "version 2"),
        ({"plugin_payload": b""}, "BAD_PARAM", "no payload"),
        ({"plugin_payload": b"somebody else's"}, "BAD_PARAM", "payload"),
        ({"tensor_uids": []}, "BAD_PARAM", "no tensor uids"),
        ({"tensor_uids": [0, 1, 2, 3, 4]}, "BAD_PARAM", "other tensors"),
        ({"is_override_shape_enabled": True}, "BAD_PARAM", "corrupt"),
        ({"workspace_size": -1}, "BAD_PARAM", "negative"),
        ({"engine_id": 42}, "INTERNAL_ERROR", "not loaded"),
        ({"engine_id": parts.fnv1a("GPU_ENGINE")}, "BAD_PARAM", "another engine"),
    ],
)
def test_bad_plan_is_refused(plan, change, status, cause):
    with refused(status, cause):
        load_plan(Handle(), rewritten(plan, **change))


def test_open_plan_cannot_be_saved():
    for save in (saved_plan, lambda plan: container(graph_of(parts.node()), plan)):
        with refused("NOT_INITIALIZED", "not finalized"):
            save(parts.open_plan())


def test_container_holds_both_aligned(plan):
    data = container(chain(), plan)
    blobs = wire_reader.read_graph(data, "SerializedGraphAndPlan")
    assert data[4:8] == b"HDGP"
    assert [bytes(blob) for blob in blobs.values()] == [chain().binary(), saved_plan(plan)]
    assert all(data.rindex(bytes(blob)) % 8 == 0 for blob in blobs.values())
    assert c_abi.from_binary(data).binary() == chain().binary()


def test_container_may_have_no_plan():
    data = container(chain(), None)
    assert c_abi.from_binary(data).binary() == chain().binary()
    with refused("BAD_PARAM", "no plan"):
        load_plan(Handle(), data)


def test_contents(plan):
    whole = container(chain(), plan)
    assert contents(whole) == GRAPH_AND_PLAN
    for data in (container(chain(), None), chain().binary(), saved_plan(plan), b"x"):
        assert contents(data) == GRAPH
    for data in (b"", whole[:8], whole[:-40]):
        with refused("BAD_PARAM"):
            contents(data)


def test_damage_anywhere_gives_a_status_or_a_whole_plan(plan):
    data, handle, loaded = container(chain(), plan), Handle(), 0
    for at in range(len(data)):
        if at < len(data) - 8:  # The rest may be padding.
            with pytest.raises(AbiError):
                load_plan(handle, data[:at])
        with contextlib.suppress(AbiError):
            damaged = load_plan(handle, data[:at] + bytes([data[at] ^ 0x81]) + data[at + 1 :])
            assert damaged.get("EXECUTION_PLAN_TENSOR_UIDS_EXT", "INT64") == [4, 1, 2, 3, 0]
            loaded += 1
    assert 0 < loaded < len(data)
