"""The shapes and graphs that the attention tests of AMD's hipDNN are built on."""

import hipdnn
import numpy as np
import pytest
from hipdnn import DataType, DiagonalAlignment, Tensor
from wire_reader import read_graph, tensors_by_uid

# Dims and strides.
QKV = [2, 4, 128, 64], [32768, 8192, 64, 1]
STAT = [2, 4, 128, 1], [512, 128, 1, 1]
SCORE = [2, 4, 128, 128], [65536, 16384, 128, 1]
LEN = [2, 1, 1, 1], [1, 1, 1, 1]
ONE4 = [1, 1, 1, 1], [1, 1, 1, 1]
ONE1 = [1], [1]

# The backward node's tensors, by their wire fields: name, uid, shape and type.
REQUIRED = {
    "q": ("Q", 90, QKV, "FLOAT"),
    "k": ("K", 91, QKV, "FLOAT"),
    "v": ("V", 92, QKV, "FLOAT"),
    "o": ("O", 93, QKV, "FLOAT"),
    "do": ("dO", 94, QKV, "FLOAT"),
    "stats": ("Stats", 95, STAT, "FLOAT"),
    "dq": ("dQ", 96, QKV, "FLOAT"),
    "dk": ("dK", 97, QKV, "FLOAT"),
    "dv": ("dV", 98, QKV, "FLOAT"),
}
OPTIONAL = {
    "scale": ("SCALE", 100, ONE1, "FLOAT"),
    "attn_mask": ("ATTN_MASK", 101, SCORE, "FLOAT"),
    "seq_len_q": ("SEQ_LEN_Q", 102, LEN, "INT32"),
    "seq_len_kv": ("SEQ_LEN_KV", 103, LEN, "INT32"),
    "seed": ("SEED", 104, ONE1, "INT32"),
    "offset": ("OFFSET", 105, ONE1, "INT32"),
    "dropout_mask": ("DROPOUT_MASK", 106, SCORE, "FLOAT"),
    "dropout_scale": ("DROPOUT_SCALE", 107, ONE1, "FLOAT"),
    "dropout_scale_inv": ("DROPOUT_SCALE_INV", 108, ONE1, "FLOAT"),
    "dbias": ("DBIAS", 109, SCORE, "FLOAT"),
}
FLAGS = ("alibi_mask", "padding_mask", "causal_mask", "causal_mask_bottom_right")
NULLABLE_SCALARS = ("dropout_probability", "attn_scale_value", "left_bound", "right_bound")
GRAPH_TYPES = ("compute_data_type", "intermediate_data_type", "io_data_type")


def accessor_suffix(field):
    return {"scale": "attn_scale", "attn_mask": "bias"}.get(field, field)


def get_tensor(attributes, field):
    return getattr(attributes, f"get_{accessor_suffix(field)}")()


def near(value):
    """Equal as float32, within 4 units in the last place."""
    return pytest.approx(value, abs=4 * float(np.spacing(np.float32(value))), rel=0)


def make_graph(name, data_type=DataType.FLOAT):
    return (
        hipdnn.Graph()
        .set_name(name)
        .set_compute_data_type(data_type)
        .set_intermediate_data_type(data_type)
        .set_io_data_type(data_type)
    )


def make_tensor(name, uid, shape, data_type="FLOAT"):
    tensor = Tensor().set_name(name).set_data_type(DataType[data_type])
    tensor.set_dim(shape[0]).set_stride(shape[1])
    return tensor if uid is None else tensor.set_uid(uid)


def by_value(field, value):
    name, uid, *_ = OPTIONAL[field]
    return Tensor().set_uid(uid).set_name(name).set_value(value)


def backward_graph(name, attributes, uids=True):
    graph = make_graph(name)
    rows = list(REQUIRED.values())
    inputs = [make_tensor(label, uid if uids else None, shape) for label, uid, shape, _ in rows[:6]]
    gradients = graph.sdpa_backward(*inputs, attributes)
    for gradient, (label, uid, *_) in zip(gradients, rows[6:], strict=True):
        gradient.set_output(True)
        if uids:
            gradient.set_uid(uid).set_name(label)
    return graph


def set_everything(attributes, left_bound, right_bound, mask_type):
    return (
        attributes.set_attn_scale(by_value("scale", np.float32(0.125)))
        .set_bias(make_tensor(*OPTIONAL["attn_mask"]))
        .set_seq_len_q(make_tensor(*OPTIONAL["seq_len_q"]))
        .set_seq_len_kv(make_tensor(*OPTIONAL["seq_len_kv"]))
        .set_dropout(0.1, by_value("seed", np.int32(42)), by_value("offset", np.int32(0)))
        .set_dropout_mask(make_tensor(*OPTIONAL["dropout_mask"][:3], mask_type))
        .set_dropout_scale(by_value("dropout_scale", np.float32(1 / (1 - 0.1))))
        .set_dropout_scale_inv(by_value("dropout_scale_inv", np.float32(1 - 0.1)))
        .set_dbias(make_tensor(*OPTIONAL["dbias"]).set_output(True))
        .set_alibi_mask(True)
        .set_padding_mask(True)
        .set_causal_mask(True)
        .set_causal_mask_bottom_right(True)
        .set_attn_scale(0.125)
        .set_diagonal_band_left_bound(left_bound)
        .set_diagonal_band_right_bound(right_bound)
        .set_diagonal_alignment(DiagonalAlignment.BOTTOM_RIGHT)
    )


def lower(graph):
    graph.validate()
    graph.build_operation_graph(hipdnn.Handle("cpu"))
    assert graph.descriptor.pointer
    return graph.descriptor


def read_wire(graph, kind):
    """The wire graph, its tensors by uid, and its only node, which must be of that kind."""
    wire = read_graph(lower(graph).to_binary())
    (node,) = wire["nodes"]
    assert node["attributes_type"] == kind
    return wire, tensors_by_uid(wire), node


def assert_wire_tensor(tensors, name, uid, shape, data_type="FLOAT"):
    tensor = tensors[uid]
    assert (tensor["name"], tensor["data_type"], tensor["virtual"]) == (name, data_type, False)
    assert (tensor["dims"], tensor["strides"]) == shape
