"""Damaged, odd and oversized input is read correctly or refused with its cause."""

import json
import os
import random
import re
import subprocess
import sys
from ctypes import c_size_t, create_string_buffer
from pathlib import Path

import c_abi
import flatbuffers
import pytest
from c_abi import AbiError, from_binary, from_json, refused

from . import graphs

MIB = 1 << 20


def load_or_refuse(load, data):
    """Whether the data loads. What loads must also be safe to rewrite and to plan."""
    try:
        graph = load(data)
    except AbiError as error:
        status, message = error.status, str(error)
    else:
        assert from_binary(graph.binary()).binary() == graph.binary()
        assert graph.explain(c_abi.Handle())
        return True
    assert status in ("BAD_PARAM", "NOT_SUPPORTED") or "uid" in message, message
    return False


def test_every_truncation_is_refused():
    # A name comes last in the buffer, and this one leaves no padding after it.
    graph = graphs.attention().set("OPERATIONGRAPH_NAME_EXT", "CHAR", "abc")
    for load, data in ((from_binary, graph.binary()), (from_json, graph.json())):
        for size in range(len(data)):
            with refused("BAD_PARAM"):
                load(data[:size])


@pytest.mark.parametrize("graph", [graphs.attention, graphs.everything])
@pytest.mark.parametrize("form", ["binary", "json"])
def test_corrupt_bytes_never_crash(graph, form):
    load = from_binary if form == "binary" else from_json
    data = graph().binary() if form == "binary" else graph().json().encode()
    alphabet = bytes([0, 1, 4, 8, 127, 128, 255]) if form == "binary" else b'0123456789-e.",[{\xff'
    rng, outcomes = random.Random(0), set()
    for _ in range(1000):
        damaged = bytearray(data)
        for _ in range(rng.randint(1, 2)):
            damaged[rng.randrange(len(data))] = rng.choice(alphabet)
        outcomes.add(load_or_refuse(load, bytes(damaged)))
    assert outcomes == {True, False}


def test_binary_need_not_be_aligned():
    data, graph = graphs.everything().binary(), c_abi.Descriptor()
    memory = create_string_buffer(b"\0" + data)
    start = c_abi.byref(memory, 1)
    c_abi.call("hipdnnBackendCreateAndDeserializeGraph_ext", graph.out, start, c_size_t(len(data)))
    assert graph.binary() == data


def edited(path, value):
    """The attention graph's JSON with a value replaced, or removed if it is `...`."""
    root = parent = json.loads(graphs.attention().json())
    *steps, last = (int(step) if step.isdigit() else step for step in path.split("."))
    for step in steps:
        parent = parent[step]
    if value is ...:
        del parent[last]
    else:
        parent[last] = value
    return root


@pytest.mark.parametrize(
    ("path", "value", "status", "cause"),
    [
        (
            "tensors.1.data_type",
            "float16",
            "BAD_PARAM",
            r'tensors\[1\].data_type is "float16".*half',
        ),
        ("tensors.1.data_type", "unset", "BAD_PARAM", '"K".*data type'),
        ("tensors.1.dims", [1, 2.5], "BAD_PARAM", r"tensors\[1\].dims\[1\] is 2.5"),
        ("tensors.1.dims", [1] * 9, "BAD_PARAM", "limit of 8"),
        ("tensors.1.uid", 2**63, "BAD_PARAM", r"tensors\[1\].uid"),
        ("tensors.1.uid", 0, "INTERNAL_ERROR", "two tensors with uid 0"),
        ("tensors.1.virtual", "no", "BAD_PARAM", "true or false"),
        ("tensors.1.value_type", "NONE", "BAD_PARAM", "value_type"),
        ("tensors.1.value_type", "Float32Value", "BAD_PARAM", r"tensors\[1\].value,"),
        ("tensors.1.value", 0.5, "BAD_PARAM", r"no value for tensors\[1\].value_type"),
        ("tensors.1.ragged_offset_tensor_uid", 1, "BAD_PARAM", "ragged offsets"),
        ("tensors.1.ragged_offset_tensor_uid", 9, "BAD_PARAM", "ragged offsets, uid 9"),
        ("tensors.1.ragged_offset_multiplier", 0.5, "BAD_PARAM", "multiplier is 0.5"),
        ("io_type", "int64", "BAD_PARAM", "io_data_type and io_type are one field"),
        ("tensors", {}, "BAD_PARAM", "tensors is an object"),
        ("nodes", ..., "BAD_PARAM", "no value for nodes"),
        ("nodes.0.type", "Softmax", "BAD_PARAM", r"nodes\[0\].type.*Softmax"),
        ("nodes.0.inputs.q_tensor_uid", None, "BAD_PARAM", "inputs.q_tensor_uid"),
        ("nodes.0.inputs.seed_tensor_uid", 9, "INTERNAL_ERROR", "seed_tensor_uid is 9"),
        ("nodes.0.attributes.causal_mask", ..., "BAD_PARAM", "attributes.causal_mask"),
        ("nodes.0.attributes.max_seq_len_kv", 2**31, "BAD_PARAM", "to 2147483647"),
        ("nodes.0.attributes.attn_scale_value", 1e39, "BAD_PARAM", "float32"),
        ("nodes.0.causal_mask", True, "BAD_PARAM", "one field, but differ"),
        ("min_required_engine_api_version.minor", 5, "NOT_SUPPORTED", "1.5.0"),
        ("id", "0011223x-4455-6677-8899-aabbccddeeff", "BAD_PARAM", "UUID"),
    ],
)
def test_bad_json_value_is_refused_with_its_path(path, value, status, cause):
    with refused(status, cause):
        from_json(edited(path, value))


