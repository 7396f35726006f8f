"""Each rule of each operation but attention, at the level of strictness that it belongs to."""

import re

import hipdnn
import pytest
from hipdnn import (
    DataType,
    ErrorCode,
    Handle,
    InvalidGraphError,
    MoeGroupedMatmulMode,
    PointwiseMode,
    ResampleMode,
    UnsupportedGraphError,
)
from hipdnn.ops import OPERATIONS
from hipdnn.ops.fields import Role

from .nodes import CHANNELS, IMAGE, STATISTIC, VALID, indices, one_node, tensor

GATHER = {"mode": MoeGroupedMatmulMode.GATHER, "token_index": indices(1, 9, 1)}
SCATTER = {
    "mode": MoeGroupedMatmulMode.SCATTER,
    "token_index": indices(1, 7, 1),
    "token_ks": indices(1, 7, 1),
    "top_k": 2,
}
RUNNING = {"prev_running_mean": CHANNELS, "prev_running_variance": CHANNELS, "momentum": 0.1}
MOE, HUGE = "moe_grouped_matmul", 2**31
MAX_POOLING = {"resample_mode": ResampleMode.MAXPOOL}
GEN_INDEX = {"mode": PointwiseMode.GEN_INDEX, "b": None}

# Each row: the call, what is changed, and the message.
NOT_STORED = [
    ("block_scale_quantize", {"block_size": 0}, "block_size is 0, and must be positive"),
    (
        MOE,
        {"first_token_offset": (4, 1, 1)},
        "first_token_offset has type FLOAT, and must be INT32",
    ),
    (MOE, GATHER | {"token_index": (1, 9, 1)}, "token_index has type FLOAT"),
    (MOE, SCATTER | {"token_ks": (1, 7, 1)}, "token_ks has type FLOAT"),
    (MOE, {"token_index": indices(1, 7, 1)}, "token_index is set, but mode NONE takes none"),
    (MOE, GATHER | {"token_index": None}, "token_index is not set, but mode GATHER needs it"),
    (MOE, GATHER | {"token_ks": indices(1, 9, 1)}, "token_ks is set, but mode GATHER takes none"),
    (MOE, SCATTER | {"token_ks": None}, "token_ks is not set, but mode SCATTER needs it"),
    (MOE, {"top_k": 1}, "top_k is 1, and must be 0 in mode NONE"),
    (MOE, SCATTER | {"top_k": 0}, "top_k is 0, and must be from 1 to weight's 2 experts"),
    (MOE, SCATTER | {"top_k": 3}, "top_k is 3, and must be from 1"),
    (f"{MOE}_bwd", {"first_token_offset": (2, 1, 1)}, "first_token_offset has type FLOAT"),
]

