"""Plugins and the log from Python. What must come before the first handle runs in a new process."""

import logging
import os
import subprocess
import sys

import flatbuffers
import hipdnn
import pytest
import simulator
from pages import ROOT
from wire_reader import read_graph

from .probe import BUILT_IN, id_of

FAIL = "hipdnn.backend.lib.hipdnnDestroy(hipdnn.backend.ffi.NULL)"


def run(code, *arguments, **variables):
    command = [sys.executable, "-c", f"import hipdnn, logging, sys\n{code}", *arguments]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stderr


def test_engine_info():
    handle, cpu = hipdnn.Handle("cpu"), hipdnn.engine_name_to_id("CPU_ENGINE")
    assert [(e.engine_id, e.engine_name) for e in handle.get_engines()] == [
        (id_of(name), name) for name in BUILT_IN
    ]
    assert handle.get_engine_info(cpu).plugin_name == "hipdnn"
    assert handle.engine_id_to_name(cpu) == hipdnn.engine_id_to_name(cpu) == "CPU_ENGINE"
    assert (handle.engine_id_to_name(-2), hipdnn.engine_id_to_name(-2)) == (
        "0xFFFFFFFFFFFFFFFE",
        "",
    )
    assert handle.get_loaded_engine_plugin_paths() == []
    with pytest.raises(IndexError, match="not loaded"):
        handle.get_engine_info(-2)


def test_paths_are_checked():
    handle = hipdnn.Handle("cpu")
    with pytest.raises(hipdnn.HipdnnError, match="while a handle lives"):
        hipdnn.set_engine_plugin_paths(["/plugins"])
    with pytest.raises(TypeError, match="list of paths"):
        hipdnn.set_engine_plugin_paths("/plugins")
    with pytest.raises(ValueError, match="NUL"):
        hipdnn.set_engine_plugin_paths(["/plug\0ins"])
    assert len(handle.get_engines()) == len(BUILT_IN)


USE_A_PLUGIN = """
import gc, pathlib, numpy as np, pytest
path = pathlib.Path(sys.argv[1])
hipdnn.set_engine_plugin_paths([path])
hipdnn.set_plugin_unload_mode(hipdnn.PluginUnloadingMode.EAGER)
handle = hipdnn.Handle("cpu")
assert handle.get_loaded_engine_plugin_paths() == [path]

x = np.ones((1, 1, 4, 8), np.float32)
graph = hipdnn.Graph(io_data_type=hipdnn.DataType.FLOAT)
X = graph.tensor_like(x)
graph.sdpa(X, X, X)[0].set_output(True)
assert [a.engine for a in graph.explain(handle) if a.supported] == ["CPU_ENGINE", "PROBE_ENGINE"]
assert graph.build(handle).engine == "CPU_ENGINE"
assert graph.build(handle, engine="PROBE_ENGINE").workspace_size == 32
plan = graph.set_preferred_engine_id_ext(hipdnn.engine_name_to_id("PROBE_ENGINE")).build(handle)
with pytest.raises(hipdnn.ExecutionError, match="the probe broke in ExecuteOpGraph"):
    plan({X: x})

del handle, graph, plan
gc.collect()
hipdnn.set_engine_plugin_paths([], hipdnn.PluginLoadingMode.ABSOLUTE)
assert hipdnn.Handle("cpu").get_engines() == []
"""


def test_a_plugins_engine_is_chosen_by_name_or_preference(probe):
    run(USE_A_PLUGIN, probe(fails="ExecuteOpGraph").path)


LIST_ENGINES = """
hipdnn.set_engine_plugin_paths([sys.argv[1]], hipdnn.PluginLoadingMode.ABSOLUTE)
print(*(info.engine_name for info in hipdnn.Handle().get_engines()), end="", file=sys.stderr)
"""


@pytest.mark.parametrize(("target", "engines"), [("gfx942", "PROBE_ENGINE"), ("sm_80", "")])
def test_a_plugin_that_cannot_be_told_its_device_on_simulated_gpus(probe, target, engines):
    plugin = probe(without=["hipdnnEnginePluginSetDevice_ext"])
    assert run(LIST_ENGINES, plugin.path, **simulator.environment(target)) == engines


