"""Which nodes share a kernel, and what the workspace holds."""

import json
import math

import hipdnn
import pytest
from devices import Engine
from hipdnn import DataType
from hipdnn import PointwiseMode as Mode
from hipdnn.backend import lib
from hipdnn.backend._library import read_sized
from launch import handle_on

from planner import graphs
from planner.graphs import DIMS, finish, new_graph, steps_of

CPU = Engine("CPU_ENGINE", "cpu")
ALIGNMENT = 256


def workspace_size(graph, **knobs):
    return graph.build(handle_on("cpu"), **knobs).workspace_size


def gpu_kernels(graph, target):
    descriptor = graph.descriptor
    text = read_sized(lib.hipdnnBackendGetKernelSources_ext, descriptor.pointer, target.encode())
    return [kernel["name"] for kernel in json.loads(text[:-1])["kernels"]]


def chain(length, dims=(1024,)):
    graph = new_graph()
    x = graph.tensor(dim=list(dims))
    for _ in range(length):
        x = graph.pointwise(x, mode=Mode.NEG)
    return finish(graph, x)


def bias_and_relu(kind):
    graph = new_graph()
    y, *statistics = graphs.heavy_node(graph, kind, graph.tensor(dim=DIMS))
    y = graph.pointwise(y, graph.tensor(dim=[1, 8, 1, 1]), mode=Mode.ADD)
    return finish(graph, graph.pointwise(y, mode=Mode.RELU_FWD), *statistics)


def test_branches_that_join_are_one_step():
    graph = new_graph()
    a, b, c, d = (graph.tensor(dim=DIMS) for _ in range(4))
    left = graph.pointwise(a, b, mode=Mode.ADD, name="left")
    right = graph.pointwise(c, d, mode=Mode.ADD, name="right")
    finish(graph, graph.pointwise(left, right, mode=Mode.MUL, name="join"))
    assert steps_of(graph) == [["left", "right", "join"]]
    assert workspace_size(graph) == 0


@pytest.mark.parametrize("kind", ["matmul", "convolution", "layernorm"])
def test_bias_and_relu_join_the_kernel_before_them(kind):
    graph = bias_and_relu(kind)
    assert steps_of(graph) == [[node.name for node in graph.nodes]]
    intermediates = workspace_size(graph, fuse=False) - workspace_size(graph)
    assert intermediates >= 4 * math.prod(DIMS)


@pytest.mark.parametrize("target", ["sm_90", "gfx942"])
def test_convolution_bias_and_relu_is_one_gpu_kernel(target):
    assert len(gpu_kernels(bias_and_relu("convolution"), target)) == 1


@pytest.mark.parametrize("target", ["sm_90", "gfx942"])
@pytest.mark.parametrize("sum_is_read", [None, "after"])
def test_a_residual_sum_and_the_norm_after_it_are_one_gpu_kernel(target, sum_is_read):
    later = ["pointwise"] if sum_is_read else []
    graph = graphs.residual_and_norm(sum_is_read)
    assert gpu_kernels(graph, target) == ["normalize_rows", *later]


def test_a_sum_that_is_needed_before_the_norm_keeps_its_kernel():
    kernels = gpu_kernels(graphs.residual_and_norm("before"), "sm_80")
    assert kernels == ["pointwise", "reduce", "normalize_rows"]


def test_a_node_that_reads_a_statistic_is_not_fused():
    graph = new_graph()
    y, mean, _ = graphs.heavy_node(graph, "layernorm", graph.tensor(dim=DIMS))
    finish(graph, graph.pointwise(y, mean, mode=Mode.ADD))
    assert len(steps_of(graph)) == 2


def test_a_residual_sum_joins_one_of_its_two_convolutions():
    graph = new_graph()
    x = graph.tensor(dim=DIMS)
    a, b = (graphs.heavy_node(graph, "convolution", x)[0] for _ in range(2))
    finish(graph, graph.pointwise(graph.pointwise(a, b, mode=Mode.ADD), mode=Mode.RELU_FWD))
    assert [len(step) for step in steps_of(graph)] == [1, 3]


