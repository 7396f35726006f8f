"""Cases drawn by seed from the calls of real models, timed through `hipdnn.torch`.

A fixed list gets tuned to. So tune with one seed, and report another.
"""

# mypy: allow-untyped-calls
from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib.util
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

import hipdnn.torch

from .calls import Attention, Convolution, Function, ModelCall, records_by_model
from .contest import Call, Contest, Entry, Options, entries, flop_unit, require_right
from .gpu_timers import EAGER, replayed

CASES_IN_A_ROW = 30
# The H100's float32 units do about 20 FLOP for each byte that its memory moves.
_COMPUTE_BOUND_FLOP_AN_ELEMENT = 160


class Precision(NamedTuple):
    dtype: torch.dtype
    tolerance: float  # Of the norm of the difference from PyTorch's answer, over that answer's.
    tf32: bool = False


_BFLOAT16, _FLOAT32 = Precision(torch.bfloat16, 1.5e-2), Precision(torch.float32, 1e-4)
_TF32 = Precision(torch.float32, 2e-3, tf32=True)


class Row(NamedTuple):
    """Cases that share a mean. The families take turns, as do the values of `training`."""

    name: str
    families: tuple[str, ...]
    precision: Precision
    training: tuple[bool, ...] = (False, True)
    flop: tuple[float, float] = (1e8, 2e12)  # The least and the most, going forward.
    is_compute_bound: bool = False

    def takes(self, call: ModelCall) -> bool:
        least = _COMPUTE_BOUND_FLOP_AN_ELEMENT * call.elements() if self.is_compute_bound else 0
        return max(least, self.flop[0]) <= call.flop() <= self.flop[1] and call.elements() < 4e8


_ALL = "linear", "convolution", "attention"
GPU_ROWS = [
    Row("16-bit convolution", ("convolution",), _BFLOAT16),
    Row("16-bit linear", ("linear",), _BFLOAT16),
    Row("attention forward", ("attention",), _BFLOAT16, training=(False,)),
    Row("attention training", ("attention",), _BFLOAT16, training=(True,)),
    Row("TF32", _ALL[:2], _TF32, training=(False, False, True, True), flop=(1e8, 5e11)),
    Row("float32", _ALL, _FLOAT32, flop=(5e9, 2e11), is_compute_bound=True),
]
CPU_ROWS = [
    Row(f"{name} {family}", (family,), precision, flop=(1e7, 4e9))
    for name, precision in (("float32", _FLOAT32), ("bfloat16", _BFLOAT16))
    for family in _ALL
]


@dataclasses.dataclass(frozen=True)
class Case:
    row: Row
    model: str
    call: ModelCall
    training: bool
    device: str

    @property
    def name(self) -> str:
        return f"{self.model}: {self.call}" + ", with backward" * self.training

    def __str__(self) -> str:
        return f"{self.name}, {self.row.name}"

    def contests(self) -> Iterator[Contest]:
        tf32 = torch.backends.cuda.matmul.allow_tf32 = self.row.precision.tf32
        try:
            with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=tf32):
                yield self._contest()
        finally:
            torch.backends.cuda.matmul.allow_tf32 = False

    def _contest(self) -> Contest:
        operands, on_cpu = self._operands(), self.device == "cpu"
        ours, peers = self._step(self.call.through(hipdnn.torch), operands), {}
        for name, function in self.call.peers(on_cpu).items():
            with contextlib.suppress(RuntimeError):  # A back end refuses what it has no kernel for.
                (peer := self._step(function, operands))()
                peers[name] = peer
        self._check(ours(), peers["PyTorch"]())
        if self._suits_flash_attention_3():
            peers["FlashAttention-3"] = self._step(self._flash_attention_3, operands)
            ours, peers = replayed(ours), {name: replayed(peer) for name, peer in peers.items()}
        backward = (2.5 if isinstance(self.call, Attention) else 2) * self.training
        work, timer = (1 + backward) * self.call.flop(), None if on_cpu else EAGER
        return Contest(self.name, work, flop_unit(self.device), ours, peers, self.row.name, timer)

    def compile(self) -> None:
        self._step(self.call.through(hipdnn.torch), self._operands())()

    def _operands(self) -> list[torch.Tensor]:
        normal = functools.partial(torch.randn, dtype=self.row.precision.dtype, device=self.device)
        operands = self.call.operands(normal)
        is_first = isinstance(self.call, Convolution) and self.call.is_first
        for operand in operands[is_first:]:
            operand.requires_grad_(self.training and operand.is_floating_point())
        return operands

    def _step(self, function: Function, operands: Sequence[torch.Tensor]) -> Call:
        """A call that returns the result, and in training the gradients after it."""
        if not self.training:
            return lambda: [function(*operands)]
        leaves = [x for x in operands if x.requires_grad]
        dy = torch.empty_like(function(*operands))
        dy.copy_(torch.randn(dy.shape, device=dy.device, generator=_generator(dy.device)))
        return lambda: [y := function(*operands), *torch.autograd.grad(y, leaves, dy)]

    def _check(self, ours: Sequence[torch.Tensor], expected: Sequence[torch.Tensor]) -> None:
        for a, b in zip(ours, expected, strict=True):
            error = (a.detach().float() - b.detach().float()).norm() / b.detach().float().norm()
            require_right(str(self), float(error), self.row.precision.tolerance)

    def _suits_flash_attention_3(self) -> bool:
        """The build that can be installed is for inference only."""
        return (
            isinstance(self.call, Attention)
            and self.call.mask in ("none", "causal")
            and self.call.q[2] <= 256
            and self.row.precision is _BFLOAT16
            and not (self.training or self.device == "cpu")
            and importlib.util.find_spec("fa3_fwd_interface") is not None
        )

    def _flash_attention_3(self, *operands: torch.Tensor) -> torch.Tensor:
        attention = importlib.import_module("fa3_fwd_interface").flash_attn_func
        causal = isinstance(self.call, Attention) and self.call.mask == "causal"
        return attention(*(x.transpose(1, 2) for x in operands), causal=causal, num_splits=0)


def _generator(device: torch.device) -> torch.Generator:
    """Gives every side the same gradient."""
    return torch.Generator(device).manual_seed(0)


def drawn(row: Row, seed: int, device: str) -> list[Case]:
    """Each model is as likely as any other, and so is each of its calls."""
    rng = random.Random(f"{row.name} {seed}")
    cases: dict[str, Case] = {}
    while len(cases) < CASES_IN_A_ROW:
        family = row.families[len(cases) % len(row.families)]
        training = row.training[len(cases) % len(row.training)]
        model, records = rng.choice(list(records_by_model().items()))
        if records := [record for record in records if record.family == family]:
            record = rng.choice(records)
            batches = [1, 2, 8] if device == "cpu" else [1, record.batch // 4, record.batch]
            call = record.call(max(1, rng.choice(batches[training:])))
            if row.takes(call):
                cases[f"{call} {training}"] = Case(row, model, call, training, device)
    return list(cases.values())


def wide(options: Options) -> list[Entry]:
    rows, device = (CPU_ROWS, "cpu") if options.on_cpu else (GPU_ROWS, "cuda")
    cases = [case for row in rows for case in drawn(row, options.seed, device)]
    return entries(cases, Case.contests, Case.compile)
