"""The formulas agree with PyTorch and its autograd, and their tolerances catch real mistakes."""

import math

import numpy as np
import pytest
from hipdnn.ops.fields import Role

from operations import draw, nodes, reference
from operations.case import Style
from operations.harness import Experiment, ports_of
from operations.test_pointwise import MODES
from operations.tracked import Tracked

torch = pytest.importorskip("torch", reason="needs PyTorch: make tools")
F = torch.nn.functional
SEEDS = pytest.mark.parametrize("seed", range(10))


def first_nodes(cases):
    """Each case's first node, and its inputs as float64 tensors."""
    for case in cases:
        experiment, node = Experiment(case), case.graph.nodes[0]
        ports = ports_of(node, Role.INPUT)
        arrays = {port: experiment.inputs[tensor.uid] for port, tensor in ports.items()}
        yield node, {port: torch.tensor(x.astype(np.float64)) for port, x in arrays.items()}


def agree(node, inputs, **expected):
    arguments = {port: Tracked(x.detach().numpy()) for port, x in inputs.items()}
    with np.errstate(all="ignore"):
        results = getattr(reference, node.schema.call)(node, **arguments)
    for port, tensor in expected.items():
        if getattr(node, port) is not None:
            theirs = tensor.detach().double().numpy().reshape(results[port].shape)
            np.testing.assert_allclose(results[port].value, theirs, 1e-9, 1e-9, err_msg=port)


def gradients(function, dy, *inputs):
    return torch.autograd.functional.vjp(function, inputs, dy)[1]


def zeros(dims):
    return torch.zeros(dims, dtype=torch.float64)


def pad(node, x, value=0.0):
    pairs = reversed(list(zip(node.pre_padding, node.post_padding, strict=True)))
    return F.pad(x, [width for pair in pairs for width in pair], value=value)