SWEEP_WITH_A_PLUGIN = """
import os, hipdnn_frontend as fe
from python_frontend.support import Dense, ok
Outcome = fe.AutotuneCacheWriteOutcome
fe.set_engine_plugin_paths([sys.argv[1]])
hipdnn.set_heuristic_plugin_paths([sys.argv[2]])
cpu, probe = map(hipdnn.engine_name_to_id, ["CPU_ENGINE", "PROBE_ENGINE"])
ranking = lambda **shape: Dense(**shape).lowered().graph.get_ranked_engine_ids()

def sweep(only, *storage):
    dense = Dense().lowered()
    ok(dense.graph.add_all_engines())
    # The plugin's engine then comes first, whatever the clock says.
    times = iter([2.0, 1.0])
    hipdnn._plans.trials.time_runs = lambda *_: next(times)
    config = fe.AutotuneConfig(strategy=fe.AutotuneStrategy.FIXED_AVERAGE, timed_iterations=1)
    size = dense.graph.get_estimated_max_workspace_size()
    config.engine_id_filter = only
    return dense.graph.autotune_exhaustive_sweep(
        dense.handle, dense.pack, 0, size, config, *storage
    )

assert sweep([cpu])[1] is Outcome.NOT_ATTEMPTED_PARTIAL_SWEEP
assert ranking() == [cpu, probe]
rules = os.path.join(os.environ["HIPDNN_CACHE_DIR"], "rules.json")
results, outcome = sweep([], fe.AutotuneStorageConfig(rules))
assert [(x.engine_id, x.ran_exhaustive) for x in results] == [(probe, True), (cpu, False)]
assert (outcome, ranking(), ranking(columns=8)) == (Outcome.WRITTEN, [probe, cpu], [cpu, probe])

os.environ["HIPDNN_DISABLE_EXACT_ENGINE_CACHE"] = "1"
assert ranking() == [cpu, probe]
os.environ["HIPDNN_HEUR_CONFIG_PATH"] = rules
assert (ranking(), ranking(columns=8)) == ([probe, cpu], [cpu, probe])
os.environ["HIPDNN_HEUR_POLICY_ORDER"] = "example::PluginsFirst"
assert ranking(columns=8) == [probe, cpu]
"""


def test_a_sweep_its_rule_and_a_heuristic_plugin_each_order_later_graphs(
    probe, heuristic_plugin, tmp_path
):
    plugin = probe()
    plugin.set(details=details_with_a_real_and_a_string(plugin.id, "global.benchmarking"))
    variables = {"HIPDNN_CACHE_DIR": str(tmp_path), "PYTHONPATH": str(ROOT / "tests")}
    run(SWEEP_WITH_A_PLUGIN, plugin.path, heuristic_plugin, HIPDNN_DEVICE="cpu", **variables)


ONE_CALL_WITH_A_PLUGIN = """
import numpy as np, pytest
hipdnn.set_engine_plugin_paths([sys.argv[1]])
x = np.ones((1, 1, 4, 8), np.float32)
with pytest.raises(hipdnn.ExecutionError, match="the probe broke in ExecuteOpGraph"):
    hipdnn.sdpa(x, x, x)
assert np.allclose(hipdnn.sdpa(x, x, x, deterministic=True), 1)  # The probe has no such knob.
"""


def test_one_call_takes_the_best_engine_that_accepts_its_knobs(probe):
    plugin, order = probe(fails="ExecuteOpGraph"), "PROBE_ENGINE,CPU_ENGINE"
    plugin.set(details=details_with_a_real_and_a_string(plugin.id))
    run(ONE_CALL_WITH_A_PLUGIN, plugin.path, HIPDNN_HEUR_FALLBACK_ENGINE_ORDER=order)


def test_the_log_feeds_logging_and_not_stderr_too():
    code = f"""
logging.basicConfig(format="%(name)s %(levelname)s %(message)s")
for level, name in [("OFF", "off"), (logging.WARNING, "warn"), (45, "fatal"), ("info", "info")]:
    hipdnn.set_log_level(level)
    {FAIL}
    assert hipdnn.get_log_level() == name
handle = hipdnn.Handle("cpu")  # It is destroyed, and that is logged, while Python shuts down.
"""
    error, call = "hipdnn ERROR handle is null", "hipdnn INFO hipdnnDestroy"
    lines = run(code).splitlines()
    assert lines[:3] == [error, call, error]


def test_with_no_handler_the_log_goes_where_a_c_programs_would(tmp_path):
    line, file = "[hipdnn] error: handle is null\n", tmp_path / "log"
    assert run(FAIL, HIPDNN_LOG_LEVEL="error") == line
    assert run(FAIL, HIPDNN_LOG_LEVEL="error", HIPDNN_LOG_FILE=str(file)) == ""
    assert file.read_text() == line


@pytest.mark.parametrize("level", ["loud", None, logging.getLogger()])
def test_an_unknown_level_is_refused(level):
    with pytest.raises(ValueError, match="info, warn, error, fatal, off"):
        hipdnn.set_log_level(level)


