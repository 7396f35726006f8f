"""Times matmul on an NVIDIA GPU against cuBLAS, through PyTorch.

Each answer is checked first. A product counts as 2 M N K FLOP.
"""

from __future__ import annotations

import argparse
import statistics
from concurrent.futures import ThreadPoolExecutor

import torch
from hipdnn._bench.contest import Contest, speedups
from hipdnn._bench.event_timing import time_in_rounds
from hipdnn._bench.gpu_matmul import MAIN, OTHER, Matmul


def print_table(title: str, contests: list[Contest]) -> None:
    print(f"\n### {title}\n\n| M, N, K | Ours, TFLOP/s | cuBLAS | Ratio | Range |")
    print("| --- | ---: | ---: | ---: | --- |")
    medians = []
    for contest in contests:
        times = time_in_rounds({"ours": contest.ours, **contest.peers})
        ours, peer = (contest.work / statistics.median(each) / 1e9 for each in times.values())
        ratios = speedups(*times.values())
        medians.append(statistics.median(ratios))
        print(
            f"| {contest.name} | {ours:.0f} | {peer:.0f} | {medians[-1]:.2f} "
            f"| {ratios[0]:.2f} to {ratios[-1]:.2f} |",
            flush=True,
        )
    print(f"\nGeometric mean {statistics.geometric_mean(medians):.3f}, lowest {min(medians):.2f}.")


def main() -> None:
    tables = {"main": MAIN, "other": OTHER}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", choices=tables, help="print only this one")
    chosen = parser.parse_args().table
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    for title in [chosen] if chosen else tables:
        # Compiles the kernels side by side. Each thread needs the CUDA context.
        with ThreadPoolExecutor(initializer=torch.cuda.synchronize) as pool:
            contests = list(pool.map(Matmul.contest, tables[title]))
        print_table(title, contests)


if __name__ == "__main__":
    main()
