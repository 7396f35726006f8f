"""Times norms, reductions, pooling and pointwise chains on an NVIDIA GPU against PyTorch.

Activations are bfloat16, and each answer is checked first. Speed counts each input and output once,
so batch normalization in training, which has to read x twice, cannot reach a copy's.
"""

from __future__ import annotations

import argparse
from concurrent.futures import ThreadPoolExecutor

import torch
from hipdnn._bench.contest import Contest
from hipdnn._bench.event_timing import EVENTS
from hipdnn._bench.norms import GPU_CASES


def copy_speed(work: float) -> float:
    """The GB/s of a device copy that moves as many bytes."""
    source = torch.randn(int(work) // 8, device="cuda")
    target = torch.empty_like(source)
    return Contest("copy", work, "GB/s", lambda: target.copy_(source), {}).run(EVENTS).ours


def main() -> None:
    names = list(dict.fromkeys(case.make.__name__ for case in GPU_CASES))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--operations", nargs="+", choices=names, default=names, metavar="NAME")
    wanted = parser.parse_args().operations
    cases = [case for case in GPU_CASES if case.make.__name__ in wanted]

    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    with ThreadPoolExecutor(8) as pool:  # compiles the kernels side by side
        list(pool.map(lambda case: case.contest().name, cases))
    print("| Operation | Dims | Ours, GB/s | Share of a copy's | PyTorch | Ratio |")
    print("| --- | --- | ---: | ---: | ---: | ---: |")
    for case in cases:
        result = case.contest().run(EVENTS)
        print(
            f"| {case.operation} | {case.shape} | {result.ours:.0f} "
            f"| {result.ours / copy_speed(result.work):.0%} | {result.theirs:.0f} "
            f"| {result.ratio:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
