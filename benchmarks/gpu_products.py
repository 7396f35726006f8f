"""Times matmul and convolution on an NVIDIA GPU against cuBLAS and cuDNN, through PyTorch.

Everything is bfloat16, and images have their channels last. Each answer is checked first. A product
counts as two FLOP for each term of each sum, padding included.
"""

from __future__ import annotations

import argparse
import statistics
from concurrent.futures import ThreadPoolExecutor

import torch
from event_timing import speedups, time_in_rounds
from hipdnn._bench.gpu_products import (
    BATCH,
    CONVOLUTIONS,
    MATMULS,
    Case,
    convolution_cases,
    matmul_case,
)


def print_table(title: str, cases: list[Case]) -> None:
    sizes = "M, N, K" if title == "matmul" else "C, K, size, filter, stride"
    print(f"\n### {title}\n\n| {sizes} | Ours, TFLOP/s | Peer | Ratio | Range |")
    print("| --- | --- | --- | --- | --- |")
    medians = []
    for case in cases:
        case.check()
        times = time_in_rounds({"ours": case.ours, "peer": case.peer})
        ours, peer = (case.flop / statistics.median(each) / 1e9 for each in times.values())
        ratios = speedups(times["ours"], times["peer"])
        medians.append(statistics.median(ratios))
        print(
            f"| {case.name} | {ours:.0f} | {peer:.0f} | {medians[-1]:.2f} "
            f"| {ratios[0]:.2f} to {ratios[-1]:.2f} |",
            flush=True,
        )
    print(f"\nGeometric mean {statistics.geometric_mean(medians):.3f}, lowest {min(medians):.2f}.")


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    torch.manual_seed(0)
    print(
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, "
        f"cuDNN {torch.backends.cudnn.version()}"
    )
    cases = [matmul_case("cuda", *sizes) for sizes in MATMULS]
    cases += [case for sizes in CONVOLUTIONS for case in convolution_cases("cuda", BATCH, *sizes)]
    with ThreadPoolExecutor() as pool:  # compiles the kernels side by side
        list(pool.map(lambda case: case.ours().shape, cases))
    for table in dict.fromkeys(case.table for case in cases):
        print_table(table, [case for case in cases if case.table == table])


if __name__ == "__main__":
    main()
