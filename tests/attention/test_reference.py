"""The reference and the harness are themselves checked, against things they share nothing with."""

import math

import numpy as np
import pytest

from attention import draw, philox, reference
from attention.case import Case, draw_problem
from attention.compare import Expectation
from attention.harness import Experiment
from attention.table import PADDED, sized


# The known-answer vectors for philox4x32 with 10 rounds that Random123 publishes.
@pytest.mark.parametrize(
    ("key", "counter", "words"),
    [
        (0, (0, 0, 0, 0), (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
        (2**64 - 1, (2**32 - 1,) * 4, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
        (
            0x299F31D0_A4093822,
            (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
            (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
        ),
    ],
)
def test_philox_gives_the_published_answers(key, counter, words):
    assert tuple(philox.philox(key, counter)) == words


def test_dropout_draws_are_independent():
    shape, keep = (2, 3, 200, 300), 0.7
    mask = philox.dropout_mask(shape, 1 - keep, seed=1, offset=2)
    five_sigma = 5 * 0.5 / math.sqrt(mask.size / 2)
    assert abs(mask.mean() - keep) < five_sigma
    others = [
        philox.dropout_mask(shape, 1 - keep, *pair)
        for pair in [(2, 2), (1, 3), (1 + 2**32, 2), (1, 2 + 2**32)]
    ]
    others += [np.roll(mask, 1, axis) for axis in (0, 1)]
    others += [np.roll(mask, step, axis) for axis in (2, 3) for step in (1, 2, 8, 16)]
    for other in others:
        assert abs((mask & other).mean() - keep**2) < five_sigma


def test_alibi_slopes():
    assert reference.alibi_slopes(6).tolist() == [1 / 4, 1 / 16, 1 / 64, 1 / 256, 1 / 2, 1 / 8]


def test_a_left_bound_of_two_keeps_three_keys():
    problem = draw_problem(Case(seq=(8, 8), left=2, causal=True))
    assert np.flatnonzero(reference.visible(problem)[0, 0, 5]).tolist() == [3, 4, 5]


def torch_attention(torch, p, q, k, v, bias, sink):
    """O and stats of one batch entry without its padding, from PyTorch's own softmax."""
    heads, rows, columns = q.shape[0], q.shape[1], k.shape[1]
    k, v = (x.repeat_interleave(heads // len(x), 0) for x in (k, v))
    scores = q @ k.mT * p.score_scale
    if p.softcap:
        scores = p.softcap * torch.tanh(scores / p.softcap)
    scores = scores + bias
    diagonal = columns - rows if p.bottom_right else 0
    if p.alibi:
        distance = torch.arange(columns) - torch.arange(rows)[:, None] - diagonal
        scores = (
            scores - torch.tensor(reference.alibi_slopes(heads))[:, None, None] * distance.abs()
        )
    band = torch.ones(rows, columns, dtype=bool)
    band = band if p.left is None else band.triu(diagonal - p.left)
    band = band if p.right is None else band.tril(diagonal + p.right)
    scores = scores.masked_fill(~band, -math.inf)

    # The sink is one more key. It also stands in where a row has no other.
    empty = (scores == -math.inf).all(-1, keepdim=True)
    last = torch.where(empty, 0.0, -math.inf) if sink is None else sink.expand(heads, rows, 1)
    scores = torch.cat([scores, last], -1)
    stats = scores.logsumexp(-1, keepdim=True)
    if sink is None:
        stats = stats.masked_fill(empty, -math.inf)
    return scores.softmax(-1)[..., :-1], v, stats


def autograd(torch, p):
    """Every output and gradient of a problem."""

    def tensor(array):
        return torch.tensor(np.asarray(array, np.float64))

    boolean = p.bias is not None and p.bias.dtype == bool
    given = {"q": p.q, "k": p.k, "v": p.v, "bias": None if boolean else p.bias, "sink": p.sink}
    leaves = {name: tensor(x).requires_grad_() for name, x in given.items() if x is not None}
    bias = torch.zeros(p.score_shape, dtype=torch.float64) + leaves.get("bias", 0)
    if boolean:
        bias = bias.masked_fill(~torch.tensor(p.bias), -math.inf)
    if p.block_mask is not None:
        i, j = np.ogrid[: p.score_shape[2], : p.score_shape[3]]
        kept = p.block_mask[:, :, i // 128, j // 1024] >> j // 128 % 8 & 1
        bias = bias.masked_fill(torch.tensor(kept == 0), -math.inf)
    mask = tensor(1 if p.dropout_mask is None else p.dropout_mask).expand(p.score_shape)

    o = torch.zeros(*p.q.shape[:3], p.v.shape[3], dtype=torch.float64)
    stats = torch.full_like(o[..., :1], -math.inf)
    for b in range(len(o)):
        n = p.q.shape[2] if p.lengths_q is None else int(p.lengths_q[b])
        m = p.k.shape[2] if p.lengths_kv is None else int(p.lengths_kv[b])
        inputs = leaves["q"][b, :, :n], leaves["k"][b, :, :m], leaves["v"][b, :, :m]
        sink = leaves["sink"][0] if "sink" in leaves else None
        weights, v, stats[b, :, :n] = torch_attention(torch, p, *inputs, bias[b, :, :n, :m], sink)
        o[b, :, :n] = weights * mask[b, :, :n, :m] * p.dropout_scale @ v

    results = {"o": o * p.factor("descale_v", "descale_s", "scale_s", "scale_o"), "stats": stats}
    if p.do is not None:
        dstats = tensor(0 if p.dstats is None else p.dstats).expand(stats.shape)
        gradients = torch.autograd.grad((o, stats), leaves.values(), (tensor(p.do), dstats))
        results |= {f"d{name}": x for name, x in zip(leaves, gradients, strict=True)}
    return {name: value.detach().numpy() for name, value in results.items()}


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="needs PyTorch: pip install torch")


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.full] * (seed >= 12)) for seed in range(48)]
)
def test_the_formula_agrees_with_autograd(torch, seed):
    for case in draw.any_cases(seed):
        problem = draw_problem(case)
        results = reference.forward(problem)
        if case.backward:
            problem.o, problem.stats = results["o"].value, results["stats"].value
            results |= reference.backward(problem)
        for name, expected in autograd(torch, problem).items():
            np.testing.assert_allclose(
                results[name].value, expected, rtol=1e-9, atol=1e-10, err_msg=f"{name} of {case}"
            )


def test_the_formula_agrees_with_pytorchs_attention(torch):
    p = draw_problem(Case("DOUBLE", heads=(6, 2, 2), dim=(24, 40), causal=True))
    expected = torch.nn.functional.scaled_dot_product_attention(
        *map(torch.tensor, (p.q, p.k, p.v)), is_causal=True, enable_gqa=True
    )
    np.testing.assert_allclose(reference.forward(p)["o"].value, expected, atol=1e-12)


@pytest.mark.parametrize("dtype", ["BFLOAT16", "HALF", "FLOAT", "DOUBLE"])
@pytest.mark.parametrize("mistake", [{"left": 101}, {"scale": 0.128}, {"bottom_right": True}])
def test_the_tolerance_catches_a_small_mistake(dtype, mistake):
    case = Case(dtype, seq=(200, 201), left=100, causal=True)
    expectation = Expectation(draw_problem(case))
    expectation.check("o", expectation.plain["o"].astype(case.type_of("o")))
    mistaken = reference.forward(draw_problem(case.but(**mistake)))["o"].value
    with pytest.raises(AssertionError, match="over the limit"):
        expectation.check("o", mistaken.astype(case.type_of("o")))


@pytest.mark.parametrize(("dtype", "narrower"), [("DOUBLE", np.float32), ("FLOAT", np.float16)])
def test_the_tolerance_catches_a_narrower_product(dtype, narrower):
    problem = draw_problem(Case(dtype))
    o = reference.forward(problem, reference.Arithmetic(np.float64, narrower))["o"].value
    with pytest.raises(AssertionError, match="over the limit"):
        Expectation(problem).check("o", o.astype(problem.q.dtype))


@pytest.mark.parametrize(
    ("role", "place", "complaint"),
    [("o", 0, "not the engine's"), ("k", 300, "not the engine's"), ("o", 300, "o is wrong in 1 ")],
)
def test_the_harness_catches_stray_and_missing_writes(role, place, complaint):
    experiment = Experiment(sized(PADDED, (20, 30)))
    memories = {name: stored.memory.copy() for name, stored in experiment.stored.items()}
    for name in ("o", "stats"):
        memories[name][experiment.stored[name].index] = experiment.expectation.exact[name].value
    experiment.check(memories)

    memories[role][place] = np.nan if "wrong" in complaint else 0
    with pytest.raises(AssertionError, match=complaint):
        experiment.check(memories)
