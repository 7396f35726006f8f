"""FlashAttention's interface beyond its two plain functions."""

import numpy as np
import pytest
from attention.cache import FORMS, TYPES, Call, Form

torch = pytest.importorskip("torch")

import hipdnn  # noqa: E402
import hipdnn.torch as ht  # noqa: E402

KEYWORDS = {
    "k": "k_cache",
    "v": "v_cache",
    "k_new": "k",
    "v_new": "v",
    "seq_len_kv": "cache_seqlens",
    "page_table": "block_table",
    "descale_q": "q_descale",
    "descale_k": "k_descale",
    "descale_v": "v_descale",
    "sink": "s_aux",
    "scale": "softmax_scale",
    "window": "window_size",
}
NUMPY_TYPES = {np.dtype(dtype).name: dtype for dtype in TYPES.values()}


def as_tensor(array, device):
    as_bytes = torch.from_numpy(array.copy().view(np.uint8))
    return as_bytes.view(getattr(torch, array.dtype.name)).to(device)


def as_array(tensor):
    dtype = NUMPY_TYPES[str(tensor.dtype).removeprefix("torch.")]
    return tensor.contiguous().view(torch.uint8).cpu().numpy().view(dtype)


def keywords_of(call, device="cpu"):
    given = {name: as_tensor(x, device) for name, x in call.arrays.items()} | call.values
    del given["alignment"]
    if call.form.has("latent"):
        given["v"] = given["k"][..., : call.form.dim[1]]
    return {KEYWORDS.get(name, name): x for name, x in given.items()}


def check(call, keywords, function=ht.flash_attn_with_kvcache):
    out, lse = function(**keywords, return_softmax_lse=True)
    assert out is keywords.get("out", out)
    results = out, lse.mT.unsqueeze(-1), keywords["k_cache"], keywords["v_cache"]
    call.check(*map(as_array, results))


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_with_kvcache(form, device):
    calls = [Call(form, seed) for seed in range(10, 13)]
    if device != "cpu":
        calls += [Call(form, 13, 2000, 3), Call(form, 14, 600, 40)]
    for number, call in enumerate(calls):
        keywords = keywords_of(call, device)
        if number % 2:  # The names that servers use.
            keywords["seqused_k"] = keywords.pop("cache_seqlens")
            keywords["page_table"] = keywords.pop("block_table", None)
            keywords["out"] = keywords["q"].new_empty((*keywords["q"].shape[:-1], form.dim[1]))
            keywords["num_splits"] = 4
        check(call, keywords)


@pytest.mark.parametrize("form", FORMS[:2], ids=str)
@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.full)])
def test_with_kvcache_compiled(form, backend, device):
    call = Call(form, 0)
    compiled = torch.compile(ht.flash_attn_with_kvcache, backend=backend, fullgraph=True)
    check(call, keywords_of(call, device), compiled)


def test_one_length_serves_every_sequence(device):
    q, k, v = torch.randn(3, 2, 9, 2, 8, device=device)
    by_slicing = ht.flash_attn_func(q, k[:, :5], v[:, :5], causal=True)
    cached = ht.flash_attn_with_kvcache(q, k, v, cache_seqlens=5, causal=True)
    torch.testing.assert_close(cached, by_slicing)
    torch.testing.assert_close(ht.flash_attn_with_kvcache(q, k, v), ht.flash_attn_func(q, k, v))


@pytest.mark.parametrize("bad", ["cache_seqlens", "block_table", "cache_batch_idx"])
@pytest.mark.parametrize("value", [-1, 8, 2**31 - 1])
def test_a_bad_index_writes_into_no_other_sequence(bad, value, device):
    integers = lambda *x: torch.tensor(x, dtype=torch.int32, device=device)  # noqa: E731
    memory = torch.zeros(2, 6, 4, 1, 64, dtype=torch.bfloat16, device=device)
    k_cache, v_cache = memory[:, 1:-1]
    indices = {
        "cache_seqlens": integers(3, 3),
        "block_table": integers([0, 3], [1, 2]),
        "cache_batch_idx": integers(0, 1),
    }
    indices[bad][1] = value
    q = torch.ones(2, 2, 1, 64, dtype=torch.bfloat16, device=device)
    out = ht.flash_attn_with_kvcache(q, k_cache, v_cache, q, q, causal=True, **indices)
    assert out.isfinite().all()
    written = memory[0, :, :, 0, 0].flatten().nonzero().flatten() - 4
    own = [4, 5] if (bad, value) == ("cache_seqlens", -1) else []
    assert written.tolist() == [3, *own, 12]
    assert torch.equal(memory[0], memory[1])


