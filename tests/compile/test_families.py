"""The GPUs that the other files here leave out compile those files' graphs, without spills.

Targets take turns at the cases, of which those with code of their own get more. With COMPILE_ALL=1
each target compiles every case.
"""

import os

import pytest

from compile import (
    test_convolution,
    test_hopper_gemm,
    test_programs,
    test_reduce,
    test_serving,
    test_targets,
)
from compile.test_targets import through_clang, through_nvrtc

# The matrix instruction for float16 and for bfloat16 operands, or else the FMA.
OWN_CODE = {
    "sm_75": ("HMMA.1688", "FFMA"),
    "gfx908": ("v_mfma_f32_16x16x16f16", "v_mfma_f32_16x16x8bf16"),
    "gfx1030": ("v_fma", "v_fma"),
}
SIBLINGS = {
    **dict.fromkeys(["sm_86", "sm_100", "sm_103", "sm_121"], ("HMMA.16816", "HMMA.16816")),
    **dict.fromkeys(
        ["gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1151", "gfx1200"],
        ("v_wmma_f32_16x16x16_f16", "v_wmma_f32_16x16x16_bf16"),
    ),
}
INSTRUCTIONS = OWN_CODE | SIBLINGS


def turns(cases, quick):
    """Each target with its share of the cases. It has `quick` of them in `make test`."""
    for turn, target in enumerate(INSTRUCTIONS):
        step = 1 if os.environ.get("COMPILE_ALL") else 4 if target in OWN_CODE else len(SIBLINGS)
        for index, case in enumerate(cases[turn % step :: step]):
            marks = [pytest.mark.full] * (index >= quick)
            yield pytest.param(target, case, id=f"{target}-{case}", marks=marks)


GEMMS = [each.values[0] for each in test_targets.PRODUCTS + test_targets.DEFAULTS]


LAYERS = test_convolution.ON_HOPPER + test_convolution.DEPTHWISE + test_convolution.NARROW_GROUPS
OTHERS = [
    *(each.values[0] for each in LAYERS),
    *(test_hopper_gemm.QUICK, *test_hopper_gemm.OTHERS),
    *map(test_programs.Program, (False, True)),
    *test_serving.STEPS,
]


def code_without_spills(case, target, folder):
    if target.startswith("sm_"):
        return through_nvrtc(case, target, folder)[1]
    return through_clang(case, target, folder)


@pytest.mark.parametrize(("target", "case"), list(turns(OTHERS, quick=0)))
def test_other_graphs(target, case, tmp_path):
    assert code_without_spills(case, target, tmp_path)


@pytest.mark.parametrize(("target", "case"), list(turns(GEMMS, quick=1)))
def test_attention_and_gemms(target, case, tmp_path):
    code = code_without_spills(case, target, tmp_path)
    assert INSTRUCTIONS[target][getattr(case, "dtype", "BFLOAT16") == "BFLOAT16"] in code


@pytest.mark.parametrize(("target", "name"), list(turns(list(test_reduce.CASES), quick=0)))
def test_reductions(target, name, tmp_path):
    test_reduce.test_compiles_without_spilling(name, target, tmp_path)
