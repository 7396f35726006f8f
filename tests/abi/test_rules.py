"""The three levels of strictness: finalizing, validating and planning."""

import json

import c_abi
import pytest
from c_abi import Handle, graph_of, open_tensor, refused, sdpa, tensor, virtual_tensor

DIMS = [2, 4, 8, 16]


def attention(q=None, k=None, v=None, o=None, **more):
    given = enumerate([q, k, v, o])
    return graph_of(sdpa(*(found or tensor(uid, DIMS) for uid, found in given), **more))


def convolution(x=(1, 6, 8, 8), w=(4, 3, 3, 3), y=(1, 4, 8, 8), **lists):
    return graph_of(c_abi.convolution(tensor(0, x), tensor(1, w), tensor(2, y), **lists))


def extension(attributes=(), inputs=("q", "k", "v"), **more):
    data = {
        "attributes": dict(attributes),
        "inputs": inputs,
        "outputs": ["o"],
        "version": 1,
        **more,
    }
    *operands, o = (tensor(uid, DIMS) for uid in range(4))
    return graph_of(c_abi.custom_op("hipdnn.sdpa", operands, o, json.dumps(data)))


def with_attribute(descriptor, *setting):
    return descriptor.set(*setting).finalize()


def by_value(uid, dims):
    setting = "TENSOR_IS_RUNTIME_PASS_BY_VALUE_EXT", "BOOLEAN", True
    return with_attribute(open_tensor(uid, dims), *setting)


def ragged(uid, dims, offsets):
    setting = "TENSOR_RAGGED_OFFSET_DESC", "BACKEND_DESCRIPTOR", offsets
    return with_attribute(open_tensor(uid, dims), *setting)


def cycle():
    a, b = tensor(0, DIMS), tensor(1, DIMS)
    return graph_of(sdpa(a, a, a, b), sdpa(b, b, b, a))


def two_producers():
    a, b = tensor(0, DIMS), tensor(1, DIMS)
    return graph_of(sdpa(a, a, a, b), sdpa(a, a, a, b))


def broadcast_keys(length):
    keys = tensor(1, [2, 4, length, 16], strides=[0, 0, 0, 1])
    return attention(k=keys, v=keys)


def paged(**more):
    pool = tensor(1, [5, 4, 4, 16])
    table = tensor(5, [2, 1, 3, 1], "INT32")
    return attention(k=pool, v=pool, PAGE_TABLE_KDESC=table, PAGE_TABLE_VDESC=table, **more)


BREAKS_A_RULE = {
    "each must be positive": lambda: attention(q=tensor(0, [2, 4, -8, 16])),
    "limit of int64": lambda: attention(q=tensor(0, DIMS, strides=[2**62, 0, 0, 1])),
    "span more bytes": lambda: attention(q=tensor(0, DIMS, strides=[-(2**63), 0, 0, 1])),
    "by value, so it must have one element": lambda: attention(q=by_value(0, DIMS)),
    "cycle": cycle,
    "one producer": two_producers,
    "q is .* must have rank 4": lambda: attention(q=tensor(0, DIMS[1:])),
    "k has 3 heads, which must divide q's 4": lambda: attention(k=tensor(1, [2, 3, 8, 16])),
    "v has a batch of 1": lambda: attention(v=tensor(2, [1, 4, 8, 16])),
    "k has head dim 8": lambda: attention(k=tensor(1, [2, 4, 8, 8])),
    "v has length 9": lambda: attention(v=tensor(2, [2, 4, 9, 16])),
    r"o is .* must be \[2, 4, 8, 16\]": lambda: attention(o=tensor(3, [2, 4, 8, 8])),
    "bias .* does not broadcast": lambda: attention(ATTN_MASK_EXT=tensor(4, [8, 7])),
    "scale .* one element": lambda: attention(SCALEDESC=tensor(4, [2])),
    "the bias asks for 13 keys": lambda: paged(ATTN_MASK_EXT=tensor(4, [13])),
    "w has 4 channels": lambda: convolution(w=(4, 4, 3, 3)),
    "2 groups": lambda: convolution(w=(3, 3, 3, 3)),
    r"stride is \[1, 0\]": lambda: convolution(stride=(1, 0)),
    "dilation .* must have 2 entries": lambda: convolution(dilation=(1,)),
    "dilated w is longer": lambda: convolution(dilation=(2**62, 1)),
    r"y is .* must be \[1, 4, 4, 8\]": lambda: convolution(stride=(2, 1)),
    "2 roles for 3 tensors": lambda: extension(inputs=["q", "k"]),
    "listed only once": lambda: extension(inputs=["q", "k", "k"]),
    '"o", and must be an input': lambda: extension(inputs=["q", "k", "o"]),
    "v is not set": lambda: extension(inputs=["q", "k", "scale"]),
    "data.attributes.softcap": lambda: extension({"softcap": "high"}),
    "max_seqlen_q needs cu_seqlens_q": lambda: extension({"max_seqlen_q": 4}),
}

