"""Tensors, inference, validation, saving and loading."""

import copy
import json
import pickle

import hipdnn
import ml_dtypes
import numpy as np
import pytest
from hipdnn import DataType, ErrorCode, Graph, InvalidGraphError, Tensor
from wire_reader import read_graph, tensors_by_uid

from .support import DIM, attention_graph


def tensor(*dim, data_type=DataType.FLOAT, **fields):
    return Graph.tensor(dim=dim, data_type=data_type, **fields)


@pytest.mark.parametrize(
    ("value", "preset", "expected"),
    [
        (True, DataType.NOT_SET, DataType.BOOLEAN),
        (3, DataType.NOT_SET, DataType.INT64),
        (0.5, DataType.NOT_SET, DataType.FLOAT),
        (3, DataType.HALF, DataType.HALF),
        (np.float64(0.1), DataType.HALF, DataType.DOUBLE),
        (ml_dtypes.bfloat16(1.5), DataType.NOT_SET, DataType.BFLOAT16),
        (np.int8(-3), DataType.NOT_SET, DataType.INT8),
    ],
)
def test_a_scalar_gets_its_type_and_survives_both_formats(value, preset, expected):
    scalar = Tensor(data_type=preset, dim=[4, 4]).set_value(value)
    assert (scalar.data_type, scalar.dim, scalar.stride) == (expected, [1], [1])
    graph = attention_graph(attn_scale=scalar)
    for saved in (graph.to_binary(), graph.to_json()):
        loaded = Graph.deserialize(saved).nodes[0].get_attn_scale()
        assert (loaded.data_type, loaded.get_value()) == (expected, value)


@pytest.mark.parametrize(
    ("value", "data_type"),
    [(2**31, DataType.INT32), (0.5, DataType.INT64), (1e9, DataType.HALF), (2, DataType.BOOLEAN)],
)
def test_a_scalar_that_does_not_fit_is_refused(value, data_type):
    with pytest.raises(InvalidGraphError, match=f"does not fit {data_type.name}"):
        Tensor(data_type=data_type).set_value(value)


def test_tensor_like_copies_all_but_the_uid_and_name():
    source = tensor(2, 3, stride=(1, 2), uid=7, name="source")
    like = Graph.tensor_like(source, "like")
    assert (like.dim, like.stride, like.name, like.has_uid()) == ([2, 3], [1, 2], "like", False)
    assert like.dim is not source.dim
    assert Graph.tensor_like(np.zeros((2, 3), np.float16).T).stride == [1, 3]


@pytest.mark.parametrize(
    ("io", "stats_type"), [(DataType.HALF, DataType.FLOAT), (DataType.DOUBLE, DataType.DOUBLE)]
)
def test_validate_infers_types_and_shapes_but_no_uids(io, stats_type):
    graph = Graph(io_data_type=io)
    q, k = (graph.tensor(dim=DIM, stride=(120, 8, 24, 1)) for _ in range(2))
    o, stats = graph.sdpa(q, k, graph.tensor(dim=(2, 3, 5, 4)), generate_stats=True)
    o.set_output(True)
    stats.set_output(True)
    graph.validate()
    assert (o.data_type, o.dim, o.stride) == (io, [2, 3, 5, 4], [60, 20, 4, 1])
    assert (stats.data_type, stats.dim) == (stats_type, [2, 3, 5, 1])
    assert (graph.nodes[0].name, q.name, stats.name) == (
        "SdpaFwd_0",
        "SdpaFwd_0::Q",
        "SdpaFwd_0::STATS",
    )
    assert graph.get_tensors_by_uid() == {}


def test_saving_assigns_the_smallest_free_uids():
    graph = attention_graph()
    graph.nodes[0].k.set_uid(0)
    graph.nodes[0].v.set_uid(2)
    wire = tensors_by_uid(read_graph(graph.to_binary()))
    names = {uid: tensor.name for uid, tensor in graph.get_tensors_by_uid().items()}
    assert names == {uid: each["name"] for uid, each in wire.items()} == dict(enumerate("kqvo"))


