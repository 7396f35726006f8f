"""PyTorch's own test inputs give PyTorch's results and gradients."""

import functools
import random

import pytest

from .calls import F, assert_same, ours, pattern, torch

pytest.importorskip("expecttest", reason="needs expecttest, for PyTorch's OpInfo")

NAMES = [name for name in ours.__all__ if hasattr(F, name)]
SAMPLED = 12  # Inputs of each function, outside `make test-full`.

# Attention's scores reach 100 here. Rounding them to float32 costs half of that type's tolerance,
# in PyTorch too, so only float64 makes it a sharp test.
CASES = [(name, torch.float64) for name in NAMES]
CASES += [(name, torch.float32) for name in NAMES if "attention" not in name]


@functools.cache
def op_infos():
    # The import forbids later changes to `torch.backends`, which this context undoes.
    with torch.backends.__allow_nonbracketed_mutation():
        from torch.testing._internal.common_methods_invocations import op_db
    return op_db


def samples(name):
    """The arguments and keywords of each input."""
    (info,) = (
        i for i in op_infos() if (i.name, i.variant_test_name) == (f"nn.functional.{name}", "")
    )
    torch.manual_seed(0)
    inputs = info.reference_inputs("cpu", torch.float32, requires_grad=True)
    return [([each.input, *each.args], each.kwargs) for each in inputs]


def outcome(function, arguments, keywords, device, dtype):
    """By name: the results, the gradients of a fixed sum of the first, and the tensors after."""
    tensors = []

    def moved(value):
        if not (torch.is_tensor(value) and value.is_floating_point()):
            return value
        copy = value.detach().bfloat16().to(device, dtype)
        tensors.append(copy.requires_grad_(value.requires_grad))
        return copy

    results = function(*map(moved, arguments), **{n: moved(v) for n, v in keywords.items()})
    results = [results] if torch.is_tensor(results) else results
    leaves = [each for each in tensors if each.requires_grad]
    gradients = torch.autograd.grad(results[0], leaves, pattern(results[0]), materialize_grads=True)
    named = {"result": results, "gradient": gradients, "tensor": tensors}
    return {f"{kind} {at}": t.detach() for kind in named for at, t in enumerate(named[kind])}


def check(name, chosen, device, dtype):
    assert chosen
    for arguments, keywords in chosen:
        if keywords.get("dropout_p"):  # Our mask is not PyTorch's.
            keywords = keywords | {"dropout_p": 0.0}
        expected = outcome(getattr(F, name), arguments, keywords, "cpu", torch.float64)
        found = outcome(getattr(ours, name), arguments, keywords, device, dtype)
        shown = [getattr(each, "shape", each) for each in arguments]
        assert_same(found, expected, dtype, f"{name}({shown}, {keywords})")


pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


@pytest.mark.parametrize(("name", "dtype"), CASES, ids=str)
def test_a_sample(name, dtype):
    inputs = samples(name)
    count = min(SAMPLED, len(inputs))
    check(name, random.Random(f"{name} {dtype}").sample(inputs, count), "cpu", dtype)


@pytest.mark.full
@pytest.mark.parametrize(("name", "dtype"), CASES, ids=str)
def test_every_input(name, dtype):
    check(name, samples(name), "cpu", dtype)
