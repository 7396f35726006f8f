"""Calls to the functions of `hipdnn.torch`, and their comparison with a reference."""

import dataclasses

import hipdnn
import pytest

torch = pytest.importorskip("torch", reason="needs PyTorch: pip install torch")
F, ours = torch.nn.functional, hipdnn.torch

# As a share of the largest value expected: a few roundings of the result, or of a float32 sum.
TOLERANCES = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 3e-3, torch.bfloat16: 2e-2}


def leaf(*dims, memory_format=torch.contiguous_format):
    return constant(*dims).to(memory_format=memory_format).requires_grad_()


def constant(*dims):
    """Random values that bfloat16 holds exactly, so that every type gets the same ones."""
    return torch.randn(dims).bfloat16().double()


def integers(*values):
    return torch.tensor(values, dtype=torch.int32)


@dataclasses.dataclass
class Call:
    name: str
    arguments: dict

    def to(self, device, dtype):
        """A copy with tensors of its own, which keep their layouts."""

        def moved(value):
            if not isinstance(value, torch.Tensor):
                return value
            wanted = dtype if value.is_floating_point() else value.dtype
            return value.detach().to(device, wanted, copy=True).requires_grad_(value.requires_grad)

        return self.replace(**{name: moved(value) for name, value in self.arguments.items()})

    def replace(self, **arguments):
        return Call(self.name, self.arguments | arguments)

    @property
    def tensors(self):
        return {name: t for name, t in self.arguments.items() if isinstance(t, torch.Tensor)}

    @property
    def leaves(self):
        return {name: tensor for name, tensor in self.tensors.items() if tensor.requires_grad}

    def forward(self, function=None):
        results = (function or getattr(ours, self.name))(**self.arguments)
        return [results] if torch.is_tensor(results) else [r for r in results if r is not None]

    def run(self, function=None):
        """By name: the results, the gradients of a fixed sum of them, and the tensors after."""
        results = self.forward(function)
        found = {f"result {at}": result.detach() for at, result in enumerate(results)}
        used = [result for result in results if result.requires_grad]
        if used:
            gradients = torch.autograd.grad(used, [*self.leaves.values()], [*map(pattern, used)])
            found |= {f"gradient of {n}": g for n, g in zip(self.leaves, gradients, strict=True)}
        return found | {name: tensor.detach() for name, tensor in self.tensors.items()}

    def __str__(self):
        def shown(value):
            if not torch.is_tensor(value):
                return repr(value)
            return f"<{value.dtype} {list(value.shape)} {value.stride()}>"

        return f"{self.name}({', '.join(f'{n}={shown(v)}' for n, v in self.arguments.items())})"


def call(name, **arguments):
    return Call(name, arguments)


def pattern(like):
    """Uneven values that are the same in every type and on every device."""
    index = torch.arange(like.numel(), device=like.device)
    return ((index * index % 61 - 30) / 16).to(like.dtype).view(like.shape)


def assert_same(found, expected, dtype, label=""):
    assert found.keys() == expected.keys()
    for name, wanted in expected.items():
        wanted = wanted.cpu().double()
        finite = wanted[wanted.isfinite()].abs()
        scale = max(finite.max().item(), 1) if finite.numel() else 1
        torch.testing.assert_close(
            found[name].cpu().double(),
            wanted,
            rtol=0,
            atol=TOLERANCES[dtype] * scale,
            msg=lambda why, name=name: f"{name} of {label}: {why}",
        )


def check(call, device, dtype, reference=None):
    """Compares a call with its float64 reference, by default PyTorch's. Returns both outcomes."""
    expected = call.to("cpu", torch.float64).run(reference or getattr(F, call.name))
    moved = call.to(device, dtype)
    found = moved.run()
    assert found["result 0"].dtype == dtype
    assert_same(found, expected, dtype, moved)
    return found, expected


def _examples():
    def qkv(*dims, names="qkv"):
        return {name: leaf(*dims) for name in names}

    def channels(*names):
        return {name: leaf(8) for name in names}

    def running():
        return {"running_mean": constant(8), "running_var": constant(8).abs() + 1}

    torch.manual_seed(0)
    starts = integers(0, 2, 7)
    lengths = {"cu_seqlens_q": starts, "cu_seqlens_k": starts, "max_seqlen_q": 5, "max_seqlen_k": 5}
    sdpa = qkv(2, 2, 5, 64, names=("query", "key", "value"))
    extras = {"bias": leaf(5, 5), "sink": leaf(2), "softcap": 3.0, "return_stats": True}
    yield call("scaled_dot_product_attention", **sdpa, is_causal=True)
    yield call("attention", **qkv(2, 2, 5, 64), **extras)
    yield call("flash_attn_func", **qkv(2, 5, 2, 64), causal=True)
    yield call("flash_attn_varlen_func", **qkv(7, 2, 64), **lengths, causal=True)
    yield call("linear", input=leaf(2, 3, 16), weight=leaf(8, 16), bias=leaf(8))
    yield call("layer_norm", input=leaf(3, 8), normalized_shape=[8], **channels("weight", "bias"))
    yield call("rms_norm", input=leaf(3, 8), normalized_shape=[8], **channels("weight"), eps=1e-5)
    for training in (True, False):
        parameters = channels("weight", "bias") | running()
        yield call("batch_norm", input=leaf(3, 8, 2, 2), **parameters, training=training)
    for axes in (1, 2, 3):
        layout = torch.channels_last if axes == 2 else torch.contiguous_format
        x = leaf(2, 8, *[4] * axes, memory_format=layout)
        filters = {"weight": leaf(8, 8, *[2] * axes), "bias": leaf(8), "stride": 2, "padding": 1}
        distinct = torch.randperm(x.numel()).view(x.shape).to(x, memory_format=layout) / 64
        yield call(f"conv{axes}d", input=x, **filters)
        yield call(f"conv_transpose{axes}d", input=x, **filters, output_padding=1)
        yield call(f"max_pool{axes}d", input=distinct.requires_grad_(), kernel_size=2)
        yield call(f"avg_pool{axes}d", input=x, kernel_size=3, stride=2, padding=1)


# One call to each function, by a name for its test.
EXAMPLES = {
    each.name + "_training" * each.arguments.get("training", False): each for each in _examples()
}
# One for each pair of operators.
KINDS = [
    *("scaled_dot_product_attention", "linear", "layer_norm", "rms_norm", "batch_norm"),
    *("batch_norm_training", "conv2d", "max_pool2d", "avg_pool2d"),
]
