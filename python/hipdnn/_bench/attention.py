"""Plain attention: its shapes, inputs, answers and peers."""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import hipdnn

from .contest import Call, Contest, Entry, Options, entries, flop_unit, require_right
from .gpu_timers import time_in_rounds

BACKENDS = {
    "cuDNN": SDPBackend.CUDNN_ATTENTION,
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
}
Attention = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]


@dataclasses.dataclass(frozen=True)
class Shape:
    batch: int
    heads: int
    length: int
    head_dim: int
    causal: bool = False
    heads_kv: int | None = None
    queries: int | None = None
    head_dim_v: int | None = None
    dtype: torch.dtype = torch.bfloat16
    device: str = "cuda"

    def __str__(self) -> str:
        heads = f"{self.heads}/{self.heads_kv}" if self.heads_kv else self.heads
        length = f"{self.queries} x {self.length}" if self.queries else self.length
        notes = ["causal"] * self.causal + ["float16"] * (self.dtype == torch.float16)
        dims = f"{self.head_dim}/{self.head_dim_v}" if self.head_dim_v else self.head_dim
        return ", ".join(map(str, [self.batch, heads, length, dims, *notes]))


GRID = [
    *(
        Shape(16384 // length, 2048 // head_dim, length, head_dim, causal)
        for head_dim in (64, 128, 256)
        for causal in (False, True)
        for length in (1024, 4096, 16384)
    ),
    Shape(2, 32, 8192, 128, causal=True, heads_kv=8),
    Shape(8, 28, 1500, 128, causal=True, heads_kv=4),
    Shape(8, 12, 1024, 64, causal=True),
    Shape(32, 12, 512, 64),
    Shape(64, 12, 197, 64),
    Shape(1, 24, 4608, 128),
]
OFF_GRID = [
    Shape(3, 40, 3001, 128, causal=True, heads_kv=8, dtype=torch.float16),
    Shape(5, 20, 1777, 64, dtype=torch.float16),
    Shape(4, 32, 2500, 96, causal=True),
    Shape(2, 16, 6000, 256, causal=True, heads_kv=8),
    Shape(24, 16, 729, 72),
    Shape(2, 24, 5000, 192, causal=True, head_dim_v=128),
    Shape(1, 48, 12345, 128, causal=True, heads_kv=4),
]
DECODE = [
    Shape(batch, 32, length, 128, heads_kv=8, queries=1)
    for batch, length in ((1, 32768), (8, 8192), (64, 4096))
]

on_cpu = functools.partial(Shape, dtype=torch.float32, device="cpu")
CPU_SHAPES = [
    on_cpu(1, 12, 1024, 64, causal=True),
    on_cpu(1, 12, 512, 64),
    on_cpu(1, 8, 2048, 128, causal=True),
    on_cpu(1, 12, 1031, 64, causal=True),
    on_cpu(1, 12, 509, 64),
    on_cpu(1, 8, 2003, 128, causal=True),
    on_cpu(8, 12, 197, 64),
    on_cpu(2, 16, 333, 80),
    on_cpu(1, 1, 4099, 64, causal=True),
]
CPU_DECODE = [
    on_cpu(1, 32, 32768, 128, heads_kv=8, queries=1),
    on_cpu(8, 32, 2048, 128, heads_kv=8, queries=1),
    on_cpu(1, 12, 8192, 64, queries=1),
    on_cpu(1, 8, 65536, 128, heads_kv=1, queries=1),
]


def with_backend(name: str, **arguments: Any) -> Attention:
    def attention(q: torch.Tensor, k: torch.Tensor, *others: torch.Tensor) -> torch.Tensor:
        with sdpa_kernel(BACKENDS[name]):
            return scaled_dot_product_attention(
                q, k, *others, enable_gqa=q.shape[1] != k.shape[1], **arguments
            )

    return attention


def heads_as_rows(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """Decoding, with the query heads of each group as the rows of one head."""
    return scaled_dot_product_attention(q.view(*k.shape[:2], -1, q.shape[3]), k, v)


class Problem:
    """Plain attention on random inputs. A subclass adds one feature."""

    # Of the error's norm over the answer's. bfloat16's own rounding gives about a third of this.
    tolerance = 8e-3
    float32_tolerance = 2e-5

    def __init__(self, shape: Shape, **options: Any) -> None:
        self.shape = shape
        self.name = str(shape)
        queries, heads_kv = shape.queries or shape.length, shape.heads_kv or shape.heads
        dims = shape.head_dim, shape.head_dim_v or shape.head_dim

        def random(heads: int, rows: int, dim: int) -> torch.Tensor:
            """[B, H, S, D], laid out as BSHD on a GPU."""
            if shape.device == "cpu":
                return torch.randn(shape.batch, heads, rows, dim, dtype=shape.dtype)
            size = shape.batch, rows, heads, dim
            return torch.randn(size, dtype=shape.dtype, device=shape.device).transpose(1, 2)

        self.q, self.do = (random(shape.heads, queries, dim) for dim in dims)
        self.k, self.v = (random(heads_kv, shape.length, dim) for dim in dims)
        self.options = {"causal": shape.causal, **options}
        self.scores = (
            shape.batch * shape.heads * queries * shape.length / (2 if shape.causal else 1)
        )

    def peers(self) -> dict[str, Attention]:
        causal = self.shape.causal
        if self.shape.device != "cpu":
            return {name: with_backend(name, is_causal=causal) for name in ("cuDNN", "flash")}
        others = {"PyTorch, heads as rows": heads_as_rows} if self.shape.queries else {}
        usual = functools.partial(scaled_dot_product_attention, is_causal=causal, enable_gqa=True)
        return {"PyTorch": usual, **others}

    def flop(self, backward: bool) -> float:
        return float((5 if backward else 2) * self.scores * (self.q.shape[3] + self.v.shape[3]))

    def operands(self) -> list[torch.Tensor]:
        """q, k, v and dO, as hipdnn takes them."""
        return [self.q, self.k, self.v, self.do]

    def ours(self, backward: bool) -> Callable[[], Any]:
        q, k, v, do = self.operands()
        if not backward:
            return functools.partial(hipdnn.sdpa, q, k, v, **self.options)
        o, stats = hipdnn.sdpa(q, k, v, return_stats=True, **self.options)
        return functools.partial(hipdnn.sdpa_backward, q, k, v, o, do, stats, **self.options)

    def theirs(self, attention: Attention, backward: bool) -> Callable[[], Any]:
        if not backward:
            return functools.partial(attention, self.q, self.k, self.v)
        inputs = [x.detach().requires_grad_() for x in (self.q, self.k, self.v)]
        o = attention(*inputs)
        return functools.partial(torch.autograd.grad, o, inputs, self.do, retain_graph=True)

    def sample(self, array: torch.Tensor) -> torch.Tensor:
        """What the last batch entry's last K and V head touch, as [heads, S, D]."""
        return array[-1, -(array.shape[1] // self.k.shape[1]) :]

    def weights(self, scores: torch.Tensor) -> torch.Tensor:
        """Turns the sample's scores into the weights of V."""
        if self.shape.causal:
            hidden = torch.ones_like(scores[0], dtype=torch.bool).triu(1)
            scores = scores.masked_fill(hidden, -torch.inf)
        return scores.softmax(-1)

    def error(self, result: Any, backward: bool) -> float:
        """Of our result on the sample against float32 formulas, as a ratio of norms."""
        q, k, v = (self.sample(x).float().requires_grad_() for x in (self.q, self.k, self.v))
        o = self.weights(q @ k.mT * self.shape.head_dim**-0.5) @ v
        expected = torch.autograd.grad(o, (q, k, v), self.sample(self.do)) if backward else [o]
        errors = [
            (self.sample(ours).float() - exact).norm() / exact.norm()
            for ours, exact in zip(result if backward else [result], expected, strict=True)
        ]
        return float(torch.stack(errors).detach().max())

    def pytorch_calls(self, backward: bool, options: Options) -> dict[str, Call]:
        """Those of the wanted peers that run the problem and can be timed."""
        calls = {}
        for name, attention in self.peers().items():
            if options.wants(name):
                try:
                    call = self.theirs(attention, backward)
                    if self.shape.device != "cpu":
                        time_in_rounds({name: call}, rounds=0)
                    calls[name] = call
                except RuntimeError as error:
                    print(f"{name} does not run {self.name}: {error!s:.200}", file=sys.stderr)
        return calls

    def contest(self, backward: bool, peers: Mapping[str, Call], group: str = "") -> Contest:
        ours = self.ours(backward)
        tolerance = self.float32_tolerance if self.q.dtype == torch.float32 else self.tolerance
        require_right(self.name, self.error(ours(), backward), tolerance)
        if self.shape.queries:
            return Contest(self.name, self.k.nbytes + self.v.nbytes, "GB/s", ours, peers, group)
        unit = flop_unit(self.shape.device)
        return Contest(self.name, self.flop(backward), unit, ours, peers, group)


def _beside_pytorch(shapes: list[Shape], options: Options, backward: bool) -> list[Entry]:
    def contests(shape: Shape) -> Iterator[Contest]:
        problem = Problem(shape, engine=options.engine)
        yield problem.contest(backward, problem.pytorch_calls(backward, options))

    def compile(shape: Shape) -> None:
        Problem(shape, engine=options.engine).ours(backward)()

    return entries(shapes, contests, compile)


def forward(options: Options) -> list[Entry]:
    return _beside_pytorch(CPU_SHAPES if options.on_cpu else GRID + OFF_GRID, options, False)


def backward(options: Options) -> list[Entry]:
    return _beside_pytorch(CPU_SHAPES if options.on_cpu else GRID + OFF_GRID, options, True)


def decode(options: Options) -> list[Entry]:
    return _beside_pytorch(CPU_DECODE if options.on_cpu else DECODE, options, False)