def test_hopper_takes_a_graph_for_its_attention_alone():
    graph = hipdnn.Graph(io_data_type=DataType.HALF, intermediate_data_type=DataType.HALF)
    x = graph.pointwise(graph.tensor(dim=[2, 8, 1024, 64]), mode=Mode.NEG)
    descriptor = finish(graph, graph.sdpa(x, x, x)[0]).descriptor
    text = read_sized(lib.hipdnnBackendGetKernelSources_ext, descriptor.pointer, b"sm_90")
    answer = json.loads(text[:-1])
    assert (answer["engine"], answer["kernels"][0]["name"]) == ("HOPPER_ENGINE", "pointwise")


def test_fusion_makes_no_cycle():
    graph = new_graph()
    x = graph.pointwise(graph.tensor(dim=DIMS), mode=Mode.RELU_FWD, name="relu")
    o, _ = graph.sdpa(x, x, x, name="attention")
    finish(graph, graph.pointwise(x, o, mode=Mode.ADD, name="residual"))
    assert steps_of(graph) == [["relu"], ["attention"], ["residual"]]


def test_a_group_waits_for_what_a_later_member_reads():
    graph = new_graph()
    x = graph.tensor(dim=DIMS)
    first = graph.pointwise(x, mode=Mode.RELU_FWD, name="first")
    scale = graph.pointwise(graph.tensor(dim=[12]), mode=Mode.NEG, name="small")
    finish(graph, graph.pointwise(first, scale, mode=Mode.MUL, name="last"))
    assert steps_of(graph) == [["small"], ["first", "last"]]


def test_a_kernel_takes_at_most_32_nodes():
    assert [len(step) for step in steps_of(chain(70))] == [32, 32, 6]


@pytest.mark.parametrize(
    ("operand", "counts"), [("tensor", [6, 6, 6, 2]), ("scalar", [16, 4]), ("output", [7, 7, 6])]
)
def test_a_kernel_takes_at_most_8_tensors_and_16_scalars(operand, counts):
    graph = new_graph()
    x = first = graph.tensor(dim=[100])
    for index in range(20):
        if operand == "output":
            x = graph.pointwise(x, x, mode=Mode.ADD).set_output(True)
        else:
            scalar = graph.tensor(dim=[1], data_type=DataType.FLOAT, value=float(index))
            other = scalar if operand == "scalar" else graph.tensor_like(first)
            x = graph.pointwise(x, other, mode=Mode.ADD)
    finish(graph, x)
    assert [len(step) for step in steps_of(graph)] == counts
    inputs = graphs.random_inputs(graph)
    graphs.assert_same(graphs.run(CPU, graph, inputs), graphs.with_numpy(graph, inputs))


def test_a_result_that_nothing_reads_does_no_harm():
    graph = new_graph()
    x = graph.tensor(dim=[100])
    graph.pointwise(x, mode=Mode.NEG)
    finish(graph, graph.pointwise(x, mode=Mode.RELU_FWD))
    inputs = graphs.random_inputs(graph)
    graphs.assert_same(graphs.run(CPU, graph, inputs), graphs.with_numpy(graph, inputs))


@pytest.mark.parametrize(("length", "tensors"), [(2, 1), (3, 2), (50, 2)])
def test_an_unfused_chain_takes_turns_in_two_places(length, tensors):
    assert workspace_size(chain(length), fuse=False) == tensors * 4096 + ALIGNMENT


def test_neighbouring_gaps_hold_a_larger_tensor():
    graph = new_graph()
    x = graph.tensor(dim=[1024])
    a, b = (graph.pointwise(x, mode=Mode.NEG) for _ in range(2))
    total = graph.pointwise(a, b, mode=Mode.ADD)
    twice_as_large = graph.pointwise(total, graph.tensor(dim=[2, 1]), mode=Mode.ADD)
    finish(graph, graph.pointwise(twice_as_large, mode=Mode.NEG))
    assert workspace_size(graph, fuse=False) == 3 * 4096 + ALIGNMENT


def test_explain_names_the_kernels_of_the_engine_that_says_yes():
    *refusals, answer = chain(2).explain(handle_on("cpu"))
    assert [str(step) for step in answer.steps] == ["Pointwise_0 + Pointwise_1 -> pointwise"]
    assert [each.steps for each in refusals] == [(), ()]
