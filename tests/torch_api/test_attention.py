"""The options of `attention`, and the conventions of PyTorch's and FlashAttention's functions."""

import itertools
import math

import hipdnn
import pytest

from .calls import F, assert_same, call, check, constant, integers, leaf, ours, torch


@pytest.fixture
def dtype(device):
    torch.manual_seed(0)
    return torch.float64 if device == "cpu" else torch.bfloat16


def plain_attention(q, k, v, bias=0, scale=None, softcap=None, sink=None, window=(-1, -1)):
    """(o, stats) on [..., H, S, D], with the diagonal through the bottom right corner."""
    k, v = (each.repeat_interleave(q.shape[-3] // each.shape[-3], -3) for each in (k, v))
    scores = q @ k.mT * (scale or q.shape[-1] ** -0.5)
    scores = (softcap * (scores / softcap).tanh() if softcap else scores) + bias
    left, right = (math.inf if side == -1 else side for side in window)
    distance = past_diagonal(q.shape[-2], k.shape[-2])
    scores = scores.masked_fill((distance < -left) | (distance > right), -math.inf)
    stats = scores.logsumexp(-1, keepdim=True)
    if sink is not None:
        stats = stats.logaddexp(sink[:, None, None])
    return (scores - stats).exp() @ v, stats


def past_diagonal(queries, keys):
    return torch.arange(keys) - torch.arange(queries)[:, None] - (keys - queries)


def plain_flash(q, k, v, causal=False, window_size=(-1, -1), alibi_slopes=None, **options):
    """On [..., S, H, D]."""
    q, k, v = (each.transpose(-2, -3) for each in (q, k, v))
    bias = 0
    if alibi_slopes is not None:
        bias = -alibi_slopes[..., None, None] * past_diagonal(q.shape[-2], k.shape[-2]).abs()
    window = window_size[0], 0 if causal else window_size[1]
    scale, softcap = options.get("softmax_scale"), options.get("softcap")
    o, stats = plain_attention(q, k, v, bias, scale, softcap, window=window)
    o = o.transpose(-2, -3)
    return (o, stats[..., 0], None) if options.get("return_attn_probs") else o


def plain_varlen(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, **options):
    spans = map(itertools.pairwise, (cu_seqlens_q.tolist(), cu_seqlens_k.tolist()))
    results = [
        plain_flash(q[a:b], k[c:d], v[c:d], **options)
        for (a, b), (c, d) in zip(*spans, strict=True)
    ]
    if not options.get("return_attn_probs"):
        return torch.cat(results)
    return torch.cat([each[0] for each in results]), torch.cat([each[1] for each in results], 1)


SLOPES = torch.tensor([2**-3, 2**-4, 2**-5, 2**-6])
FLASH_OPTIONS = {
    "causal": {"causal": True, "softmax_scale": 0.1, "return_attn_probs": True},
    "window": {"window_size": (20, 3), "softcap": 5.0},
    "alibi": {"alibi_slopes": SLOPES},
    "causal alibi": {"alibi_slopes": SLOPES, "causal": True, "window_size": (30, -1)},
}


def with_wide_slopes(function):
    """FlashAttention's slopes are float32 whatever q is."""

    def wrapped(alibi_slopes=None, **arguments):
        return function(
            alibi_slopes=None if alibi_slopes is None else alibi_slopes.float(), **arguments
        )

    return wrapped


def check_flash(flash, reference, device, dtype):
    expected = flash.to("cpu", torch.float64).run(reference)
    found = flash.to(device, dtype).run(with_wide_slopes(getattr(ours, flash.name)))
    assert found["result 0"].is_contiguous()
    assert_same(found, expected, dtype, flash)


@pytest.mark.parametrize("options", FLASH_OPTIONS.values(), ids=FLASH_OPTIONS)
def test_flash_attn_func(device, dtype, options):
    tensors = {"q": leaf(2, 70, 4, 64), "k": leaf(2, 90, 2, 64), "v": leaf(2, 90, 2, 64)}
    check_flash(call("flash_attn_func", **tensors, **options), plain_flash, device, dtype)


@pytest.mark.parametrize("causal", [False, True])
def test_slopes_of_16_bits_keep_far_positions_apart(causal):
    """A model that is cast to bfloat16 takes its slopes along."""
    x = constant(1, 600, 4, 8).float()
    found, expected = (
        ours.flash_attn_func(x, x, x, causal=causal, alibi_slopes=slopes)
        for slopes in (SLOPES.bfloat16(), SLOPES)
    )
    assert torch.equal(found, expected)


@pytest.mark.parametrize("options", FLASH_OPTIONS.values(), ids=FLASH_OPTIONS)
def test_flash_attn_varlen_func(device, dtype, options):
    tensors = {"q": leaf(90, 4, 64), "k": leaf(130, 2, 64), "v": leaf(130, 2, 64)}
    starts = {"cu_seqlens_q": integers(0, 1, 71, 90), "cu_seqlens_k": integers(0, 30, 100, 130)}
    longest = {"max_seqlen_q": 70, "max_seqlen_k": 70}
    packed = call("flash_attn_varlen_func", **tensors, **starts, **longest, **options)
    check_flash(packed, plain_varlen, device, dtype)


def test_a_block_table_gathers_pages(device, dtype):
    def gathered(k, v, block_table, **others):
        k, v = (torch.cat([pool[3], pool[0, :4], pool[2, :9]]) for pool in (k, v))
        return plain_varlen(k=k, v=v, **others)

    paged = call(
        "flash_attn_varlen_func",
        q=constant(5, 4, 64),
        k=constant(4, 16, 2, 64),
        v=constant(4, 16, 2, 64),
        cu_seqlens_q=integers(0, 2, 5),
        cu_seqlens_k=integers(0, 20, 29),
        max_seqlen_q=3,
        max_seqlen_k=20,
        causal=True,
        block_table=integers([3, 0], [2, 1]),
    )
    check(paged, device, dtype, gathered)


def test_gradients_reach_bias_and_sink_from_o_and_stats(device, dtype):
    tensors = {"q": leaf(2, 4, 70, 64), "k": leaf(2, 2, 90, 64), "v": leaf(2, 2, 90, 64)}
    options = {"bias": leaf(4, 1, 90), "sink": leaf(4), "softcap": 5.0, "window": (20, 3)}
    full = call("attention", **tensors, **options, alignment="bottom_right", return_stats=True)
    check(full, device, dtype, lambda alignment, return_stats, **rest: plain_attention(**rest))


def test_a_loss_may_use_only_the_stats():
    q, k, v = (leaf(1, 2, 5, 8) for _ in range(3))
    losses = ours.attention(q, k, v, return_stats=True)[1], plain_attention(q, k, v)[1]
    torch.testing.assert_close(*(torch.autograd.grad(loss.sum(), (q, k)) for loss in losses))


def test_the_other_options_are_those_of_sdpa():
    q, k, v = (constant(2, 2, 9, 8) for _ in range(3))
    options = {
        "scale": torch.tensor(0.3, dtype=torch.float64),
        "seq_len_q": integers(9, 4),
        "seq_len_kv": integers(3, 8),
        "alibi": True,
        "dropout_p": 0.3,
        "seed": 2**64 - 5,
        "offset": 7,
        "engine": "CPU_ENGINE",
    }
    assert torch.equal(ours.attention(q, k, v, **options), hipdnn.sdpa(q, k, v, **options))
    assert set(ours.attention.__kwdefaults__) == {
        *hipdnn.SdpaOptions.__annotations__,
        "return_stats",
    }


@pytest.mark.parametrize("corner", ["causal_upper_left", "causal_lower_right"])
def test_pytorchs_causal_biases(corner):
    from torch.nn.attention import bias

    q, k, v = constant(2, 2, 3, 8), constant(2, 2, 7, 8), constant(2, 2, 7, 8)
    mask = getattr(bias, corner)(3, 7)
    found = ours.scaled_dot_product_attention(q, k, v, mask)
    torch.testing.assert_close(found, F.scaled_dot_product_attention(q, k, v, mask))


def test_matrices_need_no_batch_or_heads():
    matrices = {"query": leaf(3, 8), "key": leaf(5, 8), "value": leaf(5, 4)}
    check(
        call("scaled_dot_product_attention", **matrices, attn_mask=constant()), "cpu", torch.float64
    )


def dropped_weights(q, **options):
    """The weights of uniform attention after dropout, and the gradient that V gets from them."""
    v = torch.eye(64, device=q.device, dtype=q.dtype)[None, None].requires_grad_()
    weights = ours.scaled_dot_product_attention(q, q, v, dropout_p=0.25, **options)
    return weights.detach(), torch.autograd.grad(weights, v, v.detach())[0]


def test_dropout_follows_the_generator_and_is_the_same_backward(device, dtype):
    q = torch.zeros(1, 1, 64, 64, device=device, dtype=dtype)
    torch.manual_seed(1)
    (first, dv), (second, _) = dropped_weights(q), dropped_weights(q)
    assert abs((first == 0).float().mean() - 0.25) < 0.03
    assert torch.equal(dv.mT == 0, first == 0)
    assert not torch.equal(first, second)
    torch.manual_seed(1)
    assert torch.equal(dropped_weights(q)[0], first)


def test_no_dropout_leaves_the_generator_alone():
    q, before = constant(1, 1, 4, 8), torch.get_rng_state()
    ours.scaled_dot_product_attention(q, q, q)
    assert torch.equal(torch.get_rng_state(), before)


def test_checkpointing_repeats_the_dropout_mask():
    from torch.utils.checkpoint import checkpoint

    def gradient(wrap):
        torch.manual_seed(2)
        q = leaf(1, 2, 9, 8)
        return torch.autograd.grad(
            wrap(lambda q: ours.attention(q, q, q, dropout_p=0.5), q).sum(), q
        )

    recomputed = gradient(lambda function, q: checkpoint(function, q, use_reentrant=False))
    torch.testing.assert_close(recomputed, gradient(lambda function, q: function(q)))


@pytest.mark.gpu
def test_each_replay_of_a_graph_drops_other_weights(cuda):
    q = torch.zeros(1, 1, 64, 64, device=cuda, dtype=torch.bfloat16)
    dropped_weights(q)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        weights, dv = dropped_weights(q)

    def replay():
        graph.replay()
        assert torch.equal(dv.mT == 0, weights == 0)
        return weights.clone()

    torch.manual_seed(1)
    first, second = replay(), replay()
    assert not torch.equal(first, second)
    torch.manual_seed(1)
    assert torch.equal(replay(), first)
