"""Whole blocks as one graph each, and the functions of their operations, against PyTorch."""

import hipdnn
import numpy as np
import pytest
from hipdnn import DeviceArray, InvalidGraphError, NormFwdPhase, ResampleMode
from hipdnn import PointwiseMode as Mode

torch = pytest.importorskip("torch", reason="needs PyTorch: make tools")
F = torch.nn.functional


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    return "cpu" if request.param == "cpu" else request.getfixturevalue("gpu_device")


def draw(**dims):
    """Matrices and filters are scaled so that their sums keep their size."""
    rng, arrays = np.random.default_rng(0), {}
    for name, dim in dims.items():
        terms = np.prod(dim[1:]) if name.startswith("w") else 1
        arrays[name] = rng.standard_normal(dim, np.float32) / np.float32(np.sqrt(terms))
    return arrays


def check(device, ours, theirs, arrays, most_steps):
    graph = hipdnn.Graph(io_data_type=torch.float32)
    y = ours(graph, **{name: graph.tensor_like(x, name) for name, x in arrays.items()})
    y.set_name("y").set_output(True)
    loaded, handle = hipdnn.Graph.from_binary(graph.to_binary()), hipdnn.Handle(device)
    assert len(next(each for each in loaded.explain(handle) if each.supported).steps) <= most_steps
    on_device = {name: DeviceArray.from_numpy(x, device) for name, x in arrays.items()}
    found = loaded.build(handle)(on_device)["y"].numpy()
    wide = {
        name: torch.tensor(x, dtype=torch.float64 if x.dtype.kind == "f" else None)
        for name, x in arrays.items()
    }
    np.testing.assert_allclose(found, theirs(**wide).numpy(), rtol=1e-4, atol=1e-4)


def rotate(x, cos, sin):
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def test_transformer_block(device):
    batch, tokens, width = 2, 19, 64
    arrays = draw(table=[50, width], cos=[tokens, 8], sin=[tokens, 8], gain=[1, 1, width])
    arrays |= draw(w_qkv=[128, width], w_o=[width, width], w_up=[192, width], w_down=[width, 96])
    arrays["ids"] = np.random.default_rng(1).integers(50, size=[batch, tokens])

    def ours(graph, ids, table, cos, sin, gain, w_qkv, w_o, w_up, w_down):
        def norm(x):
            return graph.rmsnorm(x, gain, epsilon=1e-5, forward_phase=NormFwdPhase.INFERENCE)[0]

        x = graph.gather(table, ids)
        heads = (norm(x) @ w_qkv.T).reshape(batch, tokens, 8, -1).permute(0, 2, 1, 3)
        turned = graph.rotary(heads[:, :6], cos, sin)
        o, _ = graph.sdpa(turned[:, :4], turned[:, 4:], heads[:, 6:], causal_mask=True)
        x = x + (o.permute(0, 2, 1, 3).reshape(-1, width) @ w_o.T).reshape(x.shape)
        both = norm(x) @ w_up.T
        hidden = graph.pointwise(both[..., :96], mode=Mode.SWISH_FWD) * both[..., 96:]
        return graph.softmax(((x + hidden @ w_down.T) @ table.T) / 8)

    def theirs(ids, table, cos, sin, gain, w_qkv, w_o, w_up, w_down):
        def norm(x):
            return F.rms_norm(x, [width], gain[0, 0], 1e-5)

        x = table[ids]
        q, k, v = (norm(x) @ w_qkv.T).unflatten(-1, [8, 16]).transpose(1, 2).split([4, 2, 2], 1)
        q, k = rotate(q, cos, sin), rotate(k, cos, sin)
        o = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + o.transpose(1, 2).flatten(2) @ w_o.T
        gate, up = (norm(x) @ w_up.T).chunk(2, -1)
        return ((x + (F.silu(gate) * up) @ w_down.T) @ table.T / 8).softmax(-1)

    check(
        device, ours, theirs, arrays, most_steps=12
    )  # one for each node that is not pointwise, and SwiGLU


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)], ids=["nchw", "nhwc"])
def test_unet_block(device, order):
    arrays = draw(x=[2, 8, 6, 6], skip=[2, 8, 12, 12], time=[2, 16], scale=[16], bias=[16])
    arrays |= draw(w_skip=[8, 8, 3, 3], w_in=[16, 16, 3, 3], w_qkv=[48, 16], w_down=[4, 16, 2, 2])
    for name in ("x", "skip"):
        arrays[name] = arrays[name].transpose(order).copy().transpose(np.argsort(order))

    def ours(graph, x, skip, time, scale, bias, w_skip, w_in, w_qkv, w_down):
        larger = graph.broadcast(x.reshape(2, 8, 6, 1, 6, 1), [2, 8, 6, 2, 6, 2]).reshape(
            skip.shape
        )
        x = graph.concatenate([graph.conv_fprop(skip, w_skip, padding=1), larger], 1)
        h = graph.pointwise(graph.groupnorm(x, scale, bias, groups=4), mode=Mode.SWISH_FWD)
        x = x + graph.conv_fprop(h, w_in, padding=1) + time.reshape(2, 16, 1, 1)
        tokens = graph.groupnorm(x, groups=2).reshape(2, 1, 16, -1).T @ w_qkv.T
        o, _ = graph.sdpa(tokens[..., :16], tokens[..., 16:32], tokens[..., 32:])
        x = graph.conv_fprop(x + o.T.reshape(x.shape), w_down, stride=2)
        return graph.adaptive_pool(x, [4, 3], mode=ResampleMode.MAXPOOL)

    def theirs(x, skip, time, scale, bias, w_skip, w_in, w_qkv, w_down):
        x = torch.cat([F.conv2d(skip, w_skip, padding=1), F.interpolate(x, scale_factor=2)], 1)
        h = F.silu(F.group_norm(x, 4, scale, bias))
        x = x + F.conv2d(h, w_in, padding=1) + time[..., None, None]
        tokens = F.group_norm(x, 2).flatten(2).mT @ w_qkv.T
        o = F.scaled_dot_product_attention(*tokens.chunk(3, -1))
        return F.adaptive_max_pool2d(F.conv2d(x + o.mT.reshape(x.shape), w_down, stride=2), [4, 3])

    check(device, ours, theirs, arrays, most_steps=10 if order[1] == 1 else 22)


