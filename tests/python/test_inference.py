"""The dims, strides and types that results get when the caller sets none."""

import hipdnn
import numpy as np
import pytest
from hipdnn import DataType, MoeGroupedMatmulMode, NormFwdPhase, PointwiseMode, ResampleMode, Tensor

from .nodes import CHANNELS, FEATURES, FILTERS, IMAGE, ROWS, VALID, indices, one_node, tensor

CHANNELS_LAST = tensor(*IMAGE, stride=[384, 1, 48, 6])
GAPS = tensor(*ROWS, stride=[100, 1, 20])
PACKED_ROWS, PER_CHANNEL = ([2, 3, 4], [12, 4, 1]), ([1, 6, 1, 1], [6, 1, 1, 1])
INFERENCE = {"forward_phase": NormFwdPhase.INFERENCE}
RUNNING = {"prev_running_mean": CHANNELS, "prev_running_variance": CHANNELS, "momentum": 0.1}


def layout(result):
    return result and (result.dim, result.stride)


# Each row: the call, what is changed, and the dims and strides of each result.
CASES = [
    ("conv_fprop", {}, [([2, 4, 6, 6], [144, 36, 6, 1])]),
    (
        "conv_fprop",
        {"x": CHANNELS_LAST, "stride": [2, 1], "dilation": [1, 2], "post_padding": [1, 3]},
        [([2, 4, 4, 7], [112, 1, 28, 4])],
    ),
    (
        "conv_fprop",
        {"x": tensor(2, 1, 8, 8, stride=[64, 1, 8, 1]), "w": (4, 1, 3, 3)},
        [([2, 4, 6, 6], [144, 1, 24, 4])],
    ),
    (
        "conv_dgrad",
        {"dy": tensor(*FEATURES, stride=[144, 1, 24, 4]), "dx": Tensor(dim=IMAGE)},
        [layout(CHANNELS_LAST)],
    ),
    (
        "conv_wgrad",
        {"x": CHANNELS_LAST, "dw": Tensor(dim=FILTERS)},
        [([4, 3, 3, 3], [27, 1, 9, 3])],
    ),
    ("matmul", {"a": tensor(6, 3, 4, stride=[12, 1, 3])}, [([6, 3, 5], [15, 5, 1])]),
    ("moe_grouped_matmul", {}, [([1, 7, 5], [35, 5, 1])]),
    (
        "moe_grouped_matmul",
        {"mode": MoeGroupedMatmulMode.GATHER, "token_index": indices(1, 9, 1)},
        [([1, 9, 5], [45, 5, 1])],
    ),
    ("moe_grouped_matmul_bwd", {}, [([2, 4, 5], [20, 1, 4])]),
    ("pointwise", {"a": (4,), "b": GAPS}, [layout(GAPS)]),
    ("pointwise", {"a": (2, 1, 4), "b": (3, 1)}, [PACKED_ROWS]),
    ("pointwise", {"a": tensor(*ROWS, stride=[0, 0, 1])}, [PACKED_ROWS]),
    ("pointwise", {"a": tensor(*ROWS, stride=[12, -4, 1])}, [PACKED_ROWS]),
    ("pointwise", {"a": tensor(*ROWS, stride=[3, 2, 1])}, [PACKED_ROWS]),
    ("reduction", {"x": GAPS, "y": Tensor(dim=[1, 3, 4])}, [([1, 3, 4], [12, 1, 3])]),
    ("batchnorm", {}, [layout(tensor(*IMAGE)), PER_CHANNEL, PER_CHANNEL, None, None]),
    ("batchnorm", RUNNING, [layout(tensor(*IMAGE)), *[PER_CHANNEL] * 4]),
    ("batchnorm_inference", {"x": CHANNELS_LAST}, [layout(CHANNELS_LAST)]),
    ("batchnorm_inference_variance_ext", {"x": CHANNELS_LAST}, [layout(CHANNELS_LAST)]),
    (
        "batchnorm_backward",
        {"x": CHANNELS_LAST},
        [layout(CHANNELS_LAST), *[([1, 6, 1, 1], [6, 1, 6, 6])] * 2],
    ),
    ("layernorm", {}, [PACKED_ROWS, *[([2, 3, 1], [3, 1, 1])] * 2]),
    (
        "layernorm",
        {"scale": (1, 3, 4), "bias": (1, 3, 4)},
        [PACKED_ROWS, *[([2, 1, 1], [1, 1, 1])] * 2],
    ),
    ("layernorm", {"x": GAPS, **INFERENCE}, [layout(GAPS), None, None]),
    ("layernorm_backward", {"x": GAPS}, [layout(GAPS), *[([1, 1, 4], [4, 4, 1])] * 2]),
    ("rmsnorm", {"x": GAPS}, [layout(GAPS), ([2, 3, 1], [3, 1, 3])]),
    ("rmsnorm", INFERENCE, [PACKED_ROWS, None]),
    ("rmsnorm_backward", {"dy": GAPS}, [layout(GAPS), ([1, 1, 4], [4, 4, 1]), None]),
    ("rmsnorm_backward", {"compute_dbias": True}, [PACKED_ROWS, *[([1, 1, 4], [4, 4, 1])] * 2]),
    (
        "resample",
        {"x": CHANNELS_LAST, "stride": [2, 3], "generate_index": True},
        [([2, 6, 3, 2], [36, 1, 12, 6])] * 2,
    ),
    (
        "resample",
        {"resample_mode": ResampleMode.AVGPOOL_EXCLUDE_PADDING, "generate_index": True},
        [([2, 6, 6, 6], [216, 36, 6, 1]), None],
    ),
    ("resample_bwd", {"stride": [2, 1], "pre_padding": [1, 0]}, [([2, 6, 12, 8], [576, 96, 8, 1])]),
    ("resample", {"dilation": [2, 3]}, [([2, 6, 4, 2], [48, 8, 2, 1]), None]),
    ("resample_bwd", {"dilation": [2, 3]}, [([2, 6, 10, 12], [720, 120, 12, 1])]),
    ("block_scale_quantize", {}, [layout(tensor(2, 64, 32, 32)), layout(tensor(2, 64, 32, 1))]),
    (
        "block_scale_quantize",
        {"axis": 1, "transpose": True},
        [([2, 64, 32, 32], [64, 1, 4096, 128]), ([2, 2, 32, 32], [2, 1, 128, 4])],
    ),
    ("block_scale_dequantize", {}, [([2, 65], [65, 1])]),
]


