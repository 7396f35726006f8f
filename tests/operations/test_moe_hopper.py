"""Grouped matmuls shaped to reach each path of HOPPER_ENGINE."""

import numpy as np
import pytest

from operations import nodes
from operations.case import Style, small_integers
from operations.harness import check, results_of
from operations.hopper import kernels_of, sources_of
from operations.test_moe import with_non_finite_tokens

HALF = Style("HALF")
LOWEST, HIGHEST = -(2**31), 2**31 - 1
# Groups of no rows, of one, and of a tile and one more or less, after rows that are in none.
OFFSETS = [5, 5, 6, 133, 262, 326]
ORDER = np.random.default_rng(0).permutation(700)


def fp8(case):
    case.values |= {"token": small_integers, "weight": small_integers}  # whose sums need few bits
    return case


CASES = {
    "in place": lambda: [
        nodes.moe(HALF, 700, 3, 136, 264, OFFSETS),
        nodes.moe(HALF, 9, 2, 136, 264, [0, 4]),
        nodes.moe(HALF, 9000, 70, 24, 520, np.arange(70) ** 2),
        nodes.moe(HALF, 20, 4, 16, 264, [LOWEST, 5, 21, HIGHEST]),
    ],
    "routed": lambda: [
        nodes.moe(HALF, 100, 3, 136, 264, OFFSETS, ORDER % 103 - 1),
        nodes.moe(HALF, 700, 3, 136, 264, OFFSETS, ORDER // 2, ORDER % 2, top_k=2),
    ],
    "transposed": lambda: [nodes.moe(HALF.but(layout="transposed"), 704, 3, 136, 264, OFFSETS)],
    "fp8": lambda: [fp8(nodes.moe(Style("FP8_E4M3", out_type="HALF"), 700, 3, 144, 272, OFFSETS))],
    "non-finite tokens": lambda: with_non_finite_tokens(HALF),
    "backward": lambda: [
        nodes.moe_backward(HALF, 700, 136, 264, OFFSETS),
        nodes.moe_backward(HALF, 300, 136, 264, np.arange(150) * 2),
        nodes.moe_backward(HALF, 20, 136, 264, [LOWEST, 5, 21, HIGHEST]),
    ],
}


@pytest.mark.parametrize("topic", CASES)
def test_hopper_takes_them(topic):
    assert {kernels_of(case)[0] for case in CASES[topic]()} == {"HOPPER_ENGINE"}


@pytest.mark.parametrize(
    "make",
    [
        lambda tokens: nodes.moe(HALF, tokens, 2, 1024, 1024, [0, 1]),
        lambda tokens: nodes.moe_backward(HALF, tokens, 1024, 1024, [0, 1]),
    ],
    ids=["forward", "backward"],
)
def test_a_new_number_of_tokens_compiles_nothing(make):
    first, *others = (sources_of(make(tokens)) for tokens in (2, 100, 100_000))
    assert all(other == first for other in others)


@pytest.mark.gpu
@pytest.mark.parametrize("topic", CASES)
def test_paths(hopper, topic):
    check(hopper, *CASES[topic]())


@pytest.mark.gpu
def test_a_nan_stays_in_its_group(hopper):
    case = nodes.moe_backward(HALF, 100, 136, 264, [0, 30])
    case.values["token"] = np.ones((1, 100, 136))
    case.values["token"][0, 30] = np.nan
    gradient = results_of(hopper, case)["dweight"]
    assert np.isfinite(gradient[0]).all()
    assert np.isnan(gradient[1]).all()


@pytest.mark.gpu
def test_indices_that_break_the_rules_stay_in_bounds(hopper):
    offsets = [0, HIGHEST, LOWEST] * 12
    wild = np.resize([HIGHEST, 3, LOWEST, -1, 3, 2**30, 10], 700)
    for case in (
        nodes.moe(HALF, 700, 3, 136, 264, offsets),
        nodes.moe(HALF, 700, 3, 136, 264, OFFSETS, wild, wild[::-1], top_k=2),
        nodes.moe_backward(HALF, 700, 136, 264, offsets),
    ):
        results_of(hopper, case)  # whose values are undefined
