"""Under `enable()` PyTorch's own calls run on our kernels, and give what they gave without it."""

import copy

import pytest

pytest.importorskip("torch", reason="needs PyTorch: pip install torch")

import torch
from hipdnn.torch import disable, enable
from torch import nn
from torch.autograd import forward_ad
from torch.nn.attention import activate_flash_attention_impl, restore_flash_attention_impl
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention as sdpa
from torch.testing import assert_close

from . import zoo

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
CLOSE = {"rtol": 1e-4, "atol": 1e-4}


@pytest.fixture(autouse=True)
def seeded_and_restored():
    torch.manual_seed(0)
    yield
    disable()


def qkv(device="cpu", keys=9, **options):
    return [torch.randn(2, 4, length, 16, device=device, **options) for length in (9, keys, keys)]


def operators_of(call):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        call()
    return {event.name for event in profile.events()}


def require_same(call, served, left=""):
    expected = call()
    with enable() as report:
        assert_close(call(), expected, **CLOSE)
    assert report.served == served
    assert [left in why for why in report.left] == [True] * bool(left)
    assert left in str(report)


def test_attention_and_its_gradients(device):
    q, k, v = qkv(device, 12, requires_grad=True)
    mask = torch.rand(2, 1, 9, 12, device=device) > 0.3

    def call():
        o = sdpa(q, k, v, mask, scale=0.3) + sdpa(
            q, k[:, :2], v[:, :2], is_causal=True, enable_gqa=True
        )
        o = o + sdpa(q, k, v, causal_lower_right(9, 12))
        return o, torch.autograd.grad(o.square().sum(), (q, k, v))

    require_same(call, 3)
    with enable():
        assert {"hipdnn::attention", "hipdnn::attention_backward"} <= operators_of(call)


def test_autocast_and_inference_mode(device):
    q, k, v = qkv(device)
    with torch.inference_mode(), torch.autocast(device, torch.bfloat16), enable() as report:
        o = sdpa(q, k, v)
    assert (o.dtype, report.served) == (torch.bfloat16, 1)
    assert_close(o.float(), sdpa(q, k, v), rtol=0, atol=0.03)


def test_blocks_nest_and_disable_restores_everything():
    def state():
        names = "scaled_dot_product_attention", "_native_multi_head_attention"
        kernels = [torch._C._dispatch_dump(f"aten::{name}") for name in names]
        patched = type(causal_lower_right(1, 2)), nn.MultiheadAttention
        return kernels, [dict(vars(x)) for x in patched], torch.compiler.config.cache_key_tag

    before, tensors = state(), qkv()
    outer = enable()
    with enable() as inner:
        sdpa(*tensors)
    sdpa(*tensors)
    assert state() != before
    enable()
    disable()
    assert "hipdnn::attention" not in operators_of(lambda: sdpa(*tensors))
    assert (state(), outer.served, inner.served) == (before, 2, 1)


def test_pytorchs_own_switch():
    activate_flash_attention_impl("hipdnn")
    assert "hipdnn::attention" in operators_of(lambda: sdpa(*qkv()))
    restore_flash_attention_impl()
    assert "hipdnn::attention" not in operators_of(lambda: sdpa(*qkv()))


def padding(device):
    return torch.arange(9, device=device) >= torch.tensor([[9], [5]], device=device)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("mask", ["none", "padding", "causal", "both"])
def test_the_modules_of_torch_nn(device, training, mask):
    layer = nn.TransformerEncoderLayer(32, 2, 48, 0.0, batch_first=True, device=device)
    encoder, x = nn.TransformerEncoder(layer, 2).train(training), torch.randn(2, 9, 32).to(device)
    causal = torch.ones(9, 9, dtype=torch.bool, device=device).triu(1)
    masks = causal if mask in ("causal", "both") else None
    keys = padding(device) if mask in ("padding", "both") else None
    with torch.set_grad_enabled(training):
        require_same(lambda: encoder(x, masks, keys), 2)
        require_same(lambda: encoder.layers[0].self_attn(x, x, x, keys, False, masks), 1)
        require_same(lambda: encoder.layers[0].self_attn(x, x, x, keys), 0, "need_weights=False")


