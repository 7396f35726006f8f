"""Tensors of sub-byte types, given and returned as packed bytes."""

import hipdnn
import ml_dtypes
import numpy as np
import pytest
from hipdnn import DataType, Graph, InvalidGraphError, PointwiseMode

# Each type's NumPy form, its bits, and values that it holds, the largest first.
TYPES = {
    DataType.FP4_E2M1: (ml_dtypes.float4_e2m1fn, 4, [6, -0.5, 1.5, 0, -4]),
    DataType.INT4: (ml_dtypes.int4, 4, [7, -1, 2, 0, -5]),
    DataType.FP6_E2M3: (ml_dtypes.float6_e2m3fn, 6, [7.5, -0.125, 1.25, 0, -3]),
    DataType.FP6_E3M2: (ml_dtypes.float6_e3m2fn, 6, [28, -0.0625, 1.25, 0, -12]),
}
SCALES = np.array([[1], [4], [0.5]], np.float32)


def example(data_type):
    """Three rows of five values, and their packed bytes."""
    dtype, bits, row = TYPES[data_type]
    values = np.array([np.roll(row, shift) for shift in range(3)], np.float32)
    codes = values.astype(dtype).view(np.uint8).reshape(-1, 1)
    stream = np.unpackbits(codes, axis=1, count=bits, bitorder="little")
    return values, np.packbits(stream, bitorder="little")


def dequantizer(data_type):
    graph = Graph(io_data_type=DataType.FLOAT)
    x, scale = graph.tensor(dim=[3, 5], data_type=data_type, name="x"), graph.tensor(dim=[3, 1])
    y = graph.block_scale_dequantize(x, scale.set_name("scale"), block_size=[5])
    graph.pointwise(y, mode=PointwiseMode.IDENTITY).set_output(True).set_name("y")
    return graph.build(hipdnn.Handle("cpu"))


@pytest.mark.parametrize("data_type", TYPES, ids=str)
def test_an_output_is_allocated_as_packed_bytes(data_type):
    values, packed = example(data_type)
    graph = Graph(io_data_type=DataType.FLOAT)
    y, scale = graph.block_scale_quantize(graph.tensor(dim=[3, 5], name="x"), block_size=5)
    y.set_output(True).set_data_type(data_type)
    scale.set_output(True)
    results = graph.build(hipdnn.Handle("cpu"))({"x": values * SCALES})
    np.testing.assert_array_equal(results[y], packed, strict=True)
    np.testing.assert_array_equal(results[scale], SCALES)


@pytest.mark.parametrize("data_type", TYPES, ids=str)
def test_an_input_is_packed_bytes_of_any_shape(data_type):
    values, packed = example(data_type)
    results = dequantizer(data_type)({"x": packed.reshape(2, -1), "scale": SCALES})
    np.testing.assert_array_equal(results["y"], values * SCALES)


@pytest.mark.parametrize(
    "array", [np.zeros((3, 5), np.uint8), np.zeros(8, np.int8), np.zeros((2, 4), np.uint8).T]
)
def test_other_arrays_are_refused(array):
    with pytest.raises(InvalidGraphError, match="FP4_E2M1, so it takes 8 packed bytes"):
        dequantizer(DataType.FP4_E2M1)({"x": array, "scale": SCALES})
