"""A training step through one block of Llama 3 8B, with our attention and with PyTorch's."""

# mypy: allow-subclassing-any
from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn import functional
from torch.nn.attention import sdpa_kernel

import hipdnn.torch

from .attention import BACKENDS
from .contest import Contest, Entry, Options
from .gpu_timers import STEPS
from .tensors import require_close

WIDTH, HEADS, KV_HEADS, HEAD_DIM, HIDDEN = 4096, 32, 8, 128, 14336
BATCHES_AND_LENGTHS = [(4, 2048), (2, 8192), (1, 16384)]

Attention = Callable[..., torch.Tensor]


def normal(*dims: int) -> torch.Tensor:
    return torch.randn(dims, dtype=torch.bfloat16, device="cuda")


class LlamaBlock(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        place = {"dtype": torch.bfloat16, "device": "cuda"}
        linear = functools.partial(torch.nn.Linear, bias=False, **place)
        self.norms = torch.nn.ModuleList(torch.nn.RMSNorm(WIDTH, **place) for _ in range(2))
        self.qkv = torch.nn.ModuleList(
            linear(WIDTH, heads * HEAD_DIM) for heads in (HEADS, KV_HEADS, KV_HEADS)
        )
        self.out, self.down = linear(HEADS * HEAD_DIM, WIDTH), linear(HIDDEN, WIDTH)
        self.gate, self.up = linear(WIDTH, HIDDEN), linear(WIDTH, HIDDEN)

    def forward(self, x: torch.Tensor, angles: torch.Tensor, attention: Attention) -> torch.Tensor:
        def rotated(t: torch.Tensor) -> torch.Tensor:
            first, second = t.chunk(2, -1)
            return t * angles.cos() + torch.cat([-second, first], -1) * angles.sin()

        normed = self.norms[0](x)
        q, k, v = (each(normed).unflatten(-1, (-1, HEAD_DIM)).transpose(1, 2) for each in self.qkv)
        o = attention(rotated(q), rotated(k), v, is_causal=True, enable_gqa=True)
        x = x + self.out(o.transpose(1, 2).flatten(2))
        normed = self.norms[1](x)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed))


def training_step(batch: int, length: int) -> Iterator[Contest]:
    """The forward and backward passes with each attention, once their gradients agree."""
    block = LlamaBlock()
    x, dy = normal(batch, length, WIDTH).requires_grad_(), normal(batch, length, WIDTH)
    angles = normal(length, HEAD_DIM // 2).repeat(1, 2)

    def step(attention: Attention) -> Any:
        return torch.autograd.grad(block(x, angles, attention), [x, *block.parameters()], dy)

    def peer_step(backend: str) -> Any:
        with sdpa_kernel(BACKENDS[backend]):
            return step(functional.scaled_dot_product_attention)

    name = f"{batch}, {length}"
    ours = functools.partial(step, hipdnn.torch.scaled_dot_product_attention)
    peers = {peer: functools.partial(peer_step, peer) for peer in ("cuDNN", "flash")}
    for found, expected in zip(ours(), peers["cuDNN"](), strict=True):
        require_close(name, found, expected, 0.03)
    weights = sum(each.numel() for each in block.parameters())
    work = batch * length * (6 * weights + 7 * HEADS * HEAD_DIM * length)
    yield Contest(name, work, "TFLOP/s", ours, peers, timer=STEPS)


def training(options: Options) -> list[Entry]:
    return [
        Entry(f"{batch}, {length}", functools.partial(training_step, batch, length))
        for batch, length in BATCHES_AND_LENGTHS
    ]
