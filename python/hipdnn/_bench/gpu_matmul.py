"""The matmuls that the GPU benchmarks time, in bfloat16 unless said, with cuBLAS as the peer."""

from __future__ import annotations

import dataclasses
import functools

import torch

import hipdnn

from .contest import Call, Contest, largest_error, require_right

# Of the largest result. Both answers are rounded to 8 bits, and the peer's sometimes twice.
TOLERANCE = 0.02


@dataclasses.dataclass(frozen=True)
class Matmul:
    m: int
    n: int
    k: int
    batch: int = 1
    transposed: str = ""  # the factors that are column-major
    activation: bool = False  # a bias and GELU follow, which PyTorch runs as a second kernel
    fp8: bool = False

    def __str__(self) -> str:
        notes = [f"batch {self.batch}"] * (self.batch > 1)
        notes += [f"{name} transposed" for name in self.transposed]
        notes += ["bias and GELU"] * self.activation + ["FP8"] * self.fp8
        return ", ".join([f"{self.m}, {self.n}, {self.k}", *notes])

    def contest(self, device: str = "cuda") -> Contest:
        """Compiles, and checks the answer."""
        ours, peer = self._calls(
            self._factor("a", self.m, self.k, device), self._factor("b", self.k, self.n, device)
        )
        require_right(str(self), largest_error(ours(), peer()), TOLERANCE)
        flop = 2 * self.batch * self.m * self.n * self.k
        return Contest(str(self), flop, "TFLOP/s", ours, {"PyTorch": peer})

    def _factor(self, name: str, rows: int, columns: int, device: str) -> torch.Tensor:
        dims = (columns, rows) if name in self.transposed else (rows, columns)
        tensor = torch.randn(self.batch, *dims, device=device).squeeze(0)
        tensor = tensor.to(torch.float8_e4m3fn if self.fp8 else torch.bfloat16)
        return tensor.mT if name in self.transposed else tensor

    def _calls(self, a: torch.Tensor, b: torch.Tensor) -> tuple[Call, Call]:
        if self.fp8:
            graph = hipdnn.Graph()
            c = graph.matmul(graph.tensor_like(a, "a"), graph.tensor_like(b, "b"))
            c.set_name("c").set_output(True).set_data_type(hipdnn.DataType.BFLOAT16)
            plan, one = graph.build(hipdnn.Handle(str(a.device))), torch.ones((), device=a.device)
            peer = functools.partial(torch._scaled_mm, a, b, one, one, out_dtype=torch.bfloat16)
            return lambda: plan({"a": a, "b": b})["c"], peer
        if self.activation:
            bias = torch.randn(self.n, device=a.device, dtype=a.dtype)
            return (
                lambda: hipdnn.matmul(a, b, bias, activation="gelu_tanh"),
                lambda: torch.nn.functional.gelu(torch.addmm(bias, a, b), approximate="tanh"),
            )
        return lambda: hipdnn.matmul(a, b), lambda: a @ b


MAIN = [
    Matmul(4096, 4096, 4096),
    Matmul(8192, 8192, 8192),
    Matmul(8192, 3072, 768),
    Matmul(16, 14336, 4096),
]
OTHER = [
    Matmul(4096, 14336, 4096, transposed="b"),
    Matmul(768, 3072, 8192, transposed="a"),
    Matmul(3000, 5000, 1000),
    Matmul(4096, 50257, 768, transposed="b"),
    Matmul(4095, 4095, 4095),
    Matmul(1024, 1024, 1024),
    Matmul(128, 4096, 4096),
    Matmul(256, 256, 16384),
    Matmul(512, 512, 128, batch=96),
    Matmul(8192, 3072, 768, activation=True),
    Matmul(4096, 4096, 4096, transposed="b", fp8=True),
]
