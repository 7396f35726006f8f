"""Heuristic plugins: loading them, asking them, and going on without a broken one."""

import struct

import flatbuffers
import pytest
from flatbuffers import number_types

from .probe import ABSOLUTE, BUILT_IN, EAGER, id_of

STATIC = "SelectionHeuristic::StaticOrdering"
CPU, A, B = map(id_of, ["CPU_ENGINE", "A_ENGINE", "B_ENGINE"])
RANKING_CALLS = ["DescriptorCreate", "SetEngineIds", "SetSerializedGraph", "Finalize"]
RANKING_CALLS += ["GetSortedEngineIds"]


@pytest.fixture
def policy(abi, probe):
    """policy(name, **settings) loads a plugin whose one policy has the name and id of `engine`."""

    def load(name="policy", **settings):
        plugin = probe(name, **{"type": 2, "api": "0.0.1", "sorted": [B, CPU]} | settings)
        abi.set_paths([plugin], kind="Heuristic")
        return plugin

    abi.set_paths([probe("a"), probe("b")])
    return load


def rank(abi, *policies, handle=None):
    """On a handle where CPU_ENGINE, A_ENGINE and B_ENGINE take the graph."""
    made = abi.open_heuristic(abi.finalized_on(handle or abi.Handle(), abi.attention_graph()))
    if policies:
        made.set("ENGINEHEUR_POLICY_ORDER_EXT", "INT64", [*map(id_of, policies)])
    return abi.ranking(made)


def policy_names(abi):
    return [texts[0] for _, texts in abi.infos(abi.Handle(), "HeuristicPolicy")][2:]


def test_a_policy_is_asked_only_if_the_order_names_it(abi, policy):
    plugin = policy()
    assert rank(abi) == [CPU, A, B]
    assert plugin.calls(*RANKING_CALLS) == []
    assert rank(abi, plugin.engine, STATIC) == [B, CPU]
    expected = [*RANKING_CALLS, "GetSortedEngineIds", "DescriptorDestroy"]
    assert plugin.calls(*expected) == expected
    assert plugin.file("candidates").read_bytes() == struct.pack("3q", CPU, A, B)
    assert plugin.file("graph").read_bytes() == abi.attention_graph().binary()


def test_the_first_policy_that_accepts_decides(abi, policy, warnings):
    plugins = policy("first", sorted=None), policy("second", sorted=[A]), policy("third")
    assert rank(abi, *(plugin.engine for plugin in plugins)) == [A]
    assert [len(plugin.calls("Finalize")) for plugin in plugins] == [1, 1, 0]
    assert warnings == []


@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_a_plugin_is_told_the_device(abi, policy, on_gpu, request):
    plugin = policy()
    abi.Handle(request.getfixturevalue("gpu_device") if on_gpu else "cpu")
    data = plugin.file("properties").read_bytes()
    table = flatbuffers.Table(data, struct.unpack_from("I", data)[0])
    assert data[4:8] == b"HDDP"
    assert table.GetSlot(4, -1, number_types.Int32Flags) == (0 if on_gpu else -1)
    assert table.GetSlot(6, 0, number_types.Int32Flags) > 0
    architecture = table.String(table.Pos + table.Offset(10))
    assert architecture.startswith((b"sm_", b"gfx") if on_gpu else b"cpu")


def test_paths_listing_and_unloading(abi, policy, probe, tmp_path, monkeypatch):
    found = probe("found", folder=tmp_path / "default", type=2, api="0.1.0")
    monkeypatch.setenv("HIPDNN_HEURISTIC_PLUGIN_DIR", str(found.path.parent))
    plugin = policy()
    assert abi.infos(abi.Handle(), "HeuristicPolicy")[2:] == [
        (found.id, [found.engine, "found", "2.5", "0.1.0"]),
        (plugin.id, [plugin.engine, "policy", "2.5", "0.0.1"]),
    ]
    abi.set_paths([plugin], ABSOLUTE, "Heuristic")
    assert policy_names(abi) == [plugin.engine]
    assert rank(abi) == [CPU, A, B]
    abi.call("hipdnnSetPluginUnloadMode_ext", EAGER)
    for first, last in [("loaded", "unloaded"), ("HandleCreate", "HandleDestroy")]:
        assert len(plugin.calls(first)) == len(plugin.calls(last)) > 0


