"""Files that exist already: those that others published, and those that we once wrote."""

import json
from pathlib import Path

import c_abi
import numpy as np
import pytest
from c_abi import from_binary, from_json
from wire_reader import read_graph

# Written by version 0.1.0. Users have files like these, so they are never written again.
GOLDEN = Path(__file__).parent / "golden"


def assert_holds(written, original):
    """`written` has all that `original` has. Floats are stored in 32 bits."""
    if isinstance(original, dict):
        for key, value in original.items():
            assert_holds(written[key], value)
    else:
        assert written == (np.float32(original) if isinstance(original, float) else original)


@pytest.mark.parametrize(
    "name", ["sdpa_fwd_stats_bf16", "sdpa_bwd_bf16", "conv_fwd", "conv_fwd_unset_compute"]
)
def test_published_graph_round_trips(published_graphs, name):
    text = (published_graphs / f"{name}.json").read_bytes()
    graph = from_json(text)
    graph.validate()
    assert from_json(graph.json()).binary() == graph.binary()
    original, written = json.loads(text), json.loads(from_binary(graph.binary()).json())
    for document in (original, written):
        document["tensors"] = {tensor["uid"]: tensor for tensor in document["tensors"]}
        document["nodes"] = dict(enumerate(document["nodes"]))
    assert_holds(written, original)
    assert written["nodes"][0].keys() == original["nodes"][0].keys()


@pytest.mark.parametrize("name", ["everything", "softcap"])
def test_golden_files_load_and_are_written_back_alike(name):
    binary, text = (GOLDEN / f"{name}.bin").read_bytes(), (GOLDEN / f"{name}.json").read_text()
    for graph in (from_binary(binary), from_json(text)):
        assert read_graph(graph.binary()) == read_graph(binary)
        assert_holds(json.loads(graph.json()), json.loads(text))


def test_golden_custom_op_still_means_capped_causal_attention():
    q, k, v, o = arrays = np.random.default_rng(0).standard_normal((4, 1, 2, 8, 4), np.float32)
    handle = c_abi.Handle()
    plan = c_abi.best_plan(handle, from_binary((GOLDEN / "softcap.bin").read_bytes()))
    c_abi.run(handle, plan, dict(enumerate(arrays)))
    weights = np.tril(np.exp(1.5 * np.tanh(q.astype(np.float64) @ k.mT / 2 / 1.5)))
    np.testing.assert_allclose(o, weights / weights.sum(-1, keepdims=True) @ v, atol=1e-5)