@pytest.mark.parametrize(
    ("x_stride", "y_stride"), [((243, 81, 9, 1), [60, 15, 3, 1]), ((243, 1, 27, 3), [60, 1, 12, 4])]
)
def test_a_convolution_keeps_the_layout_of_its_input(x_stride, y_stride):
    graph = Graph(io_data_type=DataType.FLOAT)
    x, w = tensor(2, 3, 9, 9, stride=x_stride), tensor(4, 3, 3, 3)
    y = graph.conv_fprop(x, w, padding=[1, 0], stride=[2, 2], dilation=[1, 2]).set_output(True)
    graph.validate()
    assert (y.dim, y.stride) == ([2, 4, 5, 3], y_stride)
    loaded = Graph.from_json(graph.to_json()).nodes[0]
    assert (loaded.post_padding, loaded.dilation) == ([1, 0], [1, 2])
    assert loaded.conv_mode is hipdnn.ConvolutionMode.CROSS_CORRELATION


def test_one_attribute_object_serves_many_nodes_which_are_sorted():
    graph = Graph(io_data_type=DataType.FLOAT)
    attributes = hipdnn.SdpaAttributes().set_causal_mask(True)
    x, middle = tensor(*DIM), Tensor(is_virtual=True)
    o, _ = graph.sdpa(middle, x, x, attributes, name="second")
    graph.sdpa(x, x, x, attributes, name="first", o=middle, causal_mask=False)
    o.set_output(True)
    graph.validate()
    assert [(node.name, node.causal_mask) for node in graph.nodes] == [
        ("first", False),
        ("second", True),
    ]
    assert (attributes.name, attributes.q) == ("", None)


def test_node_that_writes_ragged_offsets_runs_before_the_attention_listed_first():
    graph = Graph(io_data_type=DataType.FLOAT)
    offsets = Tensor(name="offsets", data_type=DataType.INT32)
    q, k, v = (tensor(2, 1, 2, 1, stride=[2, 1, 1, 1], name=name) for name in "qkv")
    o, _ = graph.sdpa(q, k.set_ragged_offset(offsets), v.set_ragged_offset(offsets))
    o.set_output(True).set_name("o")
    negated = tensor(3, 1, 1, 1, data_type=DataType.INT32, name="negated")
    graph.pointwise(negated, mode=hipdnn.PointwiseMode.NEG, out_0=offsets)
    plan = graph.build(hipdnn.Handle("cpu"))
    assert [node.schema.call for node in graph.nodes] == ["pointwise", "sdpa"]
    zeros, values = np.zeros((2, 1, 2, 1), np.float32), np.float32([1, 2, 4, 8])
    arrays = {"q": zeros, "k": zeros, "v": values.reshape(zeros.shape)}
    results = plan({**arrays, "negated": -np.int32([0, 1, 3]).reshape(3, 1, 1, 1)})
    assert results["o"].ravel().tolist() == [1, 1, 3, 3]


def test_sorting_needs_no_shapes_and_uids_follow_the_sorted_order():
    def unsorted():
        graph, middle = Graph(io_data_type=DataType.FLOAT), Tensor(is_virtual=True)
        graph.pointwise(middle, mode=hipdnn.PointwiseMode.EXP, name="second").set_output(True)
        graph.pointwise(Tensor(), mode=hipdnn.PointwiseMode.NEG, name="first", out_0=middle)
        return graph

    direct, presorted = unsorted(), unsorted()
    presorted.topologically_sort_graph()
    assert [node.name for node in presorted.nodes] == ["first", "second"]
    for first in (direct.nodes[1], presorted.nodes[0]):
        first.in_0.set_dim([4]).set_stride([1])
    assert direct.to_binary() == presorted.to_binary()


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan, 1e300, 0.1, -0.0])
def test_a_float_field_is_rounded_to_float32(value):
    graph = Graph(io_data_type=DataType.FLOAT)
    graph.pointwise(tensor(4), mode=hipdnn.PointwiseMode.RELU_FWD, relu_upper_clip=value)
    with np.errstate(over="ignore"):
        expected = float(np.float32(value))
    assert repr(Graph.from_json(graph.to_json()).nodes[0].relu_upper_clip) == repr(expected)