NOT_VALID = [
    ("conv_fprop", {"x": (2, 6), "w": (4, 3)}, "x is [2, 6], and must have rank 3 or more"),
    ("conv_fprop", {"w": (4, 3, 3)}, "w is [4, 3, 3], and must have rank 4, as x has"),
    ("conv_fprop", {"w": (4, 4, 3, 3)}, "w has 4 channels, which must divide x's 6"),
    ("conv_fprop", {"w": (3, 3, 3, 3)}, "there are 2 groups, which must divide w's 3 filters"),
    (
        "conv_fprop",
        {"stride": [1, 0]},
        "stride is [1, 0], and must have 2 entries, each at least 1",
    ),
    ("conv_fprop", {"dilation": [1]}, "dilation is [1], and must have 2 entries"),
    ("conv_fprop", {"pre_padding": [-1, 0]}, "pre_padding is [-1, 0], and must have 2 entries"),
    ("conv_fprop", {"post_padding": [0] * 3}, "post_padding is [0, 0, 0], and must have 2"),
    (
        "conv_fprop",
        {"dilation": [1, 4]},
        "the dilated w is longer than the padded x on spatial axis 1",
    ),
    ("conv_fprop", {"padding": [2**62, 0], "y": (1, 1, 1, 1)}, "the padded x is longer than the"),
    ("conv_fprop", {"y": (2, 4, 6, 7)}, "y is [2, 4, 6, 7], and must be [2, 4, 6, 6]"),
    ("conv_dgrad", {"dx": (2, 6, 9, 8)}, "dy is [2, 4, 6, 6], and must be [2, 4, 7, 6], the conv"),
    ("conv_dgrad", {"dx": (3, 6, 8, 8)}, "dy is [2, 4, 6, 6], and must be [3, 4, 6, 6]"),
    ("conv_dgrad", {"dx": (2, 7, 8, 8)}, "w has 3 channels, which must divide dx's 7"),
    ("conv_wgrad", {"dw": (8, 3, 3, 3)}, "dy is [2, 4, 6, 6], and must be [2, 8, 6, 6]"),
    ("conv_wgrad", {"dw": (4, 3, 3)}, "dw is [4, 3, 3], and must have rank 4"),
    ("matmul", {"a": (4,), "b": (4,)}, "a is [4], and must have rank 2 or more"),
    ("matmul", {"b": (4, 5)}, "b is [4, 5], and must have rank 3, as a has"),
    ("matmul", {"b": (2, 3, 5)}, "b is [2, 3, 5], and must have 4 rows"),
    ("matmul", {"b": (4, 4, 5)}, "on batch axis 0 a has size 6 and b 4, and one must divide"),
    (MOE, {"token": (2, 7, 4)}, "token is [2, 7, 4], and must be [1, tokens, K]"),
    (MOE, {"weight": (4, 5)}, "weight is [4, 5], and must be [experts, K, N]"),
    (MOE, {"weight": (2, 3, 5)}, "weight is [2, 3, 5], and must have 4 rows"),
    (
        MOE,
        {"first_token_offset": indices(4)},
        "first_token_offset is [4], and must be [groups, 1, 1]",
    ),
    (
        MOE,
        {"first_token_offset": indices(3, 1, 1)},
        "first_token_offset is [3, 1, 1], and must list a multiple",
    ),
    (MOE, GATHER | {"token_index": indices(9)}, "token_index is [9], and must be [1, rows, 1]"),
    (MOE, GATHER | {"output": (1, 7, 5)}, "output is [1, 7, 5], and must be [1, 9, 5]"),
    (MOE, SCATTER | {"token_ks": indices(1, 6, 1)}, "token_ks is [1, 6, 1], and must be [1, 7, 1]"),
    (f"{MOE}_bwd", {"doutput": (1, 6, 5)}, "doutput is [1, 6, 5], and must have 7 rows"),
    (f"{MOE}_bwd", {"doutput": (7, 5)}, "doutput is [7, 5], and must be [1, tokens, N]"),
    (f"{MOE}_bwd", {"dweight": (3, 4, 5)}, "dweight is [3, 4, 5], and must be [2, 4, 5]"),
    ("pointwise", {"b": None}, "in_1 is not set, but mode ADD takes 2 inputs"),
    ("pointwise", {"mode": PointwiseMode.EXP}, "in_1 is set, but mode EXP takes 1 input"),
    ("pointwise", {"mode": PointwiseMode.BINARY_SELECT}, "in_2 is not set, but mode BINARY_SELECT"),
    ("pointwise", {"b": (3,)}, "in_1 is [3], which does not broadcast to [2, 3, 4]"),
    ("pointwise", {"out_0": (3, 4)}, "in_0 is [2, 3, 4], which does not broadcast to [3, 4]"),
    ("reduction", {"y": (2, 3)}, "y is [2, 3], and must have rank 3"),
    ("reduction", {"y": (2, 1, 2)}, "y is [2, 1, 2], and must be x's [2, 3, 4] with one or more"),
    ("reduction", {"y": (2, 3, 4)}, "y is [2, 3, 4], and must be x's [2, 3, 4] with one or more"),
    ("batchnorm", {"x": (6,)}, "x is [6], and must have rank 2 or more"),
    ("batchnorm", {"x": CHANNELS}, "x is [1, 6, 1, 1], and must have more than one value in each"),
    ("batchnorm", {"scale": (1, 6, 8, 8)}, "scale is [1, 6, 8, 8], and must be [1, 6, 1, 1]"),
    (
        "batchnorm_backward",
        {"x": CHANNELS, "dy": CHANNELS},
        "x is [1, 6, 1, 1], and must have more",
    ),
    ("layernorm", {"normalized_dim_count": 4}, "normalized_dim_count is 4, and must be at most"),
    ("layernorm", {"normalized_dim_count": 2}, "scale is [4], and must be [3, 4]"),
    ("layernorm", {"scale": (1, 1, 1, 4)}, "scale is [1, 1, 1, 4], and must have at most x's rank"),
    ("layernorm", {"bias": (1, 1, 4)}, "bias is [1, 1, 4], and must be [4], as scale is"),
    ("rmsnorm", {"x": (4,), "scale": (4,)}, "x is [4], and must have rank 2 or more"),
    ("rmsnorm", {"scale": (4,)}, "scale is [4], and must have rank 3"),
    ("rmsnorm", {"scale": (1, 3, 1)}, "scale is [1, 3, 1], and must be 1 on one or more leading"),
    ("rmsnorm", {"scale": (2, 3, 4)}, "scale is [2, 3, 4], and must be 1 on one or more leading"),
    ("rmsnorm", {"scale": (1, 2, 4)}, "scale is [1, 2, 4], and must be 1 on one or more leading"),
    ("resample", {"x": (2, 6)}, "x is [2, 6], and must have rank 3 or more"),
    ("resample", {"window": [0, 3]}, "window is [0, 3], and must have 2 entries, each at least 1"),
    (
        "resample",
        {"window": [9, 3]},
        "the window [9, 3] is longer than the padded x on spatial axis 0",
    ),
    ("resample", {"dilation": [4, 1]}, "the dilated window [3, 3] is longer than the padded x"),
    ("resample", {"dilation": [1]}, "dilation is [1], and must have 2 entries"),
    ("resample_bwd", {"dilation": [0, 1]}, "dilation is [0, 1], and must have 2 entries"),
    ("resample", {"index": (2, 6, 6, 6)}, "index has type FLOAT, and must be INT32 or INT8"),
    ("resample_bwd", {"index": indices(2, 6, 6, 6)}, "index is set, but resample_mode is AVGPOOL"),
    ("resample_bwd", MAX_POOLING, "index is not set, and MAXPOOL needs"),
    ("block_scale_quantize", {"axis": 4}, "axis is 4, and must be an axis of x, from 0 to 3"),
    ("block_scale_quantize", {"axis": -1}, "axis is -1, and must be an axis of x"),
    ("block_scale_quantize", {"axis": 0}, "block_size is 32, and must divide x's 2 on axis 0"),
    ("block_scale_dequantize", {"block_size": [0]}, "block_size is [0], and must have at most 2"),
    ("block_scale_dequantize", {"block_size": [1, 1, 32]}, "block_size is [1, 1, 32], and must"),
    ("block_scale_dequantize", {"y": (2, 65)}, "y is an output of the graph, and must be virtual"),
]

