"""Times convolution and its gradients on an NVIDIA GPU against cuDNN, through PyTorch.

Everything is bfloat16, and each answer is checked first. A convolution counts as two FLOP for each
term of each sum, padding included. The first four tables are layers of ResNet-50 with channels
last. The table `cliffs` looks for a slow case among random ones.
"""

from __future__ import annotations

import argparse
import math
import random
import statistics
from concurrent.futures import ThreadPoolExecutor

import torch
from hipdnn._bench.contest import speedups
from hipdnn._bench.event_timing import time_in_rounds
from hipdnn._bench.gpu_convolution import PASSES, RESNET_50, Case, Layer

FAMILIES = ["depthwise", "grouped", "dilated", "transposed", "3-D", "channels first", "plain"]
# Of x and y together: from what takes some ten microseconds to what a large batch holds.
LEAST_ELEMENTS, MOST_ELEMENTS = 4_000_000, 120_000_000


def random_layer(family: str, rng: random.Random) -> Layer:
    pick = rng.choice
    widths = [3, 16, 24, 32, 48, 64, 80, 96, 128, 160, 192, 256, 320, 384, 512, 768, 1024]
    channels, filters, groups = pick(widths), pick(widths), 1
    size: tuple[int, ...] = (pick([7, 8, 14, 17, 20, 28, 32, 35, 56, 64, 75, 112, 128, 224]),) * 2
    taps, stride, dilation = pick([1, 3, 3, 3, 5, 7]), pick([1, 1, 2]), 1
    if family == "depthwise":
        channels = filters = groups = pick([32, 72, 96, 144, 240, 384, 576, 768, 960])
        taps = pick([3, 3, 5, 7])
    elif family == "grouped":
        groups, width = pick([2, 3, 4, 8, 16, 32]), pick([4, 8, 16, 24, 32, 48, 64])
        channels, filters, taps = groups * width, groups * width * pick([1, 1, 2]), pick([1, 3, 3])
    elif family == "dilated":
        taps, stride, dilation = 3, 1, pick([2, 3, 4, 6, 12])
    elif family == "transposed":
        taps, stride = pick([2, 3, 4]), 2
    elif family == "3-D":
        size, taps = (pick([4, 8, 16, 32]), *size), pick([1, 3, 3, 3])
    channels_last = family != "channels first" and rng.random() < 0.75
    batch = pick([1, 2, 4, 8, 16, 32, 64, 128])
    return Layer(batch, channels, filters, size, taps, stride, dilation, groups, channels_last)


def is_realistic(layer: Layer) -> bool:
    elements = math.prod(layer.x_dims) + math.prod(layer.y_dims)
    fits = min(layer.size) > layer.taps * layer.dilation // 2
    return fits and LEAST_ELEMENTS <= elements <= MOST_ELEMENTS and layer.flop < 3e11


def cliff_cases(seed: int, count: int = 40) -> list[Case]:
    """The families take turns, as do the passes. A transposed convolution is a data gradient."""
    rng, cases = random.Random(seed), []
    for number in range(count):
        family = FAMILIES[number % len(FAMILIES)]
        while not is_realistic(layer := random_layer(family, rng)):
            pass
        table = ["forward", "data_gradient", "filter_gradient"][number % 3]
        cases.append(Case(layer, "data_gradient" if family == "transposed" else table))
    return cases


def print_table(title: str, cases: list[Case], compiled: bool) -> None:
    with_compiled = compiled and title == "with_bias_and_relu"
    columns = ["Case", "Ours, TFLOP/s", "Peer", "Ratio", "Range", "Workspace over tensors"]
    columns += ["torch.compile", "Ratio"] * with_compiled
    print(f"\n### {title}\n\n| {' | '.join(columns)} |\n{'| --- ' * len(columns)}|")
    ratios: dict[str, list[float]] = {}
    for case in cases:
        calls = {"ours": case.ours, "PyTorch": case.peer}
        if with_compiled:
            calls["torch.compile"] = torch.compile(case.peer, dynamic=False)
        times = time_in_rounds(calls)
        rates = {name: case.flop / statistics.median(each) / 1e9 for name, each in times.items()}
        own = times.pop("ours")
        for name, each in times.items():
            ratios.setdefault(name, []).append(statistics.median(speedups(own, each)))
        rounds = speedups(own, times["PyTorch"])
        cells = [f"{case.table}: {case.name}" if title == "cliffs" else case.name]
        cells += [f"{rates['ours']:.3g}", f"{rates['PyTorch']:.3g}", f"{ratios['PyTorch'][-1]:.2f}"]
        cells += [f"{rounds[0]:.2f} to {rounds[-1]:.2f}", f"{case.workspace_share():.2f}"]
        if with_compiled:
            cells += [f"{rates['torch.compile']:.3g}", f"{ratios['torch.compile'][-1]:.2f}"]
        print(f"| {' | '.join(cells)} |", flush=True)
    print()
    for name, each in ratios.items():
        mean = statistics.geometric_mean(each)
        print(f"Against {name}: geometric mean {mean:.3f}, lowest {min(each):.2f}.")


def main() -> None:
    names = [*PASSES, "cliffs"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=names, default=names)
    parser.add_argument("--seed", type=int, default=0, help="of the random cases")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    torch._dynamo.config.recompile_limit = len(RESNET_50) + 1
    print(
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, "
        f"cuDNN {torch.backends.cudnn.version()}"
    )
    tables = {
        name: [Case(layer, name) for layer in RESNET_50]
        if name in PASSES
        else cliff_cases(arguments.seed)
        for name in arguments.tables
    }
    with ThreadPoolExecutor() as pool:  # compiles the kernels side by side
        list(pool.map(Case.check, [case for cases in tables.values() for case in cases]))
    for name, cases in tables.items():
        print_table(name, cases, not arguments.no_compile)


if __name__ == "__main__":
    main()