@pytest.mark.parametrize("form", [FORMS[4], Form("float32", options="causal packed")], ids=str)
def test_a_deterministic_sequence_has_the_same_bits_in_any_batch(form, device):
    call = Call(form, 5, 1500, 12)
    keywords = keywords_of(call, device) | {"deterministic": True}
    together = ht.flash_attn_with_kvcache(**keywords)
    for b in np.flatnonzero(call.queries):
        alone = {
            name: x[b : b + 1]
            for name, x in keywords.items()
            if name in ("cache_seqlens", "block_table")
        }
        if not form.page_size:
            alone |= {
                name: keywords[name][b : b + 1, : call.ends[b] + 1]
                for name in ("k_cache", "v_cache")
            }
        alone["q"] = call.tokens_of(keywords["q"], b)
        alone["cu_seqlens_q"] = keywords["cu_seqlens_q"].new_tensor([0, len(alone["q"])])
        alone["max_seqlen_q"] = len(alone["q"])
        assert torch.equal(
            ht.flash_attn_with_kvcache(**keywords | alone), call.tokens_of(together, b)
        )


@pytest.mark.gpu
def test_one_captured_graph_serves_any_lengths(cuda):
    torch.manual_seed(0)
    q = torch.randn(700, 8, 128, dtype=torch.bfloat16, device=cuda)
    k, v = torch.randn(2, 500, 16, 2, 128, dtype=torch.bfloat16, device=cuda)
    table = torch.randint(500, (20, 400), dtype=torch.int32, device=cuda)
    starts, lengths = table.new_zeros(21), table.new_zeros(20)
    keywords = {
        "cache_seqlens": lengths,
        "cu_seqlens_q": starts,
        "page_table": table,
        "causal": True,
    }
    out = ht.flash_attn_with_kvcache(q, k, v, **keywords)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        ht.flash_attn_with_kvcache(q, k, v, **keywords, out=out)
    for queries in [[1] * 20, [1] * 18 + [300, 382], [0] * 20, [35] * 20, [0] * 19 + [700]]:
        starts[1:] = torch.tensor(queries).cumsum(0)
        lengths[:] = 700 + 5700 ** torch.rand(20)
        graph.replay()
        expected = ht.flash_attn_with_kvcache(q.float(), k.float(), v.float(), **keywords)
        used = slice(sum(queries))
        torch.testing.assert_close(out[used].float(), expected[used], atol=4e-3, rtol=1e-2)


def test_varlen_takes_what_servers_pass(device):
    call = Call(Form(dim=(128, 128), page_size=16, options="causal packed descales sink"), 1)

    def varlen(k_cache, v_cache, cache_seqlens, **others):
        return ht.flash_attn_varlen_func(k=k_cache, v=v_cache, seqused_k=cache_seqlens, **others)

    check(call, keywords_of(call, device), varlen)


def test_the_packed_forms_and_their_gradients(device):
    qkv = torch.randn(2, 7, 3, 2, 8, device=device, requires_grad=True)
    starts = torch.tensor([0, 7, 14], dtype=torch.int32, device=device)
    tokens, options = qkv.flatten(0, 1), (0.0, 0.3, True, (2, 0), 5.0)
    expected = ht.flash_attn_func(*qkv.unbind(2), *options)
    for out in [
        ht.flash_attn_qkvpacked_func(qkv, *options),
        ht.flash_attn_kvpacked_func(qkv[:, :, 0], qkv[:, :, 1:], *options),
        ht.flash_attn_varlen_qkvpacked_func(tokens, starts, 7, *options),
        ht.flash_attn_varlen_kvpacked_func(
            tokens[:, 0], tokens[:, 1:], starts, starts, 7, 7, *options
        ),
    ]:
        torch.testing.assert_close(out.view_as(expected), expected)
        ours, theirs = (
            torch.autograd.grad(x.square().sum(), qkv, retain_graph=True) for x in (out, expected)
        )
        torch.testing.assert_close(ours, theirs)


