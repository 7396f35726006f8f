"""Fusion changes no bit of any result."""

import numpy as np
import pytest
from devices import SIMULATED
from hipdnn import DataType
from hipdnn import PointwiseMode as Mode

from planner import graphs
from planner.graphs import assert_same, finish, new_graph, random_graph, random_inputs, run

HEAVY = ("matmul", "convolution", "layernorm")


def sizes(cpu, gpu):
    """Parametrizes by engine, seeds and nodes. A GPU compiles a kernel for most unfused nodes."""
    runs = [
        pytest.param("cpu", range(cpu), 40, id="cpu"),
        pytest.param("cpu", range(cpu, 10 * cpu), 60, id="cpu-more", marks=pytest.mark.full),
        *(pytest.param("gpu", [s], 12, id=f"gpu-{s}", marks=pytest.mark.gpu) for s in range(gpu)),
        *(
            pytest.param(
                target,
                [(3 - turn) % len(SIMULATED)],
                8,
                id=target,
                marks=[pytest.mark.full] * (turn > 0),
            )
            for turn, target in enumerate(SIMULATED)
        ),
    ]
    return pytest.mark.parametrize(("engine", "seeds", "nodes"), runs, indirect=["engine"])


everywhere = pytest.mark.parametrize(
    "engine", ["cpu", "sm_80", pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True
)


@sizes(cpu=25, gpu=3)
def test_random_pointwise_graphs_equal_numpy(engine, seeds, nodes):
    def check(seed):
        graph = random_graph(seed, nodes)
        inputs = random_inputs(graph)
        assert len(graphs.steps_of(graph)) < nodes
        assert_same(run(engine, graph, inputs), graphs.with_numpy(graph, inputs))

    engine.for_each(seeds, check)


@sizes(cpu=25, gpu=4)
def test_random_graphs_are_the_same_fused_and_unfused(engine, seeds, nodes):
    def check(seed):
        heavy = (*HEAVY, "sdpa") if engine.device == "cpu" else HEAVY
        graph = random_graph(seed, nodes, heavy, (*graphs.EXACT, Mode.TANH_FWD, Mode.GELU_FWD))
        inputs = random_inputs(graph)
        fused = run(engine, graph, inputs)
        assert np.mean([np.isfinite(x).mean() for x in fused.values()]) > 0.5
        assert_same(fused, run(engine, graph, inputs, fuse=False))

    engine.for_each(seeds, check)


@everywhere
def test_a_sum_before_a_norm_is_the_same_fused_and_unfused(engine):
    graph = graphs.residual_and_norm("after")
    inputs = random_inputs(graph)
    assert_same(run(engine, graph, inputs), run(engine, graph, inputs, fuse=False))


@everywhere
def test_an_intermediate_is_rounded_to_its_type(engine):
    """a * b - a * b is the error of the rounding, even in FLOAT, where an FMA would skip it."""
    graph = new_graph()
    a, b, c = (graph.tensor(dim=[1000]) for _ in range(3))
    types = (DataType.FLOAT, DataType.HALF, DataType.BFLOAT16, DataType.FP8_E4M3)
    products = [graph.pointwise(a, b, mode=Mode.MUL).set_data_type(each) for each in types]
    errors = [graph.pointwise(each, c, mode=Mode.SUB) for each in products]
    total = graph.pointwise(errors[0], errors[1], errors[2], mode=Mode.BINARY_SELECT)
    finish(graph, *errors, graph.pointwise(total, errors[3], mode=Mode.ADD))
    assert len(graphs.steps_of(graph)) == 1

    inputs = random_inputs(graph)
    inputs[c.uid] = inputs[a.uid] * inputs[b.uid]
    outputs = run(engine, graph, inputs)
    assert_same(outputs, graphs.with_numpy(graph, inputs))
    assert [outputs[each.uid].any() for each in errors] == [False, True, True, True]
