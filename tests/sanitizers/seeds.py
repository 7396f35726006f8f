"""Graphs for the fuzzers to start from: mostly those that the other tests draw."""

import itertools

from attention import draw as attention_draw
from attention.harness import Experiment
from operations import draw, nodes, test_matmul_hopper, test_moe_hopper
from operations.case import Style
from planner.graphs import random_graph

NORMS = ["batchnorm", "batchnorm_inference", "batchnorm_backward"]
NORMS += ["layernorm", "layernorm_backward", "rmsnorm", "rmsnorm_backward"]
MODES = ["ADD", "RELU_BWD", "BINARY_SELECT", "CMP_GT", "GELU_FWD"]


def operation_cases(seed):
    draws = [draw.matmul, draw.moe, draw.moe_backward, draw.reduction, draw.resample]
    draws += [draw.quantize, draw.dequantize]
    yield from (cases(seed) for cases in draws)
    yield from (draw.convolution(call, seed) for call in nodes.CONVOLUTIONS)
    yield from (draw.norm(name, seed) for name in NORMS)
    yield draw.resample(seed, backward=True)
    yield draw.pointwise(MODES[seed % len(MODES)], seed)


def hopper_graphs():
    """Products with the types and alignment that HOPPER_ENGINE takes, which are seldom drawn."""
    for cases in (*test_matmul_hopper.CASES.values(), *test_moe_hopper.CASES.values()):
        yield from (case.graph for case in cases())
    style = Style("HALF", layout="channels_last")
    for call, stride, channels in itertools.product(nodes.CONVOLUTIONS, (1, 2), (3, 64)):
        yield nodes.convolution(
            call, style, [8, channels, 28, 28], 128, 3, stride=stride, pre=1
        ).graph


def graphs(seeds=8):
    for seed in range(seeds):
        yield from (next(cases).graph for cases in operation_cases(seed))
        yield random_graph(seed, 6, heavy=("matmul", "convolution", "layernorm", "sdpa"))
    draws = attention_draw.any_cases, attention_draw.hopper_cases
    for seed, cases in itertools.product(range(3 * seeds), draws):
        yield Experiment(cases(seed, count=1)[0]).job.make_graph()[0]
