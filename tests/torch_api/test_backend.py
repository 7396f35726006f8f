"""`torch.compile(backend="hipdnn")`: what it fuses, and PyTorch's features around it."""

import copy
import functools
import math
import subprocess
import sys
from collections import Counter

import pytest

from .calls import F, ours, torch
from .compiling import check, fresh_compiler, heavy, noting_backend, step  # noqa: F401
from .zoo import build

nn = torch.nn
pytestmark = pytest.mark.usefixtures("fresh_compiler")
full = pytest.mark.full


class Function(nn.Module):
    """A function of an input and of layers."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *inputs):
        return self.function(*inputs, *self.layers)


def residual_block(device, activation=F.relu):
    def block(x, first, norm, second, other_norm):
        return activation(other_norm(second(activation(norm(first(x))))) + x)

    torch.manual_seed(0)
    layers = [nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8)]
    model = Function(block, *layers, nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8))
    return model.to(device), torch.randn(2, 8, 6, 5, device=device)


def test_is_found_by_name_with_no_import():
    program = """
import sys, torch
model, x = torch.nn.Linear(4, 3), torch.randn(2, 4)
assert "hipdnn" not in sys.modules
compiled = torch.compile(model, backend="hipdnn")
with torch.no_grad():
    compiled(x)
    with torch.profiler.profile() as profiler:
        torch.testing.assert_close(compiled(x), model(x))
assert "hipdnn: addmm" in [event.name for event in profiler.events()]
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=300)


@pytest.mark.parametrize("trains", [False, pytest.param(True, marks=full)])
def test_a_model_compiled_before_comes_from_the_caches_on_disk(device, trains):
    def gpt2s_gelu(x):
        inner = math.sqrt(2.0 / math.pi) * (x + 0.044715 * torch.pow(x, 3.0))
        return (0.5 * x * (1.0 + torch.tanh(inner))).contiguous()

    counts, answers = torch._dynamo.utils.counters["aot_autograd"], []
    for _ in range(2):
        torch.compiler.reset()
        counts.clear()
        model, x = residual_block(device, gpt2s_gelu)
        with torch.set_grad_enabled(trains):
            answers.append(step(torch.compile(model.train(trains), backend="hipdnn"), model, [x]))
    assert counts["autograd_cache_hit"] == 1
    torch.testing.assert_close(*answers)


@full
def test_compiling_never_prints_a_chain_of_calls(device, monkeypatch):
    """That takes twice as long for each residual connection."""

    @torch.library.custom_op("hipdnn_tests::new_to_inductor", mutates_args=())
    def halve(x: torch.Tensor) -> torch.Tensor:
        return x / 2

    halve.register_fake(torch.empty_like)
    monkeypatch.setattr("torch._inductor.ir.ExternKernel.__str__", pytest.fail)
    model = Function(lambda x, linear: halve(linear(x)), nn.Linear(8, 8)).to(device)
    x = torch.randn(4, 8, device=device)
    with torch.no_grad(), torch.compiler.config.patch(force_disable_caches=True):
        torch.testing.assert_close(torch.compile(model, backend="hipdnn")(x), model(x))


def test_explain_shows_a_residual_block_as_one_call(device, capsys):
    model, x = residual_block(device)
    with torch.no_grad():
        explanation = ours.explain(model.eval(), x)
    ((name, timing),) = explanation.ours.items()
    assert name == "convolution + mul + add + relu, convolution + mul + add + add + relu"
    assert (timing.calls, timing.milliseconds > 0) == (1, True)
    assert explanation.left["aten.rsqrt", "it fits no epilogue of ours"] == 1
    assert "aten.rsqrt" in capsys.readouterr().out


def test_sees_weights_that_change_after_compiling(device):
    model, x = residual_block(device)
    compiled = torch.compile(model.eval(), backend="hipdnn")
    with torch.no_grad():
        for round in range(10):
            torch.testing.assert_close(compiled(x), model(x), rtol=1e-4, atol=1e-4)
            for tensor in model.state_dict(keep_vars=True).values():
                if round == 4:
                    tensor.data = tensor.data + 1
                elif round % 2 and tensor.is_floating_point():
                    tensor.data.mul_(1.1)  # This does not count as a change in PyTorch.


