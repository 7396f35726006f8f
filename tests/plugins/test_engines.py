"""A plugin's engine, from the heuristic to execution."""

import re
import struct
from ctypes import c_size_t, c_void_p

import flatbuffers
import hipdnn
import pytest
from wire_reader import SCHEMA, read_graph

from .probe import ABSOLUTE, id_of

DESCRIPTOR = "BACKEND_DESCRIPTOR"
POINTERS = {1: 64, 2: 128}


def engine_details(engine_id):
    """With the notes 2 and 77, and a knob "tile" from 8 to 32 in steps of 8."""
    builder = flatbuffers.Builder()
    offset, byte = builder.PrependUOffsetTRelativeSlot, builder.PrependUint8Slot
    number = builder.PrependInt64Slot

    def table(*fields):
        builder.StartObject(len(fields))
        for slot, (prepend, value) in enumerate(fields):
            prepend(slot, value, 0)
        return builder.EndObject()

    def vector(prepend, items):
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            prepend(item)
        return builder.EndVector()

    texts = [(offset, builder.CreateString(text)) for text in ("tile", "rows in a tile")]
    default, limits = table((number, 16)), table((number, 8), (number, 32), (number, 8))
    knob = table(*texts, (byte, 1), (offset, default), (byte, 1), (offset, limits))
    knobs = vector(builder.PrependUOffsetTRelative, [knob])
    notes = vector(builder.PrependInt32, [2, 77])
    builder.Finish(table((number, engine_id), (offset, knobs), (offset, notes)))
    return bytes(builder.Output())


def overridable(graph):
    return graph.set("OPERATIONGRAPH_IS_OVERRIDE_SHAPE_ENABLED_EXT", "BOOLEAN", True)


def test_the_plugin_gets_the_graph_and_the_pack(abi, probe):
    plugin, graph = probe(), abi.custom_graph()
    handle = abi.handle_with(plugin)
    (config,) = abi.ranked_configs(handle, graph)
    plan = abi.plan_of(config)
    assert plugin.file("graph").read_bytes() == graph.binary()
    assert config.one("ENGINECFG_WORKSPACE_SIZE", "INT64") == 64
    assert plan.one("EXECUTION_PLAN_WORKSPACE_SIZE", "INT64") == 32
    assert plan.one("EXECUTION_PLAN_ENGINE_GLOBAL_INDEX_EXT", "INT64") == plugin.id
    for pointers in (POINTERS, {2: 128}):  # Whether a pack is complete is for the plugin to say.
        abi.execute(handle, plan, pointers, workspace=256)
        assert dict(struct.iter_unpack("qP", plugin.file("buffers").read_bytes())) == pointers
    assert plugin.calls("ExecuteOpGraph") == ["ExecuteOpGraph 1 256"] * 2


def test_overlapping_buffers_never_reach_a_plugin(abi, probe):
    plugin = probe()
    handle = abi.handle_with(plugin)
    plan = abi.best_plan(handle, abi.custom_graph())
    for pointers, workspace in (({1: 64, 2: 68}, 256), (POINTERS, 60)):
        with abi.refused("BAD_PARAM", "share memory"):
            abi.execute(handle, plan, pointers, workspace)
    assert plugin.calls("ExecuteOpGraph") == []


def test_work_goes_to_the_stream_of_the_executing_handle(abi, probe):
    plugin = probe()
    planning, other = abi.handle_with(plugin), abi.Handle()
    plan = abi.best_plan(planning, abi.custom_graph())
    abi.call("hipdnnSetStream", other, c_void_p(7))
    for handle in (other, planning):
        abi.execute(handle, plan, POINTERS)
    run = "ExecuteOpGraph 1 0"
    expected = ["SetStream 2 7", "SetStream 1 7", run, "SetStream 1 0", run]
    assert plugin.calls("SetStream", "ExecuteOpGraph") == expected


