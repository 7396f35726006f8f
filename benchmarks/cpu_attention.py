"""Times float32 attention on the CPU against PyTorch, and prints Markdown tables.

Each answer is checked first. The two then take turns, on the same inputs and the same number of
threads, and the best time of each counts.
"""

from __future__ import annotations

import ctypes
import dataclasses
import re
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cpu_timing import Call, Suites, Table, check, run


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


def memory_status(field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert found
    return 1024 * int(found[1])


class AttentionSuites(Suites):
    def main(self) -> Table:
        return self._against_pytorch(MAIN)

    def odd_lengths(self) -> Table:
        return self._against_pytorch(ODD)

    def other_shapes(self) -> Table:
        return self._against_pytorch(OTHER)

    def decode(self) -> Table:
        yield "B, Hq/Hkv, Skv, D", "hipdnn GB/s of K and V", "PyTorch", "Ratio"
        for sizes in DECODE:
            yield self._decode_row(*sizes)

    def window(self) -> Table:
        shape, keys = Shape(1, 1, 16384, 64, True), 1024
        q, k, v, do = self._inputs(shape)

        def calls(**mask: Any) -> tuple[Call, Call]:
            o, stats = self._hipdnn.sdpa(q, k, v, return_stats=True, **mask)
            seen = slice(-keys if "window" in mask else 0, None)
            check(o[:, :, -1:], self._peer(q[:, :, -1:], k[:, :, seen], v[:, :, seen]))
            return (
                lambda: self._hipdnn.sdpa(q, k, v, **mask),
                lambda: self._hipdnn.sdpa_backward(q, k, v, o, do, stats, **mask),
            )

        yield str(shape), f"Window of {keys} keys, ms", "Causal, ms", "Share"
        pairs = zip(calls(window=(keys - 1, 0)), calls(causal=True), strict=True)
        for name, pair in zip(("forward", "backward"), pairs, strict=True):
            window, causal = self._best_times(*pair)
            yield name, f"{window * 1e3:.1f}", f"{causal * 1e3:.1f}", f"{window / causal:.3f}"

    def memory(self) -> Table:
        yield "B, H, S, D", "Forward: peak MB beyond the arrays", "Backward"
        for shape in (Shape(1, 1, 32768, 64, True), Shape(1, 1, 32768, 128, True)):
            yield self._memory_row(shape)

    def _peer(self, *arguments: Any, **options: Any) -> Any:
        return self._torch.nn.functional.scaled_dot_product_attention(*arguments, **options)

    def _inputs(self, shape: Shape) -> list[Any]:
        return [self._torch.randn(shape.dims) for _ in ("q", "k", "v", "do")]

    def _against_pytorch(self, shapes: Sequence[Shape]) -> Table:
        yield (
            "B, H, S, D",
            "Forward GFLOP/s",
            "PyTorch",
            "Ratio",
            "Backward GFLOP/s",
            "PyTorch",
            "Ratio",
        )
        ratios = []
        for shape in shapes:
            rates = self._rates(shape)
            ratios.append([ours / theirs for ours, theirs in rates])
            cells = [(f"{a:.0f}", f"{b:.0f}", f"{a / b:.2f}") for a, b in rates]
            yield str(shape), *cells[0], *cells[1]
        forward, backward = map(statistics.geometric_mean, zip(*ratios, strict=True))
        yield "Geometric mean", "", "", f"**{forward:.2f}**", "", "", f"**{backward:.2f}**"

    def _rates(self, shape: Shape) -> list[list[float]]:
        """Our GFLOP/s and PyTorch's, forward and then backward."""
        q, k, v, do = self._inputs(shape)
        leaves = [x.detach().requires_grad_() for x in (q, k, v)]
        their_o = self._peer(*leaves, is_causal=shape.causal)
        o, stats = self._hipdnn.sdpa(q, k, v, causal=shape.causal, return_stats=True)
        forward = (
            lambda: self._hipdnn.sdpa(q, k, v, causal=shape.causal),
            lambda: self._peer(q, k, v, is_causal=shape.causal),
        )
        backward = (
            lambda: self._hipdnn.sdpa_backward(q, k, v, o, do, stats, causal=shape.causal),
            lambda: self._torch.autograd.grad(their_o, leaves, do, retain_graph=True),
        )
        check(forward[0](), forward[1]())
        for ours, theirs in zip(backward[0](), backward[1](), strict=True):
            check(ours, theirs)
        return [
            [factor * shape.forward_flop / seconds / 1e9 for seconds in self._best_times(*calls)]
            for factor, calls in ((1, forward), (2.5, backward))
        ]

    def _decode_row(self, batch: int, heads: int, heads_kv: int, keys: int, dim: int) -> list[str]:
        q = self._torch.randn(batch, heads, 1, dim)
        k, v = self._torch.randn(2, batch, heads_kv, keys, dim)
        # PyTorch gets the better of two forms: grouped heads, or each group as rows of one head.
        as_rows = q.view(batch, heads_kv, -1, dim)
        calls = (
            lambda: self._hipdnn.sdpa(q, k, v),
            lambda: self._peer(q, k, v, enable_gqa=True),
            lambda: self._peer(as_rows, k, v),
        )
        check(calls[0](), calls[1]())
        ours, *forms = (2 * k.nbytes / seconds / 1e9 for seconds in self._best_times(*calls))
        name, theirs = f"{batch}, {heads}/{heads_kv}, {keys}, {dim}", max(forms)
        return [name, f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}"]

    def _memory_row(self, shape: Shape) -> list[str]:
        def with_peak(call: Call) -> tuple[Any, str]:
            ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse pages that are resident
            Path("/proc/self/clear_refs").write_text("5")  # resets the peak
            before = memory_status("VmRSS")
            results = call()
            extra = memory_status("VmHWM") - before - sum(x.nbytes for x in results)
            return results, f"{extra / 1e6:.1f}"

        q, k, v, do = self._inputs(shape)
        hipdnn = self._hipdnn
        (o, stats), forward = with_peak(
            lambda: hipdnn.sdpa(q, k, v, causal=True, return_stats=True)
        )
        check(o[:, :, -1:], self._peer(q[:, :, -1:], k, v))
        _, backward = with_peak(lambda: hipdnn.sdpa_backward(q, k, v, o, do, stats, causal=True))
        return [str(shape), forward, backward]


if __name__ == "__main__":
    run(AttentionSuites, __doc__)