@pytest.mark.parametrize(
    ("path", "nearest"),
    [
        ("nodes.0.attributes.attn_scale", "attn_scale_value"),
        ("nodes.0.attributes.left_bund", "left_bound"),
        ("nodes.0.attributes.causal", "causal_mask"),
        ("nodes.0.inputs.seq_len_k_tensor_uid", "seq_len_kv_tensor_uid"),
        ("nodes.0.outputs.stats_uid", "stats_tensor_uid"),
        ("nodes.0.paramters", "parameters"),
        ("nodes.0.attributes.softcap", ""),  # Only a custom op holds an extension field.
        ("tensors.2.ragged_offset_uid", "ragged_offset_tensor_uid"),
        ("tensors.2.is_virtual", "virtual"),
        ("tensors.2.value_bytes", ""),  # Only a draft has it.
    ],
)
def test_unknown_key_is_refused_with_its_path_and_the_nearest_key(path, nearest):
    shown = re.escape(re.sub(r"\.(\d)", r"[\1]", path))
    with refused("BAD_PARAM", rf"{shown} is unknown \(the nearest is {nearest}"):
        from_json(edited(path, 1))


@pytest.mark.parametrize(("key", "misspelt"), [("causal_mask", "casual_mask"), ("dims", "dim")])
def test_misspelt_required_key_is_named_and_not_only_missed(key, misspelt):
    text = graphs.attention().json().replace(f'"{key}"', f'"{misspelt}"')
    with refused("BAD_PARAM", rf"{misspelt} is unknown \(the nearest is {key}\)"):
        from_json(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[]", "must be an object"),
        ('{"name": "a",\n "nodes": [1,]}', "line 2"),
        ('{"name": "a", "name": "b"}', 'repeats the key "name"'),
        ("{}".encode("utf-16"), "UTF-16"),
        ("{}{}", "not valid JSON"),
        ("[" * 33 + "]" * 33, "limit of 32"),
        ("[" * MIB, "limit of 32"),
    ],
    ids=range(7),
)
def test_bad_json_text(text, cause):
    with refused("BAD_PARAM", cause):
        from_json(text)


def flattened(graph):
    (node,) = graph["nodes"]
    for group in ("inputs", "outputs", "attributes"):
        node |= node.pop(group)
    return graph


def without_nulls(text):
    def drop(pairs):
        return {key: value for key, value in pairs if value is not None}

    return json.loads(text, object_pairs_hook=drop)


