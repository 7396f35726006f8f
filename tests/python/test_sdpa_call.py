"""The one-call functions: how options reach the graph, their errors, and the plan cache."""

from concurrent.futures import ThreadPoolExecutor

import hipdnn
import numpy as np
import pytest
from hipdnn import InvalidGraphError, UnsupportedGraphError
from hipdnn._functional.cache import PLAN_CACHE_SIZE, cached_call

from .support import DIM, assert_close, attention, qkv, random, run_python


def int32(*values):
    return np.array(values, np.int32)


def packed(*starts):
    return {"cu_seqlens_q": int32(*starts), "cu_seqlens_kv": int32(*starts)}


@pytest.fixture
def plans_built():
    cached_call.cache_clear()
    return lambda: cached_call.cache_info().misses


def test_each_result_nests_its_axes_as_its_input_does():
    q, k, v = qkv()
    q = q.swapaxes(1, 2).copy().swapaxes(1, 2)
    v, bias, sink = np.asfortranarray(v), random(5, 5).T, random(3)
    o, stats = hipdnn.sdpa(q, k, v, bias=bias, sink=sink, return_stats=True)
    gradients = hipdnn.sdpa_backward(
        q, k, v, o, random(*DIM), stats, bias=bias, sink=sink, return_dbias=True, return_dsink=True
    )
    for result, source in zip((o, *gradients), (q, q, k, v, bias, sink), strict=True):
        assert (result.shape, result.strides) == (source.shape, source.strides)


def test_broadcast_and_sliced_inputs_give_dense_results():
    q, k, v = random(2, 5, 3, 3, 8).transpose(2, 0, 3, 1, 4)
    assert hipdnn.sdpa(q, k, v).swapaxes(1, 2).flags.c_contiguous
    assert hipdnn.sdpa(np.broadcast_to(random(1, 3, 1, 8), DIM), k, v).flags.c_contiguous


def test_packed_rows_that_no_sequence_owns_look_like_padding():
    q, k, v = qkv((9, 3, 8))
    starts = int32(1, 3, 7)
    options = {"cu_seqlens_q": starts, "cu_seqlens_kv": starts}
    options |= {"max_seqlen_q": 4, "max_seqlen_kv": 4}
    o, stats = hipdnn.sdpa(q, k, v, return_stats=True, **options)
    assert (o.shape, stats.shape) == ((9, 3, 8), (9, 3, 1))
    assert_close(o[3:7].swapaxes(0, 1), attention(*(x[3:7].swapaxes(0, 1) for x in (q, k, v))))
    assert (stats[[0, 7, 8]] == -np.inf).all()
    for result in (o, *hipdnn.sdpa_backward(q, k, v, o, q, stats, **options)):
        assert not result[[0, 7, 8]].any()
        assert result[1:7].all()


def test_a_page_table_serves_both_pools():
    q, (_, k, v) = random(1, 3, 2, 8), qkv((4, 3, 2, 8))
    o = hipdnn.sdpa(q, k, v, page_table=int32([3, 1]), seq_len_kv=int32(3))
    gathered = (np.concatenate([x[3], x[1]], axis=1)[None, :, :3] for x in (k, v))
    assert_close(o, attention(q, *gathered))


@pytest.mark.parametrize(
    ("batch", "heads", "queries", "keys"), [(0, 3, 5, 4), (2, 0, 5, 4), (2, 3, 0, 4), (2, 3, 5, 0)]
)
def test_empty_batches_heads_and_sequences(batch, heads, queries, keys):
    q, k = random(batch, heads, queries, 8), random(batch, heads, keys, 8)
    v, bias = random(batch, heads, keys, 4), random(queries, keys)
    o, stats = hipdnn.sdpa(q, k, v, bias=bias, return_stats=True)
    np.testing.assert_array_equal(o, np.zeros((batch, heads, queries, 4), "f4"), strict=True)
    np.testing.assert_array_equal(stats, np.full((batch, heads, queries, 1), -np.inf))
    gradients = hipdnn.sdpa_backward(q, k, v, o, o, stats, bias=bias, return_dbias=True)
    for gradient, source in zip(gradients, (q, k, v, bias), strict=True):
        np.testing.assert_array_equal(gradient, np.zeros_like(source), strict=True)


