"""Who keeps a descriptor alive, what is copied, and what a second set does."""

import ctypes
from ctypes import c_int64, c_void_p

import c_abi
import numpy as np
import pytest
import wire_reader
from c_abi import C, Handle, call, create, graph_of, open_tensor, refused, sdpa, tensor

from abi import parts
from abi.parts import CPU_ENGINE, DESCRIPTOR, DIMS, FLATBUFFER, node, open_config, open_engine


def test_receiver_keeps_a_descriptor_whose_wrapper_is_destroyed():
    q = tensor(7, DIMS, name="query")
    operation = sdpa(q, *(tensor(uid, DIMS) for uid in range(3)))
    del q
    kept = operation.one("OPERATION_SDPA_FWD_QDESC", DESCRIPTOR)
    assert kept.get("TENSOR_NAME_EXT", "CHAR") == b"query\0"


def test_arrays_and_strings_are_copied():
    descriptor = open_tensor(1, DIMS)
    dims, name = (c_int64 * 4)(3, 2, 8, 4), ctypes.create_string_buffer(b"name", 4)
    for attribute, tag, array in [("DIMENSIONS", "INT64", dims), ("NAME_EXT", "CHAR", name)]:
        arguments = C[f"ATTR_TENSOR_{attribute}"], C[f"TYPE_{tag}"], c_int64(4), array
        call("hipdnnBackendSetAttribute", descriptor, *arguments)
        ctypes.memset(array, 1, ctypes.sizeof(array))
    assert descriptor.finalize().get("TENSOR_DIMENSIONS", "INT64") == [3, 2, 8, 4]
    assert descriptor.get("TENSOR_NAME_EXT", "CHAR") == b"name\0"


# The owner of each attribute, and an attribute by which to know what it holds.
HOLDERS = {
    "OPERATION_SDPA_FWD_ODESC": (node, "TENSOR_UNIQUE_ID", "INT64", [3]),
    "OPERATIONGRAPH_OPS": (parts.finalized_graph, "SDPA_FWD_CAUSAL_MASK_EXT", "BOOLEAN", [False]),
    "ENGINE_OPERATION_GRAPH": (open_engine, "OPERATIONGRAPH_NAME_EXT", "CHAR", b"\0"),
    "ENGINE_KNOB_INFO": (open_engine, "KNOB_INFO_MAXIMUM_VALUE", "INT64", [1]),
    "ENGINECFG_ENGINE": (open_config, "ENGINE_GLOBAL_INDEX", "INT64", [CPU_ENGINE]),
    "ENGINEHEUR_OPERATION_GRAPH": (
        lambda: c_abi.open_heuristic(parts.finalized_graph()),
        "OPERATIONGRAPH_NAME_EXT",
        "CHAR",
        b"\0",
    ),
    "EXECUTION_PLAN_ENGINE_CONFIG": (parts.open_plan, "ENGINECFG_WORKSPACE_SIZE", "INT64", None),
}


@pytest.mark.parametrize("name", HOLDERS)
def test_each_read_gives_a_new_wrapper_that_outlives_its_source(name):
    make, mark, tag, expected = HOLDERS[name]
    owner, earlier = make().finalize(), create("TENSOR")
    length = owner.count(name, DESCRIPTOR) if name == "ENGINE_KNOB_INFO" else 1
    slots = (c_void_p * length)(earlier._as_parameter_)
    owner.get_into(name, DESCRIPTOR, length, slots)
    first, *_others = map(c_abi.Descriptor, slots)
    second = owner.get(name, DESCRIPTOR, length)[0]
    assert len({each._as_parameter_.value for each in (earlier, first, second)}) == 3

    expected = expected or second.get(mark, tag, 1)
    del owner, second
    assert first.get(mark, tag, 1) == expected
    with refused("NOT_INITIALIZED", "finalized"):
        first.set(mark, tag, [0])


def test_heuristic_fills_the_callers_configs_and_leaves_them_open():
    heuristic, config = (
        c_abi.open_heuristic(parts.finalized_graph()).finalize(),
        create("ENGINECFG"),
    )
    slots = (c_void_p * 1)(config._as_parameter_)
    heuristic.get_into("ENGINEHEUR_RESULTS", DESCRIPTOR, 1, slots)
    assert slots[0] == config._as_parameter_.value
    engine = parts.choose(config, fuse=0).finalize().one("ENGINECFG_ENGINE", DESCRIPTOR)
    assert engine.one("ENGINE_GLOBAL_INDEX", "INT64") == CPU_ENGINE


def test_serialized_knobs_live_as_long_as_the_engines_object():
    config = open_config().finalize()
    engine = config.one("ENGINECFG_ENGINE", DESCRIPTOR)
    views = engine.get("KNOB_INFO_SERIALIZED_VALUE", FLATBUFFER)
    copies = [bytes(view) for view in views]
    del engine
    again = config.one("ENGINECFG_ENGINE", DESCRIPTOR).get("KNOB_INFO_SERIALIZED_VALUE", FLATBUFFER)
    assert [view.ptr for view in again] == [view.ptr for view in views]
    assert [bytes(view) for view in views] == copies


def test_plan_outlives_its_graphs_handle_and_every_other_descriptor():
    handle = Handle()
    plan = c_abi.best_plan(handle, graph_of(node()))
    del handle
    arrays = {uid: np.full(DIMS, uid, np.float32) for uid in range(4)}
    c_abi.run(Handle(), plan, arrays)
    np.testing.assert_allclose(arrays[3], 2, rtol=1e-6)


def test_second_set_replaces():
    descriptor = open_tensor(1, DIMS).set("TENSOR_UNIQUE_ID", "INT64", 2)
    for name in ("TENSOR_DIMENSIONS", "TENSOR_STRIDES"):
        descriptor.set(name, "INT64", [5])
    assert descriptor.finalize().get("TENSOR_DIMENSIONS", "INT64") == [5]
    assert descriptor.one("TENSOR_UNIQUE_ID", "INT64") == 2


def test_operations_append():
    graph = graph_of(node()).set("OPERATIONGRAPH_OPS", DESCRIPTOR, [node(), node()])
    assert graph.count("OPERATIONGRAPH_OPS", DESCRIPTOR) == 3


def test_both_kinds_of_knob_choice_append():
    config = parts.choose(parts.choose(open_config(), fuse=0, tile=1), splits=1)
    parts.choose_serialized(config, parts.serialized_setting("deterministic", 1))
    parts.choose_serialized(config, parts.serialized_setting("tile", 0))
    recipe = parts.recipe_of(c_abi.saved_plan(c_abi.plan_of(config)))
    chosen = wire_reader.read_graph(recipe["config"], "EngineConfig")["knobs"]
    assert {each["knob_id"]: each["value"]["value"] for each in chosen} == {
        "deterministic": 1,
        "fuse": 0,
        "splits": 1,
    }