@pytest.mark.parametrize("fails", [None, "ExecuteOpGraph"])
def test_a_plugin_keeps_no_stream_that_was_lent_for_one_execution(abi, probe, fails):
    """The caller may destroy it, and the plugin's next plan would then be made on it."""
    plugin = probe(fails=fails)
    handle = abi.handle_with(plugin)
    abi.call("hipdnnSetStream", handle, c_void_p(5))
    plan, pointers = abi.best_plan(handle, abi.custom_graph()), (c_void_p * 2)(64, 128)
    arguments = handle, plan, c_size_t(2), pointers, None, c_void_p(7)
    assert bool(abi.lib.hipdnnBackendExecutePointers_ext(*arguments)) == bool(fails)
    assert plugin.calls("SetStream") == ["SetStream 1 5", "SetStream 1 7", "SetStream 1 5"]


def test_a_declared_alignment_is_enforced(abi, probe):
    handle = abi.handle_with(probe())
    x = abi.open_tensor(1, [2, 4]).set("TENSOR_BYTE_ALIGNMENT", "INT64", 128).finalize()
    plan = abi.best_plan(handle, abi.custom_graph(x))
    with abi.refused("BAD_PARAM", "aligned to 128"):
        abi.execute(handle, plan, POINTERS)
    abi.execute(handle, plan, {1: 256, 2: 4})


def test_knobs_and_notes(abi, probe):
    plugin = probe()
    plugin.set(details=engine_details(plugin.id))
    engine = abi.engine(abi.handle_with(plugin), abi.custom_graph(), plugin.id)
    assert engine.get("ENGINE_BEHAVIOR_NOTE", "BEHAVIOR_NOTE") == [2, 77]
    (knob,) = engine.get("ENGINE_KNOB_INFO", DESCRIPTOR)
    assert knob.get("KNOB_INFO_TYPE", "CHAR") == b"tile\0"
    names = ["DEFAULT_VALUE", "MINIMUM_VALUE", "MAXIMUM_VALUE", "STRIDE"]
    assert [knob.one(f"KNOB_INFO_{name}", "INT64") for name in names] == [16, 8, 32, 8]

    def plan_with(name, value):
        choice = abi.create("KNOB_CHOICE").set("KNOB_CHOICE_KNOB_TYPE", "CHAR", name)
        choice.set("KNOB_CHOICE_KNOB_VALUE", "INT64", value).finalize()
        config = abi.create("ENGINECFG").set("ENGINECFG_ENGINE", DESCRIPTOR, engine)
        abi.plan_of(config.set("ENGINECFG_KNOB_CHOICES", DESCRIPTOR, choice))

    for name, value in [("tile", 12), ("fuse", 1)]:
        with abi.refused("BAD_PARAM", name):
            plan_with(name, value)
    plan_with("tile", 24)
    assert read_graph(plugin.file("config").read_bytes(), "EngineConfig") == {
        "engine_id": plugin.id,
        "knobs": [{"knob_id": "tile", "value_type": "IntValue", "value": {"value": 24}}],
    }
    assert len(plugin.calls("GetEngineDetails")) == len(plugin.calls("DestroyEngineDetails"))


def test_the_installed_schema_is_upstreams():
    text = re.sub("//.*", "", (hipdnn.include_dir() / "hipdnn_plugin.fbs").read_text())
    tables = dict(re.findall(r"table (\w+) {(.*?)}", text, re.S))
    assert {"EngineConfig", "EngineDetails"} <= set(tables)
    for name, body in tables.items():
        rows = [(f["name"], f["type"], str(f.get("default", ""))) for f in SCHEMA["tables"][name]]
        assert re.findall(r"(\w+): ([\w[\]]+)(?: = (-?\w+))?", body) == rows
    unions = {name: body.split(", ") for name, body in re.findall(r"union (\w+) { (.*) }", text)}
    assert unions == {name: SCHEMA["unions"][name] for name in ("KnobValue", "KnobConstraint")}


def test_a_saved_plan_holds_the_plugins_payload(abi, probe):
    plugin = probe(payload=b"secret")
    handle = abi.handle_with(plugin)
    saved = abi.saved_plan(abi.best_plan(handle, abi.custom_graph()))
    fields = read_graph(saved, "SerializedExecutionPlan")
    assert (fields["engine_id"], bytes(fields["plugin_payload"])) == (plugin.id, b"secret")
    assert len(plugin.calls("DestroySerializedExecutionContext")) == 2

    abi.execute(handle, abi.load_plan(handle, saved), POINTERS)
    assert plugin.file("restored").read_bytes() == b"secret"
    assert dict(struct.iter_unpack("qP", plugin.file("buffers").read_bytes())) == POINTERS
    with abi.refused("NOT_SUPPORTED", "only trusted"):
        abi.load_plan(handle, saved, how="Rebuild")
    plugin.set(fails="Create")
    with abi.refused("INTERNAL_ERROR", "not loaded"):
        abi.load_plan(abi.Handle(), saved)