@pytest.mark.parametrize(("tokens", "starts"), [(0, [0]), (0, [0, 0, 0]), (4, [0])])
def test_a_packed_batch_with_no_sequences_or_no_tokens(tokens, starts):
    x, options = random(tokens, 3, 8), packed(*starts)
    o, stats = hipdnn.sdpa(x, x, x, return_stats=True, **options)
    np.testing.assert_array_equal(stats, np.full((tokens, 3, 1), -np.inf, "f4"), strict=True)
    for result in (o, *hipdnn.sdpa_backward(x, x, x, o, x, stats, **options)):
        np.testing.assert_array_equal(result, np.zeros_like(x), strict=True)


@pytest.mark.parametrize(("qk_features", "v_features"), [(0, 4), (8, 0), (0, 0)])
def test_no_features(qk_features, v_features):
    q, k, _ = qkv((2, 3, 5, qk_features), np.float64)
    _, do, v = qkv((2, 3, 5, v_features), np.float64)
    bias, dstats = random(5, 5).astype(np.float64), np.ones((2, 3, 5, 1))
    scores = q @ k.swapaxes(2, 3) * 0.5 + bias
    expected_stats = np.log(np.exp(scores).sum(3, keepdims=True))
    p = np.exp(scores - expected_stats)
    ds = p * (do @ v.swapaxes(2, 3) - (do * (p @ v)).sum(3, keepdims=True) + dstats)
    expected = p @ v, expected_stats, ds @ k * 0.5, ds.swapaxes(2, 3) @ q * 0.5
    expected += p.swapaxes(2, 3) @ do, ds.sum((0, 1))

    options = {"scale": 0.5, "bias": bias}
    o, stats = hipdnn.sdpa(q, k, v, return_stats=True, **options)
    gradients = hipdnn.sdpa_backward(
        q, k, v, o, do, stats, dstats=dstats, return_dbias=True, **options
    )
    for result, answer in zip((o, stats, *gradients), expected, strict=True):
        np.testing.assert_allclose(result, answer, atol=1e-12, strict=True)
    assert hipdnn.sdpa(q, k, v).shape == v.shape


@pytest.mark.parametrize("dropout_p", [1, 1.0, 1 - 1e-9])
def test_dropping_every_weight(dropout_p):
    arrays = qkv()
    o, stats = hipdnn.sdpa(*arrays, dropout_p=dropout_p, return_stats=True)
    np.testing.assert_array_equal(o, np.zeros(DIM))
    assert_close(stats, hipdnn.sdpa(*arrays, return_stats=True)[1])
    do = random(*DIM)
    gradients = hipdnn.sdpa_backward(*arrays, o, do, stats, dropout_p=dropout_p)
    np.testing.assert_array_equal(gradients, np.zeros((3, *DIM)))
    found = hipdnn.sdpa_backward(*arrays, o, do, stats, dstats=stats, dropout_p=dropout_p)
    assert_close(found[0], hipdnn.sdpa_backward(*arrays, o, 0 * do, stats, dstats=stats)[0])


@pytest.mark.parametrize("hints", [(None, None), (0, 0), (2, 4), (4, 2), (1, 1), (2**40, 2**62)])
def test_the_longest_lengths_are_only_hints(hints):
    (q, k, v), spans = qkv((304, 3, 8)), (slice(0, 4), slice(4, 304))
    options = packed(0, 4, 304) | {"max_seqlen_q": hints[0], "max_seqlen_kv": hints[1]}
    o, stats = hipdnn.sdpa(q, k, v, causal=True, return_stats=True, **options)
    gradients = hipdnn.sdpa_backward(q, k, v, o, q, stats, causal=True, **options)
    for span in spans:
        alone = [x[span].swapaxes(0, 1)[None] for x in (q, k, v)]
        its_o, its_stats = hipdnn.sdpa(*alone, causal=True, return_stats=True)
        assert_close(its_o, attention(*alone, causal=True))
        its_gradients = hipdnn.sdpa_backward(*alone, its_o, alone[0], its_stats, causal=True)
        expected = its_o, its_stats, *its_gradients
        for result, answer in zip((o, stats, *gradients), expected, strict=True):
            assert_close(result[span].swapaxes(0, 1)[None], answer)


