"""`hipdnn run --check` compares with an independent float64 result, and says whose it is."""

import sys

import hipdnn
import numpy as np
import pytest
from hipdnn import DataType, NormFwdPhase, PointwiseMode, ResampleMode
from hipdnn.cli._memory import Memory

from cli import call, layer, output_of, refusal, save

CHECK = ("--device", "cpu", "--check")
IMAGES, CHANNELS, HEADS = [2, 4, 9, 9], [1, 4, 1, 1], [1, 2, 20, 16]
WINDOWS = {"window": [3, 3], "stride": [2, 2], "padding": [1, 1]}


@pytest.fixture(params=["PyTorch in float64", "our own float64"])
def reference(request, monkeypatch):
    if request.param.startswith("PyTorch"):
        pytest.importorskip("torch", reason="needs PyTorch: pip install torch")
    else:
        monkeypatch.setitem(sys.modules, "torch", None)
    return request.param


def graph_of(build, *shapes, data_type=DataType.FLOAT):
    graph = hipdnn.Graph(io_data_type=data_type)
    results = build(graph, *(graph.tensor(dim=shape) for shape in shapes))
    for result in results if isinstance(results, tuple | list) else [results]:
        if result is not None:
            result.set_output(True)
    return graph


def batch_norm_training(graph, x, scale, bias, mean, variance):
    running = {"prev_running_mean": mean, "prev_running_variance": variance, "momentum": 0.3}
    return graph.batchnorm(x, scale, bias, epsilon=1e-3, **running)


def attention_backward(graph, q, k, v, o, do):
    stats = graph.tensor(dim=[*HEADS[:3], 1], data_type=DataType.FLOAT)
    return graph.sdpa_backward(q, k, v, o, do, stats, causal_mask=True)


def attention_with_keep_mask(graph, q):
    mask = graph.tensor(dim=[1, 1, 20, 20], data_type=DataType.BOOLEAN)
    return graph.sdpa(q, q, q, bias=mask)


GRAPHS = {
    "matmul": (lambda g, a, b: g.matmul(a, b), [7, 300], [300, 5]),
    "attention": (lambda g, *qkv: g.sdpa(*qkv, causal_mask=True), HEADS, HEADS, HEADS),
    "attention with a keep mask": (attention_with_keep_mask, HEADS),
    "attention backward": (attention_backward, *[HEADS] * 5),
    "convolution": (
        lambda g, x, w: g.conv_fprop(x, w, padding=[1, 1], stride=[2, 1], dilation=[1, 2]),
        IMAGES,
        [6, 2, 3, 3],
    ),
    "convolution with uneven padding": (
        lambda g, x, w: g.conv_fprop(
            x, w, pre_padding=[0, 2], post_padding=[1, 0], stride=[1, 1], dilation=[1, 1]
        ),
        IMAGES,
        [6, 4, 3, 3],
    ),
    "views": (
        lambda g, x: g.concatenate([x.T[1, ::2], g.broadcast(x[:, 0, 3], [2, 2]).reshape(1, -1)]),
        [2, 4, 5],
    ),
    "gather and softmax": (
        lambda g, x: g.softmax(g.gather(x, g.tensor(dim=[3, 2]), -2)),
        [2, 9, 4],
    ),
    "rotary": (
        lambda g, x, *tables: [
            g.rotary(x, *tables, interleaved=True),
            g.rotary(x, *tables, rotary_dim=4),
        ],
        HEADS,
        *[[20, 4]] * 2,
    ),
    "group norm": (lambda g, *xs: g.groupnorm(*xs, groups=2), IMAGES, [4], CHANNELS),
    "adaptive pooling": (lambda g, x: g.adaptive_pool(x, [6, 2]), IMAGES),
    "layer norm": (
        lambda g, *xs: g.layernorm(*xs, epsilon=1e-3, forward_phase=NormFwdPhase.TRAINING),
        [3, 50],
        [1, 50],
        [1, 50],
    ),
    "batch norm training": (batch_norm_training, IMAGES, *[CHANNELS] * 4),
    "batch norm": (lambda g, *xs: g.batchnorm_inference(*xs), IMAGES, *[CHANNELS] * 4),
    "batch norm from a variance": (
        lambda g, *xs: g.batchnorm_inference_variance_ext(*xs, hipdnn.Tensor().set_value(0.5)),
        IMAGES,
        *[CHANNELS] * 4,
    ),
    **{
        mode.name: (lambda g, x, m=mode: g.resample_fwd(x, resample_mode=m, **WINDOWS), IMAGES)
        for mode in ResampleMode
        if mode is not ResampleMode.NOT_SET
    },
}


@pytest.mark.parametrize("data_type", [DataType.FLOAT, DataType.BFLOAT16], ids=lambda x: x.name)
@pytest.mark.parametrize("name", GRAPHS)
def test_the_report_names_the_reference_of_every_output(reference, tmp_path, name, data_type):
    graph = graph_of(*GRAPHS[name], data_type=data_type)
    text = output_of("run", save(graph, tmp_path), *CHECK)
    assert text.count(f"agrees with {reference}:") == len(Memory(graph.nodes).outputs)


@pytest.mark.parametrize("name", ["matmul", "attention", "convolution", "attention backward"])
def test_the_reference_is_finer_than_float32(reference, tmp_path, name):
    path = save(graph_of(*GRAPHS[name]), tmp_path)
    assert f"differs from {reference}" in refusal("run", path, *CHECK, "--tolerance", 0)


def test_all_nan_never_agrees(reference, tmp_path):
    np.savez(tmp_path / "in.npz", x=np.full((3, 4), np.nan))
    result = call("run", save(layer(), tmp_path), *CHECK, "--input", tmp_path / "in.npz")
    assert result.exit_code == 1
    assert "all NaN" in result.stdout
    assert "agrees with" not in result.stdout


def test_the_engine_is_not_compared_with_itself(reference, tmp_path):
    result = call("run", save(layer(DataType.DOUBLE), tmp_path), *CHECK)
    if reference.startswith("PyTorch"):
        assert (result.exit_code, result.stdout.count(f"agrees with {reference}")) == (0, 1)
    else:
        assert result.exit_code == 1
        assert "y cannot be checked" in result.stderr


@pytest.mark.parametrize(
    "graph",
    [
        (lambda g, x: g.sdpa(x, x, x, softcap=0.5), HEADS),
        (lambda g, x: g.sdpa(x, x, x, left_bound=2, right_bound=0), HEADS),
        (lambda g, x: g.pointwise(x, mode=PointwiseMode.SWISH_FWD, swish_beta=3), [9]),
        (
            lambda g, x: g.resample_fwd(
                x, resample_mode=ResampleMode.MAXPOOL, dilation=[2, 2], **WINDOWS
            ),
            IMAGES,
        ),
    ],
)
def test_a_setting_that_pytorch_would_ignore_goes_to_our_own(reference, tmp_path, graph):
    assert "agrees with our own float64" in output_of(
        "run", save(graph_of(*graph), tmp_path), *CHECK
    )