@pytest.mark.parametrize(("call", "changes", "expected"), CASES)
def test_dims_and_strides(call, changes, expected):
    graph, results = one_node(call, **changes)
    graph.validate()
    results = [results] if isinstance(results, Tensor) else results
    assert [layout(result) for result in results] == expected


@pytest.mark.parametrize("call", VALID)
def test_graph_lifts_back_as_it_was(call):
    graph, _ = one_node(call)
    lifted = hipdnn.Graph.from_json(graph.to_json())
    assert repr(lifted.nodes) == repr(graph.nodes)
    assert lifted.set_name("changed").to_binary() == graph.set_name("changed").to_binary()


def test_types_come_from_the_graph_except_an_index():
    graph, (y, index) = one_node("resample", generate_index=True)
    doubled = graph.pointwise(y, y, mode=PointwiseMode.ADD).set_output(True)
    graph.set_io_data_type(DataType.HALF).set_intermediate_data_type(DataType.DOUBLE).validate()
    assert [each.data_type.name for each in (y, index, doubled)] == ["DOUBLE", "INT32", "HALF"]


@pytest.mark.parametrize("value", [np.float64(1 + 2**-40), np.int32(2**24 + 1)])
def test_intermediates_hold_the_io_type_unless_their_type_is_set(value):
    def negated_twice(graph):
        array = np.array([value])
        x = graph.tensor_like(array)
        graph.set_io_data_type(x.data_type).set_compute_data_type(x.data_type)
        y = graph.pointwise(graph.pointwise(x, mode=PointwiseMode.NEG), mode=PointwiseMode.NEG)
        y.set_output(True)
        return graph.build(hipdnn.Handle("cpu"))({x: array})[y][0]

    assert negated_twice(hipdnn.Graph()) == value
    assert negated_twice(hipdnn.Graph(intermediate_data_type=DataType.FLOAT)) == np.float32(value)


def test_layernorm_stores_the_count_that_it_derives():
    graph, _ = one_node("layernorm", scale=(3, 4), bias=(3, 4))
    assert hipdnn.Graph.from_binary(graph.to_binary()).nodes[0].normalized_dim_count == 2


def test_number_for_epsilon_becomes_a_stored_scalar():
    epsilon = one_node("rmsnorm", epsilon=0.25)[0].nodes[0].epsilon
    assert (epsilon.value, epsilon.value.dtype, epsilon.dim) == (0.25, np.float32, [1])


def test_one_attribute_object_serves_many_nodes():
    graph, relu = hipdnn.Graph(), hipdnn.PointwiseAttributes().set_mode(PointwiseMode.RELU_FWD)
    first = graph.pointwise(tensor(3), relu)
    assert graph.pointwise(first, relu) is not first
    assert (relu.in_0, relu.out_0) == (None, None)


def test_numpy_integers_among_the_fields_give_plain_dims():
    """PyTorch allocates by no other kind."""
    graph = hipdnn.Graph(io_data_type=DataType.FLOAT)
    geometry = {"stride": np.array([2, 2]), "padding": [np.int32(1)] * 2, "dilation": [1, 1]}
    y = graph.conv_fprop(tensor(*IMAGE), tensor(*FILTERS), **geometry).set_output(True)
    graph.validate()
    assert {type(number) for number in y.dim + y.stride} == {int}
