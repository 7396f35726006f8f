"""Times float32 norms, reductions, pooling and pointwise chains on the CPU against PyTorch.

Each answer is checked first. The two then take turns, on the same inputs and the same number of
threads, and the best time of each counts. Speed counts each input and output once.
"""

from __future__ import annotations

import statistics

from cpu_timing import Suites, Table, run
from hipdnn._bench.norms import CPU_CASES


class NormSuites(Suites):
    def norms(self) -> Table:
        yield "Operation", "Dims", "Ours, GB/s", "PyTorch", "Ratio"
        ratios = []
        for case in CPU_CASES:
            contest = case.contest()
            times = self._best_times(contest.ours, *contest.peers.values())
            ours, theirs = (contest.work / time / 1e9 for time in times)
            ratios.append(ours / theirs)
            yield (
                case.operation,
                str(case.shape),
                f"{ours:.1f}",
                f"{theirs:.1f}",
                f"{ratios[-1]:.2f}",
            )
        yield "Geometric mean", "", "", "", f"**{statistics.geometric_mean(ratios):.2f}**"


if __name__ == "__main__":
    run(NormSuites, __doc__)
