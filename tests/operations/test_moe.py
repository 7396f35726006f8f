import numpy as np

from operations import draw, nodes
from operations.case import Style
from operations.harness import check, on_devices, results_of

LOWEST, HIGHEST = -(2**31), 2**31 - 1
HALF = on_devices("style", {"half": Style("HALF")}, gpu=1, simulated=1)


def with_non_finite_tokens(style):
    """They are the first and last of their groups."""
    tokens = np.ones((20, 16))
    tokens[4, 0], tokens[5, 1], tokens[19, 15] = np.nan, np.inf, -np.inf
    offsets = [0, 5, 9, 12]
    cases = nodes.moe(style, 20, 4, 16, 24, offsets), nodes.moe_backward(style, 20, 16, 24, offsets)
    for case in cases:
        case.values["token"] = tokens
    return cases


@on_devices("seed", range(36), gpu=3, simulated=1, full=5)
def test_forward(engine, seed):
    check(engine, *draw.moe(seed))


@on_devices("seed", range(24), gpu=2, simulated=1, full=3)
def test_backward(engine, seed):
    check(engine, *draw.moe_backward(seed))


@HALF
def test_indices_out_of_range_are_clamped(engine, style):
    offsets, index = [LOWEST, 5, 21, HIGHEST], [3, -1, LOWEST, 9, HIGHEST, *range(9), 10, 0]
    check(
        engine,
        nodes.moe(style, 20, 4, 16, 24, offsets),
        nodes.moe(style, 9, 2, 16, 24, offsets, index),
        nodes.moe_backward(style, 20, 16, 24, offsets),
    )


@HALF
def test_indices_that_break_the_rules_stay_in_bounds(engine, style):
    offsets = [15, 2, HIGHEST, LOWEST]
    wild = np.resize([HIGHEST, 3, LOWEST, -1, 3, 2**30, 10], 20)
    for case in (
        nodes.moe(style, 20, 4, 16, 24, offsets),
        nodes.moe(style, 20, 4, 16, 24, [0, 5, 9, 12], wild, wild[::-1], top_k=2),
        nodes.moe_backward(style, 20, 16, 24, offsets),
    ):
        results_of(engine, case)  # whose values are undefined


@HALF
def test_a_non_finite_token_stays_in_its_own_group(engine, style):
    check(engine, *with_non_finite_tokens(style))


@HALF
def test_rows_that_nothing_scatters_to_are_zero(engine, style):
    check(engine, nodes.moe(style, 6, 2, 16, 24, [2, 4], [0, 0, 2, 1, 1, 2], [0, 1] * 3, top_k=2))


@on_devices("style", {"far": Style("HALF", far=True)}, gpu=1, simulated=0, full=1)
def test_offsets_past_2_to_the_31(engine, style):
    cases = (
        nodes.moe(style, 20, 3, 16, 24, [0, 4, 9]),
        nodes.moe_backward(style, 20, 16, 24, [0, 4, 9]),
    )
    check(engine, *cases)
