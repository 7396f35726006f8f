"""Graphs for the fuzzers to start from: those that the other tests draw, and past findings."""

import itertools
from pathlib import Path

from attention import draw as attention_draw
from attention.harness import Experiment
from operations import draw, nodes
from planner.graphs import random_graph

TESTS = Path(__file__).resolve().parents[1]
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


def graphs(seeds=8):
    for seed in range(seeds):
        yield from (next(cases).graph for cases in operation_cases(seed))
        yield random_graph(seed, 6, heavy=("matmul", "convolution", "layernorm", "sdpa"))
    draws = attention_draw.any_cases, attention_draw.hopper_cases
    for seed, cases in itertools.product(range(3 * seeds), draws):
        yield Experiment(cases(seed, count=1)[0]).job.make_graph()[0]
