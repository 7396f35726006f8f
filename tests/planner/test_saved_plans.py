"""Saved plans from Python: in this process, and in another that has no compiler and no cache."""

import os
import subprocess
import sys

import hipdnn
import numpy as np
import pytest
import simulator
from abi.parts import recipe_of
from hipdnn._plans import saved_plans
from python.support import assert_close, attention, attention_graph, qkv

CPU = hipdnn.Handle("cpu")


def check(graph):
    arrays = qkv()
    assert_close(graph.plan(dict(zip("qkv", arrays, strict=True)))["o"], attention(*arrays))


def built(dim=(2, 3, 5, 8), **options):
    graph = attention_graph(qkv(dim))
    graph.build(CPU, **options)
    return graph


@pytest.mark.parametrize(
    ("save", "load"),
    [
        (hipdnn.Graph.to_compiled_plan_binary, "from_compiled_plan_binary"),
        (hipdnn.Graph.serialize_compiled_plan, "deserialize_compiled_plan"),
        (lambda graph: graph.to_binary(with_plan=True), "from_compiled_plan_binary"),
        (lambda graph: graph.to_binary(with_plan=True), "from_binary"),
        (lambda graph: graph.to_binary(with_plan=True), "deserialize"),
    ],
)
def test_plan_comes_back_with_its_graph_and_knobs(save, load):
    graph, target = built(deterministic=True), hipdnn.Graph()
    data = save(graph)
    assert getattr(target, load)(CPU, data) is target
    for loaded in (target, getattr(hipdnn.Graph, load)(CPU, bytearray(data))):
        check(loaded)
        assert loaded.plan.engine == "CPU_ENGINE"
        assert loaded.to_binary() == graph.to_binary()
        assert save(loaded) == data != save(built())


def test_container_is_only_a_graph_without_a_handle():
    loaded = hipdnn.Graph.from_binary(built().to_binary(with_plan=True))
    assert loaded.to_binary() == built().to_binary()
    with pytest.raises(hipdnn.InvalidGraphError, match="call build"):
        loaded.to_compiled_plan_binary()


def test_changed_graph_is_not_saved_with_its_old_plan():
    graph = built()
    graph.nodes[0].causal_mask = True
    with pytest.raises(hipdnn.InvalidGraphError, match="changed"):
        graph.to_binary(with_plan=True)


def test_arrays_are_checked_against_the_plans_own_graph():
    small, large = built(), built((2, 3, 500, 8))
    data = saved_plans.save_with_graph(large.plan.descriptor, small.descriptor)
    with pytest.warns(UserWarning, match="another graph"):
        loaded = hipdnn.Graph.from_binary(CPU, data)
    loaded.build(CPU)
    check(loaded)
    with pytest.raises(hipdnn.InvalidGraphError, match="dims"):
        check(hipdnn.Graph.from_compiled_plan_binary(CPU, data))


def test_failed_load_leaves_the_graph_as_it_was():
    graph = built()
    with pytest.raises(hipdnn.InvalidGraphError):
        graph.from_compiled_plan_binary(CPU, graph.to_compiled_plan_binary()[:-50])
    with pytest.raises(TypeError):
        graph.from_compiled_plan_binary(CPU, "plan.bin")
    check(graph)


# Multiplies by a new plan, which it saves, or by the one in the file.
PROGRAM = """
import sys
from pathlib import Path

import hipdnn
import numpy as np

action, path, handle = sys.argv[1], Path(sys.argv[2]), hipdnn.Handle()
if action == "save":
    graph = hipdnn.Graph(io_data_type=hipdnn.DataType.HALF)
    a, b = (graph.tensor(dim=[64, 64], name=name) for name in "ab")
    graph.matmul(a, b).set_name("c").set_output(True)
    graph.build(handle)
    path.write_bytes(graph.to_compiled_plan_binary())
else:
    options = {} if action == "load" else {"trust_kernels": action == "trust"}
    graph = hipdnn.Graph.from_compiled_plan_binary(handle, path.read_bytes(), **options)
    if action == "trust" and sys.argv[3:]:
        graph.build(handle)

a, b = np.random.default_rng(0).integers(-4, 5, (2, 64, 64)).astype(np.float16)
c = graph.plan({"a": hipdnn.DeviceArray.from_numpy(a), "b": hipdnn.DeviceArray.from_numpy(b)})["c"]
assert np.array_equal(c.numpy(), a.astype(float) @ b)
"""
NO_COMPILER = {"SIMULATOR_COMPILE": "false", "HIPDNN_NVRTC_LIBRARY": "/no/such/library"}


