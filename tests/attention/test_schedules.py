"""Problems with more tiles than a GPU has multiprocessors, and rows of many blocks.

NumPy would take minutes over these, so their float64 formula runs in PyTorch on the GPU.
"""

import hipdnn
import pytest

pytestmark = pytest.mark.gpu


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch", reason="needs a GPU build of PyTorch")
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU build of PyTorch")
    torch.manual_seed(0)
    return torch


def inputs(torch, batch, heads, queries, keys, dim):
    sizes = [(batch, heads[0], queries, dim), *[(batch, heads[1], keys, dim)] * 2]
    return [torch.randn(size, dtype=torch.bfloat16, device="cuda") for size in sizes]


def check(q, k, v, o, stats):
    """Each row is within twice the worst error of a row whose weights are rounded to q's type."""
    k, v = (x.double().repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q.double() @ k.mT * q.shape[3] ** -0.5
    exact = scores.softmax(-1) @ v
    weights = (scores - scores.amax(-1, keepdim=True)).exp()
    plain = (weights.to(q.dtype).double() @ v / weights.sum(-1, keepdim=True)).to(o.dtype)

    def worst(result):
        return ((result - exact).norm(dim=-1) / exact.norm(dim=-1)).max()

    assert worst(o) <= 2 * max(worst(plain), 2**-8)  # as in compare.py, at least one rounding
    assert (stats - scores.logsumexp(-1, keepdim=True)).abs().max() <= 2**-18 * scores.abs().max()


# Each leaves a few tiles over after the whole waves of 132, and an H100 then splits their keys.
@pytest.mark.parametrize(
    "size",
    [
        (1, (9, 9), 2000, 5000, 128),
        (5, (12, 4), 300, 6001, 128),
        (1, (14, 2), 1300, 4000, 128),
        (3, (7, 7), 1300, 3000, 64),
        (9, (64, 16), 2, 9000, 64),
    ],
    ids=str,
)
def test_the_last_wave(torch, size):
    q, k, v = inputs(torch, *size)
    check(q, k, v, *hipdnn.sdpa(q, k, v, return_stats=True))


@pytest.mark.parametrize("dim", [64, 128])
@pytest.mark.parametrize("rise", [3, 30, 3000])
def test_scores_that_rise_along_a_row(torch, dim, rise):
    q, k, v = inputs(torch, 2, (40, 40), 384, 2000, dim)
    k *= torch.linspace(0, rise, 2000, device="cuda")[:, None]
    check(q, k, v, *hipdnn.sdpa(q, k, v, return_stats=True))


def test_streams_and_replays_do_not_take_each_others_tiles(torch):
    q, k, v = inputs(torch, 40, (8, 8), 700, 700, 128)
    lengths = torch.randint(1, 700, (40,), dtype=torch.int32, device="cuda")

    def attend():
        return hipdnn.sdpa(q, k, v, seq_len_kv=lengths)

    expected = attend()
    streams = [torch.cuda.Stream() for _ in range(4)]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=streams[0]):
        replayed = attend()
    torch.cuda.synchronize()
    results = []
    for _ in range(5):
        for stream in streams[:-1]:
            with torch.cuda.stream(stream):
                results.append(attend())
        with torch.cuda.stream(streams[-1]):
            replayed.zero_()
            graph.replay()
            results.append(replayed.clone())
    torch.cuda.synchronize()
    assert all(torch.equal(result, expected) for result in results)


@pytest.fixture(params=[0, 1], ids=["default", "approximate"])
def approximate(request):
    return request.param


def fp8_attention(torch, arrays, stats, approximate, **options):
    """With no splits, which would keep each sum short."""
    graph = hipdnn.Graph(io_data_type=hipdnn.DataType.FLOAT)
    gain = torch.full((1, 1, 1, 1), 256.0, device="cuda")
    given = {graph.tensor_like(array): array for array in (*arrays, gain, 1 / gain)}
    q, k, v, scale_s, descale_s = given
    outputs = graph.sdpa(
        q, k, v, scale_s=scale_s, descale_s=descale_s, generate_stats=stats, **options
    )
    for output in filter(None, outputs):
        output.set_output(True)
    return graph.build(hipdnn.Handle("cuda"), knobs={"splits": 1, "approximate": approximate})(
        given
    )[outputs[0]]


