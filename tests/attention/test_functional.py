"""Every option of hipdnn.sdpa and hipdnn.sdpa_backward, on the CPU and on a GPU."""

import hipdnn
import numpy as np
import pytest

from attention import reference, table
from attention.case import draw_problem
from attention.compare import Expectation
from attention.table import (
    BIASED,
    CAUSAL,
    DROPOUT,
    FLOAT,
    MODIFIED,
    PACKED,
    PADDED,
    PAGED,
    PLAIN,
    WINDOW,
    sized,
)


class Caller:
    """Calls with NumPy arrays, which go to the device and come back."""

    def __init__(self, device):
        self.device = device

    def __call__(self, function, *arguments, **options):
        if self.device == "cpu":
            return function(*arguments, **options)
        options = {name: self.put(value) for name, value in options.items()}
        results = function(*map(self.put, arguments), **options)
        return [x.numpy() for x in results] if isinstance(results, tuple) else results.numpy()

    def put(self, value):
        is_array = isinstance(value, np.ndarray)
        return hipdnn.DeviceArray.from_numpy(value, self.device) if is_array else value


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def call(request):
    return Caller("cpu" if request.param == "cpu" else request.getfixturevalue("gpu_device"))


def options_of(case, p):
    options = {
        "scale": p.scale,
        "bias": p.bias,
        "causal": case.causal or None,
        "alibi": case.alibi or None,
        "sink": None if p.sink is None else p.sink.ravel(),
        "softcap": p.softcap,
        "deterministic": case.deterministic or None,
        "alignment": "bottom_right" if case.bottom_right else "top_left",
    }
    if (case.left, case.right) != (None, None):
        options["window"] = case.left, case.right
    for name, lengths in ("seq_len_q", case.lengths_q), ("seq_len_kv", case.lengths_kv):
        options[name] = None if lengths is None else np.array(lengths, np.int32)
    if case.dropout:
        options |= {"dropout_p": case.dropout}
        options["seed"], options["offset"] = case.dropout_seed
    return {name: value for name, value in options.items() if value is not None}


OPTIONS = {
    "plain": PLAIN,
    "scale": PLAIN.but(scale=0.3),
    "causal-top-left": CAUSAL,
    "causal-bottom-right": CAUSAL.but(bottom_right=True),
    "window": WINDOW.but(bottom_right=True),
    "window-and-causal": WINDOW.but(right=None, causal=True),
    "window-open-on-the-left": CAUSAL.but(causal=False, right=3),
    "lengths": sized(PADDED, (33, 47)),
    "key-lengths": sized(PADDED.but(lengths_q=None), (33, 47)),
    **{f"bias-{axes}": BIASED.but(bias=axes) for axes in ("bhqk", "b11k", "hqk", "qk", "k")},
    "alibi-softcap-sink": MODIFIED,
    "dropout": DROPOUT,
    "deterministic": CAUSAL.but(deterministic=True),
    "float": FLOAT,
}
ON_THE_CPU_ONLY = {
    "boolean-bias": BIASED.but(bias="b1qk", bias_type="BOOLEAN"),
    "everything": sized(table.EVERYTHING, (33, 47)),
}


def check_both_passes(call, case):
    """The backward pass takes the forward pass's own results, as in training."""
    p = draw_problem(table.backward(case, *["dstats"] * case.sink))
    do, p.do = p.do, None
    options = options_of(case, p)
    o, stats = call(hipdnn.sdpa, p.q, p.k, p.v, return_stats=True, **options)
    assert (o.dtype, stats.dtype) == (p.q.dtype, case.type_of("stats"))
    expectation = Expectation(p)
    expectation.check("o", o)
    expectation.check("stats", stats)

    names = ["dq", "dk", "dv"]
    if case.bias and case.bias_type != "BOOLEAN":
        names, options["return_dbias"] = [*names, "dbias"], True
    if case.sink:
        names, options["return_dsink"], options["dstats"] = [*names, "dsink"], True, p.dstats
    p.o, p.stats, p.do = o, stats, do
    expectation = Expectation(p)
    gradients = call(hipdnn.sdpa_backward, p.q, p.k, p.v, o, do, stats, **options)
    for name, gradient in zip(names, gradients, strict=True):
        if name == "dsink":
            assert gradient.shape == options["sink"].shape
            gradient = gradient.reshape(p.sink.shape)
        expectation.check(name, gradient)


@pytest.mark.parametrize("name", OPTIONS)
def test_option(call, name):
    check_both_passes(call, OPTIONS[name])


@pytest.mark.parametrize("name", ON_THE_CPU_ONLY)
def test_option_on_the_cpu(name):
    check_both_passes(Caller("cpu"), ON_THE_CPU_ONLY[name])


def test_double_keeps_its_scale_and_stats_in_double():
    def scale_by_a_third(p):
        p.scale = 1 / 3

    check_both_passes(Caller("cpu"), FLOAT.but(dtype="DOUBLE", edit=scale_by_a_third))