NOT_LOADED = {
    "an engine plugin": ({"type": 1}, "HIPDNN_PLUGIN_TYPE_HEURISTIC"),
    "later API": ({"api": "1.0.0"}, "major version 0"),
    "no API version": ({"without": ["hipdnnPluginGetApiVersion"]}, "export hipdnnPluginGetApi"),
    "required function": ({"without": ["hipdnnHeuristicPolicyFinalize"]}, "export hipdnnHeur"),
    "no policy": ({"ids": []}, "0 policies"),
    "misnamed": ({"engine_name": "other"}, "does not hash"),
    "null name": ({"engine_name": None}, "null string"),
    "an id twice": ({"ids": [id_of("POLICY_ENGINE")] * 2}, "repeats the id"),
    "a built-in id": ({"ids": [id_of(STATIC)], "engine_name": STATIC}, "repeats the id"),
    "an earlier id": ({"ids": [id_of("GOOD_ENGINE")], "engine_name": "GOOD_ENGINE"}, "repeats"),
    "throwing": ({"throws": "GetAllPolicyIds"}, "the probe threw"),
    "no handle": ({"gives_null": "HandleCreate"}, "null handle"),
    "refusing the device": ({"fails": "SetDeviceProperties"}, "broke in SetDeviceProperties"),
}


@pytest.mark.parametrize(("settings", "reason"), NOT_LOADED.values(), ids=NOT_LOADED)
def test_a_broken_plugin_is_skipped_with_its_reason(abi, policy, warnings, settings, reason):
    good = policy("good")
    policy(**settings)
    assert policy_names(abi) == [good.engine]
    assert warnings == [abi.take_last_error()]
    assert reason in warnings[0]


def test_a_plugin_needs_a_name(abi, policy):
    policy().set(name="")
    assert policy_names(abi) == []
    assert "its name is empty" in abi.take_last_error()


NOT_USED = {
    **{f"fails {call}": ({"fails": call}, f"broke in {call}") for call in RANKING_CALLS},
    **{f"throws {call}": ({"throws": call}, "the probe threw") for call in RANKING_CALLS},
    "no descriptor": ({"gives_null": "DescriptorCreate"}, "null descriptor"),
    "no engine": ({"sorted": []}, "ranks 0 engines"),
    "too many": ({"sorted": [B, A, CPU, B]}, "ranks 4 engines"),
    "a repeat": ({"sorted": [B, B]}, "repeats or was not given"),
    "an unwilling engine": ({"sorted": [B, id_of("GPU_ENGINE")]}, "repeats or was not given"),
    "two counts": ({"miscounts": 1}, "counts 2 engines, but lists 3"),
}


@pytest.mark.parametrize(("settings", "reason"), NOT_USED.values(), ids=NOT_USED)
def test_a_broken_answer_passes_on_to_the_next_policy(abi, policy, warnings, settings, reason):
    plugin = policy(**settings)
    assert rank(abi, plugin.engine, STATIC) == [CPU, A, B]
    (warning,) = warnings
    assert f"the policy {plugin.engine} is skipped" in warning
    assert reason in warning
    assert len(plugin.calls("DescriptorDestroy")) == len(plugin.calls("SetEngineIds"))
    with abi.refused("INTERNAL_ERROR", reason):
        rank(abi, plugin.engine)


def test_the_example_prefers_plugins_engines(abi, probe, heuristic_plugin, monkeypatch):
    monkeypatch.setenv("HIPDNN_HEURISTIC_PLUGIN_DIR", str(heuristic_plugin))
    monkeypatch.setenv("HIPDNN_HEUR_POLICY_ORDER", f"example::PluginsFirst,{STATIC}")
    assert rank(abi) == [CPU]
    handle = abi.handle_with(probe("a"), probe("b"))
    assert set(abi.engine_names(handle)) > set(BUILT_IN)
    assert rank(abi, handle=handle) == [A, B, CPU]
