"""The functions are custom operators, which PyTorch's tools can check, trace and compile."""

import inspect

import hipdnn
import pytest

from .calls import EXAMPLES, KINDS, F, assert_same, constant, leaf, ours, torch


class Recorder(torch.utils._python_dispatch.TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.calls.append((operator, args))
        return operator(*args, **kwargs or {})


def operator_calls(call):
    with Recorder() as recorder:
        call.run()
    return recorder.calls


def slow_unless_a_kind(names):
    return [pytest.param(n, marks=() if n in KINDS else pytest.mark.full) for n in names]


def test_every_function_of_pytorchs_has_an_example():
    replacements = set(ours.__all__) & set(vars(torch.nn.functional))
    assert replacements < {each.name for each in EXAMPLES.values()}


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm", "batch_norm", "max_pool2d"])
def test_signatures_are_pytorchs(name):
    def parameters(function):
        return [(p.name, p.default) for p in inspect.signature(function).parameters.values()]

    theirs = getattr(F, f"{name}_with_indices", getattr(F, name))
    assert parameters(getattr(ours, name)) == parameters(theirs)


@pytest.mark.parametrize("name", EXAMPLES)
def test_gradcheck(name):
    call = EXAMPLES[name].to("cpu", torch.float64)

    def function(*leaves):
        return tuple(call.replace(**dict(zip(call.leaves, leaves, strict=True))).forward())

    assert torch.autograd.gradcheck(function, [*call.leaves.values()], fast_mode=True)


@pytest.mark.parametrize("name", slow_unless_a_kind(EXAMPLES))
def test_opcheck(name):
    calls = operator_calls(EXAMPLES[name].to("cpu", torch.float32))
    (forward, inputs), (backward, saved) = [c for c in calls if c[0].namespace == "hipdnn"]

    def detached(value, keep_grad):
        if not torch.is_tensor(value):
            return value
        return value.detach().requires_grad_(keep_grad and value.requires_grad)

    torch.library.opcheck(forward, [detached(each, True) for each in inputs])
    torch.library.opcheck(backward, [detached(each, False) for each in saved])


@pytest.mark.parametrize("name", EXAMPLES)
def test_pytorch_computes_none_of_it(name):
    used = {op.name() for op, _ in operator_calls(EXAMPLES[name].to("cpu", torch.float32))}
    heavy = "attention", "conv", "mm", "linear", "norm", "pool", "softmax", "sum"
    assert [op for op in used if op.startswith("aten") and any(w in op for w in heavy)] == []


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_meta_device_gives_the_layouts_of_real_results(name):
    def layouts(device):
        found = EXAMPLES[name].to(device, torch.bfloat16).run()
        return {label: (t.dtype, t.shape, t.stride()) for label, t in found.items()}

    assert layouts("meta") == layouts("cpu")


def compiled_like_eager(call, device, dtype, **options):
    torch.compiler.reset()
    compiled = torch.compile(getattr(ours, call.name), fullgraph=True, **options)
    assert_same(call.to(device, dtype).run(compiled), call.to(device, dtype).run(), dtype, call)


@pytest.mark.parametrize("name", slow_unless_a_kind(EXAMPLES))
def test_compiles_whole(name):
    compiled_like_eager(EXAMPLES[name], "cpu", torch.float32, backend="aot_eager")


def block(x, w, scale):
    """Something of each kind, on images [N, 8, H, W]."""
    x = ours.batch_norm(ours.conv2d(x, w, padding=1), None, None, training=True).relu()
    tokens = ours.layer_norm(ours.avg_pool2d(x, 2).flatten(2).mT, [8], scale)
    q = ours.linear(ours.rms_norm(tokens, [8]), w.flatten(1)[:, :64].t()).unsqueeze(1)
    return ours.scaled_dot_product_attention(q, q, q, is_causal=True)


@pytest.mark.full
def test_one_compilation_serves_every_size(device):
    torch.compiler.reset()
    compiled = torch.compile(block, fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for batch, size in [(2, 6), (5, 10)]:
            tensors = leaf(batch, 8, size, 2 * size), leaf(8, 8, 3, 3) / 8, leaf(8)
            tensors = [each.detach().to(device, torch.float32).requires_grad_() for each in tensors]
            outcomes = []
            for function in (compiled, block):
                o = function(*tensors)
                outcomes.append(dict(enumerate([o, *torch.autograd.grad(o.sum(), tensors)])))
            assert_same(*outcomes, torch.float32)


def test_compiled_dropout_draws_a_new_mask_at_each_call():
    torch.compiler.reset()
    compiled = torch.compile(ours.scaled_dot_product_attention, fullgraph=True, backend="aot_eager")
    q = constant(1, 2, 9, 8)
    assert not torch.equal(*(compiled(q, q, q, dropout_p=0.5) for _ in range(2)))


def test_a_program_exported_with_no_gradients_has_them_later():
    class Model(torch.nn.Module):
        def forward(self, x):
            return ours.max_pool2d(ours.attention(x, x, x), 2)

    x = leaf(1, 2, 6, 8)
    exported = torch.export.export(Model(), (x.detach(),)).module()
    gradients = (torch.autograd.grad(model(x).sum(), x) for model in (exported, Model()))
    torch.testing.assert_close(*gradients)


def test_the_profiler_names_the_operators():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        EXAMPLES["linear"].run()
    assert {"hipdnn::linear", "hipdnn::linear_backward"} <= {each.name for each in profile.events()}


def test_second_derivatives_are_refused():
    x = leaf(2, 8)
    (dx,) = torch.autograd.grad(ours.rms_norm(x, [8]).sum(), x, create_graph=True)
    with pytest.raises(hipdnn.UnsupportedGraphError, match="second derivatives"):
        dx.sum().backward()


def test_forward_mode_is_refused():
    from torch.autograd import forward_ad

    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        ours.rms_norm(forward_ad.make_dual(constant(2, 8), constant(2, 8)), [8])
