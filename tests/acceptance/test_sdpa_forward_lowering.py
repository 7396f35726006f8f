"""The cases of IntegrationSdpaFwdDescriptorLowering, in AMD's hipDNN."""

from hipdnn import AttentionImplementation, DataType, DiagonalAlignment, SdpaAttributes

from .sdpa_fixtures import (
    GRAPH_TYPES,
    ONE4,
    QKV,
    SCORE,
    assert_wire_tensor,
    make_graph,
    make_tensor,
    near,
    read_wire,
)

UIDS = {
    "q": 1800,
    "k": 1801,
    "v": 1802,
    "o": 1803,
    "attn_mask": 1804,
    "seed": 1808,
    "offset": 1809,
    "dropout_mask": 1810,
    "descale_q": 1816,
    "descale_k": 1817,
    "descale_v": 1818,
    "descale_s": 1819,
    "scale_s": 1820,
    "scale_o": 1821,
    "stats": 1822,
    "amax_s": 1826,
    "amax_o": 1827,
}


def tensor(field, shape, data_type="FLOAT"):
    return make_tensor(field.upper(), UIDS[field], shape, data_type)


def lower_forward(name, attributes, data_type="FLOAT"):
    graph = make_graph(name, DataType[data_type])
    o, stats = graph.sdpa(*(tensor(field, QKV, data_type) for field in "qkv"), attributes)
    o.set_uid(UIDS["o"]).set_name("O").set_output(True)
    assert (stats is not None) == bool(attributes.generate_stats)
    if stats is not None:
        stats.set_uid(UIDS["stats"]).set_name("STATS").set_output(True)
    return read_wire(graph, "SdpaAttributes")


def assert_exactly_these_tensors(tensors, node, fields):
    assert set(tensors) == {UIDS[field] for field in fields}
    for field in fields:
        assert node["attributes"][f"{field}_tensor_uid"] == UIDS[field]


def test_SdpaFwdGraphRoundTrip():
    wire, tensors, node = lower_forward(
        "TestSdpaFwdGraph", SdpaAttributes().set_name("sdpa_fwd_op")
    )
    assert [wire[key] for key in GRAPH_TYPES] == ["FLOAT"] * 3
    assert_exactly_these_tensors(tensors, node, "qkvo")
    for field in "qkvo":
        assert_wire_tensor(tensors, field.upper(), UIDS[field], QKV)
    assert node["compute_data_type"] == "FLOAT"
    assert node["attributes"]["diagonal_alignment"] == "TOP_LEFT"
    assert node["attributes"]["implementation"] == "AUTO"


def test_AutoAssignedUidsPreservedInRoundTrip():
    graph = make_graph("AutoUidSdpaGraph")
    o, _ = graph.sdpa(*(make_tensor(name, None, QKV) for name in "QKV"), SdpaAttributes())
    o.set_output(True)
    _, tensors, node = read_wire(graph, "SdpaAttributes")
    assert len(tensors) == 4
    assert {node["attributes"][f"{field}_tensor_uid"] for field in "qkvo"} == set(tensors)


def test_SdpaFwdWithStatsRoundTrip():
    attributes = SdpaAttributes().set_name("sdpa_with_stats")
    attributes.generate_stats = True
    _, tensors, node = lower_forward("TestSdpaFwdWithStatsGraph", attributes)
    assert_exactly_these_tensors(tensors, node, [*"qkvo", "stats"])
    assert node["attributes"]["generate_stats"] is True
    assert tensors[1822]["dims"] == [2, 4, 128, 1]
    assert tensors[1822]["data_type"] == "FLOAT"


def test_SdpaFwdWithOptionalTensorsAndScalars():
    attributes = (
        SdpaAttributes()
        .set_name("sdpa_with_optionals")
        .set_bias(tensor("attn_mask", SCORE))
        .set_dropout(0.1, tensor("seed", ONE4), tensor("offset", ONE4))
        .set_dropout_mask(tensor("dropout_mask", SCORE))
        .set_generate_stats(True)
        .set_causal_mask(True)
        .set_attn_scale(0.125)
        .set_diagonal_band_left_bound(0)
        .set_diagonal_band_right_bound(128)
        .set_diagonal_alignment(DiagonalAlignment.BOTTOM_RIGHT)
        .set_implementation(AttentionImplementation.UNIFIED)
    )
    _, tensors, node = lower_forward("TestGraph", attributes)
    optional = ["stats", "attn_mask", "seed", "offset", "dropout_mask"]
    assert_exactly_these_tensors(tensors, node, [*"qkvo", *optional])
    stored = node["attributes"]
    assert stored["generate_stats"] is True
    assert stored["causal_mask"] is True
    assert stored["dropout_probability"] == near(0.1)
    assert stored["attn_scale_value"] == near(0.125)
    assert (stored["left_bound"], stored["right_bound"]) == (0, 128)
    assert (stored["diagonal_alignment"], stored["implementation"]) == ("BOTTOM_RIGHT", "UNIFIED")


def test_SdpaFwdWithFp8Tensors():
    attributes = (
        SdpaAttributes()
        .set_name("sdpa_fp8")
        .set_descale_q(tensor("descale_q", ONE4))
        .set_descale_k(tensor("descale_k", ONE4))
        .set_descale_v(tensor("descale_v", ONE4))
        .set_descale_s(tensor("descale_s", ONE4))
        .set_scale_s(tensor("scale_s", ONE4))
        .set_scale_o(tensor("scale_o", ONE4))
        .set_amax_s(tensor("amax_s", ONE4).set_output(True))
        .set_amax_o(tensor("amax_o", ONE4).set_output(True))
        .set_paged_attention_max_seq_len_kv(256)
        .set_mma_core_mode(DataType.HALF)
    )
    _, tensors, node = lower_forward("TestGraph", attributes, "HALF")
    fp8 = [field for field in UIDS if "scale" in field or "amax" in field]
    assert len(tensors) == 12
    assert_exactly_these_tensors(tensors, node, [*"qkvo", *fp8])
    stored = node["attributes"]
    assert (stored["max_seq_len_kv"], stored["mma_core_mode"]) == (256, "HALF")
    assert (stored["diagonal_alignment"], stored["implementation"]) == ("TOP_LEFT", "AUTO")
    for field in ("generate_stats", "dropout_probability", "attn_scale_value"):
        assert stored[field] is None
