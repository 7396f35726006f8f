"""A fused chain of 16-bit nodes has the bits that rounding after each node gives."""

import hipdnn
import ml_dtypes
import numpy as np
import pytest

Mode = hipdnn.PointwiseMode


@pytest.mark.parametrize("isa", ["avx512", "avx2", "baseline"])
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("dims", [(70, 16), (37, 53), (3, 2051)])
def test_every_kind_of_operand(isa, dtype, dims, monkeypatch):
    monkeypatch.setenv("HIPDNN_CPU_ISA", isa)
    random, graph = np.random.default_rng(0), hipdnn.Graph()
    shapes = dims, (1, dims[1]), (dims[0], 1), dims
    arrays = [random.standard_normal(shape).astype(dtype) for shape in shapes]
    x, row, column, other = tensors = [*map(graph.tensor_like, arrays)]

    def node(a, b, mode):
        return graph.pointwise(a, b, mode=mode).set_data_type(x.data_type)

    middle = node(node(x, row, Mode.ADD), column, Mode.MUL).set_output(True)
    last = node(middle, other, Mode.SUB).set_output(True)
    results = graph.build(hipdnn.Handle("cpu"))(dict(zip(tensors, arrays, strict=True)))

    expected = (arrays[0] + arrays[1]) * arrays[2]
    np.testing.assert_array_equal(results[middle], expected)
    np.testing.assert_array_equal(results[last], expected - arrays[3])


@pytest.mark.parametrize("isa", ["avx512", "avx2", "baseline"])
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
@pytest.mark.parametrize("dims", [(70, 9), (37, 53), (6, 64), (3, 2051)])
@pytest.mark.parametrize("in_place", [False, True])
def test_sums_products_and_relus_in_one_pass(isa, dtype, dims, in_place, monkeypatch):
    monkeypatch.setenv("HIPDNN_CPU_ISA", isa)
    random, graph = np.random.default_rng(0), hipdnn.Graph()
    shapes = dims, (1, dims[1]), (dims[0], 1), dims
    arrays = [random.standard_normal(shape).astype(dtype) for shape in shapes]
    arrays[0][1, -3:] = np.nan, np.inf, -np.inf
    x, row, column, other = tensors = [*map(graph.tensor_like, arrays)]

    def node(mode, *operands):
        return graph.pointwise(*operands, mode=mode).set_data_type(x.data_type)

    total = node(Mode.ADD, other, node(Mode.MUL, node(Mode.ADD, x, row), column))
    y = node(Mode.MUL, node(Mode.RELU_FWD, total), hipdnn.Tensor().set_value(0.5))
    y.set_output(True)
    expected = np.maximum(arrays[3] + (arrays[0] + arrays[1]) * arrays[2], 0) * dtype(0.5)

    given = dict(zip(tensors, arrays, strict=True)) | ({y: arrays[0]} if in_place else {})
    actual = graph.build(hipdnn.Handle("cpu"))(given)[y]
    np.testing.assert_array_equal(actual.astype("f4"), expected.astype("f4"))
