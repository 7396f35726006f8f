"""Random shapes, strides, types and options. test_reference.py holds the formula to PyTorch's
autograd on the same draws."""

import pytest

from attention import draw


def seeds(count, compiled):
    """Each seed needs kernels of its own, so a GPU usually runs only the first few."""
    more = pytest.mark.more_kernels
    return [pytest.param(seed, marks=more if seed >= compiled else ()) for seed in range(count)]


@pytest.mark.parametrize("seed", seeds(48, compiled=6))
def test_any_case(engine, seed):
    engine.check(*draw.any_cases(seed))


@pytest.mark.parametrize("engine", [pytest.param("hopper", marks=pytest.mark.gpu)], indirect=True)
@pytest.mark.parametrize("seed", seeds(48, compiled=8))
def test_cases_for_hopper(engine, seed):
    engine.check(*draw.hopper_cases(seed))


@pytest.mark.full
@pytest.mark.parametrize("engine", ["cpu"], indirect=True)
@pytest.mark.parametrize("seed", range(48, 600))
def test_many_more_cases(engine, seed):
    engine.check(*draw.any_cases(seed))
