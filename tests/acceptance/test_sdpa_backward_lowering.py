"""The cases of IntegrationSdpaBwdDescriptorLowering, in AMD's hipDNN."""

from hipdnn import SdpaBackwardAttributes

from .sdpa_fixtures import (
    FLAGS,
    GRAPH_TYPES,
    NULLABLE_SCALARS,
    OPTIONAL,
    REQUIRED,
    assert_wire_tensor,
    backward_graph,
    near,
    read_wire,
    set_everything,
)

KIND = "SdpaBackwardAttributes"


def assert_exactly_these_tensors(tensors, node, rows):
    assert len(tensors) == len(rows)
    for field, row in rows.items():
        assert_wire_tensor(tensors, *row)
        assert node["attributes"][f"{field}_tensor_uid"] == row[1]


def test_SdpaBwdGraphRoundTrip():
    graph = backward_graph("TestSdpaBwdGraph", SdpaBackwardAttributes().set_name("sdpa_bwd_op"))
    wire, tensors, node = read_wire(graph, KIND)
    assert [wire[key] for key in GRAPH_TYPES] == ["FLOAT"] * 3
    assert_exactly_these_tensors(tensors, node, REQUIRED)
    assert (node["name"], node["compute_data_type"]) == ("sdpa_bwd_op", "FLOAT")
    stored = node["attributes"]
    assert [stored[f"{field}_tensor_uid"] for field in OPTIONAL] == [None] * 10
    assert stored["diagonal_alignment"] == "TOP_LEFT"
    assert [stored[flag] for flag in FLAGS] == [False] * 4
    assert [stored[field] for field in NULLABLE_SCALARS] == [None] * 4


def test_SdpaBwdWithAllOptionalTensorsAndScalars():
    attributes = SdpaBackwardAttributes().set_name("sdpa_bwd_all_optionals")
    graph = backward_graph("TestSdpaBwdAllOptionals", set_everything(attributes, 0, 128, "FLOAT"))
    _, tensors, node = read_wire(graph, KIND)
    assert set(tensors) == {*range(90, 99), *range(100, 110)}
    assert_exactly_these_tensors(tensors, node, REQUIRED | OPTIONAL)
    assert (node["name"], node["compute_data_type"]) == ("sdpa_bwd_all_optionals", "FLOAT")
    stored = node["attributes"]
    assert [stored[flag] for flag in FLAGS] == [True] * 4
    assert [stored[field] for field in NULLABLE_SCALARS] == [near(0.1), near(0.125), 0, 128]
    assert stored["diagonal_alignment"] == "BOTTOM_RIGHT"


def test_AutoAssignedUidsPreservedInRoundTrip():
    graph = backward_graph("AutoUidSdpaBwdGraph", SdpaBackwardAttributes(), uids=False)
    _, tensors, node = read_wire(graph, KIND)
    assert len(tensors) == 9
    assert {node["attributes"][f"{field}_tensor_uid"] for field in REQUIRED} == set(tensors)