NOT_RUNNABLE = [
    ("conv_fprop", {"stride": [HUGE, 1]}, f"stride is [{HUGE}, 1], over the limit of {HUGE - 1}"),
    ("conv_fprop", {"pre_padding": [HUGE, 1]}, f"pre_padding is [{HUGE}, 1], over the limit"),
    ("conv_fprop", {"w": (4, 3, 1, 1), "dilation": [HUGE, 1]}, f"dilation is [{HUGE}, 1], over"),
    ("matmul", {"c": (2, 3, 5)}, "c is [2, 3, 5], and must be [6, 3, 5]"),
    (MOE, SCATTER | {"token": (1, 8, 4)}, "token_index is [1, 7, 1], and must be [1, 8, 1]"),
    ("pointwise", GEN_INDEX, "axis is not set, and mode GEN_INDEX needs one"),
    ("pointwise", GEN_INDEX | {"axis": 3}, "axis is 3, and must be an axis of out_0, from 0 to 2"),
    ("layernorm", {"mean": (2, 1, 1)}, "mean is [2, 1, 1], and must be [2, 3, 1]"),
    ("resample", {"window": [2**16] * 2, "padding": [2**15] * 2}, "window is [65536, 65536], over"),
    (
        "resample",
        {"x": (1, 1, 3, 43), "index": tensor(1, 1, 1, 41, data_type=DataType.INT8)},
        "index has type INT8, which names 128 positions: too few",
    ),
    ("block_scale_dequantize", {"scale": (2, 2)}, "scale is [2, 2], and must be [2, 3]"),
]

