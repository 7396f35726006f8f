"""Kernels that start early still see all earlier work: see kernels/gpu/overlap.h."""

import re
from pathlib import Path

import hipdnn
import pytest

KERNELS = Path(__file__).resolve().parents[2] / "kernels"


def test_every_kernel_waits_for_the_one_before():
    texts = {path: path.read_text() for path in KERNELS.rglob("*h") if path.is_file()}
    entries = {
        f"{path.name}: {head}": body
        for path, text in texts.items()
        for head, body in re.findall(
            r'^extern "C" (.*?) \{\n(.*?)^}', text, re.DOTALL | re.MULTILINE
        )
    }
    assert len(entries) > 30
    waits = re.compile(r"wait_for_previous_kernel\(\)|multiply_tiles\(|for_each_tile\(")
    assert not [name for name, body in entries.items() if not waits.search(body)]


def chain(torch, x, weights, after_each):
    """Every family in turn, between PyTorch's kernels and memsets. Freed arrays are used again."""

    def step(result):
        after_each()
        return result

    depthwise, dense, matrix, ones = weights
    channels = x.shape[1]
    for _ in range(3):
        y = step(hipdnn.conv(x, depthwise, padding=1, groups=channels, activation="relu"))
        y = step(hipdnn.conv(y, dense, padding=1, residual=x))
        y, mean, inv_variance, *_ = step(hipdnn.batch_norm_training(y, ones, ones))
        dx, dw, *_ = step(hipdnn.conv_backward(x, dense, y, padding=1))
        dx = step(hipdnn.batch_norm_backward(x, ones, dx, mean, inv_variance))[0]
        step(y.zero_())
        y = step(hipdnn.avg_pool(dx, 3, stride=1, padding=1))
        y = step(y + dw.mean())
        tokens = y.permute(0, 2, 3, 1).flatten(1, 2)
        tokens = step(hipdnn.layer_norm(tokens, ones, ones))
        tokens = step(hipdnn.matmul(tokens, matrix))
        q = tokens.unflatten(2, (-1, 64)).transpose(1, 2)
        o, stats = step(hipdnn.sdpa(q, q, q, causal=True, return_stats=True))
        dv = step(hipdnn.sdpa_backward(q, q, q, o, o, stats, causal=True, deterministic=True))[2]
        tokens = step(hipdnn.layer_norm(dv.transpose(1, 2).flatten(2), ones, ones))
        x = tokens.unflatten(1, x.shape[2:]).permute(0, 3, 1, 2)
    return x


@pytest.mark.gpu
@pytest.mark.parametrize("batch", [1, 24])
def test_a_chain_gives_the_bits_of_one_kernel_at_a_time(batch):
    torch = pytest.importorskip("torch")
    torch.manual_seed(batch)

    def normal(*dims, scale=1):
        return scale * torch.randn(dims, device="cuda", dtype=torch.bfloat16)

    x = normal(batch, 28, 28, 128).permute(0, 3, 1, 2)
    weights = (
        normal(128, 1, 3, 3, scale=0.3),
        normal(128, 128, 3, 3, scale=0.03),
        normal(128, 128, scale=0.1),
        torch.ones_like(normal(128)),
    )
    chain(torch, x, weights, torch.cuda.synchronize)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = chain(torch, x, weights, lambda: None)

    for _ in range(10):
        x.normal_()
        expected = chain(torch, x, weights, torch.cuda.synchronize)
        assert expected.isfinite().all()
        torch.cuda._sleep(20_000_000)  # The host gets ahead, so the launches are back to back.
        assert torch.equal(chain(torch, x, weights, lambda: None), expected)
        graph.replay()
        assert torch.equal(replayed, expected)


@pytest.mark.gpu
@pytest.mark.parametrize("batch", [1, 24])
def test_weights_that_are_copied_beside_the_step_before(batch):
    """Channels-first weights need a copy. In one graph it starts early, but for the first."""
    torch = pytest.importorskip("torch")
    torch.manual_seed(batch)
    x = torch.randn(batch, 14, 14, 256, device="cuda", dtype=torch.bfloat16).permute(0, 3, 1, 2)
    weights = [x.new_empty(256, 256, 3, 3) for _ in range(6)]
    graph = hipdnn.Graph(intermediate_data_type=hipdnn.DataType.BFLOAT16)
    arrays = {graph.tensor_like(array): array for array in (x, *weights)}
    y, *filters = arrays
    for w in filters:
        y = graph.conv_fprop(y, w, padding=[1, 1], stride=[1, 1], dilation=[1, 1])
    y.set_output(True).set_data_type(hipdnn.DataType.BFLOAT16)
    plan = graph.build(hipdnn.Handle("cuda:0"))

    for _ in range(10):
        torch.cuda._sleep(2_000_000)
        for w in reversed(weights):
            w.normal_(std=0.02)
        found, expected = plan(arrays)[y], x
        for w in weights:
            expected = hipdnn.conv(expected, w, padding=1)
        assert torch.equal(found, expected)
