"""The functions follow PyTorch's autocast, determinism flag, streams and CUDA graphs."""

import contextlib
import subprocess
import sys

import hipdnn
import numpy as np
import pytest
from hipdnn import InvalidGraphError, UnsupportedGraphError

from .calls import EXAMPLES, KINDS, F, assert_same, check, constant, leaf, ours, torch

SLOW_CYCLES = 100_000_000  # Long enough that a kernel on another stream would start first.


@pytest.mark.parametrize("name", [*KINDS, "max_pool3d", "avg_pool3d"])
def test_autocast_gives_pytorchs_types(device, name):
    def prepared():
        call = EXAMPLES[name].to(device, torch.float32)
        if name.endswith(("norm", "training", "pool2d", "pool3d")):  # As from an earlier layer.
            call = call.replace(input=call.arguments["input"].bfloat16())
        return call

    def run(module):
        call = prepared()
        return call.run(torch.autocast(device, torch.bfloat16)(getattr(module, call.name)))

    found, expected = run(ours), run(F)
    assert {n: t.dtype for n, t in found.items()} == {n: t.dtype for n, t in expected.items()}
    # PyTorch 2.11's own gradient of padded, channels-last average pooling is off on a GPU.
    exact = prepared().to("cpu", torch.float64).run(getattr(F, EXAMPLES[name].name))
    assert_same(found, exact, torch.bfloat16, name)


def test_autocast_leaves_float64_and_is_followed_when_compiled():
    torch.compiler.reset()
    x, w = constant(2, 8), constant(4, 8)
    with torch.autocast("cpu", torch.float16):
        for linear in (ours.linear, torch.compile(ours.linear, fullgraph=True, backend="eager")):
            assert linear(x, w).dtype == torch.float64
            assert linear(x.float(), w.float()).dtype == torch.float16


@contextlib.contextmanager
def deterministic_algorithms():
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("name", KINDS)
def test_the_determinism_flag_reaches_every_plan(monkeypatch, name):
    asked, build = [], hipdnn._functional.builder.build_launcher

    def spy(handle, graph, engine, knobs, threads):
        asked.append("deterministic" in knobs)
        return build(handle, graph, engine, knobs, threads)

    monkeypatch.setattr(hipdnn._functional.builder, "build_launcher", spy)
    hipdnn._functional.cache.cached_call.cache_clear()
    hipdnn._functional.shortcuts.forget_shortcuts()
    EXAMPLES[name].to("cpu", torch.float32).run()
    with deterministic_algorithms():
        EXAMPLES[name].to("cpu", torch.float32).run()
    assert asked == [False, False, True, True]


@pytest.mark.parametrize("name", KINDS)
def test_backward_reuses_its_plan_after_a_forward_pass_through_the_dispatcher(monkeypatch, name):
    def under_a_mode(**arguments):
        with torch.device("cpu"):
            return getattr(ours, call.name)(**arguments)

    call = EXAMPLES[name].to("cpu", torch.float32)
    call.run(under_a_mode)
    monkeypatch.setattr(hipdnn._functional.cache, "build", lambda *_: pytest.fail("a new plan"))
    call.run(under_a_mode)


@pytest.mark.gpu
def test_deterministic_attention_repeats_its_bits(cuda):
    tensors = {name: leaf(1, 4, 4096, 64) for name in ("query", "key", "value")}
    call = EXAMPLES["scaled_dot_product_attention"].replace(**tensors).to(cuda, torch.bfloat16)
    with deterministic_algorithms():
        first, *others = (call.run() for _ in range(5))
    for other in others:
        torch.testing.assert_close(other, first, rtol=0, atol=0)


@pytest.mark.gpu
@pytest.mark.parametrize("name", KINDS)
def test_both_passes_use_the_current_stream_and_can_be_captured(cuda, name):
    expected, _ = check(EXAMPLES[name], cuda, torch.bfloat16)
    source = EXAMPLES[name].to(cuda, torch.bfloat16)

    def blank():
        call = source.to(cuda, torch.bfloat16)
        for tensor in call.tensors.values():
            tensor.detach().zero_()
        return call

    def fill(call):
        for label, tensor in call.tensors.items():
            tensor.detach().copy_(source.tensors[label].detach())

    late, static = blank(), blank()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(SLOW_CYCLES)
        fill(late)
        assert_same(late.run(), expected, torch.bfloat16, "a side stream")

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = static.run()
    fill(static)
    graph.replay()
    assert_same(found, expected, torch.bfloat16, "a replay")


@pytest.mark.parametrize("name", [*KINDS, "conv_transpose2d"])
def test_an_empty_batch(name):
    call = EXAMPLES[name]
    batched = [each for each in ("input", "query", "key", "value") if each in call.arguments]
    check(call.replace(**{n: call.arguments[n][:0] for n in batched}), "cpu", torch.float32)


@pytest.mark.parametrize("name", [each for each in KINDS if "attention" not in each])
def test_a_result_may_be_changed_in_place_and_summed(name):
    def gradients(module):
        call = EXAMPLES[name].to("cpu", torch.float64)
        (y,) = call.forward(getattr(module, call.name))
        return torch.autograd.grad(y.add_(1).sum(), [*call.leaves.values()])

    torch.testing.assert_close(gradients(ours), gradients(F))


