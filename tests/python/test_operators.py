"""Operators on tensors, numbers as operands, dtypes, and convolution's defaults."""

import copy
import gc
import pickle
import weakref

import hipdnn
import ml_dtypes
import numpy as np
import pytest
from hipdnn import DataType, Graph, InvalidGraphError
from hipdnn import PointwiseMode as Mode

CPU = hipdnn.Handle("cpu")


def evaluate(function, *arrays, **fields):
    graph = Graph(io_data_type=arrays[0].dtype, **fields)
    tensors = [graph.tensor_like(array) for array in arrays]
    y = function(*tensors).set_output(True)
    given = {x: array for x, array in zip(tensors, arrays, strict=True) if x.name}
    return graph.build(CPU)(given)[y]


EXPRESSIONS = [
    "x + y - 1",
    "2 - x * y / 0.1",
    "1 / x + 3 * -y",
    "np.float32(2) * abs(y - x) + np.sqrt(2).item()",
    "x**2 + y**7 + x**0.5 + x**-0.5 + x**-1 + y**1",
    "(x < y) & ~(1.5 <= x) | (y > 1.9)",
    "x @ y.T",
    "y[1:] @ x[0].T",
    "x.reshape(6, -1)[::-2, 1] * x.reshape([-1])[:3]",
    "(x + y).reshape((x * y).shape[::-1])",
]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("text", EXPRESSIONS)
def test_expression_is_that_of_numpy(text, dtype):
    rng, function = np.random.default_rng(0), eval(f"lambda x, y: {text}")
    x, y = rng.uniform(1, 2, [2, 3, 4]).astype(dtype), rng.uniform(1, 2, [3, 4]).astype(dtype)
    tolerance = 50 * np.finfo(dtype).eps
    np.testing.assert_allclose(evaluate(function, x, y), function(x, y), tolerance, strict=True)


def test_a_number_does_not_widen_the_arithmetic():
    graph = Graph(io_data_type=np.float16)
    x = graph.pointwise(np.float64(0.1), graph.tensor(dim=[2]) + 3, mode=Mode.MUL)
    assert [node.in_1.data_type for node in graph.nodes[:1]] == [DataType.FLOAT]
    assert graph.nodes[1].in_0.data_type is DataType.FLOAT
    assert x.shape == (2,)


def test_integers_are_exact():
    x = np.array([2**60], np.int64)
    found = evaluate(lambda x: x + (2**53 + 1), x, compute_data_type=np.int64)
    assert found.tolist() == [2**60 + 2**53 + 1]


def test_shape_leaves_types_and_strides_to_later():
    graph = Graph(io_data_type=np.float16)
    y = graph.tensor(dim=[2, 3]) * 2
    assert (y.shape, y.stride, y.data_type) == ((2, 3), [], DataType.NOT_SET)
    with pytest.raises(InvalidGraphError, match="has no dims"):
        _ = graph.tensor().shape


def test_operands_belong_to_one_graph():
    first, second, loose = Graph(), Graph(), Graph.tensor(dim=[2])
    with pytest.raises(InvalidGraphError, match="no graph"):
        loose + 1
    with pytest.raises(InvalidGraphError, match="different graphs"):
        first.tensor(dim=[2]) + second.tensor(dim=[2])
    assert (loose + second.tensor(dim=[2])).graph is loose.graph is second
    assert not first.nodes


@pytest.mark.parametrize(
    "clone",
    [
        copy.deepcopy,
        lambda x: pickle.loads(pickle.dumps(x)),
        lambda x: Graph.from_json(x.to_json()),
    ],
)
def test_the_tensors_of_a_copy_belong_to_it(clone):
    graph = Graph(io_data_type=np.float32)
    graph.tensor(dim=[2]) + 1
    twin = clone(graph)
    twin.nodes[0].out_0 * 2
    assert (len(graph.nodes), len(twin.nodes)) == (1, 2)


def test_a_tensor_does_not_keep_its_graph_alive():
    graph = Graph()
    y, alive = graph.tensor(dim=[2]) + 1, weakref.ref(graph)
    gc.disable()
    del graph
    is_freed = alive() is None
    gc.enable()
    assert is_freed
    assert y.graph is None


def test_what_a_tensor_refuses():
    graph = Graph()
    x = graph.tensor(dim=[2, 2])
    for attempt in (lambda: x + "1", lambda: x + np.ones(2), lambda: list(x), lambda: x[None]):
        with pytest.raises(TypeError):
            attempt()
    with pytest.raises(InvalidGraphError, match="exponent must be"):
        x**1.5
    assert not graph.nodes


def test_dtypes():
    torch = pytest.importorskip("torch", reason="needs PyTorch: make tools")
    for dtype, expected in [
        (np.dtype("float16"), DataType.HALF),
        (np.bool_, DataType.BOOLEAN),
        (ml_dtypes.bfloat16, DataType.BFLOAT16),
        (torch.float8_e4m3fn, DataType.FP8_E4M3),
        (torch.bool, DataType.BOOLEAN),
    ]:
        assert Graph.tensor(data_type=dtype).data_type is expected
        assert Graph.tensor().set_data_type(dtype).data_type is expected
    graph = Graph().set_io_data_type(torch.float64)
    y = graph.pointwise(graph.tensor(dim=[2]), mode=Mode.NEG, compute_data_type=np.float64)
    graph.validate()
    assert graph.nodes[0].compute_data_type is y.data_type is DataType.DOUBLE
    with pytest.raises(InvalidGraphError, match=r"not torch\.complex64"):
        graph.set_io_data_type(torch.complex64).validate()


def test_convolution_defaults():
    graph = Graph(io_data_type=np.float32)
    x, w = graph.tensor(dim=[1, 2, 9, 8]) * 2, graph.tensor(dim=[4, 2, 3, 3]) * 2
    assert graph.conv_fprop(x, w).shape == (1, 4, 7, 6)
    assert graph.conv_fprop(x, w, padding=1, stride=2).shape == (1, 4, 5, 4)
    assert graph.conv_fprop(x, w, pre_padding=[0, 2], dilation=2).shape == (1, 4, 5, 6)
    dy = graph.conv_fprop(x, w)
    graph.conv_dgrad(dy, w).set_dim(x.shape)
    graph.conv_wgrad(dy, x).set_dim(w.shape)
    graph.validate()
