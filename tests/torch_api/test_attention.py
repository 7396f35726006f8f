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
    if alibi_slopes is not None and causal:  # As FlashAttention does, which shows in softmax_lse.
        bias = alibi_slopes[..., None, None] * torch.arange(k.shape[-2])
    elif alibi_slopes is not None:
        bias = -alibi_slopes[..., None, None] * past_diagonal(q.shape[-2], k.shape[-2]).abs()
    window = window_size[0], 0 if causal else window_size[1]
    scale, softcap = options.get("softmax_scale"), options.get("softcap")
    o, stats = plain_attention(q, k, v, bias, scale, softcap, window=window)
    o = o.transpose(-2, -3)
    return (o, stats[..., 0], None) if options.get("return_attn_probs") else o


def plain_varlen(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, **options):
    spans = map(itertools.pairwise, (cu_seqlens_q.tolist(), cu_seqlens_k.tolist()))
    slopes, results = options.pop("alibi_slopes", None), []
    for entry, ((a, b), (c, d)) in enumerate(zip(*spans, strict=True)):
        its_slopes = slopes if slopes is None or slopes.dim() == 1 else slopes[entry]
        results.append(plain_flash(q[a:b], k[c:d], v[c:d], alibi_slopes=its_slopes, **options))
    if not options.get("return_attn_probs"):
        return torch.cat(results)
    return torch.cat([each[0] for each in results]), torch.cat([each[1] for each in results], 1)


