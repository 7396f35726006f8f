"""Drafts: a C caller leaves dims, strides and types unset, and the library infers them."""

import json
from ctypes import byref, c_int64, c_size_t, create_string_buffer

import c_abi
import numpy as np
import pytest
from c_abi import Descriptor, Handle, refused


def draft():
    """relu(a @ b), with the nodes in the wrong order."""
    return {
        "io_data_type": "double",
        "intermediate_data_type": "double",
        "compute_data_type": "double",
        "tensors": [
            {"uid": 0, "dims": [3, 4], "strides": [4, 1]},
            {"uid": 1, "dims": [4, 5], "strides": [5, 1], "data_type": "double"},
            {"uid": 2, "virtual": True},
            {"uid": 3, "name": "y"},
        ],
        "nodes": [
            {
                "type": "PointwiseAttributes",
                "operation": "relu_fwd",
                "in_0_tensor_uid": 2,
                "out_0_tensor_uid": 3,
            },
            {"type": "MatmulAttributes", "a_tensor_uid": 0, "b_tensor_uid": 1, "c_tensor_uid": 2},
        ],
    }


def infer(document, capacity=None, size=None, text=None):
    graph = Descriptor()
    arguments = json.dumps(document).encode(), c_size_t(capacity or 0), size, text
    c_abi.call("hipdnnBackendCreateAndInferGraph_ext", graph.out, *arguments)
    return graph


def inferred(document):
    """The report, in a buffer of the size that the header promises is enough."""
    capacity = 512 * (len(document["nodes"]) + len(document["tensors"]) + 1)
    text = create_string_buffer(capacity)
    infer(document, capacity, byref(c_size_t()), text)
    return json.loads(text.value)


def test_a_draft_is_completed_and_runs():
    handle, rng = Handle(), np.random.default_rng(0)
    a, b, y = rng.standard_normal((3, 4)), rng.standard_normal((4, 5)), np.empty((3, 5))
    c_abi.run(handle, c_abi.best_plan(handle, infer(draft())), {0: a, 1: b, 3: y})
    np.testing.assert_allclose(y, np.maximum(a @ b, 0), atol=1e-14)


def test_the_report_has_the_order_and_what_was_unset():
    result = {"data_type": "double", "dims": [3, 5], "strides": [5, 1]}
    assert inferred(draft()) == {
        "nodes": [{"index": index, "compute_data_type": "double"} for index in (1, 0)],
        "tensors": [
            {"uid": 2, **result},
            {"uid": 3, **result},
            {"uid": 0, "data_type": "double", "dims": [3, 4], "strides": [4, 1]},
        ],
    }


def test_a_report_that_does_not_fit_gives_its_size():
    size = c_size_t()
    with refused("BAD_PARAM_SIZE_INSUFFICIENT"):
        infer(draft(), 8, byref(size), create_string_buffer(8))
    assert size.value == len(json.dumps(inferred(draft()), separators=(",", ":"))) + 1


@pytest.mark.parametrize(
    ("spoil", "status", "cause"),
    [
        (lambda d: d.pop("io_data_type"), "BAD_PARAM_NOT_FINALIZED", "uid 0 has no data type"),
        (lambda d: d.pop("compute_data_type"), "BAD_PARAM_NOT_FINALIZED", "no compute_data_type"),
        (lambda d: d["tensors"][0].pop("dims"), "BAD_PARAM_NOT_FINALIZED", "uid 0 has no dims"),
        (lambda d: d["nodes"][1].pop("b_tensor_uid"), "BAD_PARAM_NOT_FINALIZED", "b is not set"),
        (lambda d: d["tensors"][1].update(dims=[3, 5]), "BAD_PARAM", "must have 4 rows"),
        (lambda d: d["tensors"][1].update(dims=[4, 0]), "BAD_PARAM", "must be positive"),
        (lambda d: d["tensors"][3].update(strides=[1]), "BAD_PARAM", '"y": strides'),
        (lambda d: d["tensors"][3].update(dims=[2**62, 2**62]), "BAD_PARAM", "limit of int64"),
        (lambda d: d["tensors"][3].update(dim=[3, 5]), "BAD_PARAM", "nearest is dims"),
        (lambda d: d["tensors"][1].update(value_bytes="0g"), "BAD_PARAM", "hexadecimal"),
        (lambda d: d["tensors"][1].update(value_bytes="00" * 9), "BAD_PARAM", "of 9 bytes"),
        (lambda d: d["nodes"][1].update(a_tensor_uid=3), "BAD_PARAM", "cycle"),
    ],
)
def test_what_cannot_be_inferred_is_named(spoil, status, cause):
    document = draft()
    spoil(document)
    with refused(status, cause):
        infer(document)


def test_sorting_needs_only_the_uids():
    document, order = draft(), (c_int64 * 2)()
    document["tensors"] = [{"uid": uid} for uid in range(4)]
    text = json.dumps(document).encode()
    c_abi.call("hipdnnBackendSortDraft_ext", text, c_size_t(2), order)
    assert list(order) == [1, 0]
    with refused("BAD_PARAM", "count is 1"):
        c_abi.call("hipdnnBackendSortDraft_ext", text, c_size_t(1), order)


def test_an_extension_field_is_stored_as_a_custom_op_and_comes_back_in_place():
    lists = {"window": [2], "stride": [1], "pre_padding": [0], "post_padding": [0], "dilation": [3]}
    node = {
        "type": "ResampleFwdAttributes",
        "name": "pool",
        "compute_data_type": "float",
        "x_tensor_uid": 0,
        "y_tensor_uid": 1,
        "resample_mode": "maxpool",
        "padding_mode": "neg_inf_pad",
        **lists,
    }
    tensors = [{"uid": 0, "dims": [1, 1, 9], "strides": [9, 9, 1]}, {"uid": 1}]
    graph = infer({"io_data_type": "half", "tensors": tensors, "nodes": [node]})
    stored = json.loads(graph.json())
    assert stored["nodes"][0]["custom_op_id"] == "hipdnn.resample_fwd"
    assert stored["tensors"][1]["dims"] == [1, 1, 6]
    again = json.loads(c_abi.read_sized("hipdnnBackendGetDraft_ext", graph)[:-1])
    assert again["nodes"] == [node]
    assert infer(again).binary() == graph.binary()


def test_a_paged_node_names_a_result_that_has_no_dims():
    """The number of keys may come from rng_dump, which is a result and so may be unset."""
    shapes = {"q": [1, 1, 4, 8], "k": [2, 1, 4, 8], "v": [2, 1, 4, 8]}
    shapes |= {"page_table_k": [1, 1, 2, 1], "page_table_v": [1, 1, 2, 1]}
    tensors = [
        {"name": name, "dims": dims, "strides": [1] * 4, "data_type": "int32"}
        for name, dims in shapes.items()
    ]
    tensors += [{"name": "o"}, {"name": "rng_dump"}]
    node = {"type": "SdpaAttributes", "compute_data_type": "float"}
    for uid, tensor in enumerate(tensors):
        tensor["uid"] = node[f"{tensor['name']}_tensor_uid"] = uid
    with refused("BAD_PARAM_NOT_FINALIZED", '"rng_dump" has no dims'):
        infer({"io_data_type": "half", "tensors": tensors, "nodes": [node]})