@pytest.mark.parametrize(("needs_now", "expected"), [(4096, 4096), (0, 32)])
def test_a_loaded_plan_has_the_workspace_that_the_plugin_needs_now(abi, probe, needs_now, expected):
    plugin = probe(payload=b"p", workspace=32)
    handle = abi.handle_with(plugin)
    saved = abi.saved_plan(abi.best_plan(handle, abi.custom_graph()))
    plugin.set(workspace=needs_now)
    assert abi.load_plan(handle, saved).one("EXECUTION_PLAN_WORKSPACE_SIZE", "INT64") == expected


def test_a_hidden_built_in_engine_loads_no_plan(abi):
    saved = abi.saved_plan(abi.best_plan(abi.Handle(), abi.attention_graph()))
    with abi.refused("INTERNAL_ERROR", "not loaded"):
        abi.load_plan(abi.handle_with(mode=ABSOLUTE), saved)


def test_saving_takes_all_three_functions(abi, probe):
    without = ["hipdnnEnginePluginDestroySerializedExecutionContext"]
    plan = abi.best_plan(abi.handle_with(probe(without=without)), abi.custom_graph())
    with abi.refused("NOT_SUPPORTED", "save"):
        abi.saved_plan(plan)


def test_overrides_reach_the_plugin(abi, probe):
    plugin = probe()
    handle = abi.handle_with(plugin)
    plan = abi.best_plan(handle, overridable(abi.custom_graph()))
    pack = abi.create("VARIANT_PACK").set("VARIANT_PACK_UNIQUE_IDS", "INT64", [1, 2])
    pack.set("VARIANT_PACK_DATA_POINTERS", "VOID_PTR", [64, 128])
    overrides = {"UNIQUE_IDS": [2, 1], "LENGTHS": [1, 2], "SHAPES": [3, 4, 5], "STRIDES": [6, 7, 8]}
    for name, values in overrides.items():
        pack.set(f"VARIANT_PACK_OVERRIDE_{name}_EXT", "INT64", values)
    abi.call("hipdnnBackendExecute", handle, plan, pack.finalize())
    abi.execute(handle, plan, POINTERS)
    assert plugin.calls("axis", "ExecuteOpGraphWithOverrides", "ExecuteOpGraph") == [
        *("axis 2 3 6", "axis 1 4 7", "axis 1 5 8"),
        *("ExecuteOpGraphWithOverrides", "ExecuteOpGraph 1 0"),
    ]


@pytest.mark.parametrize(
    ("settings", "shown"),
    [
        ({"api": "0.9.0"}, 0),
        ({"without": ["hipdnnPluginGetApiVersion"]}, 1),
        ({"api": "1.1.0", "without": ["hipdnnEnginePluginExecuteOpGraphWithOverrides"]}, 1),
        ({"api": "1.1.0"}, 2),
        ({"api": "1.2.9"}, 3),
        ({"api": "1.10.0"}, 4),
    ],
)
def test_a_graph_goes_only_to_plugins_with_the_api_that_it_needs(abi, probe, settings, shown):
    handle = abi.handle_with(probe(**settings))
    scalar = abi.open_tensor(1, [1]).set("TENSOR_IS_RUNTIME_PASS_BY_VALUE_EXT", "BOOLEAN", True)
    aligned = abi.open_tensor(1, [2, 4]).set("TENSOR_BYTE_ALIGNMENT", "INT64", 32)
    graphs = [abi.custom_graph(), overridable(abi.custom_graph())]
    graphs += [abi.custom_graph(each.finalize()) for each in (scalar, aligned)]
    offered = [len(abi.ranked_configs(handle, graph)) for graph in graphs]
    assert offered == [1] * shown + [0] * (4 - shown)


