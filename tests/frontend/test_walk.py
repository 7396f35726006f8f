"""C++ and Python save the same bytes for every operation, and each lifts the other's."""

import numpy as np
import pytest
from hipdnn import DataType, Graph
from serialization.graphs import VALUES

from frontend import HERE, walk

CASES = walk.cases()


def saved_again(data):
    """Its name changes, so that it is lowered from what was lifted and not from the same bytes."""
    return Graph.from_binary(data).set_name("again").to_binary()


def saved_again_by_cpp(program, folder, data):
    (folder / "given").write_bytes(data)
    program("save_again", folder)
    assert (folder / "unchanged").read_bytes() == data
    return (folder / "again").read_bytes()


@pytest.mark.parametrize("name", CASES)
def test_both_save_and_lift_alike(program, tmp_path, name):
    graph = walk.in_python(*CASES[name])
    program("walk", tmp_path, name)
    from_cpp, from_python = (tmp_path / "binary").read_bytes(), graph.to_binary()
    assert (tmp_path / "json").read_text() == graph.to_json()
    assert from_cpp == from_python

    renamed = graph.set_name("again").to_binary()
    assert saved_again(from_cpp) == renamed
    assert saved_again_by_cpp(program, tmp_path, from_python) == renamed


@pytest.mark.parametrize("name", ["everything", "extensions", "operations", "softcap"])
def test_cpp_lifts_stored_files_as_python_does(program, tmp_path, name):
    data = (HERE.parent / f"serialization/golden/{name}.bin").read_bytes()
    data = Graph.from_binary(data).to_binary()
    assert saved_again_by_cpp(program, tmp_path, data) == saved_again(data)


def test_cpp_lifts_every_kind_of_tensor(program, tmp_path):
    graph = Graph(name="".join(map(chr, range(200))), preferred_engine_id=-(2**63))
    scalars = [graph.tensor(data_type=DataType[name], value=1) for name in VALUES]
    offsets = graph.tensor(dim=[3, 1, 1, 1], data_type=DataType.INT64)
    ragged = graph.tensor(dim=[2, 1, 4, 8], data_type=DataType.HALF, ragged_offset=offsets)
    at_run_time = graph.tensor(data_type=DataType.FLOAT).set_as_runtime_parameter()
    inputs = [
        *scalars,
        ragged.set_alignment(128).set_ragged_offset_multiplier(8),
        at_run_time,
        graph.tensor(value=np.nan),
    ]
    graph.custom_op(inputs, 0, custom_op_id="acme.holder")
    data = graph.set_override_shape_enabled(True).to_binary()
    assert saved_again_by_cpp(program, tmp_path, data) == saved_again(data)