@pytest.mark.parametrize("name", ["bert", "mistral", "t5", "whisper", "vit", "diffusion_unet"])
def test_the_models_of_other_libraries(device, name):
    example = zoo.build(name, device, training=True)
    weights = [each for each in example.model.parameters() if each.requires_grad]

    def call():
        output = example.run(example.model)[0]
        return output, torch.autograd.grad(output.sin().mean(), weights, materialize_grads=True)

    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        require_same(call, {"t5": 3, "whisper": 3}.get(name, 1))


def test_what_we_do_not_serve_runs_on_pytorch(device):
    q, k, v = qkv(device)
    require_same(lambda: torch.vmap(sdpa)(q, k, v), 0, "vmap")
    require_same(lambda: torch.func.grad(lambda q: sdpa(q, k, v).sum())(q), 0, "torch.func")
    require_same(lambda: sdpa(*(x.to("meta") for x in (q, k, v))), 0, "meta")
    for layout in (torch.strided, torch.jagged):
        parts = [q[0].transpose(0, 1), q[1, :, :5].transpose(0, 1)]
        x = torch.nested.nested_tensor(parts, layout=layout).transpose(1, 2)
        x = x.contiguous() if layout is torch.strided else x
        require_same(lambda x=x: sdpa(x, x, x).unbind(), 0, "nested")

    def tangent():
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(
                sdpa(forward_ad.make_dual(q[0], v[0]), k[0], v[0])
            ).tangent

    require_same(tangent, 0, "forward-mode")


def test_a_bad_call_gets_pytorchs_error():
    q, k, v = qkv()
    for arguments in [(q, k.double(), v), (q, k[..., :8], v), (q, k, v, torch.ones(9, 9).long())]:
        with pytest.raises(RuntimeError) as expected:
            sdpa(*arguments)
        with enable(), pytest.raises(RuntimeError) as found:
            sdpa(*arguments)
        assert str(found.value) == str(expected.value)


@pytest.mark.parametrize("options", [{"is_causal": True}, {"dropout_p": 0.3, "scale": 0.4}])
def test_second_derivatives(device, options):
    shapes = (1, 2, 3, 2), (1, 1, 4, 2), (3, 4)
    inputs = [torch.randn(x, dtype=torch.float64, device=device).requires_grad_() for x in shapes]

    def call(q, kv, bias):
        torch.manual_seed(1)
        mask = None if "is_causal" in options else bias
        return sdpa(q, kv, kv, mask, enable_gqa=True, **options) + bias.sum()

    with enable() as report:
        assert torch.autograd.gradgradcheck(call, inputs, fast_mode=True, nondet_tol=1e-12)
        loss = call(*inputs).square().sum()
    ours = torch.autograd.grad(loss, inputs, retain_graph=True)
    assert_close(torch.autograd.grad(loss, inputs, create_graph=True), ours)
    assert list(report.left) == ["a backward pass has create_graph=True"]


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_traced_graph_holds_our_operators(device, mode):
    from functorch.compile import make_boxed_func
    from torch._dynamo.backends.common import aot_autograd

    targets = set()

    def record(graph, inputs):
        targets.update(str(node.target) for node in graph.graph.nodes)
        return make_boxed_func(graph)

    def backend(graph, inputs):
        with enable():
            return aot_autograd(fw_compiler=record)(graph, inputs)

    layer = nn.TransformerEncoderLayer(32, 2, 48, 0.0, "gelu", batch_first=True, device=device)
    arguments = torch.randn(2, 9, 32, device=device), None, padding(device)
    torch.compiler.reset()
    with mode():
        found = torch.compile(layer.eval(), backend=backend, fullgraph=True)(*arguments)
    assert_close(found, layer(*arguments), **CLOSE)
    assert [x for x in targets if "attention" in x or "transformer" in x] == [
        "hipdnn.general_attention.default"
    ]


def test_compiling_and_scripting_work_while_it_is_enabled():
    module, x = nn.MultiheadAttention(32, 2), torch.randn(9, 2, 32)
    q, k, v = qkv(keys=12)
    bias = causal_lower_right(9, 12)

    def call(module):
        return module(x, x, x), module(x, x, x, need_weights=False)[0], sdpa(q, k, v, bias)

    expected = call(module)
    with enable():
        assert_close(torch.compile(call, backend="aot_eager")(module), expected, **CLOSE)
        assert_close(call(torch.jit.script(copy.deepcopy(module))), expected, **CLOSE)