@pytest.mark.parametrize(
    ("spoil", "message", "code"),
    [
        (lambda node: node.set_k(None), "k is not set", ErrorCode.ATTRIBUTE_NOT_SET),
        (lambda node: node.q.set_dim([]), '"q" has no dims', ErrorCode.ATTRIBUTE_NOT_SET),
        (lambda node: node.q.set_stride([1]), '"q": strides', ErrorCode.INVALID_VALUE),
        (lambda node: node.q.set_dim([2, 0, 5, 8]), "positive", ErrorCode.INVALID_VALUE),
        (lambda node: node.q.set_uid(2**63), "64 bits", ErrorCode.INVALID_VALUE),
        (lambda node: node.q.set_dim([1] * 9), '"q".dims: rank 9', ErrorCode.INVALID_VALUE),
        (
            lambda node: node.set_sliding_window_length(2**63),
            '"SdpaFwd_0".left_bound .* 64 bits',
            ErrorCode.INVALID_VALUE,
        ),
        (lambda node: node.k.set_dim([2, 2, 5, 8]), "heads", ErrorCode.INVALID_VALUE),
        (lambda node: node.set_q(node.o), "cycle", ErrorCode.INVALID_VALUE),
        (lambda node: node.set_stats(node.o), "written twice", ErrorCode.INVALID_VALUE),
        (lambda node: node.set_bias(0.5), "attn_mask must be a Tensor", ErrorCode.INVALID_VALUE),
        (lambda node: node.set_causal_mask("no"), "True or False", ErrorCode.INVALID_VALUE),
        (lambda node: node.set_diagonal_alignment(1), "Alignment", ErrorCode.INVALID_VALUE),
        (lambda node: node.set_sliding_window_length(1.5), "integer", ErrorCode.INVALID_VALUE),
        (lambda node: node.set_score_mod(abs), "score modifier", ErrorCode.INVALID_VALUE),
        (
            lambda node: (node.q.set_uid(4), node.v.set_uid(4)),
            '"q" and tensor "v" both have uid 4',
            ErrorCode.INVALID_VALUE,
        ),
    ],
)
def test_validate_names_what_is_wrong(spoil, message, code):
    graph = attention_graph()
    spoil(graph.nodes[0])
    with pytest.raises(InvalidGraphError, match=message) as raised:
        graph.validate()
    assert raised.value.code is code
    assert pickle.loads(pickle.dumps(raised.value)).code is code


def test_a_type_is_never_taken_from_an_input():
    with pytest.raises(InvalidGraphError, match="io_data_type"):
        attention_graph().set_io_data_type(DataType.NOT_SET).validate()


def test_a_type_must_be_a_data_type():
    with pytest.raises(InvalidGraphError, match=r"io_data_type must be a hipdnn\.DataType"):
        attention_graph().set_io_data_type(np.complex64).validate()
    with pytest.raises(InvalidGraphError, match=r'"SdpaFwd_0": compute_data_type must be'):
        attention_graph(compute_data_type="float").validate()


def test_misused_operation_calls_add_no_node():
    graph, x = Graph(), tensor(*DIM)
    with pytest.raises(TypeError, match="casual_mask"):
        graph.sdpa(x, x, x, casual_mask=True)
    with pytest.raises(TypeError, match="k must be a Tensor"):
        graph.sdpa(x, np.zeros(DIM), x)
    with pytest.raises(TypeError, match="expected SdpaAttributes"):
        graph.sdpa(x, x, x, hipdnn.SdpaBackwardAttributes())
    assert graph.nodes == []
    graph.validate()


@pytest.mark.parametrize(
    ("save", "load"),
    [
        ("to_binary", "from_binary"),
        ("to_json", "from_json"),
        ("to_binary", "deserialize"),
        ("to_json", "deserialize"),
    ],
)
def test_loading_works_on_the_class_and_in_place(save, load):
    saved = getattr(attention_graph(causal_mask=True), save)()
    assert getattr(getattr(Graph, load)(saved), save)() == saved
    in_place = Graph(name="replaced")
    assert getattr(in_place, load)(hipdnn.Handle("cpu"), saved) is in_place
    assert (in_place.name, in_place.nodes[0].causal_mask) == ("attention", True)
    in_place.create_execution_plans()


def test_deserialize_tells_json_bytes_from_binary():
    text = attention_graph().to_json()
    assert Graph.deserialize(None, b"\xef\xbb\xbf\r\n" + text.encode()).to_json() == text
    with pytest.raises(InvalidGraphError, match="UTF-16"):
        Graph.deserialize(text.encode("utf-16"))
    with pytest.raises(InvalidGraphError, match="not valid JSON"):
        Graph.deserialize(b"some other text")


