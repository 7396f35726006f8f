"""Compares a model that the backend has compiled with the same model in eager float64."""

import copy
from collections import Counter

import pytest
import torch
from hipdnn.torch._compile.backend import compile_with
from hipdnn.torch._compile.explanation import _NotingPass
from torch.utils import _pytree

# What may be left to PyTorch in no model.
HEAVY = ("mm", "mv", "dot", "conv", "attention", "linear", "rnn", "transformer")


def noting_backend(left):
    """The backend without CUDA graphs. It counts in `left` what it does not take."""
    return lambda module, inputs: compile_with(_NotingPass(left), module, inputs, {})


def heavy(left):
    names = {name.rpartition(".")[2] for name, _ in left} - {"convert_element_type", "cummax"}
    return {name for name in names if any(part in name for part in HEAVY)}


def widened(values):
    def widen(x):
        if not x.is_floating_point():
            return x
        return x.detach().double().requires_grad_(x.requires_grad)

    return _pytree.tree_map_only(torch.Tensor, widen, values)


def step(forward, model, arguments, keywords=None):
    """The results, any gradients of a loss that weighs each element at random, and the buffers."""
    leaves = _pytree.tree_leaves(forward(*arguments, **(keywords or {})))
    results = [x for x in leaves if isinstance(x, torch.Tensor) and x.is_floating_point()]
    gradients = []
    if outputs := [x for x in results if x.requires_grad]:
        generator = torch.Generator().manual_seed(1)
        tangents = [torch.randn(x.shape, generator=generator).bfloat16().to(x) for x in outputs]
        given = [*_pytree.tree_leaves((arguments, keywords)), *model.parameters()]
        inputs = [x for x in given if getattr(x, "requires_grad", False)]
        gradients = torch.autograd.grad(outputs, inputs, tangents, materialize_grads=True)
    return results, gradients, [x.clone() for x in model.buffers() if x.is_floating_point()]


def assert_as_accurate(found, eager, exact):
    """Each tensor errs at most 4 times as much as eager PyTorch's does, or by a few roundings.

    A gradient that is 0 but for rounding is measured against the size of the others.
    """
    for kind, *group in zip(("result", "gradient", "buffer"), found, eager, exact, strict=True):
        typical = max((x.abs().max().item() for x in group[2] if x.numel()), default=0) / 100
        for at, (ours, theirs, wanted) in enumerate(zip(*group, strict=True)):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), f"{kind} {at}"
            size = max(wanted.norm().item(), typical * wanted.numel() ** 0.5)
            allowed = (
                4 * torch.dist(theirs.double(), wanted) + 4 * torch.finfo(ours.dtype).eps * size
            )
            assert torch.dist(ours.double(), wanted) <= allowed, f"{kind} {at}"


def check(model, *arguments, keywords=None, dynamic=None):
    """Returns what was left to PyTorch, by operator and reason."""
    left = Counter()
    eager, exact = copy.deepcopy(model), copy.deepcopy(model).double()
    compiled = torch.compile(model, backend=noting_backend(left), dynamic=dynamic)
    found = step(compiled, model, arguments, keywords)
    expected = step(eager, eager, arguments, keywords)
    with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        assert_as_accurate(found, expected, step(exact, exact, *widened((arguments, keywords))))
    for ours, theirs in zip(found[0], expected[0], strict=True):
        assert ours.is_contiguous() or not theirs.is_contiguous()
    assert not heavy(left), left
    return left


@pytest.fixture
def fresh_compiler():
    """Forgets what was compiled, and keeps float32 convolutions at full precision."""
    torch.compiler.reset()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield
