"""Matmuls, in bfloat16 or FP8 on a GPU and in float32 on the CPU. Each counts as 2 M N K FLOP."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, Literal

import torch

import hipdnn

from .contest import Call, Contest, Entry, Options, entries, flop_unit
from .tensors import planned, require_close, usual_dtype

# PyTorch adds a bias inside its GEMM, and runs the activation as a second kernel.
ACTIVATIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "relu": torch.relu_,
    "gelu_tanh": functools.partial(torch.nn.functional.gelu, approximate="tanh"),
}


@dataclasses.dataclass(frozen=True)
class Matmul:
    m: int
    n: int
    k: int
    batch: int = 1
    transposed: str = ""  # The operands that are column-major.
    activation: Literal["relu", "gelu_tanh"] | None = None  # If there is one, a bias precedes it.
    fp8: bool = False
    device: str = "cuda"

    def __str__(self) -> str:
        notes = [f"batch {self.batch}"] * (self.batch > 1)
        notes += [f"{name} transposed" for name in self.transposed]
        notes += [f"bias and {self.activation}"] * bool(self.activation) + ["FP8"] * self.fp8
        return ", ".join([f"{self.m}, {self.n}, {self.k}", *notes])

    def contests(self) -> Iterator[Contest]:
        ours, peer = self.calls()
        require_close(str(self), ours(), peer())
        flop = 2 * self.batch * self.m * self.n * self.k
        yield Contest(str(self), flop, flop_unit(self.device), ours, {"PyTorch": peer})

    def calls(self) -> tuple[Call, Call]:
        """Ours, and PyTorch's. Both allocate their result."""
        a, b = self._operand("a", self.m, self.k), self._operand("b", self.k, self.n)
        if self.fp8:
            run, one = planned(_to_bfloat16, a, b), torch.ones((), device=a.device)
            peer = functools.partial(torch._scaled_mm, a, b, one, one, out_dtype=torch.bfloat16)
            return lambda: run()[0], peer
        if activation := self.activation:
            bias = torch.randn(self.n, device=a.device, dtype=a.dtype)
            return (
                lambda: hipdnn.matmul(a, b, bias, activation=activation),
                lambda: ACTIVATIONS[activation](torch.addmm(bias, a, b)),
            )
        return lambda: hipdnn.matmul(a, b), lambda: a @ b

    def _operand(self, name: str, rows: int, columns: int) -> torch.Tensor:
        dims = (columns, rows) if name in self.transposed else (rows, columns)
        tensor = torch.randn(self.batch, *dims, device=self.device).squeeze(0)
        tensor = tensor.to(torch.float8_e4m3fn if self.fp8 else usual_dtype(self.device))
        return tensor.mT if name in self.transposed else tensor


def _to_bfloat16(graph: hipdnn.Graph, a: Any, b: Any) -> list[hipdnn.Tensor]:
    return [graph.matmul(a, b).set_data_type(hipdnn.DataType.BFLOAT16)]


GPU_CASES = [
    Matmul(4096, 4096, 4096),
    Matmul(8192, 8192, 8192),
    Matmul(8192, 3072, 768),
    Matmul(16, 14336, 4096),
    Matmul(4096, 14336, 4096, transposed="b"),
    Matmul(768, 3072, 8192, transposed="a"),
    Matmul(3000, 5000, 1000),
    Matmul(4096, 50257, 768, transposed="b"),
    Matmul(4095, 4095, 4095),
    Matmul(1024, 1024, 1024),
    Matmul(128, 4096, 4096),
    Matmul(256, 256, 16384),
    Matmul(512, 512, 128, batch=96),
    Matmul(8192, 3072, 768, activation="gelu_tanh"),
    Matmul(4096, 4096, 4096, transposed="b", fp8=True),
]
CPU_CASES = [
    dataclasses.replace(case, activation=activation, device="cpu")
    for case in (
        Matmul(1024, 1024, 1024),
        Matmul(2048, 2048, 2048),
        Matmul(2048, 3072, 768, transposed="b"),
        Matmul(1031, 509, 773),
        Matmul(128, 3072, 768),
        Matmul(64, 64, 65536),
        Matmul(16, 14336, 4096, transposed="b"),
        Matmul(16, 14336, 4096),
        Matmul(1, 14336, 4096, transposed="b"),
        Matmul(1, 14336, 4096),
        Matmul(1, 50257, 768, transposed="b"),
        Matmul(4, 3072, 768),
    )
    for activation in (None, "relu")
]


def matmul(options: Options) -> list[Entry]:
    cases = CPU_CASES if options.on_cpu else GPU_CASES
    return entries(cases, Matmul.contests, lambda case: case.calls()[0]())