# Nodes that set every port between them.
COMPLETE = [
    *((call, {}) for call in VALID),
    (MOE, GATHER),
    (MOE, SCATTER),
    ("pointwise", {"c": (3, 1), "mode": PointwiseMode.BINARY_SELECT}),
    ("batchnorm", RUNNING),
    ("batchnorm_backward", {"mean": CHANNELS, "inv_variance": CHANNELS}),
    ("layernorm_backward", {"mean": STATISTIC, "inv_variance": (2, 3), "epsilon": 1e-5}),
    ("groupnorm", {"mean": (2, 2), "inv_variance": (2, 2)}),
    ("rmsnorm", {"bias": (1, 1, 4)}),
    ("rmsnorm_backward", {"compute_dbias": True}),
    ("resample", {"generate_index": True}),
    ("resample_bwd", MAX_POOLING | {"index": indices(2, 6, 6, 6)}),
]

# Tensors that may grow with no change to the others.
FREE_DIMS = {("as_strided", "it::X")}


def cases(rows):
    return pytest.mark.parametrize(
        ("call", "changes", "message"), rows, ids=[f"{row[0]}: {row[2]}" for row in rows]
    )


def refused(graph, message):
    pattern = re.escape(f'{graph.nodes[0].schema.call} "it": {message}')
    return pytest.raises(InvalidGraphError, match=pattern)


def plan(graph):
    """Asks the engines as a C caller can, with no call to `validate`."""
    graph.build_operation_graph(Handle("cpu"))
    graph.get_ranked_engine_ids()


@cases(NOT_STORED)
def test_rule_that_finalizing_applies(call, changes, message):
    graph, _ = one_node(call, **changes)
    with refused(graph, message):
        graph.to_binary()


@cases(NOT_VALID)
def test_rule_that_validation_applies(call, changes, message):
    graph, _ = one_node(call, **changes)
    with refused(graph, message):
        graph.validate()
    with refused(graph, message):
        plan(graph)


def test_graph_that_breaks_a_rule_is_saved_only_if_its_shapes_are_known():
    graph, y = one_node("conv_fprop", w=(4, 4, 3, 3))
    with refused(graph, "w has 4 channels"):
        graph.to_binary()
    assert y.dim == []
    y.set_dim([2, 4, 6, 6]).set_stride([144, 36, 6, 1])
    loaded = hipdnn.Graph.from_binary(graph.to_binary())
    with refused(loaded, "w has 4 channels"):
        loaded.validate()


def test_graph_with_no_output_gives_its_shapes_but_no_plan():
    graph, c = one_node("matmul")
    graph.validate()
    assert c.dim == [6, 3, 5]
    for each in (graph, hipdnn.Graph.from_json(graph.to_json())):
        for attempt in (plan, hipdnn.Graph.build):
            with pytest.raises(InvalidGraphError, match=r"no output.*set_output"):
                attempt(each)


@cases(NOT_RUNNABLE)
def test_rule_that_only_planning_applies(call, changes, message):
    graph, _ = one_node(call, **changes)
    graph.validate()
    with refused(graph, message):
        plan(graph)


@pytest.mark.parametrize(("call", "changes"), COMPLETE)
def test_no_tensor_can_change_its_dims_unnoticed(call, changes):
    """Kernels trust the rules to keep them within every tensor."""
    graph, _ = one_node(call, **changes)
    graph.validate()
    data = graph.to_binary()
    for uid, original in graph.get_tensors_by_uid().items():
        grown = [size + 5 for size in original.dim]
        for dim in (grown, [7, *original.dim]):
            changed = hipdnn.Graph.from_binary(data)
            changed.get_tensors_by_uid()[uid].set_is_pass_by_value(False).set_dim(dim).set_stride(
                tensor(*dim).stride
            )
            if call == "pointwise" and dim != grown and "OUT" in original.name:
                continue  # The inputs broadcast to an output of higher rank.
            if (call, original.name) in FREE_DIMS:
                continue
            with refused(changed, ""):
                plan(changed)


