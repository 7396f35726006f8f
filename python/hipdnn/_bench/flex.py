"""Attention variants written as functions, against compiled FlexAttention and our own options."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import flex_attention as flex

import hipdnn.torch

from .attention import Attention, Problem, Shape, on_cpu
from .contest import Call, Contest, Entry, Options, flop_unit, require_right

SHAPES = [Shape(16384 // length, 16, length, 128) for length in (1024, 4096, 16384)]
CPU_SHAPES = [on_cpu(1, 8, 2048, 64)]
CHECKED_QUERIES = 256


class Variant(NamedTuple):
    score_mod: Callable[..., Any] | None = None
    mask_mod: Callable[..., Any] | None = None
    learned: tuple[Tensor, ...] = ()
    built_in: dict[str, Any] | None = None  # The options that do the same.


def causal(b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
    return j <= i


def variants(shape: Shape, seed: int) -> dict[str, Variant]:
    length, device = shape.length, shape.device
    generator = torch.Generator().manual_seed(seed)
    starts = torch.randint(length, (4,), generator=generator)
    document = (torch.arange(length)[:, None] >= starts).sum(1).to(device)
    slopes = torch.exp2(-8 * torch.arange(1, shape.heads + 1, device=device) / shape.heads)
    table = torch.randn(shape.heads, 2 * length, generator=generator).to(device)
    learned = table.clone().requires_grad_()
    decay = torch.rand(shape.heads, length, generator=generator).cumsum(1).to(device) / 64
    window, width = length // 4, 2 ** (length.bit_length() // 2)

    def neighbourhood(b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return ((i // width - j // width).abs() <= 6) & ((i % width - j % width).abs() <= 6)

    return {
        "documents": Variant(None, lambda b, h, i, j: (document[i] == document[j]) & (j <= i)),
        "prefix": Variant(None, lambda b, h, i, j: (j < length // 3) | (j <= i)),
        "window with sinks": Variant(
            None, lambda b, h, i, j: (j <= i) & ((i - j < window) | (j < 4))
        ),
        "neighbourhood": Variant(None, neighbourhood),
        "dilated": Variant(None, lambda b, h, i, j: ((i - j).abs() < window) & ((i - j) % 2 == 0)),
        "ALiBi": Variant(lambda s, b, h, i, j: s + slopes[h] * (j - i), causal),
        "soft cap": Variant(
            lambda s, b, h, i, j: 30 * torch.tanh(s / 30),
            causal,
            built_in={"causal": True, "softcap": 30.0},
        ),
        "relative table": Variant(lambda s, b, h, i, j: s + table[h, i - j + length]),
        "learned table": Variant(
            lambda s, b, h, i, j: s + learned[h, i - j + length], None, (learned,)
        ),
        "forget gates": Variant(lambda s, b, h, i, j: s + (decay[h, j] - decay[h, i]), causal),
        "causal": Variant(None, causal, built_in={"causal": True}),
        "window": Variant(
            None,
            lambda b, h, i, j: (j <= i) & (i - j < window),
            built_in={"window": (window - 1, 0)},
        ),
    }


class Functions(Problem):
    def __init__(self, shape: Shape, name: str, seed: int) -> None:
        super().__init__(shape)
        self.name, self.variant = f"{name}, {shape}", variants(shape, seed)[name]
        self.functions: dict[str, Any] = {"score_mod": self.variant.score_mod}
        if mask_mod := self.variant.mask_mod:
            sizes = None, None, shape.length, shape.length
            mask = hipdnn.torch.create_block_mask(mask_mod, *sizes, shape.device)
            self.functions["block_mask"] = mask
            self.scores *= 1 - mask.sparsity() / 100

    def call(self, attention: Attention, backward: bool) -> Call:
        """Forward, or forward with backward."""
        if not backward:
            return functools.partial(torch.no_grad()(attention), self.q, self.k, self.v)
        inputs = [x.detach().requires_grad_() for x in (self.q, self.k, self.v)]
        leaves = [*inputs, *self.variant.learned]
        return lambda: torch.autograd.grad(attention(*inputs), leaves, self.do)

    def through(self, function: Callable[..., Any], backward: bool) -> Call:
        return self.call(functools.partial(function, **self.functions), backward)

    def check(self, o: Tensor, dq: Tensor | None) -> None:
        """The last queries of the last head, against float32 formulas."""
        length, (score_mod, mask_mod, *_) = self.shape.length, self.variant
        j = torch.arange(length, device=o.device)
        indices = (
            *j.new_tensor([self.shape.batch - 1, self.shape.heads - 1]),
            j[-CHECKED_QUERIES:, None],
            j,
        )
        last = -1, -1, slice(-CHECKED_QUERIES, None)
        q, k, v = (
            self.q[last].float().requires_grad_(),
            self.k[-1, -1].float(),
            self.v[-1, -1].float(),
        )
        scores = q @ k.T * self.shape.head_dim**-0.5
        scores = score_mod(scores, *indices) if score_mod else scores
        scores = scores.masked_fill(~mask_mod(*indices), -torch.inf) if mask_mod else scores
        exact = scores.softmax(-1) @ v
        ours, exact = (
            (o, exact) if dq is None else (dq, *torch.autograd.grad(exact, q, self.do[last]))
        )
        error = float(((ours[last] - exact).norm() / exact.norm()).detach())
        require_right(
            self.name, error, self.float32_tolerance if o.dtype == torch.float32 else self.tolerance
        )

    def against(self, name: str, peer: Call, backward: bool) -> Contest:
        ours = self.through(hipdnn.torch.flex_attention, backward)
        o = self.through(hipdnn.torch.flex_attention, False)()
        self.check(o, ours()[0] if backward else None)
        work, group = (
            self.flop(False) + backward * self.flop(True),
            "with backward" if backward else "forward",
        )
        return Contest(self.name, work, flop_unit(self.shape.device), ours, {name: peer}, group)


def _entries(
    options: Options, names: list[str], contests: Callable[[Functions, bool], Contest]
) -> list[Entry]:
    # FlexAttention has no backward pass on the CPU.
    shapes, directions = (CPU_SHAPES, [False]) if options.on_cpu else (SHAPES, [False, True])

    def of_case(shape: Shape, name: str) -> Iterator[Contest]:
        problem = Functions(shape, name, options.seed)
        yield from (contests(problem, backward) for backward in directions)

    return [
        Entry(f"{name}, {shape}", functools.partial(of_case, shape, name))
        for name in names
        for shape in shapes
    ]


def _against_flex_attention(problem: Functions, backward: bool) -> Contest:
    torch.compiler.reset()  # Or the limit on recompiling would soon leave it uncompiled.
    compiled = torch.compile(flex.flex_attention, dynamic=False)
    if problem.variant.learned:  # Its default needs more shared memory than an H100 has.
        compiled = functools.partial(compiled, kernel_options={"bwd_num_stages": 2})
    return problem.against("flex", problem.through(compiled, backward), backward)


def _against_options(problem: Functions, backward: bool) -> Contest:
    attention = functools.partial(hipdnn.torch.attention, **problem.variant.built_in or {})
    return problem.against("built in", problem.call(attention, backward), backward)


def beside_flex_attention(options: Options) -> list[Entry]:
    names = [name for name in variants(CPU_SHAPES[0], 0) if name not in ("causal", "window")]
    return _entries(options, names, _against_flex_attention)


def beside_options(options: Options) -> list[Entry]:
    return _entries(options, ["causal", "window", "soft cap"], _against_options)