def test_packed_batch(call):
    case = table.backward(sized(PACKED, (33, 47)))
    p = draw_problem(case)
    queries, keys = reference.live_rows(p.lengths_q, p.q), reference.live_rows(p.lengths_kv, p.k)

    def pack(array, live):
        return array.swapaxes(1, 2)[live[:, 0, :, 0]]

    def unpack(array, live):
        dense = np.zeros((*live[:, 0, :, 0].shape, *array.shape[1:]), array.dtype)
        dense[live[:, 0, :, 0]] = array
        return dense.swapaxes(1, 2)

    options = {
        "cu_seqlens_q": np.cumsum([0, *case.lengths_q], dtype=np.int32),
        "cu_seqlens_kv": np.cumsum([0, *case.lengths_kv], dtype=np.int32),
        "max_seqlen_q": 33,
        "max_seqlen_kv": 47,
        "causal": True,
        "alignment": "bottom_right",
    }
    q, k, v, do = pack(p.q, queries), pack(p.k, keys), pack(p.v, keys), pack(p.do, queries)
    o, stats = call(hipdnn.sdpa, q, k, v, return_stats=True, **options)
    gradients = call(hipdnn.sdpa_backward, q, k, v, o, do, stats, **options)

    p.o, p.stats = unpack(o, queries), unpack(stats, queries)
    expectation = Expectation(p)
    for name, x, live in zip(("dq", "dk", "dv"), gradients, (queries, keys, keys), strict=True):
        expectation.check(name, unpack(x, live))
    p.do = None
    expectation = Expectation(p)
    expectation.check("o", p.o)
    expectation.check("stats", p.stats, queries)


def test_page_table(call):
    case = sized(PAGED, (1, 96))
    p = draw_problem(case.but(lengths_q=None))
    pages = np.random.default_rng(0).permutation(4 * 6).astype(np.int32)

    def pool(array):
        in_order = array.reshape(4, 2, 6, 16, 128).swapaxes(1, 2).reshape(4 * 6, 2, 16, 128)
        return in_order[np.argsort(pages)]

    options = {"page_table": pages.reshape(4, 6), "seq_len_kv": p.lengths_kv.astype(np.int32)}
    Expectation(p).check("o", call(hipdnn.sdpa, p.q, pool(p.k), pool(p.v), **options))


def test_cached_plans_are_keyed_on_strides_types_and_options():
    """Calls of one shape, one after another."""
    views = [
        lambda x: x,
        lambda x: np.ascontiguousarray(x.swapaxes(1, 2)).swapaxes(1, 2),
        np.asfortranarray,
        lambda x: np.broadcast_to(x[:1], x.shape),
        lambda x: x[:, :, ::-1],
    ]
    variants = [{}, {"scale": 0.5}, {"left": 3}, {"left": 4}, {"left": 4, "bottom_right": True}]
    variants += [{"dropout": 0.5, "dropout_seed": pair} for pair in [(1, 2), (1, 3), (2, 3)]]
    variants += [{"softcap": 1.0}, {"softcap": 2.0}]
    for dtype in ("HALF", "BFLOAT16", "FLOAT"):
        for view in views:
            for variant in variants:
                case = PLAIN.but(dtype=dtype, seq=(8, 16), dim=(16, 16), **variant)
                p = draw_problem(case)
                p.k = view(p.k)
                Expectation(p).check("o", hipdnn.sdpa(p.q, p.k, p.v, **options_of(case, p)))


def relative_error(actual, expected):
    return np.abs(actual.astype(np.float64) - expected).max() / np.abs(expected).max()


@pytest.mark.parametrize(("dtype", "limit"), [(np.float16, 3e-3), (np.float32, 2e-5)])
def test_gpt2_activations(call, gpt2, dtype, limit):
    o = call(hipdnn.sdpa, *(gpt2[name].astype(dtype) for name in "qkv"), causal=True)
    assert o.dtype == dtype
    assert relative_error(o, gpt2["o"]) <= limit


def test_the_formula_gives_gpt2s_output(gpt2):
    problem = reference.Problem(*(gpt2[name] for name in "qkv"), right=0)
    assert relative_error(reference.forward(problem)["o"].value, gpt2["o"]) < 1e-7


def test_gpt2_gradients(call, gpt2):
    def use_gpt2(p):
        p.q, p.k, p.v = (gpt2[name] for name in "qkv")

    shape = {"batch": 1, "heads": (12,) * 3, "seq": (171, 171), "dim": (64, 64)}
    check_both_passes(call, CAUSAL.but(edit=use_gpt2, **shape))


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"dropout_p": 1.5, "seed": 1}, "dropout"),
        ({"dropout_p": -0.5, "seed": 1}, "dropout"),
        ({"softcap": -1.0}, "softcap"),
        ({"bias": np.zeros((3, 1, 1, 47), np.float32)}, "bias"),
        ({"bias": np.zeros((46,), np.float32)}, "bias"),
        ({"causal": True}, "alignment"),
        ({"window": (4, 4)}, "alignment"),
        ({"window": (-2, 0), "alignment": "top_left"}, "window|left_bound"),
        ({"causal": True, "alignment": "middle"}, "alignment"),
        ({"page_table": np.zeros((2, 1), np.int32)}, "seq_len_kv"),
        ({"seq_len_kv": np.zeros(3, np.int32)}, "seq_len_kv"),
        ({"sink": np.zeros(3, np.float32)}, "sink"),
        ({"cu_seqlens_q": np.zeros(3, np.int32)}, "cu_seqlens"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_bad_options_are_refused_by_name(options, names):
    p = draw_problem(FLOAT)
    with pytest.raises(hipdnn.HipdnnError, match=names):
        hipdnn.sdpa(p.q, p.k, p.v, **options)