SAVE_AND_TUNE = """
import numpy as np, pathlib
hipdnn.set_engine_plugin_paths([sys.argv[1]])
handle, file = hipdnn.Handle("cpu"), pathlib.Path(sys.argv[2])
x = np.arange(6, dtype=np.float32).reshape(2, 3)
if file.exists():
    graph = hipdnn.Graph.from_binary(handle, file.read_bytes(), trust_kernels=True)
else:
    graph = hipdnn.Graph(io_data_type=hipdnn.DataType.FLOAT)
    (Y,) = graph.custom_op([graph.tensor_like(x).set_name("x")], 1, custom_op_id="example.cumsum")
    Y.set_name("y").set_dim([2, 3]).set_stride([3, 1]).set_output(True)
    graph.autotune(handle, {"x": x}, progress=False)
    file.write_bytes(graph.to_binary(with_plan=True))
assert graph.plan.engine == "CUMSUM_ENGINE"
assert np.array_equal(graph.plan({"x": x})["y"], x.cumsum(axis=1))
"""


def test_a_plugins_plan_is_tuned_and_saved_and_runs_in_another_process(cumsum_plugin, tmp_path):
    for _ in range(2):
        run(SAVE_AND_TUNE, cumsum_plugin, tmp_path / "plan")


def details_with_a_real_and_a_string(engine_id, *integers):
    """And with an integer knob, from 0 to 1, of each of those names."""
    builder = flatbuffers.Builder()
    offset, text = builder.PrependUOffsetTRelativeSlot, builder.CreateString

    def table(*fields):
        builder.StartObject(len(fields))
        for slot, (prepend, value) in enumerate(fields):
            prepend(slot, value, 0)
        return builder.EndObject()

    def vector(offsets):
        builder.StartVector(4, len(offsets), 4)
        for each in reversed(offsets):
            builder.PrependUOffsetTRelative(each)
        return builder.EndVector()

    def knob(name, kind, value, constraint):
        tag = builder.PrependUint8Slot, kind
        texts = [(offset, text(each)) for each in (name, "about it")]
        return table(*texts, tag, (offset, value), tag, (offset, constraint))

    real, modes = builder.PrependFloat64Slot, vector([text("fast"), text("exact")])
    knobs = [
        knob("slope", 2, table((real, 0.5)), table((real, -1), (real, 1))),
        knob(
            "mode",
            3,
            table((offset, text("fast"))),
            table((builder.PrependInt32Slot, 8), (offset, modes)),
        ),
    ]
    whole = builder.PrependInt64Slot
    knobs += [knob(name, 1, table(), table((whole, 0), (whole, 1))) for name in integers]
    builder.Finish(table((builder.PrependInt64Slot, engine_id), (offset, vector(knobs))))
    return bytes(builder.Output())


SET_KNOBS_AND_RELOAD = """
import pytest
hipdnn.set_engine_plugin_paths([sys.argv[1]])
handle, graph = hipdnn.Handle("cpu"), hipdnn.Graph(io_data_type=hipdnn.DataType.FLOAT)
X = graph.tensor(dim=[1, 1, 4, 8])
graph.sdpa(X, X, X)[0].set_output(True)
plan = graph.build(handle, knobs={"slope": 0.25, "mode": "exact"})  # CPU_ENGINE lacks them.
assert plan.engine == "PROBE_ENGINE"
assert graph.get_knobs_for_engine(plan.engine_id) == [
    ("slope", "about it", 0.5, -1.0, 1.0, None, None, None, False),
    ("mode", "about it", "fast", None, None, None, ("fast", "exact"), 8, False),
]

saved, container = graph.to_compiled_plan_binary(), graph.to_binary(with_plan=True)
assert graph.from_compiled_plan_binary(handle, saved).plan is not plan
assert hipdnn.Graph.from_compiled_plan_binary(handle, container).plan.engine == "PROBE_ENGINE"
with pytest.raises(hipdnn.InvalidGraphError, match="does not hold its graph"):
    hipdnn.Graph.from_compiled_plan_binary(handle, saved)
with pytest.warns(UserWarning, match="only trusted"):
    hipdnn.Graph.from_binary(handle, container)
X.set_uid(77)
with pytest.raises(hipdnn.InvalidGraphError, match="not those of the graph"):
    graph.from_compiled_plan_binary(handle, saved)
"""


def test_a_plugins_knobs_of_every_kind_and_its_bare_plan(probe):
    plugin = probe(payload=b"context")
    run(SET_KNOBS_AND_RELOAD, plugin.set(details=details_with_a_real_and_a_string(plugin.id)).path)
    chosen = read_graph(plugin.file("config").read_bytes(), "EngineConfig")["knobs"]
    assert [(each["knob_id"], each["value"]["value"]) for each in chosen] == [
        ("slope", 0.25),
        ("mode", "exact"),
    ]
