"""Times matmul and convolution on an NVIDIA GPU against cuBLAS and cuDNN, through PyTorch.

Everything is bfloat16, and images have their channels last. Each answer is checked first. A product
counts as two FLOP for each term of each sum, padding included.
"""

from __future__ import annotations

import argparse
import dataclasses
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import hipdnn
import torch
from event_timing import speedups, time_in_rounds

# M, N, K
MATMULS = [(4096, 4096, 4096), (8192, 8192, 8192), (8192, 3072, 768), (16, 14336, 4096)]
# Channels, filters, image size, filter size and stride: layers of ResNet-50.
CONVOLUTIONS = [
    (3, 64, 224, 7, 2),
    (64, 64, 56, 3, 1),
    (64, 256, 56, 1, 1),
    (128, 128, 28, 3, 1),
    (256, 256, 14, 3, 1),
    (1024, 256, 14, 1, 1),
    (512, 512, 7, 3, 1),
]
BATCH = 128

# Of the largest result. Both answers are rounded to 8 bits, and the peer's sometimes twice.
TOLERANCE = 0.02


@dataclasses.dataclass
class Case:
    table: str
    name: str
    flop: int
    ours: Callable[[], torch.Tensor]
    peer: Callable[[], torch.Tensor]

    def check(self) -> None:
        ours, theirs = self.ours().float(), self.peer().float()
        error = float((ours - theirs).abs().max() / theirs.abs().max())
        if ours.shape != theirs.shape or not error <= TOLERANCE:
            raise SystemExit(f"{self.table} {self.name}: the answers differ by {error:.3g}")


def normal(device: str, *dims: int) -> torch.Tensor:
    tensor = torch.randn(dims, device=device, dtype=torch.bfloat16)
    return tensor.contiguous(memory_format=torch.channels_last) if len(dims) == 4 else tensor


def matmul_case(device: str, m: int, n: int, k: int) -> Case:
    a, b = normal(device, m, k), normal(device, k, n)
    name = f"{m}, {n}, {k}"
    return Case("matmul", name, 2 * m * n * k, lambda: hipdnn.matmul(a, b), lambda: a @ b)


def convolution_cases(
    device: str, batch: int, channels: int, filters: int, size: int, taps: int, stride: int
) -> list[Case]:
    padding, out = taps // 2, -(-size // stride)
    x, dy = normal(device, batch, channels, size, size), normal(device, batch, filters, out, out)
    w, bias = normal(device, filters, channels, taps, taps), normal(device, filters)

    def our_gradient(of_x: bool) -> torch.Tensor:
        gradient: torch.Tensor = hipdnn.conv_backward(
            x, w, dy, stride=stride, padding=padding, return_dx=of_x, return_dw=not of_x
        )[0]
        return gradient

    def peer_gradient(of_x: bool) -> torch.Tensor:
        geometry = [stride] * 2, [padding] * 2, [1, 1], False, [0, 0], 1
        gradients: list[torch.Tensor] = torch.ops.aten.convolution_backward(
            dy, x, w, None, *geometry, [of_x, not of_x, False]
        )
        return gradients[0 if of_x else 1]

    calls = {
        "forward": (
            lambda: hipdnn.conv(x, w, stride=stride, padding=padding),
            lambda: torch.conv2d(x, w, None, stride, padding),
        ),
        "with_bias_and_relu": (
            lambda: hipdnn.conv(x, w, bias, stride=stride, padding=padding, activation="relu"),
            lambda: torch.conv2d(x, w, bias, stride, padding).relu_(),
        ),
        "data_gradient": (lambda: our_gradient(True), lambda: peer_gradient(True)),
        "filter_gradient": (lambda: our_gradient(False), lambda: peer_gradient(False)),
    }
    name = f"{channels}, {filters}, {size}, {taps}, {stride}"
    flop = 2 * dy.numel() * channels * taps * taps
    return [Case(table, name, flop, *pair) for table, pair in calls.items()]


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
