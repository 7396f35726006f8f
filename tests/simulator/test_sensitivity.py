"""The attention tests would notice a mistake in the tile layer's AMD layouts."""

import shlex

import pytest
from attention.case import Case
from attention.engines import SimulatedEngine

import simulator

CASE = Case(dtype="HALF", batch=1, heads=(1, 1, 1), seq=(33, 47), dim=(32, 32))

# Text of kernels/gpu/amd.h, and the same with lanes 1 and 2 exchanged.
SWAPS = {
    "results": ("return lane % 16;", "return (lane == 1 || lane == 2 ? 3 - lane : lane) % 16;"),
    "operands": (
        "(lane % 16 * kOuterStride",
        "((lane == 1 || lane == 2 ? 3 - lane : lane) % 16 * kOuterStride",
    ),
}


def check(target, variables=None):
    engine = SimulatedEngine(target)
    engine.environment |= variables or {}
    try:
        engine.check(CASE)
    finally:
        engine.close()


def on(*targets):
    """`make test` takes one GPU of each wave size."""
    marks = {
        target: [pytest.mark.full] * (target not in ("gfx942", "gfx1100")) for target in targets
    }
    return pytest.mark.parametrize("target", [pytest.param(x, marks=marks[x]) for x in targets])


@on(*simulator.TARGETS, "gfx950", "sm_89")
def test_the_case_passes_as_the_kernels_are(target):
    check(target)


@pytest.mark.parametrize("layout", SWAPS)
@on(*simulator.TARGETS)
def test_swapping_two_lanes_fails_it(target, layout, tmp_path):
    right, wrong = SWAPS[layout]
    assert right in (simulator.ROOT / "kernels/gpu/amd.h").read_text()
    script = "s#{}#{}#".format(right.replace("*", r"\*"), wrong)
    compile_kernel = simulator.environment(target)["SIMULATOR_COMPILE"]
    variables = {
        "SIMULATOR_COMPILE": f"sed -i {shlex.quote(script)} source && {compile_kernel}",
        "HIPDNN_CACHE_DIR": str(tmp_path),
    }
    with pytest.raises(pytest.fail.Exception, match=r"AssertionError|halves of a gfx11 wave"):
        check(target, variables)
