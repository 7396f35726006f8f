"""Inputs at any byte, as the weights in a mapped checkpoint are."""

import hipdnn
import numpy as np
import pytest

RNG = np.random.default_rng(0)


def at_an_odd_byte(values):
    memory = np.empty(values.nbytes + 4, np.uint8)[3:-1]
    memory[:] = values.ravel("K").view(np.uint8)
    return memory


def run_layer(inputs, memories):
    """`memories` hold x, w, the bias and the result."""
    graph, handle = hipdnn.Graph(io_data_type=hipdnn.DataType.FLOAT), hipdnn.Handle("cpu")
    x, w, bias = map(graph.tensor_like, inputs)
    y = (graph.matmul(x, w) + bias).set_output(True)
    graph.build(handle)
    addresses = [each.ctypes.data for each in memories]
    graph.execute(handle, dict(zip((x, w, bias, y), addresses, strict=True)))


def operands(rows, order):
    x, w, bias = (RNG.standard_normal(dims, np.float32) for dims in [(rows, 67), (67, 45), 45])
    return x, w.copy(order), bias


@pytest.mark.parametrize("isa", ["baseline", "avx2", "avx512"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("rows", [1, 50])
def test_a_matmul_and_its_epilogue_read_them(rows, order, isa, monkeypatch):
    monkeypatch.setenv("HIPDNN_CPU_ISA", isa)
    x, w, bias = inputs = operands(rows, order)
    run_layer(inputs, [*map(at_an_odd_byte, inputs), y := np.empty((rows, 45), np.float32)])
    np.testing.assert_allclose(y, x.astype(float) @ w + bias, atol=2e-5)


def test_an_output_is_refused():
    inputs = operands(2, "C")
    with pytest.raises(hipdnn.InvalidGraphError, match="aligned to 4 bytes"):
        run_layer(inputs, [*inputs, at_an_odd_byte(np.zeros((2, 45), np.float32))])
