"""Files that exist already: those that others published, and those that we once wrote."""

import json
from pathlib import Path

import c_abi
import hipdnn
import numpy as np
import pytest
from c_abi import from_binary, from_json
from devices import Engine, SimulatedEngine
from hipdnn import ops
from wire_reader import read_graph

from . import graphs

# Written by version 0.1.0. Users have files like these, so they are never written again.
GOLDEN = Path(__file__).parent / "golden"


def assert_holds(written, original):
    """`written` has all that `original` has. Floats are stored in 32 bits."""
    if isinstance(original, dict):
        for key, value in original.items():
            assert_holds(written[key], value)
    else:
        assert written == (np.float32(original) if isinstance(original, float) else original)


PUBLISHED = [
    "batchnorm_inference_bf16",
    "batchnorm_training",
    "conv_dgrad",
    "conv_fwd",
    "conv_fwd_unset_compute",
    "layernorm",
    "matmul_batched",
    "pointwise_add",
    "rmsnorm_backward",
    "sdpa_bwd_bf16",
    "sdpa_fwd_stats_bf16",
]
OLDER_DIALECTS = [
    "pointwise_add_short",
    "pointwise_relu6_short",
    "reduction_add",
    "resample_avgpool_nested",
]
GROUPS = ("inputs", "outputs", "attributes", "parameters")


def without_dialect(node):
    """A node's keys out of their groups, with its text in one case."""
    groups = [node.get(group, {}) for group in GROUPS]
    return {
        key: value.lower() if isinstance(value, str) else value
        for part in (node, *groups)
        for key, value in part.items()
        if key not in GROUPS
    }


@pytest.mark.parametrize("name", PUBLISHED + OLDER_DIALECTS)
def test_published_graph_round_trips(published_graphs, name):
    text = (published_graphs / f"{name}.json").read_bytes()
    graph = from_json(text)
    graph.validate()
    assert from_json(graph.json()).binary() == graph.binary()
    original, written = json.loads(text), json.loads(from_binary(graph.binary()).json())
    for document in (original, written):
        document["tensors"] = {tensor["uid"]: tensor for tensor in document["tensors"]}
        nodes = document["nodes"]
        document["nodes"] = dict(
            enumerate(nodes if name in PUBLISHED else map(without_dialect, nodes))
        )
    assert_holds(written, original)
    added = written["nodes"][0].keys() - original["nodes"][0].keys()
    assert all(name in OLDER_DIALECTS and written["nodes"][0][key] is None for key in added)


@pytest.mark.parametrize(
    ("operation", "respell"),
    [
        (ops.ReductionAttributes, {"mode": "MUL_NO_ZEROS"}),
        (ops.LayernormAttributes, {"forward_phase": "TRAINING"}),
        (ops.LayernormBackwardAttributes, {}),
        (ops.ResampleBwdAttributes, {"padding_mode": "ZERO_PAD"}),
    ],
)
def test_nested_dialect_gives_the_same_graph(operation, respell):
    graph = c_abi.graph_of(graphs.open_node(operation, operation.fields())[0].finalize())
    document = json.loads(graph.json())
    (node,) = document["nodes"]
    values = node | node.get("inputs", {}) | node.get("outputs", {}) | respell
    nested = {key: node[key] for key in ("name", "type", "compute_data_type")}
    for field in (each for each in operation.fields() if not each.extension):
        group = {"INPUT": "inputs", "OUTPUT": "outputs"}.get(field.role.name, "attributes")
        nested.setdefault(group, {})[field.wire_name] = values[field.wire_name]
    assert from_json(document | {"nodes": [nested]}).binary() == graph.binary()


def test_epsilon_of_layernorm_backward_has_two_spellings():
    operation = ops.LayernormBackwardAttributes
    graph = c_abi.graph_of(graphs.open_node(operation, operation.fields())[0].finalize())
    text = graph.json().replace('"epsilon_tensor_uid"', '"epsilon_uid"')
    assert text != graph.json()
    assert from_json(text).binary() == graph.binary()


@pytest.mark.parametrize("name", ["everything", "extensions", "operations", "softcap"])
def test_golden_files_load_and_are_written_back_alike(name):
    binary, text = (GOLDEN / f"{name}.bin").read_bytes(), (GOLDEN / f"{name}.json").read_text()
    for graph in (from_binary(binary), from_json(text)):
        assert read_graph(graph.binary()) == read_graph(binary)
        assert_holds(json.loads(graph.json()), json.loads(text))


def check_capped_causal_attention(handle, plan):
    q, k, v, o = arrays = np.random.default_rng(0).standard_normal((4, 1, 2, 8, 4), np.float32)
    c_abi.run(handle, plan, dict(enumerate(arrays)))
    weights = np.tril(np.exp(1.5 * np.tanh(q.astype(np.float64) @ k.mT / 2 / 1.5)))
    np.testing.assert_allclose(o, weights / weights.sum(-1, keepdims=True) @ v, atol=1e-5)


@pytest.mark.parametrize("name", ["softcap.bin", "softcap.container"])
def test_golden_custom_op_still_means_capped_causal_attention(name):
    handle = c_abi.Handle()
    plan = c_abi.best_plan(handle, from_binary((GOLDEN / name).read_bytes()))
    check_capped_causal_attention(handle, plan)


@pytest.mark.parametrize("name", ["softcap.plan", "softcap.container"])
def test_golden_plan_still_runs(name):
    """It was saved with a value for every knob."""
    handle = c_abi.Handle()
    check_capped_causal_attention(handle, c_abi.load_plan(handle, (GOLDEN / name).read_bytes()))


def test_golden_extension_fields_keep_their_roles():
    """Each tensor is named after its field."""
    graph = hipdnn.Graph.from_binary((GOLDEN / "extensions.bin").read_bytes())
    forward, backward = graph.nodes
    assert isinstance(forward, hipdnn.SdpaAttributes)
    assert isinstance(backward, hipdnn.SdpaBackwardAttributes)
    shared = {"q", "k", "v", "o", "stats", "cu_seqlens_q", "cu_seqlens_kv"}
    only_backward = {"do", "dstats", "dq", "dk", "dv", "dsink"}
    for node, roles in ((forward, shared), (backward, shared | only_backward)):
        ports = {field.name.removesuffix("_token"): tensor.name for field, tensor in node.ports()}
        assert ports == {role: role for role in (*roles, "sink")}
        assert (node.softcap, node.max_seqlen_q, node.max_seqlen_kv) == (1.5, 5, 7)
        assert node.diagonal_alignment is hipdnn.DiagonalAlignment.BOTTOM_RIGHT
        assert (node.left_bound, node.causal_mask, node.attn_scale_value) == (3, True, 0.1)
    graph.build(hipdnn.Handle("cpu"))


def run_golden_gpu_plan(device, _):
    handle, arrays = c_abi.Handle(device), np.arange(24, dtype=np.float32).reshape(3, 8)
    plan = c_abi.load_plan(handle, (GOLDEN / "add_sm_90.plan").read_bytes())
    c_abi.run(handle, plan, dict(enumerate(arrays)))
    return arrays


@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_golden_gpu_plan_still_runs(on_gpu, request, simulated):
    """It holds a kernel for sm_90, which any other GPU or a later source must do without."""
    if on_gpu:
        engine = Engine("GPU_ENGINE", request.getfixturevalue("gpu_device"))
    else:
        engine = simulated(SimulatedEngine, "gfx942")
    np.testing.assert_array_equal(engine.call(run_golden_gpu_plan)[2], np.arange(8, 24, 2))
