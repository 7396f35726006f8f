"""Times float32 attention on the CPU against PyTorch, and prints Markdown tables.

Each answer is checked first. The two then take turns, on the same inputs and the same number of
threads, and the best time of each counts.
"""

from __future__ import annotations

import ctypes
import re
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import hipdnn
from cpu_timing import Call, Suites, Table, check, run
from hipdnn._bench import cpu_attention as cases
from hipdnn._bench.contest import Contest
from hipdnn._bench.cpu_attention import DECODE, MAIN, ODD, OTHER, Shape, inputs
from torch.nn.functional import scaled_dot_product_attention as peer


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
            contest = cases.decode(*sizes)
            ours, theirs = self._rates(contest)
            yield contest.name, f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}"

    def window(self) -> Table:
        shape, keys = Shape(1, 1, 16384, 64, True), 1024
        q, k, v, do = inputs(shape)

        def calls(**mask: Any) -> tuple[Call, Call]:
            o, stats = hipdnn.sdpa(q, k, v, return_stats=True, **mask)
            seen = slice(-keys if "window" in mask else 0, None)
            check(o[:, :, -1:], peer(q[:, :, -1:], k[:, :, seen], v[:, :, seen]))
            return (
                lambda: hipdnn.sdpa(q, k, v, **mask),
                lambda: hipdnn.sdpa_backward(q, k, v, o, do, stats, **mask),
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
            rates = [self._rates(cases.forward(shape)), self._rates(cases.backward(shape))]
            ratios.append([ours / theirs for ours, theirs in rates])
            cells = [(f"{a:.0f}", f"{b:.0f}", f"{a / b:.2f}") for a, b in rates]
            yield str(shape), *cells[0], *cells[1]
        forward, backward = map(statistics.geometric_mean, zip(*ratios, strict=True))
        yield "Geometric mean", "", "", f"**{forward:.2f}**", "", "", f"**{backward:.2f}**"

    def _rates(self, contest: Contest) -> tuple[float, float]:
        """Our billions a second, and the best of PyTorch's."""
        ours, *theirs = self._best_times(contest.ours, *contest.peers.values())
        return contest.work / ours / 1e9, contest.work / min(theirs) / 1e9

    def _memory_row(self, shape: Shape) -> list[str]:
        def with_peak(call: Call) -> tuple[Any, str]:
            ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse pages that are resident
            Path("/proc/self/clear_refs").write_text("5")  # resets the peak
            before = memory_status("VmRSS")
            results = call()
            extra = memory_status("VmHWM") - before - sum(x.nbytes for x in results)
            return results, f"{extra / 1e6:.1f}"

        q, k, v, do = inputs(shape)
        (o, stats), forward = with_peak(
            lambda: hipdnn.sdpa(q, k, v, causal=True, return_stats=True)
        )
        check(o[:, :, -1:], peer(q[:, :, -1:], k, v))
        _, backward = with_peak(lambda: hipdnn.sdpa_backward(q, k, v, o, do, stats, causal=True))
        return [str(shape), forward, backward]


if __name__ == "__main__":
    run(AttentionSuites, __doc__)