@pytest.mark.parametrize("name", KINDS)
def test_a_gradient_of_zeros_that_has_no_memory(name):
    """Such is the gradient of `sgn`."""
    call = EXAMPLES[name].to("cpu", torch.float32)
    (y,) = call.forward()
    gradients = torch.autograd.grad(y.sgn().sum(), [*call.leaves.values()])
    assert not any(each.any() for each in gradients)


@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d", "max_pool2d", "avg_pool2d"])
@pytest.mark.parametrize("stride", [np.int64(3), (np.int32(1), 3), torch.tensor(3)], ids=str)
def test_sizes_may_be_integers_of_any_kind(name, stride):
    call = EXAMPLES[name].to("cpu", torch.float64).replace(stride=stride)
    call.arguments.pop("output_padding", None)
    torch.testing.assert_close(call.forward(), call.forward(getattr(F, name)))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.device("cpu")])
@pytest.mark.parametrize("name", KINDS)
def test_modes_change_no_result(name, mode):
    expected = EXAMPLES[name].to("cpu", torch.float32).forward()
    call = EXAMPLES[name].to("cpu", torch.float32)
    with mode():
        torch.testing.assert_close(call.forward(), expected)


def test_rms_norm_has_pytorchs_default_epsilon():
    for dtype in (torch.float64, torch.float32, torch.bfloat16):
        x = (constant(2, 8) * torch.finfo(torch.float32).eps ** 0.5).to(dtype)
        torch.testing.assert_close(ours.rms_norm(x, [8]), F.rms_norm(x, [8]))


REFUSALS = [
    ("max_pool2d", {"dilation": 0}, InvalidGraphError, "dilation is"),
    ("max_pool2d", {"padding": 2}, InvalidGraphError, "half of kernel_size"),
    ("max_pool2d", {"kernel_size": 9}, InvalidGraphError, "window"),
    ("avg_pool2d", {"divisor_override": 0}, InvalidGraphError, "divisor_override"),
    ("avg_pool2d", {"input": constant(4, 4)}, InvalidGraphError, "2 spatial axes"),
    ("conv2d", {"groups": 2}, InvalidGraphError, "groups is 2"),
    ("conv2d", {"padding": "same"}, InvalidGraphError, "stride of 1"),
    ("conv2d", {"padding": "full"}, InvalidGraphError, "'full'"),
    ("conv2d", {"stride": (1, 1, 1)}, InvalidGraphError, "stride must be"),
    ("conv2d", {"bias": constant(3)}, InvalidGraphError, "bias has dims"),
    ("conv2d", {"bias": constant(8).float()}, InvalidGraphError, "bias is torch.float32"),
    ("conv_transpose2d", {"output_padding": 2}, InvalidGraphError, "output_padding"),
    ("conv_transpose2d", {"output_padding": None}, InvalidGraphError, "output_padding must be"),
    ("conv_transpose2d", {"padding": "same"}, InvalidGraphError, "padding must be"),
    ("conv2d", {"input": constant(0, 8, 4, 4), "stride": 0}, InvalidGraphError, "positive"),
    ("linear", {"weight": constant(8, 3)}, InvalidGraphError, r"weight \[8, 3\]"),
    ("linear", {"bias": constant(4, 8)}, InvalidGraphError, "must broadcast"),
    ("attention", {"k": [1.0]}, RuntimeError, "'Tensor' for argument 'k'"),
    ("layer_norm", {"normalized_shape": [3]}, InvalidGraphError, "normalized_shape"),
    ("rms_norm", {"weight": constant(3, 8)}, InvalidGraphError, "weight has dims"),
    ("batch_norm", {"running_var": None}, InvalidGraphError, "together"),
    ("batch_norm", {"running_var": leaf(8)}, InvalidGraphError, "no gradients"),
    ("batch_norm_training", {"input": constant(1, 8)}, InvalidGraphError, "value"),
    ("attention", {"scale": leaf(1)}, UnsupportedGraphError, "scale has no gradient"),
    ("attention", {"window": 3}, InvalidGraphError, "window must be"),
    ("attention", {"dropout_p": 0.1, "seed": 2**64}, InvalidGraphError, "seed must be"),
    ("scaled_dot_product_attention", {"dropout_p": 1.5}, InvalidGraphError, "dropout_p"),
    ("scaled_dot_product_attention", {"query": leaf(2, 4, 5, 64)}, InvalidGraphError, "enable_gqa"),
    (
        "flash_attn_func",
        {"dropout_p": 0.1, "return_attn_probs": True},
        UnsupportedGraphError,
        "dropout",
    ),
    ("flash_attn_func", {"alibi_slopes": constant(3)}, InvalidGraphError, "alibi_slopes"),
]


@pytest.mark.parametrize(("name", "changes", "error", "words"), REFUSALS)
def test_a_refusal_names_its_cause(name, changes, error, words):
    with pytest.raises(error, match=words):
        EXAMPLES[name].to("cpu", torch.float64).replace(**changes).forward()


def test_pytorch_is_optional():
    script = (
        "import sys, hipdnn; assert 'torch' not in sys.modules; sys.modules['torch'] = None\n"
        "import hipdnn.torch"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "hipdnn.torch needs PyTorch: pip install torch" in result.stderr