def test_functions():
    x, table, scale = map(torch.tensor, draw(x=[2, 6, 5, 8], table=[5, 4], scale=[6]).values())
    index, close = torch.tensor([[4, 0], [9, -1]]), torch.testing.assert_close
    close(hipdnn.softmax(x, 1), x.softmax(1))
    close(hipdnn.gather(x, index, 2), x[:, :, index.clamp(0, 4)])
    close(hipdnn.rotary(x, table.cos(), table.sin()), rotate(x, table.cos(), table.sin()))
    turned = torch.view_as_complex(x.unflatten(-1, [4, 2])) * (1j * table).exp()
    close(
        hipdnn.rotary(x, table.cos(), table.sin(), interleaved=True),
        torch.view_as_real(turned).flatten(3),
    )
    close(hipdnn.group_norm(x, 3, scale, activation="silu"), F.silu(F.group_norm(x, 3, scale)))
    close(
        hipdnn.group_norm(x, 2, return_stats=True),
        torch.native_group_norm(x, None, None, 2, 6, 40, 2, 1e-5),
    )
    close(hipdnn.adaptive_avg_pool(x, (3, 11)), F.adaptive_avg_pool2d(x, (3, 11)))
    close(hipdnn.adaptive_max_pool(x, 2), F.adaptive_max_pool2d(x, 2))
    close(hipdnn.softmax(x[:0]), x[:0])
    close(hipdnn.group_norm(x[:0], 2), x[:0])
    close(hipdnn.gather(x, index[:0]), x[index[:0]])


X = np.ones([2, 6, 8], np.float32)
REFUSALS = {
    "axis must be one of x's": lambda: hipdnn.softmax(X, 3),
    "must be INT32 or INT64": lambda: hipdnn.gather(X, X),
    "has no entry on axis 0": lambda: hipdnn.gather(X[:0], np.zeros(1, np.int32)),
    "must be even": lambda: hipdnn.rotary(X, X, X, rotary_dim=3),
    "must end in 2 or 4": lambda: hipdnn.rotary(X, X, X, rotary_dim=4),
    "does not broadcast": lambda: hipdnn.rotary(X, X[:, :5], X[:, :5]),
    "must divide x's 6 channels": lambda: hipdnn.group_norm(X, 4),
    "an entry for each channel": lambda: hipdnn.group_norm(X, 2, X[0, 0]),
    "must be at least 1": lambda: hipdnn.adaptive_avg_pool(X, 0),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_bad_argument_is_named(message):
    with pytest.raises(InvalidGraphError, match=message):
        REFUSALS[message]()