def test_unpad_and_pad():
    x = torch.randn(2, 4, 3)
    mask, unused = torch.tensor([[[1, 1, 0, 0], [0, 1, 1, 1]], [[0, 0, 1, 0], [0, 0, 0, 0]]])
    tokens, indices, starts, longest, used = ht.unpad_input(x, mask, unused)
    assert (indices.tolist(), starts.tolist(), longest) == ([0, 1, 2, 5, 6, 7], [0, 3, 6], 3)
    assert (used.tolist(), used.dtype, starts.dtype) == ([2, 3], torch.int32, torch.int32)
    assert torch.equal(ht.pad_input(tokens, indices, 2, 4), x * (mask + unused)[..., None])


@pytest.mark.parametrize("layout", ["", "interleaved"])
@pytest.mark.parametrize("packing", ["", "packed"])
def test_apply_rotary_emb(layout, packing, device):
    call = Call(Form("float32", options=f"append rotary {layout} {packing}"), 2)
    given = keywords_of(call, device)
    arguments = given["q"], given["rotary_cos"], given["rotary_sin"], bool(layout)
    places = {"seqlen_offsets": given["cache_seqlens"], "cu_seqlens": given.get("cu_seqlens_q")}
    out = ht.apply_rotary_emb(*arguments, **places)
    for b, cached in enumerate(call.cached):
        q = call.tokens_of(call.arrays["q"], b).astype(float)
        expected = call.rotated(q, cached + np.arange(len(q)))
        np.testing.assert_allclose(call.tokens_of(as_array(out), b), expected, atol=1e-5)
    assert ht.apply_rotary_emb(*arguments, inplace=True, **places) is given["q"]
    assert torch.equal(given["q"], out)


def test_merge_attention():
    q, k, v = inputs = torch.randn(3, 2, 6, 2, 8, requires_grad=True)
    ranges = slice(0, 2), slice(2, 2), slice(2, 6)
    parts = [ht.flash_attn_func(q, k[:, x], v[:, x], return_softmax_lse=True) for x in ranges]
    merged, whole = (
        ht.merge_attention(*zip(*parts, strict=True)),
        ht.flash_attn_func(q, k, v, return_softmax_lse=True),
    )
    torch.testing.assert_close(merged, whole)
    gradients = [
        torch.autograd.grad(o.sum() + lse.sum(), inputs, retain_graph=True)
        for o, lse in (merged, whole)
    ]
    torch.testing.assert_close(*gradients)
    out, lse = ht.merge_attention(*([x, x] for x in parts[1]))
    assert not out.any()
    assert lse.isneginf().all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cache_seqlens": None}, "k needs cache_seqlens"),
        ({"seqused_k": 3}, "cache_seqlens and seqused_k are one argument"),
        ({"k": None}, "v_new needs k_new"),
        ({"k": torch.ones(2, 1, 2, 8)}, r"k_new is \[2, 2, 1, 8\]"),
        ({"rotary_cos": torch.ones(9, 4)}, "rotary_cos needs rotary_sin"),
        ({"rotary_cos": torch.ones(9, 5), "rotary_sin": torch.ones(9, 5)}, "at most 4 pairs"),
        ({"k_descale": torch.ones(3)}, "descale_k"),
        ({"out": torch.ones(2, 1, 1, 9)}, "out is"),
        ({"cache_leftpad": torch.ones(2)}, "cache_leftpad"),
        ({"k_cache": torch.zeros(1, 9, 1, 8).expand(2, -1, -1, -1)}, "share memory"),
    ],
)
def test_a_refusal_leaves_the_cache_alone(change, message):
    new, cache = torch.ones(2, 1, 1, 8), torch.zeros(2, 2, 9, 1, 8)
    keywords = {
        "q": new,
        "k_cache": cache[0],
        "v_cache": cache[1],
        "k": new,
        "v": new,
        "cache_seqlens": 3,
    }
    with pytest.raises(hipdnn.InvalidGraphError, match=message):
        ht.flash_attn_with_kvcache(**keywords | change)
    assert not cache.any()


def test_a_cache_has_no_gradient():
    q = torch.ones(1, 1, 1, 8, requires_grad=True)
    out = ht.flash_attn_with_kvcache(q, q, q)
    assert torch.equal(out, q)
    assert not out.requires_grad
    with pytest.raises(hipdnn.UnsupportedGraphError, match="no gradients"):
        ht.flash_attn_func(q, q, q, k_descale=torch.ones(1))