def test_every_operation_and_port_is_covered():
    nodes = [one_node(call, **changes)[0].nodes[0] for call, changes in COMPLETE]
    covered = {(node.schema.call, field.name) for node in nodes for field, _ in node.ports()}
    assert covered == {
        (cls.schema.call, field.name)
        for cls in OPERATIONS
        for field in cls.fields()
        if field.kind.name == "TENSOR" and not cls.schema.call.startswith("sdpa")
    } | {("concatenate", "inputs")}


@pytest.mark.parametrize("mode", list(PointwiseMode)[1:], ids=lambda mode: mode.name)
def test_each_pointwise_mode_takes_one_count_of_inputs(mode):
    binary = r"ADD.*|SUB|MUL|DIV|MAX|MIN|CMP_.*|LOGICAL_(AND|OR)|.*_BWD"
    count = 3 if mode.name == "BINARY_SELECT" else 2 if re.fullmatch(binary, mode.name) else 1
    for given in (1, 2, 3):
        graph = hipdnn.Graph()
        graph.pointwise(*[tensor(4)] * given, hipdnn.PointwiseAttributes().set_mode(mode))
        if given == count:
            graph.validate()
        else:
            with pytest.raises(InvalidGraphError, match=f"takes {count} input"):
                graph.validate()


@pytest.mark.parametrize(
    ("call", "changes", "message"),
    [
        ("conv_dgrad", {"dx": None}, 'tensor "it::DX" has no dims'),
        ("conv_wgrad", {"dw": None}, 'tensor "it::DW" has no dims'),
        ("reduction", {"y": None}, 'tensor "it::Y" has no dims'),
        ("pointwise", {"mode": PointwiseMode.NOT_SET}, "mode is not set"),
        ("batchnorm", {"epsilon": None}, "epsilon is not set"),
        (
            "batchnorm",
            RUNNING | {"momentum": None},
            "momentum must be set when prev_running_mean is",
        ),
        ("layernorm_backward", {"mean": STATISTIC}, "inv_variance must be set when mean is"),
        ("block_scale_quantize", {"block_size": None}, "block_size is not set"),
    ],
)
def test_what_is_missing_has_a_code_of_its_own(call, changes, message):
    with pytest.raises(InvalidGraphError, match=message) as raised:
        one_node(call, **changes)[0].validate()
    assert raised.value.code is ErrorCode.ATTRIBUTE_NOT_SET


@pytest.mark.parametrize(
    ("call", "changes", "reason"),
    [
        ("batchnorm", {"peer_stats": [tensor(2, 6, 1, 1)]}, "peer_stats is set"),
        ("batchnorm_backward", {"peer_stats": [tensor(2, 6, 1, 1)]}, "peer_stats is set"),
        ("conv_fprop", {"x": tensor(*IMAGE, ragged_offset=indices(3))}, "ragged"),
    ],
)
def test_what_no_kernel_reads_is_not_ignored(call, changes, reason):
    graph, _ = one_node(call, **changes)
    next(graph.nodes[0].ports(Role.OUTPUT))[1].set_output(True)
    graph.validate()
    with pytest.raises(UnsupportedGraphError, match=reason):
        graph.build(Handle("cpu"))


def test_index_that_is_asked_for_must_have_a_tensor():
    graph, _ = one_node("resample", generate_index=True)
    graph.nodes[0].index = None
    with refused(graph, "generate_index is true, but there is no index tensor"):
        plan(graph)


def test_broadcast_cannot_overflow_the_count_of_elements():
    graph, _ = one_node("reduction", x=tensor(2**40, 2**40, stride=[0, 0]), y=(1, 1))
    with pytest.raises(InvalidGraphError, match="more elements than the limit of int64"):
        plan(graph)