@pytest.mark.parametrize("dim", [(3,), (2, 3), (1, 3), (2, 3, 1, 1)])
def test_alibi_slopes(dim):
    arrays, slopes = qkv(), np.abs(random(*dim))
    bias = -slopes.reshape(-1, 3, 1, 1) * np.abs(np.arange(5) - np.arange(5)[:, None])
    results = []
    for options in ({"alibi_slopes": slopes}, {"bias": bias}):
        o, stats = hipdnn.sdpa(*arrays, return_stats=True, **options)
        results.append([o, stats, *hipdnn.sdpa_backward(*arrays, o, o, stats, **options)])
    for result, expected in zip(*results, strict=True):
        assert_close(result, expected)


@pytest.mark.parametrize(
    ("valid", "lookalike"),
    [
        ({"causal": True}, {"causal": 1.0}),
        ({"alibi": False}, {"alibi": 0.0}),
        ({"window": (2, 1)}, {"window": (2.0, 1)}),
        ({"deterministic": True}, {"deterministic": 1.0}),
        ({"approximate": True}, {"approximate": 1.0}),
        ({"dropout_p": 0.5, "seed": 2}, {"dropout_p": 0.5, "seed": 2.0}),
        ({"max_seqlen_q": 2}, {"max_seqlen_q": 2.0}),
    ],
    ids=str,
)
def test_a_warm_cache_refuses_what_a_cold_one_does(plans_built, valid, lookalike):
    arrays, options = qkv((5, 3, 8)), packed(0, 2, 5)
    for _ in ("cold", "warm"):
        with pytest.raises(InvalidGraphError, match=[*lookalike][-1]):
            hipdnn.sdpa(*arrays, **options, **lookalike)
        hipdnn.sdpa(*arrays, **options, **valid)


@pytest.mark.parametrize("window", [[2, 1], np.array([2, 1]), (np.int8(2), np.array(1)), (2, True)])
def test_a_window_is_any_two_integers(window):
    expected = hipdnn.sdpa(*qkv(), bias=np.tri(5, k=1, dtype=bool) & ~np.tri(5, k=-3, dtype=bool))
    assert_close(hipdnn.sdpa(*qkv(), window=window), expected)


