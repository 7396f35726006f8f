"""Plugins and the log from Python. What must come before the first handle runs in a new process."""

import logging
import os
import subprocess
import sys

import hipdnn
import pytest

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