SPELLINGS = {
    "BOM and CRLF": lambda text: (
        "\ufeff" + json.dumps(json.loads(text), indent=2).replace("\n", "\r\n")
    ),
    "counted NUL": lambda text: text + "\0",
    "enums in any case": lambda text: text.replace('"float"', '"Float"').replace("TOP_", "top_"),
    "whole floats": lambda text: text.replace("[1,2,8,4]", "[1.0,2e0,8,4]"),
    "no nullable keys": without_nulls,
    "no groups": lambda text: flattened(json.loads(text)),
    "doubled key": lambda _: edited("nodes.0.q_tensor_uid", 0),
    "older tensor": lambda _: edited("tensors.0.alignment", ...),
    "multiplier of 1": lambda _: edited("tensors.0.ragged_offset_multiplier", 1),
    "unknown key at the top": lambda _: edited("colour", "red"),
    "unknown key that is null": lambda _: edited("nodes.0.inputs.later_tensor_uid", None),
    "note on a tensor": lambda _: edited("tensors.0._colour", "red"),
    "note on a node": lambda _: edited("nodes.0.attributes._why", {"any": ["thing"]}),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_other_spellings_give_the_same_graph(spelling):
    graph = graphs.attention()
    source = SPELLINGS[spelling](graph.json())
    assert source not in (graph.json(), json.loads(graph.json()))
    assert from_json(source).binary() == graph.binary()


@pytest.mark.parametrize(("level", "is_logged"), [("WARN", True), ("error", False), ("", False)])
def test_unknown_key_at_the_top_is_logged_as_a_warning(tmp_path, level, is_logged):
    log = tmp_path / "log"
    log.write_text("earlier\n")
    subprocess.run(
        [sys.executable, "-c", "import sys, c_abi; c_abi.from_json(sys.stdin.read())"],
        input=json.dumps(edited("prefered_engine_id", 3)).encode(),
        env={**os.environ, "HIPDNN_LOG_LEVEL": level, "HIPDNN_LOG_FILE": str(log)},
        cwd=Path(c_abi.__file__).parent,
        check=True,
    )
    assert log.read_text().startswith("earlier\n")
    assert ("prefered_engine_id is unknown" in log.read_text()) == is_logged


def test_size_limit():
    for load in (from_binary, from_json):
        with refused("BAD_PARAM", "64 MiB"):
            load(b" " * (64 * MIB + 1))
    graph = graphs.attention().set("OPERATIONGRAPH_NAME_EXT", "CHAR", "x" * MIB)
    assert from_binary(graph.binary()).count("OPERATIONGRAPH_NAME_EXT", "CHAR") == MIB + 1
    node = c_abi.custom_op("a.b", *[c_abi.tensor(0, [1])] * 2, bytes(MIB))
    with refused("BAD_PARAM", "64 MiB"):
        c_abi.graph_of(*[node] * 64).binary()


def repeated_node(count, data_bytes=0):
    """A small buffer whose list of nodes points at one custom op many times."""
    builder = flatbuffers.Builder()
    op_id, data = builder.CreateString("a.b"), builder.CreateByteVector(bytes(data_bytes))
    builder.StartObject(4)
    builder.PrependUOffsetTRelativeSlot(0, op_id, 0)
    builder.PrependUOffsetTRelativeSlot(3, data, 0)
    attributes = builder.EndObject()
    builder.StartObject(4)
    builder.PrependUint8Slot(2, 16, 0)
    builder.PrependUOffsetTRelativeSlot(3, attributes, 0)
    node = builder.EndObject()
    builder.StartVector(4, count, 4)
    for _ in range(count):
        builder.PrependUOffsetTRelative(node)
    nodes = builder.EndVector()
    builder.StartObject(6)
    builder.PrependUOffsetTRelativeSlot(5, nodes, 0)
    builder.Finish(builder.EndObject())
    return builder.Output()


def test_shared_data_counts_each_time_it_is_read():
    with refused("BAD_PARAM", "64 MiB"):
        from_binary(repeated_node(4096, MIB))


def test_node_limit():
    full = from_binary(repeated_node(65536))
    with refused("BAD_PARAM", "limit of 65536"):
        full.set("OPERATIONGRAPH_OPS", "BACKEND_DESCRIPTOR", graphs.holding(c_abi.tensor(0, [1])))
    with refused("BAD_PARAM", "limit of 65536"):
        from_binary(repeated_node(65537))
    with refused("BAD_PARAM", "limit of 65536"):
        from_json(edited("nodes", [{}] * 65537))