def convolve(node, x, w):
    if node.conv_mode.name == "CONVOLUTION":
        w = w.flip(list(range(2, w.ndim)))
    function = getattr(F, f"conv{x.ndim - 2}d")
    return function(pad(node, x), w, None, node.stride, 0, node.dilation, x.shape[1] // w.shape[1])


@SEEDS
def test_convolution(seed):
    for node, t in first_nodes(draw.convolution("conv_fprop", seed)):
        agree(node, t, y=convolve(node, **t))
    for call in nodes.CONVOLUTIONS[1:]:
        for node, t in first_nodes(draw.convolution(call, seed)):
            x, w = (t[port] if port in t else zeros(getattr(node, f"d{port}").dim) for port in "xw")
            dx, dw = gradients(lambda x, w, node=node: convolve(node, x, w), t["dy"], x, w)
            agree(node, t, **{"dx": dx} if "w" in t else {"dw": dw})


@SEEDS
def test_matmul(seed):
    for node, t in first_nodes(draw.matmul(seed)):
        c, batch = zeros(node.c.dim), node.c.dim[:-2]
        for index in np.ndindex(*batch):
            a, b = (x[tuple(np.multiply(index, x.shape[:-2]) // batch)] for x in t.values())
            c[index] = a @ b
        agree(node, t, c=c)


def route(t, weight, rows, top_k=0):
    """One row at a time."""
    output = zeros((1, rows, weight.shape[2]))
    index, ks = (
        t[port].flatten().long() if port in t else None for port in ("token_index", "token_ks")
    )
    for row in range(rows):
        group = int((t["first_token_offset"] <= row).sum()) - 1
        source = index[row] if index is not None and ks is None else row
        destination = row if ks is None else index[row] * top_k + ks[row]
        if group >= 0:
            output[0, destination] = t["token"][0, source] @ weight[group % len(weight)]
    return output


@pytest.mark.parametrize("seed", range(3))
def test_moe(seed):
    for node, t in first_nodes(draw.moe(seed)):
        agree(node, t, output=route(t, t["weight"], node.output.dim[1], node.top_k))
    for node, t in first_nodes(draw.moe_backward(seed)):
        rows, weight = node.token.dim[1], zeros(node.dweight.dim)
        [dweight] = gradients(lambda w, t=t, rows=rows: route(t, w, rows), t["doutput"], weight)
        agree(node, t, dweight=dweight)


def pointwise_functions(node):
    def parameter(value, default):
        return default if value is None else float(np.float32(value))

    low, high = parameter(node.relu_lower_clip, 0), parameter(node.relu_upper_clip, math.inf)
    slope = parameter(node.relu_lower_clip_slope, 0)
    return {
        "RELU": lambda x: (low + F.leaky_relu(x - low, slope)).clamp(max=high),
        "ELU": lambda x: F.elu(x, parameter(node.elu_alpha, 1)),
        "GELU": F.gelu,
        "GELU_APPROX_TANH": lambda x: F.gelu(x, approximate="tanh"),
        "SOFTPLUS": lambda x: F.softplus(x, parameter(node.softplus_beta, 1), threshold=500),
        "SWISH": lambda x: (
            F.silu(parameter(node.swish_beta, 1) * x) / parameter(node.swish_beta, 1)
        ),
        "IDENTITY": torch.clone,
        "GEN_INDEX": lambda x: torch.ones_like(x).cumsum(node.axis) - 1,
        "ADD_SQUARE": lambda a, b: torch.addcmul(a, b, b),
        "CMP_NEQ": torch.ne,
        "BINARY_SELECT": lambda a, b, c: torch.where(c.bool(), a, b),
    }


@pytest.mark.parametrize("mode", MODES)
def test_pointwise(mode):
    name = mode.removesuffix("_FWD").removesuffix("_BWD")
    for node, t in first_nodes(case for seed in range(3) for case in draw.pointwise(mode, seed)):
        function = pointwise_functions(node).get(name)
        function = function or getattr(torch, name.removeprefix("CMP_").lower())
        inputs = torch.broadcast_tensors(*t.values())
        result = gradients(function, *inputs)[0] if mode.endswith("_BWD") else function(*inputs)
        agree(node, t, out_0=result)


@SEEDS
def test_reduction(seed):
    functions = {
        "ADD": torch.sum,
        "AVG": torch.mean,
        "MUL": torch.prod,
        "MUL_NO_ZEROS": lambda x, axis: x.masked_fill(x == 0, 1).prod(axis),
        "MIN": torch.amin,
        "MAX": torch.amax,
        "AMAX": lambda x, axis: torch.linalg.vector_norm(x, math.inf, axis),
        "NORM1": lambda x, axis: torch.linalg.vector_norm(x, 1, axis),
        "NORM2": lambda x, axis: torch.linalg.vector_norm(x, 2, axis),
    }
    for node, t in first_nodes(draw.reduction(seed)):
        order = sorted(range(len(node.y.dim)), key=lambda axis: node.y.dim[axis] == 1)
        rows = t["x"].permute(order).reshape(node.y.get_volume(), -1)
        agree(node, t, y=functions[node.mode.name](rows, 1))


@SEEDS
def test_batchnorm(seed):
    for node, t in first_nodes(draw.norm("batchnorm", seed)):
        flat = {port: x.flatten().clone() for port, x in t.items()}
        running = flat.get("prev_running_mean"), flat.get("prev_running_variance")
        settings = True, float(t.get("momentum", 0)), float(t["epsilon"])
        y, mean, inv_variance = torch.native_batch_norm(
            t["x"], flat["scale"], flat["bias"], *running, *settings
        )
        agree(node, t, y=y, mean=mean, inv_variance=inv_variance)
        agree(node, t, next_running_mean=running[0], next_running_variance=running[1])
    for node, t in first_nodes(draw.norm("batchnorm_inference", seed)):
        epsilon = float(t.get("epsilon", 0.01))
        variance = t["variance"] if "variance" in t else t["inv_variance"] ** -2 - epsilon
        parameters = (x.flatten() for x in (t["mean"], variance, t["scale"], t["bias"]))
        agree(node, t, y=F.batch_norm(t["x"], *parameters, eps=epsilon))
    for node, t in first_nodes(draw.norm("batchnorm_backward", seed)):
        scale = t["scale"].flatten()
        agree_on_gradients(
            node, t, lambda *x: torch.native_batch_norm(*x, None, None, True, 0, 1e-5), scale
        )


def agree_on_gradients(node, t, forward, scale):
    """`forward` takes x, scale and bias, and gives y and the statistics that the node may take."""
    _, *statistics = forward(t["x"], scale, scale)
    for port, value in zip(
        [x for x in ("mean", "inv_variance", "inv_rms") if x in t], statistics, strict=False
    ):
        t[port] = value.reshape(t[port].shape)
    dx, dscale, dbias = gradients(lambda *x: forward(*x)[0], t["dy"], t["x"], scale, scale.clone())
    agree(node, t, dx=dx, dscale=dscale, dbias=dbias)


@SEEDS
def test_layernorm(seed):
    for name in ("layernorm", "layernorm_backward"):
        for node, t in first_nodes(draw.norm(name, seed)):
            dims = node.x.dim[-(node.normalized_dim_count or len(node.scale.dim)) :]
            scale, epsilon = t["scale"].reshape(dims), float(t.get("epsilon", 1e-5))

            def forward(x, scale, bias, dims=dims, epsilon=epsilon):
                return torch.native_layer_norm(x, dims, scale, bias, epsilon)

            if "dy" in t:
                agree_on_gradients(node, t, forward, scale)
            else:
                y, mean, inv_variance = forward(t["x"], scale, t["bias"].reshape(dims))
                agree(node, t, y=y, mean=mean, inv_variance=inv_variance)


@SEEDS
def test_rmsnorm(seed):
    for name in ("rmsnorm", "rmsnorm_backward"):
        for node, t in first_nodes(draw.norm(name, seed)):

            def forward(x, scale, bias, epsilon=float(t.get("epsilon", 0.01))):  # noqa: B008
                rows = x.reshape(-1, scale.numel())
                y = F.rms_norm(rows, [scale.numel()], scale.flatten(), epsilon).reshape(x.shape)
                return y + bias, (rows.square().mean(1) + epsilon).rsqrt()

            if "dy" in t:
                agree_on_gradients(node, t, forward, t["scale"])
            else:
                y, inv_rms = forward(t["x"], t["scale"], t.get("bias", 0))
                agree(node, t, y=y, inv_rms=inv_rms)


def pool(node, x):
    """y and, for max pooling, the index."""
    rank, mode = x.ndim - 2, node.resample_mode.name
    if mode != "MAXPOOL":
        average = getattr(F, f"avg_pool{rank}d")
        y, real = (average(pad(node, z), node.window, node.stride) for z in (x, torch.ones_like(x)))
        return (y if mode == "AVGPOOL_INCLUDE_PADDING" else y / real), None
    padded = pad(node, x, 0 if node.padding_mode.name == "ZERO_PAD" else -math.inf)
    y, winners = getattr(F, f"max_pool{rank}d")(
        padded, node.window, node.stride, return_indices=True
    )
    positions = torch.arange(x[0, 0].numel()).reshape(x.shape[2:])
    return y, pad(node, positions, -1).flatten()[winners]


@SEEDS
def test_resample(seed):
    for case in draw.resample(seed):
        [(node, t)] = first_nodes([case])
        y, index = pool(node, t["x"])
        agree(node, t, y=y, index=index)
        if index is None or node.index is not None:
            [(backward, given)] = first_nodes([nodes.resample_backward(case)])
            [dx] = gradients(lambda x, node=node: pool(node, x)[0], given["dy"], t["x"])
            agree(backward, given, dx=dx)


@SEEDS
def test_dequantize(seed):
    for node, t in first_nodes(draw.dequantize(seed)):
        blocks = torch.ones(node.block_size, dtype=torch.float64)
        scale = torch.kron(t["scale"].contiguous(), blocks)[tuple(map(slice, node.x.dim))]
        agree(node, t, y=t["x"] * (2**-scale if node.is_negative_scale else scale))


def test_quantize_by_hand():
    """FP4 holds 0, 0.5, 1, 1.5, 2, 3, 4 and 6."""
    x = np.array([[6, 2.5, -0.75, 0.2], [0, 0, 0, 0], [6.5, -3, 1, 5]])
    experiment = Experiment(nodes.quantize(Style(), x.shape, 4, None, "FP4_E2M1", "FP8_E8M0", x))
    [node] = experiment.case.graph.nodes
    y = [[6, 2, -1, 0], [0, 0, 0, 0], [3, -1.5, 0.5, 2]]
    for tensor, values in ((node.y, y), (node.scale, [[1], [2**-127], [2]])):
        _, low, high = experiment.expected[tensor.uid]
        assert low.tolist() == high.tolist() == values


def judge(case, port, formula):
    experiment, [node] = Experiment(case), case.graph.nodes
    inputs = {port: experiment.inputs[x.uid] for port, x in ports_of(node, Role.INPUT).items()}
    experiment.check_output(getattr(node, port).uid, formula(**inputs))


def rounded_toward_zero(x):
    return (x.view(np.uint32) & 0xFFFFE000).view(np.float32)


@pytest.mark.parametrize(
    ("case", "port", "right", "wrong"),
    [
        pytest.param(
            lambda: nodes.layernorm(Style(), [4, 3, 40], mean=1e4),
            "inv_variance",
            lambda x, **_: (x.var(-1, keepdims=True) + 0.01) ** -0.5,
            lambda x, **_: abs((x * x).mean(-1) - x.mean(-1) ** 2 + 0.01)[..., None] ** -0.5,
            id="variance from the mean of the squares",
        ),
        pytest.param(
            lambda: nodes.matmul(Style(), 30, 30, 300),
            "c",
            lambda a, b: a @ b,
            lambda a, b: rounded_toward_zero(a) @ rounded_toward_zero(b),
            id="TF32 for FLOAT",
        ),
        pytest.param(
            lambda: nodes.matmul(Style("HALF"), 30, 30, 300),
            "c",
            lambda a, b: (a.astype(np.float32) @ b).astype(np.float16),
            lambda a, b: a[:, :150] @ b[:150] + a[:, 150:] @ b[150:],
            id="partial sums in HALF",
        ),
        pytest.param(
            lambda: nodes.pointwise(Style("HALF"), "EXP", [300]),
            "out_0",
            lambda in_0: np.exp(in_0.astype(np.float32)).astype(np.float16),
            lambda in_0: rounded_toward_zero(np.exp(in_0.astype(np.float32))),
            id="a store that truncates",
        ),
    ],
)
def test_the_tolerance_tells_right_from_wrong(case, port, right, wrong):
    judge(case(), port, right)
    with pytest.raises(AssertionError, match="is wrong in"):
        judge(case(), port, wrong)
