"""What the CPU benchmarks share: their tables and their command line."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterable, Iterator, Sequence

import torch
from hipdnn._bench.clock_timing import check, time_in_turns
from hipdnn._bench.contest import Call

__all__ = ["Call", "Suites", "Table", "check", "print_table", "run"]

Table = Iterator[Sequence[str]]  # its first row is the heading


class Suites:
    """Each public method of a subclass measures one table."""

    def __init__(self, threads: int, rounds: int) -> None:
        torch.set_num_threads(threads)
        torch.manual_seed(0)
        self._rounds = rounds
        capability = torch.backends.cpu.get_cpu_capability()
        print(f"PyTorch {torch.__version__} with {capability}; {threads} threads; best of {rounds}")

    def _best_times(self, *calls: Call) -> list[float]:
        """Each call's seconds."""
        times = time_in_turns({str(n): call for n, call in enumerate(calls)}, self._rounds)
        return [min(each) / 1e3 for each in times.values()]


def print_table(title: str, rows: Iterable[Sequence[str]]) -> None:
    print(f"\n### {title}\n")
    for number, row in enumerate(rows):
        print(f"| {' | '.join(row)} |", flush=True)
        if number == 0:
            print(f"| --- |{' ---: |' * (len(row) - 1)}")


def run(tables: type[Suites], description: str, rounds: int = 15) -> None:
    names = [name for name in vars(tables) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--suites", nargs="+", choices=names, default=names)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=rounds)
    parser.add_argument("--avx2", action="store_true", help="hold both libraries to AVX2")
    arguments = parser.parse_args()

    variables = {"HIPDNN_NUM_THREADS": str(arguments.threads)}
    if arguments.avx2:
        variables.update(
            HIPDNN_CPU_ISA="avx2",
            ATEN_CPU_CAPABILITY="avx2",
            MKL_ENABLE_INSTRUCTIONS="AVX2",
            ONEDNN_MAX_CPU_ISA="AVX2",
        )
    if not variables.items() <= os.environ.items():  # PyTorch has read them on import
        os.execve(sys.executable, sys.orig_argv, os.environ | variables)
    suites = tables(arguments.threads, arguments.rounds)
    for name in arguments.suites:
        print_table(name.replace("_", " ").capitalize(), getattr(suites, name)())