CANNOT_RUN = {
    "no output.*set_output": lambda: attention(o=virtual_tensor(3, DIMS)),
    "not overlap": lambda: attention(o=tensor(3, DIMS, strides=[512, 128, 15, 1])),
    r"strides \[0, ": lambda: attention(o=tensor(3, DIMS, strides=[0, 128, 16, 1])),
    r"strides \[-512": lambda: attention(o=tensor(3, DIMS, strides=[-512, 128, 16, 1])),
    "no node produces it": lambda: attention(q=virtual_tensor(0, DIMS)),
    "output, so it cannot be passed by value": lambda: attention(AMAX_O_EXT=by_value(4, [1])),
    "over the limit of 268435456": lambda: broadcast_keys(2**28 + 1),
    "must share a type": lambda: attention(k=tensor(1, DIMS, "HALF")),
    "o has type INT32": lambda: attention(o=tensor(3, DIMS, "INT32")),
    "stats is": lambda: attention(STATSDESC=tensor(4, [2, 4, 7, 1])),
    "bias .* does not broadcast": lambda: attention(ATTN_MASK_EXT=tensor(4, [3, 8, 8])),
    "dropout_mask cannot have type INT4": lambda: attention(
        DROPOUT_MASK_EXT=tensor(4, [8], "INT4")
    ),
    "seq_len_q .* must list 2 values": lambda: attention(SEQ_LEN_QDESC=tensor(4, [1], "INT32")),
    "seq_len_kv has type INT64": lambda: attention(SEQ_LEN_KVDESC=tensor(4, [2], "INT64")),
    "sink_token .* must list 4 values": lambda: attention(SINK_TOKEN_EXT=tensor(4, [1, 2, 1, 1])),
    "block_mask has type FLOAT": lambda: attention(BLOCK_MASK_DESC=tensor(4, [2, 4, 1, 1])),
    "rng_dump is": lambda: attention(RNG_DUMP_EXT=tensor(4, [1, 1, 8, 8])),
    "needs the lengths": paged,
    "ragged offsets of q": lambda: attention(q=ragged(0, DIMS, tensor(9, [2, 1, 1, 1], "INT32"))),
    "attn_mask cannot have ragged": lambda: attention(
        ATTN_MASK_EXT=ragged(4, [2, 4, 8, 8], tensor(9, [3, 1, 1, 1], "INT32"))
    ),
    "both set": lambda: extension({"causal_mask": True, "causal_mask_bottom_right": True}),
    "left_bound is -2": lambda: extension({"left_bound": -2}),
    "dropout_probability is 1": lambda: extension({"dropout_probability": 1}),
    "needs a seed": lambda: extension({"dropout_probability": 0.5}),
    "softcap is -1": lambda: extension({"softcap": -1}),
    "attn_scale_value is nan": lambda: extension({"attn_scale_value": "NaN"}),
    "padding_mask needs": lambda: extension({"padding_mask": True}),
    "no stats tensor": lambda: extension({"generate_stats": True}),
    "max_seq_len_kv is 7": lambda: extension({"max_seq_len_kv": 7}),
}

NO_ENGINE_RUNS = {
    '"acme.gelu"': lambda: graph_of(
        c_abi.custom_op("acme.gelu", tensor(0, [4]), tensor(1, [4]), b"")
    ),
    "mma_core_mode FP8_E4M3": lambda: extension({"mma_core_mode": "fp8_e4m3"}),
    "attn_mask is passed by value": lambda: attention(ATTN_MASK_EXT=by_value(4, [1])),
}


def assert_planning_refuses(graph, cause):
    with refused("BAD_PARAM", cause):
        c_abi.ranked_configs(Handle(), graph)
    assert not any(answer["supported"] for answer in graph.explain(Handle()))


@pytest.mark.parametrize("cause", BREAKS_A_RULE)
def test_broken_rule_finalizes_but_neither_validates_nor_plans(cause):
    graph = BREAKS_A_RULE[cause]()
    c_abi.finalized_on(Handle(), graph)
    with refused("BAD_PARAM", cause):
        graph.validate()
    assert_planning_refuses(BREAKS_A_RULE[cause](), cause)


@pytest.mark.parametrize("cause", CANNOT_RUN)
def test_graph_that_cannot_run_validates_but_does_not_plan(cause):
    graph = CANNOT_RUN[cause]()
    graph.validate()
    assert_planning_refuses(graph, cause)


@pytest.mark.parametrize("cause", NO_ENGINE_RUNS)
def test_unsupported_graph_has_no_engine_and_a_reason(cause):
    graph = NO_ENGINE_RUNS[cause]()
    graph.validate()
    assert c_abi.ranked_configs(Handle(), graph) == []
    assert cause in graph.explain(Handle())[-1]["reason"]


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        (lambda: extension(version=2), "data.version is 2"),
        (lambda: extension({"temperature": 2}), "data.attributes.temperature is unknown"),
        (lambda: extension({"left_bund": 2}), "left_bund is unknown .the nearest is left_bound"),
        (lambda: extension(atributes={}), "data.atributes is unknown .the nearest is attributes"),
    ],
)
def test_extension_from_a_later_version_is_never_run_as_something_else(graph, cause):
    with refused("NOT_SUPPORTED", cause):
        graph().validate()
    assert c_abi.ranked_configs(Handle(), graph()) == []


@pytest.mark.parametrize(
    "graph",
    [
        attention,
        extension,
        lambda: extension({"_why": "a note", "temperature": None}, _by="me"),
        lambda: broadcast_keys(2**28),
        lambda: paged(SEQ_LEN_KVDESC=tensor(4, [2, 1, 1, 1], "INT32")),
        lambda: attention(STATSDESC=tensor(4, [2, 4, 8])),
        lambda: extension(
            {"max_seq_len_kv": 256, "mma_core_mode": "half", "left_bound": 2**63 - 1}
        ),
    ],
)
def test_graphs_at_the_edge_of_those_rules_plan(graph):
    assert len(c_abi.ranked_configs(Handle(), graph())) == 1
