"""What the CPU benchmarks share: checking an answer, timing in turns, and the command line."""

from __future__ import annotations

import argparse
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

Call = Callable[[], Any]
Table = Iterator[Sequence[str]]  # its first row is the heading

TOLERANCE = 2e-5  # of the largest error over the largest value

# Idle OpenMP threads spin for some milliseconds, which would be charged to whoever runs next.
REST_SECONDS = 0.02


def check(ours: Any, expected: Any) -> None:
    error = float((ours - expected).abs().max() / expected.abs().max())
    if not error <= TOLERANCE:
        raise SystemExit(f"wrong answer: the error is {error:.3g} of the largest value")


class Suites:
    """Each public method of a subclass measures one table."""

    def __init__(self, threads: int, rounds: int) -> None:
        # Imported here, because PyTorch reads its instruction set from the environment on import.
        import hipdnn
        import torch

        torch.set_num_threads(threads)
        torch.manual_seed(0)
        self._hipdnn, self._torch, self._rounds = hipdnn, torch, rounds
        capability = torch.backends.cpu.get_cpu_capability()
        print(f"PyTorch {torch.__version__} with {capability}; {threads} threads; best of {rounds}")

    def _best_times(self, *calls: Call) -> list[float]:
        def seconds(call: Call) -> float:
            time.sleep(REST_SECONDS)
            start = time.perf_counter()
            call()
            return time.perf_counter() - start

        rounds = [[seconds(call) for call in calls] for _ in range(self._rounds)]
        return [min(times) for times in zip(*rounds, strict=True)]


def print_table(title: str, rows: Iterable[Sequence[str]]) -> None:
    print(f"\n### {title}\n")
    for number, row in enumerate(rows):
        print(f"| {' | '.join(row)} |", flush=True)
        if number == 0:
            print(f"| --- |{' ---: |' * (len(row) - 1)}")


def run(tables: type[Suites], description: str) -> None:
    names = [name for name in vars(tables) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--suites", nargs="+", choices=names, default=names)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--avx2", action="store_true", help="hold both libraries to AVX2")
    arguments = parser.parse_args()

    os.environ["HIPDNN_NUM_THREADS"] = str(arguments.threads)
    if arguments.avx2:
        os.environ.update(
            HIPDNN_CPU_ISA="avx2",
            ATEN_CPU_CAPABILITY="avx2",
            MKL_ENABLE_INSTRUCTIONS="AVX2",
            ONEDNN_MAX_CPU_ISA="AVX2",
        )
    suites = tables(arguments.threads, arguments.rounds)
    for name in arguments.suites:
        print_table(name.replace("_", " ").capitalize(), getattr(suites, name)())
