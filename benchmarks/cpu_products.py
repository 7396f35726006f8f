"""Times float32 matmul and convolution on the CPU against PyTorch, and prints Markdown tables.

Each answer is checked first. The two then take turns, on the same inputs and the same number of
threads, and the best time of each counts.
"""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from cpu_timing import Suites, Table, check, run
from hipdnn._bench.cpu_products import (
    CHANNELS_FIRST,
    CONVOLUTION_KINDS,
    MATMUL_KINDS,
    MATMULS,
    OTHER,
    RESNET,
    THIN_MATMULS,
    Convolution,
    Pair,
    convolution_pairs,
    matmul_pairs,
)


class ProductSuites(Suites):
    def matmul(self) -> Table:
        return self._table("M, N, K", MATMUL_KINDS, MATMULS, matmul_pairs)

    def thin_matmul(self) -> Table:
        return self._table("M, N, K", MATMUL_KINDS, THIN_MATMULS, matmul_pairs)

    def channels_last(self) -> Table:
        return self._convolutions(RESNET)

    def channels_first(self) -> Table:
        return self._convolutions(CHANNELS_FIRST)

    def other_convolutions(self) -> Table:
        return self._convolutions(OTHER)

    def _convolutions(self, cases: Sequence[Convolution]) -> Table:
        return self._table(
            "C, K, size, filter, stride", CONVOLUTION_KINDS, cases, convolution_pairs
        )

    def _table(
        self,
        heading: str,
        kinds: Sequence[str],
        cases: Sequence[Any],
        pairs_of: Callable[[Any], Iterable[Pair]],
    ) -> Table:
        yield f"{heading}: GFLOP/s, ours / PyTorch's", *kinds
        ratios = []
        for case in cases:
            rates = []
            for ours, theirs in pairs_of(case):
                check(ours(), theirs())
                rates.append([case.flop / time / 1e9 for time in self._best_times(ours, theirs)])
            ratios.append([a / b for a, b in rates])
            yield str(case), *(f"{a:.0f} / {b:.0f} = {a / b:.2f}" for a, b in rates)
        means = map(statistics.geometric_mean, zip(*ratios, strict=True))
        yield "Geometric mean", *(f"**{mean:.2f}**" for mean in means)


if __name__ == "__main__":
    run(ProductSuites, __doc__)
