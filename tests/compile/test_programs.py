"""Attention with a score program compiles for NVIDIA and AMD GPUs."""

from typing import NamedTuple

import pytest
from attention.test_program_graphs import program_graph
from hipdnn import DataType

from compile import hipdnn_compile, report_of, save
from compile.test_targets import through_clang

pytestmark = pytest.mark.full


class Program(NamedTuple):
    backward: bool

    def __str__(self):
        return "backward" if self.backward else "forward"

    def graph(self):
        graph = program_graph(self.backward)
        graph.validate()
        for _, tensor in graph.nodes[0].ports():
            if tensor.name in ("q", "k", "v", "o", "do", "dq", "dk", "dv"):
                tensor.set_data_type(DataType.HALF)
        return graph

    def save(self, folder):
        return save(self, folder)


@pytest.mark.parametrize("case", [Program(False), Program(True)], ids=str)
def test_hopper(case, tmp_path):
    engine, kernels = report_of(hipdnn_compile(case.save(tmp_path), "--target", "sm_90"))
    assert engine == "HOPPER_ENGINE"
    # A block mask spills a few registers. A branch around each score would spill 400 bytes.
    assert max(row["spill bytes"] for row in kernels.values()) <= 64


def test_amd(tmp_path):
    assert "v_mfma" in through_clang(Program(True), "gfx942", tmp_path)
