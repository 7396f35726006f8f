"""The instruction paths that only older GPUs take, and a GPU that is known only by its family."""

import pytest
from attention import engines, table
from attention.case import Case
from operations import nodes
from operations.case import Style
from operations.harness import check

OLDER = ["sm_75", "gfx908", "gfx1030"]
TYPES = ["HALF", "BFLOAT16"]


@pytest.fixture
def engine(simulated, target):
    return simulated(engines.SimulatedEngine, target)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("target", [*OLDER, pytest.param("gfx1152", marks=pytest.mark.full)])
def test_attention_forward(engine, dtype):
    engine.check(Case(dtype=dtype, batch=1, heads=(1, 1, 1), seq=(70, 83), dim=(64, 32)))


@pytest.mark.full
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("target", OLDER)
def test_attention_backward(engine, dtype):
    engine.check(table.sized(table.backward(table.EVERYTHING.but(dtype=dtype), "dbias"), (33, 70)))


@pytest.mark.full
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("target", OLDER)
def test_gemms(engine, dtype):
    last = Style(dtype, layout="channels_last")
    convolution = nodes.convolution("conv_wgrad", last, [2, 16, 8, 8], 16, 3, pre=1)
    check(engine, nodes.then(nodes.matmul(Style(dtype), 136, 72, 104), "RELU_FWD"), convolution)