@pytest.mark.parametrize(("dim", "stats"), [(128, False), (128, True), (256, False)])
@pytest.mark.parametrize("rise", [0.3, 3, 100])
def test_a_long_fp8_row_keeps_its_small_terms(torch, dim, stats, rise, approximate):
    """Values of one sign show what FP8 tensor cores drop from a sum: a third, at this length."""
    q, k, v = inputs(torch, 1, (2, 2), 200, 30000, dim)
    k = (k * torch.linspace(0, rise, 30000, device="cuda")[:, None]).clamp(-448, 448)
    arrays = [x.to(torch.float8_e4m3fn) for x in (q, k, v + 2)]
    q, k, v = (x.double() for x in arrays)
    exact = (q @ k.mT * dim**-0.5).softmax(-1) @ v
    error = fp8_attention(torch, arrays, stats, approximate) - exact
    assert error.norm() <= 2**-4 * exact.norm()  # one rounding to E4M3


@pytest.mark.parametrize("dim", [64, 80, 128])
@pytest.mark.parametrize("scale", [0.1, 2.0**20], ids=["usual", "too large to fuse"])
def test_a_long_fp8_window_starts_and_ends_anywhere(torch, dim, scale, approximate):
    """Tiles start at many keys, carry their sums, and load values past the last key."""
    length, left = 6143, 4501
    q, k, v = inputs(torch, 1, (4, 2), length, length, dim)
    # Small integers, whose products are exact and so tie or not as the formula's do.
    arrays = [x.to(torch.float8_e4m3fn) for x in (q.round(), k.round(), v + 2)]
    q, k, v = (x.double().repeat_interleave(4 // x.shape[1], 1) for x in arrays)
    seen = torch.ones(length, length, dtype=torch.bool, device="cuda").tril().triu(-left)
    exact = (q @ k.mT * scale).masked_fill(~seen, -torch.inf).softmax(-1) @ v
    options = {"left_bound": left, "right_bound": 0, "attn_scale_value": scale}
    error = fp8_attention(torch, arrays, False, approximate, **options) - exact
    assert (error.norm(dim=-1) <= 2**-4 * exact.norm(dim=-1)).all()


@pytest.mark.parametrize("stats", [False, True])
def test_fp8_weights_that_round_to_zero_still_count_in_the_sum(torch, stats, approximate):
    """The first key leads by 11.3, and the others, all alike, have a quarter of the weight."""
    q, k, v = inputs(torch, 1, (2, 2), 200, 30000, 128)
    q, k = torch.ones_like(q), torch.zeros_like(k)
    k[:, :, 0] = 1
    arrays = [x.to(torch.float8_e4m3fn) for x in (q, k, v)]
    q, k, v = (x.double() for x in arrays)
    exact = (q @ k.mT * 128**-0.5).softmax(-1) @ v
    assert (fp8_attention(torch, arrays, stats, approximate) - exact).norm() <= 2**-4 * exact.norm()


@pytest.mark.parametrize("stats", [False, True])
@pytest.mark.parametrize("keys", [128, 2000, 30000])
@pytest.mark.parametrize("lead", [0, 0.5, 0.75, 1])
def test_fp8_is_as_accurate_as_a_plain_kernel_by_default(torch, lead, keys, stats):
    """With even weights, or one key that leads by up to 11.3, and values of one sign."""
    q, k, v = inputs(torch, 1, (2, 2), 200, keys, 128)
    q, k = torch.ones_like(q), torch.zeros_like(k)
    k[:, :, 0] = lead
    arrays = [x.to(torch.float8_e4m3fn) for x in (q, k, v + 2)]
    q, k, v = (x.double() for x in arrays)
    scores = q @ k.mT * 128**-0.5
    exact = scores.softmax(-1) @ v
    weights = (scores - scores.amax(-1, keepdim=True)).exp()
    rounded = (weights * 256).to(torch.float8_e4m3fn).double() / 256
    plain = (rounded @ v / weights.sum(-1, keepdim=True)).bfloat16()
    error = fp8_attention(torch, arrays, stats, approximate=0) - exact
    assert error.norm() <= 2 * (plain - exact).norm()