def test_weights_may_begin_at_any_byte():
    torch.manual_seed(0)
    linear, x = nn.Linear(8, 8), torch.randn(4, 8)
    with torch.no_grad():
        expected = linear(x)
        file = bytearray(3) + linear.weight.numpy().tobytes()
        linear.weight.data = torch.frombuffer(file, dtype=torch.float32, offset=3).view(8, 8)
        assert linear.weight.data_ptr() % 4
        torch.testing.assert_close(torch.compile(linear, backend="hipdnn")(x), expected)


MASKS = {
    "causal": (lambda i, j: j <= i, False),
    "causal bias": (lambda i, j: torch.where(j <= i, 0.0, torch.finfo(torch.float32).min), False),
    "open": (lambda i, j: i + j >= 0, False),
    "causal and one key more": (lambda i, j: j <= i + 1, True),
    "causal and sloped": (lambda i, j: torch.where(j <= i, 0.1 * j, -torch.inf), True),
    "the first key of one row": (lambda i, j: j <= i[:1], True),
}


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=() if x == "causal" else full) for x in MASKS]
)
def test_only_a_mask_that_is_causal_or_open_is_dropped(name, device):
    make_mask, is_kept = MASKS[name]

    def attend(x):
        positions = torch.arange(x.shape[2], device=x.device)
        mask = make_mask(positions[:, None], positions[None])
        mask = mask.to(x.dtype) if mask.is_floating_point() else mask
        return F.scaled_dot_product_attention(x, x.flip(3), x, mask)

    left = check(Function(attend), torch.randn(2, 2, 5, 8, device=device, requires_grad=True))
    assert any(operator == "prims.iota" for operator, _ in left) == is_kept


# Each takes x of [2, 6, 8] and a linear layer of that width.
EPILOGUES = {
    "permuted": lambda x, linear: linear(x).transpose(1, 2) * x.transpose(1, 2) + 1,
    "own transpose": lambda x, linear: (y := linear(x)[:, :, :6]) + y.transpose(1, 2),
    "read twice": lambda x, linear: ((y := linear(x)).relu(), linear(y), y),
    "broadcast over the batch": lambda x, linear: linear(linear(x) + x[:1]),
    "broadcast second": lambda x, linear: linear(x).tanh() + x[:1],
    "transposed second": lambda x, linear: linear(x).tanh() * x.view(6, 2, 8).transpose(0, 1),
    "broadcast result": lambda x, linear: linear(x[:, :1]).sigmoid() * x,
    "computed operand": lambda x, linear: linear(x) * torch.where(x > 0, x.tanh(), -3.0),
    "overlapping operand": lambda x, linear: (
        linear(x) + x.flatten()[:19].unfold(0, 8, 1).view(2, 6, 8)
    ),
    "expanded operand": lambda x, linear: (
        linear(x[:1].expand(2, -1, -1)) - 2 * x[0, 0].expand(2, 6, 8)
    ),
    "infinite constant": lambda x, linear: linear(x).masked_fill(x > 1, -torch.inf).exp(),
    "factors": lambda x, linear: torch.baddbmm(x[0, 0, :6], x, linear(x).mT, beta=0.5, alpha=2),
    "ignored bias": lambda x, linear: torch.addmm(
        x[0] * torch.nan, x[1], linear.weight, beta=0
    ).nan_to_num(),
    "strided": lambda x, linear: linear(x).as_strided((3, 4), (5, 2), 7) * 2,
    "in place": lambda x, linear: linear(x).mul_(x).clamp_(-1, 1),
    "no weight": lambda x, linear: linear(F.layer_norm(linear(x), [8])),
}


@pytest.mark.parametrize("training", [False, pytest.param(True, marks=full)])
def test_epilogues_through_views(training, device):
    torch.manual_seed(0)
    names = [name for name in EPILOGUES if not (training and name == "ignored bias")]
    for chosen in ([name for name in names if name != "strided"], ["strided"]):
        model = Function(
            lambda *given, chosen=chosen: [EPILOGUES[name](*given) for name in chosen],
            nn.Linear(8, 8),
        )
        with torch.set_grad_enabled(training):
            check(model.to(device), torch.randn(2, 6, 8, device=device, requires_grad=training))


