import pytest

from attention import table


@pytest.mark.parametrize("cases", table.FORWARD)
def test_forward(engine, cases):
    engine.check(*cases)


@pytest.mark.parametrize("cases", table.BACKWARD)
def test_backward(engine, cases):
    engine.check(*cases)
