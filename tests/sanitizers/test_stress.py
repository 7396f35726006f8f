"""Racing threads and failing allocations, under sanitizers."""

import hipdnn
import pytest
import simulator
from planner.graphs import finish, new_graph, random_graph

from sanitizers import ROOT, run, seeds
from sanitizers.test_fuzzers import with_example_plugins

pytestmark = pytest.mark.full

GOLDEN = ROOT / "tests/serialization/golden"


def saved(folder, *graphs):
    paths = [folder / f"{index}.bin" for index in range(len(graphs))]
    for path, graph in zip(paths, graphs, strict=True):
        path.write_bytes(graph.to_binary())
    return paths


def negation(dims):
    graph = new_graph()
    return finish(graph, graph.pointwise(graph.tensor(dim=dims), mode=hipdnn.PointwiseMode.NEG))


def attention():
    graph = new_graph()
    return finish(graph, graph.sdpa(*(graph.tensor(dim=[1, 4, 96, 32]) for _ in "qkv"))[0])


def test_threads_race_on_the_cpu(tmp_path):
    """The last two graphs are large enough for the pool's threads to join in."""
    graphs = saved(tmp_path, *seeds.graphs(seeds=1), negation([1 << 17]), attention())
    variables = {"HIPDNN_DEVICE": "cpu", "HIPDNN_NUM_THREADS": "3"}
    run("thread", "threads", *graphs, variables=variables)


def test_threads_race_to_load_and_run_a_plugin(tmp_path):
    graph = new_graph()
    x = graph.tensor(dim=[3, 5], data_type=hipdnn.DataType.FLOAT)
    (y,) = graph.custom_op([x], 1, custom_op_id="example.cumsum")
    y.set_dim(x.dim).set_stride(x.stride).set_data_type(x.data_type).set_output(True)
    variables = with_example_plugins(tmp_path) | {
        "HIPDNN_DEVICE": "cpu",
        "HIPDNN_LOG_LEVEL": "info",
    }
    log = run("thread", "threads", *saved(tmp_path, graph), variables=variables)
    assert log.count("loaded the plugin cumsum_plugin") == 1


def test_threads_race_for_kernels_on_a_cold_cache(tmp_path):
    cache = tmp_path / "cache"
    variables = simulator.environment("gfx942") | {"HIPDNN_CACHE_DIR": str(cache)}
    graphs = saved(tmp_path, negation([8]), random_graph(0, 12, heavy=("matmul",)))
    run("thread", "threads", *graphs, variables=variables | {"HIPDNN_LOG_LEVEL": "info"})
    assert len(list(cache.iterdir())) > 1


@pytest.mark.parametrize("log_level", ["off", "info"])
def test_any_allocation_may_fail(tmp_path, log_level):
    mixed = random_graph(3, 3, heavy=("matmul", "convolution", "layernorm"))
    graphs = [GOLDEN / "softcap.bin", *saved(tmp_path, mixed)]
    variables = {"HIPDNN_LOG_LEVEL": log_level, "HIPDNN_LOG_FILE": "/dev/null"}
    assert "ran out of memory" in run("address", "out_of_memory", *graphs, variables=variables)