@full
@pytest.mark.parametrize("name", ["unet", "llama", "transformer_encoder"])
def test_autocast(name, device):
    model, arguments, keywords = build(name, device, training=True)
    with torch.autocast(device, torch.bfloat16):
        check(model, *arguments, keywords=keywords)


@full
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bits(dtype, device):
    """With ReLU, one value that rounds to the other side of 0 would outweigh all other errors."""
    model, x = residual_block(device, F.silu)
    check(model.to(dtype), x.to(dtype).requires_grad_())


@full
def test_float64(device):
    model, x = residual_block(device)
    model, given = model.double(), (x.double().requires_grad_(),)
    eager = copy.deepcopy(model)
    found = step(torch.compile(model, backend="hipdnn"), model, given)
    torch.testing.assert_close(found, step(eager, eager, given), rtol=1e-11, atol=1e-11)


@full
def test_frozen_batch_norm_passes_gradients(device):
    model, x = residual_block(device)
    check(model.eval(), x.requires_grad_())


@full
@pytest.mark.parametrize("name", ["unet", "mlp", "llama"])
def test_new_sizes_compile_nothing(name, device):
    model, arguments, keywords = build(name, device, training=True)
    eager, compiled = copy.deepcopy(model), torch.compile(model, backend="hipdnn", dynamic=True)
    for batch, length in ((5, 12), (3, 20), (7, 28)):
        if name == "llama":
            arguments, keywords = (torch.randint(64, (batch, length), device=device),), {}
        else:
            shape = (3, length, length + 2) if name == "unet" else (length, 32)
            arguments = (torch.randn(batch, *shape, device=device),)
        with torch.compiler.set_stance("default" if batch == 5 else "fail_on_recompile"):
            found = step(compiled, model, arguments, keywords)
        expected = step(eager, eager, arguments, keywords)
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)


@full
def test_checkpointing(device):
    def twice(x, block):
        for _ in range(2):
            x = torch.utils.checkpoint.checkpoint(block, x, use_reentrant=False)
        return x

    torch.manual_seed(0)
    block = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8))
    check(Function(twice, block).to(device), torch.randn(3, 5, 8, device=device))


@full
def test_leaves_what_it_cannot_run_to_pytorch():
    def function(x, linear):
        return linear(x[:0]), x.long() @ x.long().T, linear(x[x[:, 0] > 0]), F.gelu(x)

    model, x = Function(function, nn.Linear(8, 8)), 3 * torch.randn(6, 8)
    with torch.no_grad():
        torch.testing.assert_close(torch.compile(model, backend="hipdnn")(x), model(x))


@full
@pytest.mark.parametrize("name", ["unet", "llama"])
def test_fifty_steps_follow_eagers_loss(name, device):
    def losses(wrap):
        model, arguments, keywords = build(name, device, training=True)
        forward, optimizer = wrap(model), torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)
        for _ in range(50):
            result = forward(*arguments, **keywords)
            loss = ((result if name == "unet" else result[0]) - 0.5).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            yield loss.item()

    expected = [*losses(lambda model: model)]
    assert expected[-1] < expected[0] / 2
    found = [*losses(lambda model: torch.compile(model, backend="hipdnn"))]
    assert found == pytest.approx(expected, rel=1e-2)


@full
@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"])
def test_published_models_generate_eagers_tokens(name):
    transformers = pytest.importorskip("transformers", reason="needs Transformers: make tools")
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompt = transformers.AutoTokenizer.from_pretrained(name)(
        "Once upon a time", return_tensors="pt"
    )
    options = {"max_new_tokens": 12, "do_sample": False, "cache_implementation": "static"}
    expected = model.generate(**prompt, **options)
    left, forward = Counter(), model.forward
    compiled = torch.compile(forward, backend=noting_backend(left))

    @functools.wraps(forward)
    def decode_compiled(**inputs):
        return (compiled if inputs["input_ids"].shape[1] == 1 else forward)(**inputs)

    model.forward = decode_compiled
    assert model.generate(**prompt, **options).tolist() == expected.tolist()
    assert left
    assert not heavy(left)