def run_program(environment, *arguments):
    """Gives the log."""
    environment = {**os.environ, **environment, "HIPDNN_LOG_LEVEL": "info"}
    command = [sys.executable, "-c", PROGRAM, *arguments]
    done = subprocess.run(command, env=environment, text=True, capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stderr


@pytest.fixture(scope="module", params=["gfx942", pytest.param("gpu", marks=pytest.mark.gpu)])
def saved(request, tmp_path_factory):
    """A file with a GPU's plan, and the environment in which it was saved."""
    if request.param == "gpu":
        environment = {"HIPDNN_DEVICE": request.getfixturevalue("gpu_device")}
    else:
        environment = simulator.environment(request.param)
    path = tmp_path_factory.mktemp("saved") / "matmul.plan"
    run_program(environment, "save", path)
    return path, environment


def test_another_process_runs_it_with_no_compiler_and_an_empty_cache(saved, tmp_path):
    path, environment = saved
    log = run_program(
        environment | NO_COMPILER | {"HIPDNN_CACHE_DIR": str(tmp_path)}, "trust", path
    )
    assert "compiling" not in log
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("action", [["load"], ["distrust"], ["trust", "then build again"]])
def test_saved_kernels_serve_only_the_plan_that_trusts_them(saved, tmp_path, action):
    path, environment = saved
    environment = environment | NO_COMPILER | {"HIPDNN_CACHE_DIR": str(tmp_path)}
    with pytest.raises(AssertionError, match=r"does not compile|no/such/library"):
        run_program(environment, action[0], path, *action[1:])


@pytest.mark.parametrize("saved", ["gfx942"], indirect=True)
def test_a_compiler_that_fails_is_not_blamed_on_the_plan(saved, tmp_path):
    path, environment = saved
    environment = environment | NO_COMPILER | {"HIPDNN_CACHE_DIR": str(tmp_path)}
    with pytest.raises(AssertionError) as failure:
        run_program(environment, "load", path)
    assert "ExecutionError" in str(failure.value)
    assert "InvalidGraphError" not in str(failure.value)


def test_damaged_kernel_is_replaced(saved, tmp_path):
    path, environment = saved
    data = bytearray(path.read_bytes())
    binary = bytes(recipe_of(data)["kernels"][0]["binary"])
    start = data.index(binary)
    data[start : start + 64] = np.random.default_rng(0).bytes(64)
    (tmp_path / "damaged").write_bytes(data)
    assert "damaged kernels" in run_program(environment, "trust", tmp_path / "damaged")


def test_by_default_kernels_come_from_the_cache(saved):
    path, environment = saved
    assert "compiling" not in run_program(environment, "load", path)


def test_a_saved_plan_is_described_without_its_device(saved):
    described = saved_plans.describe_plan(saved[0].read_bytes())
    assert described.arch.startswith(("gfx", "sm_"))
    assert described.kernels > 0
    graph = built(deterministic=True)
    for data in (graph.to_compiled_plan_binary(), graph.to_binary(with_plan=True)):
        plan, knobs = graph.plan, {"deterministic": 1}
        expected = plan.engine_id, plan.workspace_size, "", knobs, 0, graph.to_json()
        assert saved_plans.describe_plan(data) == expected
    assert saved_plans.describe_plan(graph.to_binary()) is None


def test_gpus_plan_does_not_load_on_the_cpu(saved):
    with pytest.raises(hipdnn.UnsupportedGraphError, match="saved for a GPU"):
        hipdnn.Graph.from_compiled_plan_binary(CPU, saved[0].read_bytes())


@pytest.mark.full
def test_plan_is_rebuilt_on_another_gpu(tmp_path):
    run_program(simulator.environment("gfx942"), "save", tmp_path / "plan")
    other = simulator.environment("gfx1100") | {"HIPDNN_CACHE_DIR": str(tmp_path / "cache")}
    assert "compiling matmul for gfx1100" in run_program(other, "trust", tmp_path / "plan")


def test_choice_that_the_device_lacks_gives_way_to_the_cost_model():
    graph = built(knobs={"tile": 1})
    data = graph.to_compiled_plan_binary()
    config = bytes(recipe_of(data)["config"])
    changed = config.replace((1).to_bytes(8, "little"), (99).to_bytes(8, "little"))
    assert changed != config
    loaded = hipdnn.Graph.from_compiled_plan_binary(CPU, data.replace(config, changed))
    check(loaded)
    assert loaded.to_compiled_plan_binary() == built().to_compiled_plan_binary()
