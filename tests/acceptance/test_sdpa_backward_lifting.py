"""The cases of IntegrationSdpaBwdLifting, in AMD's hipDNN."""

import pytest
from hipdnn import DataType, DiagonalAlignment, Graph, Handle, SdpaBackwardAttributes
from hipdnn.backend import Descriptor

from .sdpa_fixtures import (
    FLAGS,
    GRAPH_TYPES,
    NULLABLE_SCALARS,
    OPTIONAL,
    REQUIRED,
    backward_graph,
    get_tensor,
    lower,
    near,
    set_everything,
)

NAME = "LiftingSdpaBwdGraph"


@pytest.fixture
def graph():
    return backward_graph(NAME, SdpaBackwardAttributes().set_name("sdpa_bwd_op"))


def only_node(graph):
    (node,) = graph.nodes
    assert isinstance(node, SdpaBackwardAttributes)
    return node


def assert_tensors(graph, rows):
    tensors = graph.get_tensors_by_uid()
    assert len(tensors) == len(rows)
    for name, uid, shape, data_type in rows.values():
        tensor = tensors[uid]
        assert (tensor.get_uid(), tensor.get_name()) == (uid, name)
        assert (tensor.get_dim(), tensor.get_stride()) == shape
        assert tensor.get_data_type() is DataType[data_type]


def assert_is_the_base_graph(graph):
    assert [getattr(graph, f"get_{key}")() for key in GRAPH_TYPES] == [DataType.FLOAT] * 3
    assert graph.get_name() == NAME
    assert_tensors(graph, REQUIRED)
    assert only_node(graph).get_name() == "sdpa_bwd_op"


def test_SdpaBwdRoundTripViaCApi(graph):
    lifted = Graph()
    lifted.from_backend_descriptor(lower(graph))
    assert_is_the_base_graph(lifted)


def test_SdpaBwdTensorSharingPreserved(graph):
    lifted = Graph.from_backend_descriptor(lower(graph))
    tensors = lifted.get_tensors_by_uid()
    for field, (_, uid, *_) in REQUIRED.items():
        tensor = get_tensor(only_node(lifted), field)
        assert tensor.get_uid() == uid
        assert tensor is tensors[uid]


def test_SdpaBwdWithAllOptionalAttributesViaCApi(graph):
    set_everything(only_node(graph).attributes, -1, 1, "UINT8")
    lifted = Graph.from_backend_descriptor(lower(graph))
    mask = (*OPTIONAL["dropout_mask"][:3], "UINT8")
    assert_tensors(lifted, REQUIRED | OPTIONAL | {"dropout_mask": mask})
    node = only_node(lifted)
    assert [get_tensor(node, field).get_uid() for field in OPTIONAL] == list(range(100, 110))
    assert [getattr(node, flag) for flag in FLAGS] == [True] * 4
    assert [getattr(node, field) for field in NULLABLE_SCALARS] == [near(0.1), near(0.125), -1, 1]
    assert node.diagonal_alignment is DiagonalAlignment.BOTTOM_RIGHT


def test_AutoAssignedUidsPreservedInRoundTrip():
    graph = backward_graph("AutoUidSdpaBwdGraph", SdpaBackwardAttributes(), uids=False)
    lifted = Graph.from_backend_descriptor(lower(graph))
    tensors = lifted.get_tensors_by_uid()
    assert len(tensors) == 9
    assert {get_tensor(only_node(lifted), field).get_uid() for field in REQUIRED} == set(tensors)


def test_SdpaBwdLiftWithoutFinalization(graph):
    graph.validate()
    data = graph.to_binary()
    assert data
    assert_is_the_base_graph(Graph.from_backend_descriptor(Descriptor.from_binary(data)))


def test_SdpaBwdDeserializeViaBackendWithHandle(graph):
    graph.validate()
    data = graph.to_binary()
    assert data
    loaded = Graph()
    loaded.deserialize(Handle("cpu"), data)
    assert_is_the_base_graph(loaded)
    assert only_node(loaded).get_q().get_uid() == 90
    assert only_node(loaded).get_dv().get_uid() == 98


def test_JsonRoundTripWithHandle(graph):
    graph.validate()
    text = graph.to_json()
    assert text
    loaded = Graph()
    loaded.deserialize(Handle("cpu"), text)
    assert_is_the_base_graph(loaded)
