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