@pytest.mark.parametrize("save", ["to_binary", "to_json"])
def test_a_failed_load_changes_nothing(save):
    graph = attention_graph()
    saved = getattr(graph, save)()
    for broken in (saved[: len(saved) // 2], saved[:0]):
        with pytest.raises(InvalidGraphError):
            graph.deserialize(broken)
    with pytest.raises(InvalidGraphError, match="no operations"):  # It loads, but is not finalized.
        graph.deserialize(hipdnn.Handle("cpu"), getattr(Graph(), save)())
    assert getattr(graph, save)() == saved


def test_a_loaded_graph_keeps_what_only_files_hold_until_it_changes():
    document = json.loads(attention_graph().to_json())
    document["id"] = "0123abcd-0000-4000-8000-00000000cdef"
    document["nodes"][0]["compute_data_type"] = "unset"
    graph = Graph.from_json(json.dumps(document))
    graph.validate()
    graph.build(hipdnn.Handle("cpu"))
    assert json.loads(graph.to_json()) == document
    assert json.loads(copy.deepcopy(graph).to_json()) == document
    graph.nodes[0].q.stride[0] = 0
    changed = json.loads(graph.to_json())
    assert "id" not in changed
    assert changed["tensors"][0]["strides"][0] == 0


def test_every_tensor_field_is_saved():
    graph = attention_graph(attn_scale=Tensor(data_type=DataType.FLOAT).set_as_runtime_parameter())
    offsets = tensor(3, 1, 1, 1, data_type=DataType.INT64, name="offsets")
    graph.nodes[0].q.set_ragged_offset(offsets).set_alignment(64)
    graph.nodes[0].k.set_ragged_offset(offsets)
    loaded = Graph.from_binary(graph.set_preferred_engine_id_ext(-5).to_binary())
    node = loaded.nodes[0]
    assert (node.q.alignment, node.q.ragged_offset.name) == (64, "offsets")
    assert node.q.ragged_offset is node.k.ragged_offset
    assert (node.scale.get_is_pass_by_value(), node.scale.value) == (True, None)
    assert loaded.preferred_engine_id == -5


def test_an_extension_field_is_stored_as_a_custom_op_and_lifts_back():
    alignment = hipdnn.DiagonalAlignment.BOTTOM_RIGHT
    graph = attention_graph(softcap=30.1, left_bound=0, diagonal_alignment=alignment)
    (node,) = read_graph(graph.to_binary())["nodes"]
    assert node["attributes"]["custom_op_id"] == "hipdnn.sdpa"
    assert bytes(node["attributes"]["data"]) == (
        b'{"attributes":{"diagonal_alignment":"BOTTOM_RIGHT","left_bound":0,"softcap":30.1},'
        b'"inputs":["q","k","v"],"outputs":["o"],"version":1}'
    )
    (lifted,) = Graph.from_json(graph.to_json()).nodes
    assert repr(lifted) == repr(graph.nodes[0])


def custom_graph(custom_op_id, data):
    graph = Graph(io_data_type=DataType.FLOAT)
    inputs = [tensor(*DIM) for _ in range(3)]
    (result,) = graph.custom_op(inputs, 1, custom_op_id=custom_op_id, data=data)
    result.set_dim(DIM).set_stride(inputs[0].stride).set_output(True)
    return graph


def test_another_custom_op_keeps_its_bytes():
    (node,) = Graph.from_binary(custom_graph("a.b", b"\0\xff").to_binary()).nodes
    assert (node.custom_op_id, node.data, len(node.inputs)) == ("a.b", b"\0\xff", 3)


@pytest.mark.parametrize(
    "change",
    [
        {"inputs": ["q", "k"]},
        {"inputs": ["q", "k", "k"]},
        {"outputs": ["name"]},
        {"attributes": {"softcap": "big"}},
        {"attributes": {"diagonal_alignment": "LEFT"}},
        {"attributes": []},
        {"version": 2},
    ],
)
def test_a_malformed_attention_custom_op_is_refused(change):
    document = {"attributes": {}, "inputs": [*"qkv"], "outputs": ["o"], "version": 1}
    saved = custom_graph("hipdnn.sdpa", json.dumps(document | change).encode()).to_binary()
    with pytest.raises(hipdnn.HipdnnError, match='sdpa "CustomOp_0"'):
        Graph.from_binary(saved)


def test_published_graphs_lift_and_lower_to_the_same_contents(published_graphs):
    paths = [*published_graphs.glob("sdpa_*.json"), *published_graphs.glob("conv_fwd*.json")]
    assert paths
    for path in paths:
        graph = Graph.deserialize(path.read_bytes())
        before = json.loads(graph.to_json())
        after = json.loads(graph.set_name("changed, so lowered afresh").to_json())
        assert after["tensors"] == before["tensors"], path.name
        for node in before["nodes"]:
            if node["compute_data_type"] == "unset":
                node["compute_data_type"] = before["compute_data_type"]
        assert after["nodes"] == before["nodes"], path.name