@pytest.mark.parametrize(
    ("dims", "message"),
    [
        ([(2, 3, 5, 0), DIM, DIM], "head dim"),
        ([(2, 3, 5, 0), (2, 3, 5, 1), DIM], "head dim"),
        ([DIM, (2, 0, 5, 8), (2, 0, 5, 8)], "heads"),
        ([DIM, (2, 3, 0, 8), (2, 3, 1, 8)], "length"),
        ([(2, 3, 0, 8), (2, 2, 5, 8), DIM], "heads"),
        ([(3, 5, 8), DIM, DIM], r"q has dims \[3, 5, 8\], but must have rank 4"),
        ([(), DIM, DIM], "q has dims"),
        ([DIM, DIM, ()], "v has dims"),
        ([DIM, (2, 3, 5, 4), DIM], r"\bk\b.*\b4\b"),
    ],
)
def test_bad_shapes_are_refused(dims, message):
    with pytest.raises(InvalidGraphError, match=message):
        hipdnn.sdpa(*(np.zeros(dim, np.float32) for dim in dims))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dropout_p": 1.5, "seed": 1}, "dropout_p must be"),
        ({"dropout_p": 0.1}, "dropout_p needs a seed"),
        ({"dropout_p": 0.1, "seed": 0.5}, "seed must be an integer"),
        ({"dropout_p": 0.1, "seed": 1, "offset": 2**64}, "offset must be an integer"),
        ({"softcap": -1.0}, "softcap must be"),
        ({"softcap": float("nan")}, "softcap must be"),
        ({"scale": float("inf")}, "scale must be finite"),
        ({"scale": random(2)}, "scale has dims .* one element"),
        ({"window": 3}, "window must be"),
        ({"window": (-2, 0)}, "window must be"),
        ({"window": np.array([1.0, 1.0])}, "window must be"),
        ({"causal": "yes"}, "causal must be"),
        ({"causal": np.ones((5, 5), bool)}, "causal must be"),
        ({"alignment": "left"}, "alignment must be"),
        ({"bias": random(5, 4)}, "bias"),
        ({"bias": random(1, 1, 1, 5, 5)}, "bias has dims"),
        ({"sink": random(2)}, "sink"),
        ({"seq_len_q": int32(1, 2, 3)}, "seq_len_q"),
        ({"seq_len_kv": np.array([1, 2], np.int64)}, "seq_len_kv"),
        ({"page_table": int32([0], [1])}, "page_table needs seq_len_kv"),
        ({"cu_seqlens_q": int32(0, 5), "max_seqlen_q": 5}, "cu_seqlens_kv"),
        ({"alibi_slopes": random(2)}, "alibi_slopes"),
        ({"alibi_slopes": random(1, 1, 3)}, r"alibi_slopes .* \[Hq\] or \[B, Hq\]"),
        ({"max_seqlen_kv": 5}, "cu_seqlens_kv"),
    ],
)
def test_bad_options_are_refused_by_name(options, message):
    with pytest.raises(InvalidGraphError, match=message):
        hipdnn.sdpa(*qkv(), **options)


def test_an_unknown_option_is_refused_even_as_none():
    with pytest.raises(TypeError, match=r"'attn_mask' is not an option.*bias"):
        hipdnn.sdpa(*qkv(), attn_mask=None)


def test_none_means_not_given():
    options = dict.fromkeys(hipdnn.SdpaOptions.__annotations__)
    assert_close(hipdnn.sdpa(*qkv(), **options), attention(*qkv()))


@pytest.mark.parametrize("options", [{"causal": True}, {"window": [2, None]}])
def test_unequal_lengths_must_name_their_alignment(options):
    q, (_, k, v) = random(2, 3, 2, 8), qkv()
    with pytest.raises(InvalidGraphError, match="2 queries and 5 keys must give alignment"):
        hipdnn.sdpa(q, k, v, **options)
    results = [hipdnn.sdpa(q, k, v, alignment=a, **options) for a in ("top_left", "bottom_right")]
    assert not np.allclose(*results)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"return_dbias": True}, InvalidGraphError, "return_dbias needs a bias"),
        ({"return_dsink": True}, InvalidGraphError, "return_dsink needs a sink"),
        ({"return_dbias": True, "bias": np.ones(5, bool)}, InvalidGraphError, "boolean bias"),
        ({"sink": random(2)}, InvalidGraphError, "sink"),
        ({"page_table": int32([0], [1])}, UnsupportedGraphError, "forward pass only"),
        ({"engine": "GPU_ENGINE"}, UnsupportedGraphError, "GPU_ENGINE"),
    ],
)
def test_bad_backward_options_are_refused_by_name(options, error, message):
    o, stats = hipdnn.sdpa(*qkv(), return_stats=True)
    with pytest.raises(error, match=message):
        hipdnn.sdpa_backward(*qkv(), o, o, stats, **options)


def test_scale_seed_and_offset_make_no_new_plan(plans_built):
    arrays = qkv()
    for scale in (0.1, 2, np.float32(0.5)):
        assert_close(hipdnn.sdpa(*arrays, scale=scale), attention(*arrays, scale=scale))
    assert plans_built() == 1
    counters = [(1, 0), (2, 0), (1, 1), (2**64 - 1, 0), (1, 0)]
    results = [hipdnn.sdpa(*arrays, dropout_p=0.5, seed=s, offset=o).tobytes() for s, o in counters]
    assert (len(set(results)), results[0]) == (4, results[-1])
    assert plans_built() == 2


