"""FlatBuffers' own compiler reads what we write and writes what we read."""

import importlib.resources
import json
import shutil
import subprocess

import pytest
from c_abi import from_binary, from_json, refused
from wire_reader import SCHEMA, read_graph

from . import graphs


def upstream_schema():
    """All of data/wire-format.json as FlatBuffers source."""

    def fields(rows):
        for row in rows:
            default = json.dumps(row["default"]).strip('"') if "default" in row else None
            yield f"{row['name']}: {row['type']}{f' = {default}' if default else ''};"

    lines = [f"namespace {SCHEMA['namespace']};"]
    for name, enum in SCHEMA["enums"].items():
        members = ", ".join(f"{member} = {value}" for member, value in enum["values"].items())
        lines.append(f"enum {name} : {enum['type']} {{ {members} }}")
    lines += [f"struct {n} {{ {' '.join(fields(rows))} }}" for n, rows in SCHEMA["structs"].items()]
    lines += [f"union {n} {{ {', '.join(members)} }}" for n, members in SCHEMA["unions"].items()]
    lines += [f"table {n} {{ {' '.join(fields(rows))} }}" for n, rows in SCHEMA["tables"].items()]
    return "\n".join([*lines, "root_type Graph;"])


class Flatc:
    def __init__(self, program, folder, schema):
        self.program, self.folder = program, folder
        (folder / "schema.fbs").write_text(schema)

    def run(self, *arguments):
        command = [self.program, "--no-warnings", *arguments]
        result = subprocess.run(command, cwd=self.folder, text=True, capture_output=True)
        assert result.returncode == 0, result.stdout + result.stderr

    def decode(self, data):
        (self.folder / "graph.bin").write_bytes(data)
        self.run("--json", "--strict-json", "--raw-binary", "schema.fbs", "--", "graph.bin")
        return json.loads((self.folder / "graph.json").read_text())

    def encode(self, graph, *options):
        (self.folder / "graph.json").write_text(json.dumps(graph))
        self.run("--binary", *options, "schema.fbs", "graph.json")
        return (self.folder / "graph.bin").read_bytes()


@pytest.fixture
def flatc(tmp_path):
    """Makes a Flatc for a schema. Old versions cannot print a union of structs."""
    program = shutil.which("flatc")
    version = subprocess.check_output([program, "--version"], text=True) if program else "0"
    if int(version.split()[-1].split(".")[0]) < 25:
        pytest.skip("needs flatc 25 or later: micromamba install -c conda-forge flatbuffers")
    return lambda schema=None: Flatc(program, tmp_path, schema or upstream_schema())


def installed_schema():
    return (importlib.resources.files("hipdnn") / "graph.fbs").read_text()


@pytest.mark.parametrize("schema", [upstream_schema, installed_schema])
@pytest.mark.parametrize("options", [[], ["--force-defaults"]])
def test_graph_survives_flatc(flatc, schema, options):
    ours, tool = graphs.everything().binary(), flatc(schema())
    theirs = tool.encode(tool.decode(ours), *options)
    assert read_graph(theirs) == read_graph(ours)
    assert from_binary(theirs).binary() == ours


def test_installed_schema_names_things_as_upstreams_does(flatc):
    data = graphs.everything().binary()
    assert flatc(installed_schema()).decode(data) == flatc().decode(data)


def test_order_of_tensors_and_unused_ones_do_not_matter(flatc):
    ours = graphs.everything().binary()
    graph = flatc().decode(ours)
    graph["tensors"] = [*reversed(graph["tensors"]), graph["tensors"][0] | {"uid": 12345}]
    assert from_binary(flatc().encode(graph)).binary() == ours


def test_graph_is_taken_out_of_a_container(flatc):
    ours = graphs.attention().binary()
    schema = upstream_schema() + 'root_type SerializedGraphAndPlan; file_identifier "HDGP";'
    container = flatc(schema).encode({"graph_blob": list(ours), "plan_blob": [1, 2, 3]})
    assert container[4:8] == b"HDGP"
    assert from_binary(container).binary() == ours


def test_the_ragged_multiplier_is_kept_and_needs_version_1_4(flatc):
    graph = flatc().decode(graphs.attention().binary())
    graph["tensors"][0]["ragged_offset_multiplier"] = 64
    written = flatc().decode(from_json(from_binary(flatc().encode(graph)).json()).binary())
    assert written["tensors"] == graph["tensors"]
    assert written["min_required_engine_api_version"] == {"major": 1, "minor": 4, "patch": 0}


@pytest.mark.parametrize(
    ("node", "status", "cause"),
    [
        ({}, "NOT_SUPPORTED", "node type 0"),
        ({"attributes_type": "SdpaAttributes"}, "BAD_PARAM", "Node table"),
        (
            {"attributes_type": "SdpaAttributes", "attributes": {"diagonal_alignment": 7}},
            "BAD_PARAM",
            "DiagonalAlignment, number 7",
        ),
        (
            {"attributes_type": "SdpaAttributes", "attributes": {"o_tensor_uid": 77}},
            "INTERNAL_ERROR",
            "o_tensor_uid is 77",
        ),
        ({"attributes_type": "CustomOpAttributes", "attributes": {}}, "BAD_PARAM", "custom_op_id"),
    ],
)
def test_well_formed_buffer_with_a_bad_node(flatc, node, status, cause):
    graph = flatc().decode(graphs.attention().binary()) | {"nodes": [node]}
    with refused(status, cause):
        from_binary(flatc().encode(graph))
