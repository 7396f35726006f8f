"""Tiny models of many architectures through `backend="hipdnn"`, in results and gradients."""

import pytest

from .calls import torch
from .compiling import check, fresh_compiler  # noqa: F401
from .zoo import BUILDERS, build

QUICK = ("mlp", "unet", "llama")


def cases():
    for name in BUILDERS:
        yield pytest.param(name, marks=() if name in QUICK else pytest.mark.full)


pytestmark = pytest.mark.usefixtures("fresh_compiler")


@pytest.mark.parametrize("name", cases())
def test_training(name, device):
    model, arguments, keywords = build(name, device, training=True)
    check(model, *arguments, keywords=keywords)


@pytest.mark.parametrize("name", cases())
def test_inference(name, device):
    model, arguments, keywords = build(name, device)
    with torch.no_grad():
        check(model, *arguments, keywords=keywords)