def test_scale_seed_and_offset_may_be_arrays():
    numbers = {"scale": 0.25, "seed": 2**40 + 1, "offset": 7}
    arrays = {"scale": np.array(0.25, "f4"), "seed": np.array([2**40 + 1]), "offset": np.array([7])}
    results = [hipdnn.sdpa(*qkv(), dropout_p=0.5, **options) for options in (numbers, arrays)]
    np.testing.assert_array_equal(*results)


def test_dropout_is_the_same_whether_or_not_the_node_is_stored_as_a_custom_op():
    options = {"dropout_p": 0.1, "seed": 3}  # Not a float32, which a plain node rounds it to.
    arrays = qkv(dtype=np.float64)
    o, stats = hipdnn.sdpa(*arrays, return_stats=True, **options)
    plain = hipdnn.sdpa_backward(*arrays, o, o, stats, **options)
    custom = hipdnn.sdpa_backward(*arrays, o, o, stats, dstats=np.zeros_like(stats), **options)
    for actual, expected in zip(custom, plain, strict=True):
        assert_close(actual, expected, 1e-13)


def test_a_double_scale_is_not_rounded_to_float():
    arrays = qkv(dtype=np.float64)
    assert_close(hipdnn.sdpa(*arrays, scale=0.3), attention(*arrays, scale=0.3), 1e-13)


def test_plans_are_keyed_on_types_dims_strides_and_options(plans_built):
    q, k, v = qkv((2, 3, 8, 8))
    calls = [
        ((q, k, v), {}),
        ((q, k.swapaxes(2, 3), v), {}),
        ((q[:1], k[:1], v[:1]), {}),
        ([x.astype(np.float64) for x in (q, k, v)], {}),
        ((q, k, v), {"causal": True}),
    ]
    for arrays, options in calls * 2:
        assert_close(hipdnn.sdpa(*arrays, **options), attention(*arrays, **options))
    assert plans_built() == len(calls)


def test_the_cache_is_bounded(plans_built):
    q, k = random(1, 1, 1, 1), random(1, 1, PLAN_CACHE_SIZE + 8, 1)
    for keys in range(1, k.shape[2] + 1):
        hipdnn.sdpa(q, k[:, :, :keys], k[:, :, :keys])
    assert (plans_built(), cached_call.cache_info().currsize) == (k.shape[2], PLAN_CACHE_SIZE)


def test_many_threads_on_a_cold_cache(plans_built):
    def call(index):
        arrays, scale = qkv((1, 2, 30 + index % 4, 8)), 1 / (index + 1)
        assert_close(hipdnn.sdpa(*arrays, scale=scale), attention(*arrays, scale=scale))

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(call, range(128)))
    assert cached_call.cache_info().currsize == 4


def test_a_child_forked_while_other_threads_run_and_plan():
    script = """
        import itertools, os, signal, threading, warnings, numpy as np, hipdnn
        warnings.simplefilter("ignore", DeprecationWarning)
        x = np.random.default_rng(0).standard_normal((2, 4, 200, 16), np.float32)
        expected, done = hipdnn.sdpa(x, x, x), threading.Event()

        def keep_busy():
            for rows in itertools.cycle(range(1, 200)):
                if done.is_set():
                    return
                hipdnn.sdpa(x[:, :, :rows], x, x)

        thread = threading.Thread(target=keep_busy)
        thread.start()
        for _ in range(5):
            if not (child := os.fork()):
                signal.alarm(60)
                cached, new = hipdnn.sdpa(x, x, x), hipdnn.sdpa(x[:1], x[:1], x[:1])
                os._exit(not (np.allclose(cached, expected) and np.allclose(new, expected[:1])))
            print(os.waitpid(child, 0)[1], end="")
        done.set()
    """
    assert run_python("-c", script) == "00000"
