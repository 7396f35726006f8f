"""Hopper's matmul and grouped matmul use wgmma and TMA, and do not spill."""

import re
from collections.abc import Callable
from typing import NamedTuple

import pytest
from operations import nodes
from operations.case import Style
from operations.test_matmul_hopper import (
    BF16,
    COLUMNS_128,
    FP8,
    MX_A,
    MX_B,
    ROWS_128,
    layer,
    matmul,
    scaled,
    with_residual,
)

from compile import save
from compile.test_targets import through_nvrtc

SIZES = 1024, 1024, 1024


class Sample(NamedTuple):
    name: str
    make: Callable
    instruction: str = "HGMMA"

    def __str__(self):
        return self.name

    def graph(self):
        graph = self.make().graph
        graph.validate()
        return graph

    def save(self, folder):
        return save(self, folder)


QUICK = Sample("fused", lambda: layer(*SIZES))
OTHERS = [
    Sample("transposed", lambda: matmul(BF16, *SIZES, transposed="ab")),
    Sample("residual", lambda: with_residual(1024, 768, 1024)),
    Sample("few_columns", lambda: layer(1024, 63, 1024)),
    Sample("float", lambda: matmul(Style(), *SIZES)),
    Sample("fp8", lambda: matmul(FP8, *SIZES), "QGMMA"),
    Sample("fp8_copied", lambda: matmul(FP8, 130, 1024, 1029), "QGMMA"),
    Sample("scaled_accumulators", lambda: scaled(*SIZES, ROWS_128, COLUMNS_128, "FLOAT"), "QGMMA"),
    Sample("scaled_loads", lambda: scaled(*SIZES, MX_A, MX_B)),
    Sample("moe", lambda: nodes.moe(BF16, 9, 2, 1024, 1024, [0, 9], range(99))),
    Sample("moe_backward", lambda: nodes.moe_backward(BF16, *SIZES, [0, 9])),
]


@pytest.mark.parametrize(
    "sample", [QUICK, *(pytest.param(each, marks=pytest.mark.full) for each in OTHERS)], ids=str
)
def test_gemm(sample, tmp_path):
    engine, code, log = through_nvrtc(sample, "sm_90", tmp_path)
    assert engine == "HOPPER_ENGINE"
    assert sample.instruction in code
    assert "UTMALDG.5D.MULTICAST" in code
    assert not re.search(r"C75\d\d", log), "ptxas serialised wgmma, or ignored setmaxnreg"
