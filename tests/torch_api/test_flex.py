"""`hipdnn.torch.flex_attention`, against PyTorch's own functions run densely in float64."""

import math

import pytest

torch = pytest.importorskip("torch")

import hipdnn.torch  # noqa: E402
import torch.nn.functional as F  # noqa: E402
from hipdnn import InvalidGraphError  # noqa: E402
from torch.nn.attention import flex_attention as flex  # noqa: E402

SIZES = B, H, SQ, SKV = 2, 4, 200, 300


def inputs(device, heads_kv=H, batch_kv=B):
    torch.manual_seed(0)
    dims = [(B, H, SQ), *[(batch_kv, heads_kv, SKV)] * 2]
    return [torch.randn(*each, 16, device=device, requires_grad=True) for each in dims]


def dense(q, k, v, score_mod=None, kept=None):
    """o and the log-sum-exp. vmap calls the function on scalars, as PyTorch documents."""
    k, v = (x.double().repeat_interleave(H // x.shape[1], 1) for x in (k, v))
    scores = q.double() @ k.mT / 4
    if score_mod:
        for axis in (4, 3, 2, 1):
            score_mod = torch.vmap(
                score_mod, tuple(0 if at in (0, axis) else None for at in range(5))
            )
        scores = score_mod(scores, *(torch.arange(n, device=q.device) for n in SIZES)).double()
    scores = scores if kept is None else scores.masked_fill(~kept, -math.inf)
    return scores.softmax(-1) @ v, scores.logsumexp(-1)


def assert_same(ours, exact, leaves):
    weights = [torch.randn_like(x) for x in exact]
    both = []
    for results in (ours, exact):
        loss = sum((x * w).sum() for x, w in zip(results, weights, strict=True))
        both.append([*results, *torch.autograd.grad(loss, leaves)])
    for a, b in zip(*both, strict=True):
        assert (a - b).norm() <= 2e-5 * b.norm()


def t5_bucket(distance):
    far = 8 + (torch.log2(distance.abs().clamp(min=8).float() / 8) * 2).to(torch.long)
    near = distance.abs()
    return (distance > 0).long() * 16 + torch.where(
        near < 8, near, torch.minimum(far, torch.full_like(far, 15))
    )


SCORE_MODS = {
    "ALiBi": lambda t: (
        lambda s, b, h, i, j: s * t[0, 0] - torch.exp2(-(h + 1) * 8.0 / H) * (i - j).abs()
    ),
    "T5": lambda t: lambda s, b, h, i, j: s + t[h][t5_bucket(j - i)].to(s.dtype),
    "negative index": lambda t: lambda s, b, h, i, j: s + t[h, (i - j).clamp(-30, 0)],
    "activations": lambda t: (
        lambda s, b, h, i, j: (
            F.softplus(s)
            - F.gelu(s * t[h, 1])
            + F.silu(s) * F.logsigmoid(s)
            + F.relu(s)
            + torch.erf(s)
        )
    ),
    "hyperbolic": lambda t: (
        lambda s, b, h, i, j: F.elu(s, 0.5) + s.tanh().sinh() * torch.special.expit(t[h, b]).cosh()
    ),
    "powers": lambda t: (
        lambda s, b, h, i, j: (s.abs() + 1) ** t[h, b].sigmoid() - (s * s + 1).rsqrt()
    ),
    "hides": lambda t: (
        lambda s, b, h, i, j: torch.where(j.fmod(3) != i % 3, t[1, 2] - s, -math.inf)
    ),
    "rounding": lambda t: (
        lambda s, b, h, i, j: (
            s
            + t[h, torch.div(i - j, 11, rounding_mode="trunc")]
            + ((i - j) / 2).round() % 3
            + (j / 8).ceil() / 64
        )
    ),
}


@pytest.mark.parametrize("name", SCORE_MODS)
def test_score_mods(device, name):
    q, k, v = inputs(device, heads_kv=2)
    table = torch.randn(H, 32, device=device, requires_grad=True)
    ours = hipdnn.torch.flex_attention(
        q, k, v, SCORE_MODS[name](table), enable_gqa=True, return_lse=True
    )
    # On a GPU, PyTorch cannot run `logsigmoid` under vmap.
    exact = dense(q.cpu(), k.cpu(), v.cpu(), SCORE_MODS[name](table.double().cpu()))
    assert_same(ours, [each.to(device) for each in exact], [q, k, v, table])


def document_mask(device):
    ids = torch.stack([torch.arange(SKV) // 170, torch.arange(SKV) // 290]).to(device)
    same = lambda b, h, i, j: ids[b][i] == ids[b, j]  # noqa: E731
    return flex.or_masks(
        flex.and_masks(same, lambda b, h, i, j: j <= i + 128 * h), lambda b, h, i, j: j == i
    )


@pytest.mark.parametrize("size", [128, 64, (256, 128), (48, 100)], ids=str)
@pytest.mark.parametrize("maker", [flex, hipdnn.torch], ids=["PyTorch's", "ours"])
def test_block_masks(device, maker, size):
    q, k, v = inputs(device, batch_kv=1)
    mask = maker.create_block_mask(document_mask(device), *SIZES, device, BLOCK_SIZE=size)
    ours = hipdnn.torch.flex_attention(
        q, k, v, block_mask=mask, return_aux=flex.AuxRequest(lse=True)
    )
    kept = flex.create_mask(mask.mask_mod, *SIZES, device)
    assert_same((ours[0], ours[1].lse), dense(q, k, v, kept=kept), [q, k, v])
    theirs = flex.create_block_mask(mask.mask_mod, *SIZES, device, BLOCK_SIZE=size)
    assert torch.equal(mask.to_dense(), theirs.to_dense())


def test_the_lists_of_blocks_decide_and_may_change(device):
    q, k, v = inputs(device)
    counts = torch.tensor([[[1, 2]]], dtype=torch.int32, device=device)
    indices = torch.tensor([[[[1, 0, 2], [2, 0, 1]]]], dtype=torch.int32, device=device)
    mask = flex.BlockMask.from_kv_blocks(counts, indices, seq_lengths=(SQ, SKV))
    for _ in range(2):
        kept = mask.to_dense().bool().repeat_interleave(128, 2).repeat_interleave(128, 3)
        ours = hipdnn.torch.flex_attention(q, k, v, block_mask=mask, return_lse=True)
        assert_same(ours, dense(q, k, v, kept=kept[..., :SQ, :SKV]), [q, k, v])
        mask.kv_num_blocks.add_(1)
    assert hipdnn.torch.draw_block_mask(mask).count("<rect") == 3


@pytest.mark.gpu
def test_memory_is_linear_in_the_length(cuda):
    length, window = 2**17, 1000
    q, k, v = (
        torch.randn(1, 2, length, 128, device=cuda).bfloat16().requires_grad_() for _ in range(3)
    )
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    mask = hipdnn.torch.create_block_mask(
        lambda b, h, i, j: (j <= i) & (j > i - window), None, None, length, length, cuda
    )
    o = hipdnn.torch.flex_attention(q, k, v, block_mask=mask)
    (dq,) = torch.autograd.grad(o, q, v.detach())
    assert torch.cuda.max_memory_allocated() - before < 12 * q.nbytes
    scores = q[:, :, -1:].double() @ k[:, :, -window:].double().mT / 128**0.5
    exact = scores.softmax(-1) @ v[:, :, -window:].double()
    (exact_dq,) = torch.autograd.grad(exact, q, v[:, :, -1:].detach().double())
    for ours, expected in ((o, exact), (dq, exact_dq)):
        assert (ours - expected[:, :, -1:])[:, :, -1].norm() < 1e-2 * expected.norm()


def test_a_changed_closure_is_followed(device):
    q, k, v = inputs(device)
    for factor in (0.5, 2.0, torch.tensor(3.0), torch.tensor(0.25)):
        score_mod = lambda s, b, h, i, j: s * factor  # noqa: B023, E731
        o, aux = hipdnn.torch.flex_attention(
            q, k, v, score_mod, return_aux=flex.AuxRequest(max_scores=True)
        )
        torch.testing.assert_close(o, dense(q * float(factor), k, v)[0].float(), atol=2e-5, rtol=0)
        torch.testing.assert_close(aux.max_scores, (q @ k.mT).amax(-1) * float(factor) / 4)


@pytest.mark.parametrize(
    ("score_mod", "message"),
    [
        (lambda s, b, h, i, j: s if i > j else -s, "Python's if"),
        (lambda s, b, h, i, j: torch.digamma(s), "digamma is not supported"),
        (lambda s, b, h, i, j: torch.stack([s, s])[0], "stack is not supported"),
        (lambda s, b, h, i, j: s.cumsum(0), "cumsum is not supported"),
        (lambda s, b, h, i, j: math.tanh(s), "math's functions"),
        (lambda s, b, h, i, j: s & 1, "and: it takes integers"),
        (lambda s, b, h, i, j: s + torch.ones(3, 3)[h], "indexed down to one element"),
        (lambda s, b, h, i, j: torch.ones(3)[s], "must be an integer"),
    ],
)
def test_what_cannot_be_traced_is_named_with_its_line(score_mod, message):
    line = score_mod.__code__.co_firstlineno
    with pytest.raises(InvalidGraphError, match=f"test_flex.py, line {line}: .*{message}"):
        hipdnn.torch.flex_attention(*inputs("cpu"), score_mod)


@pytest.mark.full
def test_the_backend_lowers_pytorchs_call(device):
    q, k, v = inputs(device)
    table = torch.randn(H, 32, device=device, requires_grad=True)
    mask = flex.create_block_mask(document_mask(device), *SIZES, device)
    # PyTorch itself refuses gradients on the CPU.
    with torch.set_grad_enabled(device != "cpu"), torch.profiler.profile() as profile:
        leaves = [q, k, v, table]
        given = leaves if device != "cpu" else [x.detach() for x in leaves]
        compiled = torch.compile(flex.flex_attention, backend="hipdnn", fullgraph=True)
        o = compiled(*given[:3], SCORE_MODS["T5"](given[3]), mask)
    assert "hipdnn::flex_attention" in {event.name for event in profile.events()}
    exact, _ = dense(
        q, k, v, SCORE_MODS["T5"](table.double()), flex.create_mask(mask.mask_mod, *SIZES, device)
    )
    torch.testing.assert_close(o, exact.float())
    if device != "cpu":
        assert_same([o], [exact], leaves)


@pytest.mark.full
def test_the_backend_follows_lengths_that_change():
    def attention(q, k, v):
        return flex.flex_attention(q, k, v, lambda s, b, h, i, j: s * (j + 1) / k.shape[2])

    compiled = torch.compile(attention, backend="hipdnn", fullgraph=True, dynamic=True)
    for keys in (SKV, 77):
        q, k, v = (x.detach()[:, :, :keys].clone() for x in inputs("cpu"))
        with torch.profiler.profile() as profile:
            o = compiled(q, k, v)
        assert "hipdnn::flex_attention" in {event.name for event in profile.events()}
        factors = torch.arange(1, keys + 1)[:, None] / keys
        torch.testing.assert_close(o, dense(q, k * factors, v)[0].float())
