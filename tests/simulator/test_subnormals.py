"""Small float16 gradients survive on gfx90a, whose float16 MFMA flushes subnormal operands."""

import numpy as np
import pytest
from attention import engines, harness
from attention.case import Case
from devices import SimulatedEngine
from operations import nodes
from operations.case import Style, normal
from operations.harness import check

LAST = Style("HALF", layout="channels_last")


def test_attention_backward(simulated):
    def shrink(problem):
        problem.do *= 0.01

    case = Case("HALF", True, 1, heads=(1, 1, 1), seq=(16, 4096), dim=(64, 64), edit=shrink)
    experiment = harness.Experiment(case)
    [memories] = simulated(engines.SimulatedEngine, "gfx90a").run(experiment)
    experiment.check(memories)
    for role, actual in experiment.outputs(memories).items():
        exact = experiment.expectation.exact[role].value
        assert np.linalg.norm(actual - exact) < 0.01 * np.linalg.norm(exact), role


def small(rng, dims):
    """About half of these are subnormal."""
    return 1e-4 * normal(rng, dims)


@pytest.mark.parametrize("call", ["conv_dgrad", "conv_wgrad"])
def test_convolution_gradients(simulated, call):
    case = nodes.convolution(call, LAST, [2, 16, 8, 8], 16, 3, pre=1)
    case.values["dy"] = small
    check(simulated(SimulatedEngine, "gfx90a"), case)


@pytest.mark.parametrize("operands", ["a", "b", "ab"])
def test_matmul(simulated, operands):
    case = nodes.matmul(Style("HALF", out_type="FLOAT"), 40, 48, 72)
    case.values = dict.fromkeys(operands, small)
    check(simulated(SimulatedEngine, "gfx90a"), case)