def test_an_engine_that_does_not_apply(abi, probe):
    plugin = probe(applicable=[])
    handle = abi.handle_with(plugin)
    assert abi.ranked_configs(handle, abi.custom_graph()) == []
    with abi.refused("BAD_PARAM", "PROBE_ENGINE does not take the graph"):
        abi.engine(handle, abi.custom_graph(), plugin.id)
    with abi.refused("BAD_PARAM", "no engine has id 5.*PROBE_ENGINE"):
        abi.engine(handle, abi.custom_graph(), 5)


def test_a_plugin_may_take_a_graph_that_breaks_our_rules(abi, probe):
    plugin = probe()
    handle = abi.handle_with(plugin)
    assert len(abi.ranked_configs(handle, abi.attention_graph(key_dim=3))) == 1
    plugin.set(applicable=[])
    with abi.refused("BAD_PARAM", "sdpa"):
        abi.ranked_configs(handle, abi.attention_graph(key_dim=3))


def test_explain_has_each_plugins_answer(abi, probe):
    plugins = probe("a"), probe("b", applicable=[]), probe("c", fails="GetApplicableEngineIds")
    yes, no, failed = abi.custom_graph().explain(abi.handle_with(*plugins))[3:]
    assert yes == {
        "engine": "A_ENGINE",
        "id": id_of("A_ENGINE"),
        "supported": True,
        "reason": "",
        "steps": [],
    }
    assert (no["supported"], failed["supported"]) == (False, False)
    assert "does not offer" in no["reason"]
    assert "the probe broke" in failed["reason"]


def use_everything(abi, handle):
    abi.call("hipdnnSetStream", handle, c_void_p(7))
    (config,) = abi.ranked_configs(handle, abi.custom_graph())
    plan = abi.plan_of(config)
    config.one("ENGINECFG_ENGINE", DESCRIPTOR).count("ENGINE_KNOB_INFO", DESCRIPTOR)
    abi.execute(handle, abi.load_plan(handle, abi.saved_plan(plan)), POINTERS)


FAILING_CALLS = [
    "SetStream",
    "GetApplicableEngineIds",
    "GetEngineDetails",
    "GetWorkspaceSize",
    "CreateExecutionContext",
    "GetWorkspaceSizeFromExecutionContext",
    "SerializeExecutionContext",
    "CreateExecutionContextFromSerialized",
    "ExecuteOpGraph",
]
FAULTS = [
    *(
        ({"fails": name}, f"{name} failed with INTERNAL_ERROR: the probe broke in {name}$")
        for name in FAILING_CALLS
    ),
    ({"throws": "ExecuteOpGraph"}, "threw an exception: the probe threw"),
    ({"applicable": [5]}, "engine 5, which is not its own"),
    ({"applicable": [5, 6]}, "offers 2 engines, and has 1"),
    ({"details": None}, "gave no bytes"),
    ({"details": b""}, "gave no bytes"),
    ({"details": b"\xff" * 40}, "no valid EngineDetails"),
    ({"payload": b""}, "gave no bytes"),
    ({"workspace": 2**63}, "9223372036854775808 bytes"),
    ({"gives_null": "CreateExecutionContext"}, "null context"),
]


@pytest.mark.parametrize(("fault", "message"), FAULTS)
def test_a_fault_is_a_plugin_error_and_the_handle_survives(abi, probe, fault, message):
    engine_id = id_of("PROBE_ENGINE")
    sound = {"applicable": [engine_id], "details": engine_details(engine_id), "payload": b"p"}
    sound |= {"workspace": 0, "fails": None, "throws": None, "gives_null": None}
    plugin = probe(**sound | fault)
    handle = abi.handle_with(plugin)
    with abi.refused("PLUGIN_ERROR", f"the plugin probe: .*{message}"):
        use_everything(abi, handle)
    plugin.set(**sound)
    use_everything(abi, handle)


@pytest.mark.parametrize("function", ["Destroy", "DestroyExecutionContext"])
def test_a_failure_to_destroy_is_logged(abi, probe, warnings, function):
    abi.best_plan(abi.handle_with(probe(fails=function)), abi.custom_graph())
    assert [warning.endswith(f"broke in {function}") for warning in warnings] == [True]
