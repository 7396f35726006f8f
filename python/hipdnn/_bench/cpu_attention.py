"""The attention that the CPU benchmarks time, in float32."""

from __future__ import annotations

import dataclasses
import functools

import torch
from torch.nn.functional import scaled_dot_product_attention as peer

import hipdnn

from .clock_timing import check
from .contest import Contest


@dataclasses.dataclass(frozen=True)
class Shape:
    batch: int
    heads: int
    length: int
    head_dim: int
    causal: bool = False

    def __str__(self) -> str:
        return f"{', '.join(map(str, self.dims))}{', causal' * self.causal}"

    @property
    def dims(self) -> tuple[int, ...]:
        return self.batch, self.heads, self.length, self.head_dim

    @property
    def forward_flop(self) -> int:
        return (2 if self.causal else 4) * self.batch * self.heads * self.length**2 * self.head_dim


MAIN = [Shape(1, 12, 1024, 64, True), Shape(1, 12, 512, 64), Shape(1, 8, 2048, 128, True)]
ODD = [Shape(1, 12, 1031, 64, True), Shape(1, 12, 509, 64), Shape(1, 8, 2003, 128, True)]
OTHER = [Shape(8, 12, 197, 64), Shape(2, 16, 333, 80), Shape(1, 1, 4099, 64, True)]

# Batch, heads of Q, heads of K and V, keys, head dim.
DECODE = [
    (1, 32, 8, 32768, 128),
    (8, 32, 8, 2048, 128),
    (1, 12, 12, 8192, 64),
    (1, 8, 1, 65536, 128),
]


def inputs(shape: Shape) -> list[torch.Tensor]:
    return [torch.randn(shape.dims) for _ in ("q", "k", "v", "do")]


def forward(shape: Shape) -> Contest:
    q, k, v, _ = inputs(shape)
    ours = functools.partial(hipdnn.sdpa, q, k, v, causal=shape.causal)
    theirs = functools.partial(peer, q, k, v, is_causal=shape.causal)
    check(ours(), theirs(), str(shape))
    return Contest(str(shape), shape.forward_flop, "GFLOP/s", ours, {"PyTorch": theirs})


def backward(shape: Shape) -> Contest:
    q, k, v, do = inputs(shape)
    o, stats = hipdnn.sdpa(q, k, v, causal=shape.causal, return_stats=True)
    ours = functools.partial(hipdnn.sdpa_backward, q, k, v, o, do, stats, causal=shape.causal)
    leaves = [x.detach().requires_grad_() for x in (q, k, v)]
    their_o = peer(leaves[0], leaves[1], leaves[2], is_causal=shape.causal)
    theirs = functools.partial(torch.autograd.grad, their_o, leaves, do, retain_graph=True)
    for gradient, expected in zip(ours(), theirs(), strict=True):
        check(gradient, expected, str(shape))
    return Contest(str(shape), 2.5 * shape.forward_flop, "GFLOP/s", ours, {"PyTorch": theirs})


def decode(batch: int, heads: int, heads_kv: int, keys: int, dim: int) -> Contest:
    name = f"{batch}, {heads}/{heads_kv}, {keys}, {dim}"
    q = torch.randn(batch, heads, 1, dim)
    k, v = torch.randn(2, batch, heads_kv, keys, dim)
    ours = functools.partial(hipdnn.sdpa, q, k, v)
    # PyTorch gets the better of two forms: grouped heads, or each group as rows of one head.
    peers = {
        "PyTorch": functools.partial(peer, q, k, v, enable_gqa=True),
        "PyTorch, as rows": functools.partial(peer, q.view(batch, heads_kv, -1, dim), k, v),
    }
    check(ours(), peers["PyTorch"](), name)
    return Contest(name, 2 * k.nbytes, "GB/s", ours, peers)
