"""The cases that `hipdnn bench wide` draws from real models' calls."""

import dataclasses

import pytest

pytest.importorskip("torch", reason="needs PyTorch: pip install torch")

from hipdnn._bench import wide
from hipdnn._bench.calls import Attention, Convolution, Linear, records_by_model


def test_a_seed_fixes_the_cases():
    assert len(records_by_model()) >= 30
    for row in wide.GPU_ROWS:
        first, again, other = ([*map(str, wide.drawn(row, seed, "cuda"))] for seed in (1, 1, 2))
        assert first == again != other
        assert len(set(first)) == 30


@pytest.mark.parametrize(
    ("call", "flop"),
    [
        (Linear(3, 4, 5, True), 120),
        (Convolution(2, [4, 5, 5], [6, 2, 3, 3], True, False, [2, 2], [1, 1], [1, 1], 2), 3888),
        (Attention(2, [4, 5, 8], [2, 7, 8], "padding"), 8960),
        (Attention(2, [4, 5, 8], [4, 7, 8], "bias"), 8960),
    ],
    ids=str,
)
def test_a_case_is_checked_in_both_directions(call, flop):
    assert call.flop() == flop
    case = wide.Case(wide.CPU_ROWS[0], "model", call, True, "cpu")
    [contest] = case.contests()
    assert len(contest.ours()) == (5 if getattr(call, "mask", "") == "bias" else 4)

    strict = case.row._replace(precision=case.row.precision._replace(tolerance=-1))
    with pytest.raises(Exception, match="wrong answer"):
        list(dataclasses.replace(case, row=strict).contests())
