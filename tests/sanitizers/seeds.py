"""Graphs for the fuzzers to start from: mostly those that the other tests draw."""

import itertools
import random

import hipdnn
from attention import draw as attention_draw
from attention.harness import Experiment
from attention.test_program_graphs import program_graph
from operations import draw, nodes, test_convolution_hopper, test_matmul_hopper, test_moe_hopper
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
    layers = itertools.chain(*test_convolution_hopper.LAYERS.values())
    for layer, call in zip(layers, itertools.cycle(nodes.CONVOLUTIONS)):
        yield layer(call).graph


def huge_convolutions(count):
    """Their sizes depend on each other in ways that a mutation seldom keeps."""
    rng = random.Random(0)

    def size(usual):
        if rng.random() < 0.75:
            return rng.choice(usual)
        return (1 << rng.choice([7, 10, 14, 15, 16, 20, 24, 27, 28, 30])) - rng.choice([0, 0, 1])

    while count > 0:
        axes, groups = range(rng.randint(1, 3)), size([1, 1, 1, 2])
        style = Style("HALF", layout=rng.choice(["channels_last", "packed"]))
        x = [size([1, 8]), groups * size([1, 3, 64]), *(size([1, 8, 16]) for _ in axes)]
        is_plain = rng.random() < 0.3
        taps, stride, dilation = (
            [1 if is_plain else size([1, 1, 2, 3]) for _ in axes] for _ in range(3)
        )
        pre = [0 if is_plain else size([0, 1]) for _ in axes]
        try:
            case = nodes.convolution(
                rng.choice(list(nodes.CONVOLUTIONS)), style, x, groups * size([1, 8, 64]), taps,
                groups=groups, stride=stride, dilation=dilation, pre=pre,
            )  # fmt: skip
            case.graph.build(hipdnn.Handle("cpu"))
        except hipdnn.HipdnnError:
            continue
        count -= 1
        yield case.graph


def graphs(seeds=8):
    for seed in range(seeds):
        yield from (next(cases).graph for cases in operation_cases(seed))
        yield random_graph(seed, 6, heavy=("matmul", "convolution", "layernorm", "sdpa"))
    yield from map(program_graph, (False, True))
    draws = attention_draw.any_cases, attention_draw.hopper_cases
    for seed, cases in itertools.product(range(3 * seeds), draws):
        yield Experiment(cases(seed, count=1)[0]).job.make_graph()[0]
