"""Text from a file cannot drive a terminal, or forge a line, through an error or the log."""

import json
import os
import pickle
import subprocess
import sys

import c_abi
import hipdnn
import pytest

from . import graphs

RAW = "a\x1b[2J\r\n\x7f\x9b\u2028\u202eé"
ESCAPED = r"a\x1b[2J\r\n\x7f\x9b\u2028\u202eé"


def named_node(document):
    document["nodes"][0]["name"] = RAW
    document["tensors"][1]["dims"][1] = 7


def named_tensor(document):
    document["tensors"][1]["name"] = RAW
    document["tensors"][1]["dims"][1] = 0


def custom_op_id(document):
    (node,) = document["nodes"]
    document["nodes"] = [
        {key: node[key] for key in ("name", "compute_data_type")}
        | {"type": "CustomOpAttributes", "custom_op_id": RAW, "data": []}
        | {"input_tensor_uids": [0], "output_tensor_uids": [3]}
    ]


SPOILERS = {
    "a node's name": named_node,
    "a tensor's name": named_tensor,
    "a custom op's id": custom_op_id,
    "a node's type": lambda document: document["nodes"][0].update(type=RAW),
    "an enum": lambda document: document["tensors"][0].update(data_type=RAW),
    "a key": lambda document: document["tensors"][0].update({RAW: 1}),
}


def spoiled(where):
    document = json.loads(graphs.attention().json())
    SPOILERS[where](document)
    return json.dumps(document)


@pytest.mark.parametrize("where", SPOILERS)
def test_errors_escape_them(where):
    try:
        from_c = c_abi.from_json(spoiled(where)).explain(c_abi.Handle())[-1]["reason"]
    except c_abi.AbiError as error:
        from_c = str(error)
    with pytest.raises(hipdnn.HipdnnError) as raised:
        hipdnn.Graph.from_json(spoiled(where)).build(hipdnn.Handle("cpu"))
    assert ESCAPED in from_c
    assert ESCAPED in str(raised.value)
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_errors_that_python_makes_escape_them():
    document = json.loads(graphs.attention().json())
    document["tensors"][0]["name"] = RAW
    graph = hipdnn.Graph.from_json(json.dumps(document))
    with pytest.raises(hipdnn.InvalidGraphError) as raised:
        graph.build(hipdnn.Handle("cpu"))({})
    assert ESCAPED in str(raised.value)
    assert graph.nodes[0].q.name == RAW


def test_the_log_escapes_them():
    document = json.loads(spoiled("a node's name")) | {RAW: 1}
    script = "import sys, hipdnn; hipdnn.Graph.from_json(sys.stdin.read()).validate()"
    result = subprocess.run(
        [sys.executable, "-X", "utf8", "-c", script],
        input=json.dumps(document).encode(),
        env={**os.environ, "HIPDNN_LOG_LEVEL": "warn"},
        capture_output=True,
    )
    lines = result.stderr.decode().split("\n")
    assert all(line.isprintable() for line in lines)
    for level in ("warn", "error"):
        assert any(line.startswith(f"[hipdnn] {level}") and ESCAPED in line for line in lines)


def test_a_tensors_name_is_escaped_in_pythons_own_errors():
    graph = hipdnn.Graph(io_data_type=hipdnn.DataType.FLOAT)
    x = graph.tensor(dim=[1], name=RAW)
    graph.pointwise(x, mode=hipdnn.PointwiseMode.NEG).set_output(True)
    with pytest.raises(TypeError) as failure:
        graph.build(hipdnn.Handle("cpu"))({x: "no array"})
    assert ESCAPED in str(failure.value)