SLOPES = torch.tensor([2**-3, 2**-4, 2**-5, 2**-6])
FLASH_OPTIONS = {
    "causal": {"causal": True, "softmax_scale": 0.1, "return_attn_probs": True},
    "window": {"window_size": (20, 3), "softcap": 5.0},
    "alibi": {"alibi_slopes": SLOPES},
    "causal alibi": {"alibi_slopes": SLOPES, "causal": True, "window_size": (30, -1)},
    "alibi lse": {"alibi_slopes": SLOPES, "return_attn_probs": True},
    "causal alibi lse": {"alibi_slopes": SLOPES, "causal": True, "return_attn_probs": True},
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


def packed_call(**options):
    tensors = {"q": leaf(9, 4, 8), "k": leaf(13, 2, 8), "v": leaf(13, 2, 8)}
    starts = {"cu_seqlens_q": integers(0, 1, 7, 9), "cu_seqlens_k": integers(0, 3, 10, 13)}
    options = {"max_seqlen_q": 6, "max_seqlen_k": 7, "return_attn_probs": True} | options
    return call("flash_attn_varlen_func", **tensors, **starts, **options)


@pytest.mark.parametrize("is_learned", [False, True])
@pytest.mark.parametrize("causal", [False, True])
def test_slopes_for_each_batch_entry(causal, is_learned):
    slopes = constant(3, 4).abs().requires_grad_(is_learned)
    options = {"alibi_slopes": slopes, "causal": causal, "return_attn_probs": True}
    tensors = {"q": leaf(3, 5, 4, 8), "k": leaf(3, 9, 2, 8), "v": leaf(3, 9, 2, 8)}
    check(call("flash_attn_func", **tensors, **options), "cpu", torch.float64, plain_flash)
    check(packed_call(**options, max_seqlen_k=1), "cpu", torch.float64, plain_varlen)


def test_causal_alibi_is_accurate_far_from_the_first_key(device):
    torch.manual_seed(0)
    q, k, v = constant(1, 4, 2, 8), constant(1, 131072, 2, 8), constant(1, 131072, 2, 8)
    slopes = torch.tensor([0.7, 0.3]).double()
    inputs = [each.to(device, torch.float32) for each in (q, k, v, slopes)]
    found = ours.flash_attn_func(*inputs[:3], alibi_slopes=inputs[3], causal=True)
    assert (found.cpu() - plain_flash(q, k, v, True, alibi_slopes=slopes)).abs().max() < 2e-6


def test_alibi_takes_memory_linear_in_the_length():
    class Largest(torch.utils._python_dispatch.TorchDispatchMode):
        elements = 0

        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            sizes = [each.numel() for each in args if torch.is_tensor(each)]
            self.elements = max([self.elements, *sizes])
            return operator(*args, **kwargs or {})

    x, starts = leaf(332, 4, 8), integers(0, 300, 316, 332)
    with Largest() as largest:
        packed = ours.flash_attn_varlen_func(x, x, x, starts, starts, 300, 300, alibi_slopes=SLOPES)
        (packed + ours.flash_attn_func(*[x[None]] * 3, alibi_slopes=SLOPES)).sum().backward()
    assert largest.elements == x.numel()


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("hints", [(0, 0), (2, 7), (6, 2), (10**6, 2**40), torch.tensor([1, 1])])
def test_the_longest_lengths_are_only_hints(device, hints, causal):
    options = {"max_seqlen_q": hints[0], "max_seqlen_k": hints[1], "alibi_slopes": SLOPES}
    check_flash(packed_call(causal=causal, **options), plain_varlen, device, torch.float32)


@pytest.mark.parametrize(
    "window", [torch.tensor([3, 1]), tuple(torch.tensor([3, 1])), [3, torch.tensor(1).int()]]
)
def test_a_window_of_tensors(window):
    x = leaf(2, 9, 2, 8)
    expected = plain_flash(x, x, x, window_size=(3, 1))
    torch.testing.assert_close(ours.flash_attn_func(x, x, x, window_size=window), expected)


@pytest.mark.full
def test_one_compilation_serves_every_window_and_length():
    def layer(x, left):
        options = {"causal": True, "alibi_slopes": SLOPES, "return_attn_probs": True}
        return ours.flash_attn_func(x, x, x, window_size=(left, -1), **options)[:2]

    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for length, left in [(9, 3), (12, 5)]:
        x = leaf(2, length, 4, 8)
        with torch._dynamo.config.patch(error_on_recompile=True):
            found = compiled(x, left)
        torch.testing.assert_close(found, layer(x, left))
        gradients = (torch.autograd.grad(each[1].sum(), x) for each in (found, layer(x, left)))
        torch.testing.assert_close(*gradients)


def test_a_block_table_needs_the_lengths():
    pools = {"k": constant(4, 16, 2, 8), "v": constant(4, 16, 2, 8)}
    paged = packed_call(block_table=integers([0], [1], [2])).replace(cu_seqlens_k=None, **pools)
    with pytest.raises(hipdnn.InvalidGraphError, match="cu_seqlens_k must be a tensor"):
        paged.forward()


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
    unset = dict.fromkeys(hipdnn.SdpaOptions.__annotations__)
    assert torch.equal(ours.attention(q, k, v, **unset), hipdnn.sdpa(q, k, v))
    with pytest.raises(TypeError, match="'results' is not an option"):
        ours.attention(q, k, v, results=None)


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


@pytest.mark.parametrize(
    ("heads", "qk_features", "v_features", "dropout_p"),
    [(0, 8, 8, 0), (2, 0, 8, 0), (2, 8, 0, 0), (2, 0, 0, 0), (2, 64, 64, 1.0)],
)
def test_nothing_to_compute(device, dtype, heads, qk_features, v_features, dropout_p):
    def formula(query, key, value, dropout_p):
        return (query @ key.mT).softmax(-1) @ value * (1 - dropout_p)

    tensors = {"query": leaf(2, heads, 3, qk_features), "key": leaf(2, heads, 5, qk_features)}
    tensors["value"] = leaf(2, heads, 5, v_features)
    sdpa = call("scaled_dot_product_attention", **tensors, dropout_p=dropout_p)
    check(sdpa, device, dtype, formula)


def test_lazily_negated_views():
    def results(function, negate):
        torch.manual_seed(0)
        tensors = [leaf(1, 2, 5, 5) for _ in range(4)]
        o = function(*map(negate, tensors))
        return o, *torch.autograd.grad(o, tensors, negate(constant(1, 2, 5, 5)))

    found = results(ours.scaled_dot_product_attention, torch._neg_view)
    torch.testing.assert_close(found, results(F.scaled_dot_product_attention, torch.neg))


@pytest.mark.parametrize("kind", ["jagged", "sparse", "complex"])
@pytest.mark.parametrize("name", ["attention", "scaled_dot_product_attention", "flash_attn_func"])
def test_tensors_that_are_not_dense_and_real_are_refused(name, kind):
    x = constant(2, 4, 4, 4)
    odd = {
        "jagged": lambda: torch.nested.nested_tensor([x[0], x[1, :2]], layout=torch.jagged),
        "sparse": x.to_sparse,
        "complex": x.cdouble,
    }[kind]()
    for inputs in ((odd, odd, odd), (x, x, odd)):
        with pytest.raises(hipdnn.HipdnnError, match=r"nested|sparse|complex"):
            getattr(ours, name)(*inputs)


def test_flops_are_counted_as_pytorch_counts_its_own():
    from torch.utils import flop_counter

    def counted(call):
        with flop_counter.FlopCounterMode(display=False) as counter:
            o = call.forward()[0]
            forward = counter.get_total_flops()
            o.sum().backward()
        return forward, counter.get_total_flops() - forward

    q, k, v, o = (2, 4, 5, 8), (2, 4, 7, 8), (2, 4, 7, 6), (2, 4, 5, 6)
    expected = (
        flop_counter.sdpa_flop_count(q, k, v),
        flop_counter.sdpa_backward_flop_count(o, q, k, v),
    )
    assert counted(call("attention", q=leaf(*q), k=leaf(*k), v=leaf(*v))) == expected
    scores = 4 * (1 * 3 + 6 * 7 + 2 * 3)
    assert counted(packed_call()) == (2 * scores * 8 * 2, 2 * scores * 8 * 5)


@pytest.mark.parametrize("lowest", [torch.finfo(torch.float32).min, -1e9])
def test_a_row_that_padding_biases_throughout_has_its_gradients(device, lowest):
    torch.manual_seed(0)
    q, k, v = (leaf(1, 2, 4, 64).detach().to(device).float().requires_grad_() for _ in range(3))
    bias = torch.zeros(4, 4, device=device).index_fill(0, torch.tensor(0, device=device), lowest)
    o = ours.scaled_dot_product_attention(q, k, v, bias)
    (dv,) = torch.autograd.grad(o[:, :, 0].sum(), v)
    torch.testing.assert_close(dv, torch.full_like(v, 1 / 4))


@pytest.mark.parametrize("case", ["equal scores", "one key"])
def test_very_large_scores_have_their_gradients(device, case):
    torch.manual_seed(0)
    q = k = torch.full((1, 1, 512, 32), 1000.0)
    if case == "one key":
        q, k = 1e6 * torch.randn(1, 8, 1, 64), torch.randn(1, 8, 1, 64)
    v = torch.randn_like(k, device=device, requires_grad=True)
    ours.scaled_dot_product_attention(q.to(device), k.to(device), v).sum().backward()
    torch.testing.assert_close(v.grad, torch.ones_like(v), rtol=0, atol=1e-5)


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
