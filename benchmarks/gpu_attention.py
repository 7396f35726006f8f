"""Times attention on an NVIDIA GPU against PyTorch's back ends, and prints Markdown tables.

Each answer is checked first. See docs/performance.md for the method and the latest figures.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import statistics
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from attention_features import Bias, Dropout, Fp8, Paged, Ragged, Window
from hipdnn._bench.attention_problems import DECODE, GRID, LATENT_DECODE, OFF_GRID, Problem, Shape
from hipdnn._bench.contest import Call, Result
from hipdnn._bench.event_timing import EVENTS, KERNELS

RAGGED_LENGTHS = [4096, 1150, 3333, 2048, 640, 3901, 1216]


class Suites:
    """Each public method measures one table."""

    def __init__(self, engine: str | None, peers: list[str] | None, only: str) -> None:
        self._options: dict[str, Any] = {"engine": engine}
        self._peers, self._only = peers, only

    def forward(self) -> Iterator[Result]:
        return self._against_pytorch(GRID, backward=False)

    def backward(self) -> Iterator[Result]:
        return self._against_pytorch(GRID, backward=True)

    def off_grid_forward(self) -> Iterator[Result]:
        return self._against_pytorch(OFF_GRID, backward=False)

    def off_grid_backward(self) -> Iterator[Result]:
        return self._against_pytorch(OFF_GRID, backward=True)

    def decode(self) -> Iterator[Result]:
        return self._against_pytorch(DECODE, backward=False)

    def features(self) -> Iterator[Result]:
        shape = Shape(4, 16, 4096, 128)
        for problem in (
            Window(shape, 1024, **self._options),
            Ragged(shape, RAGGED_LENGTHS, **self._options),
            Bias(shape, **self._options),
            Dropout(shape, **self._options),
        ):
            for backward in (False, True) if self._only in problem.name else ():
                row = compare(problem, backward, problem.pytorch_calls(backward, self._peers))
                row.case += ", backward" if backward else ", forward"
                yield row

    def ragged_kernels(self) -> Iterator[Result]:
        """Events cannot time cuDNN on a ragged batch, since the host waits for the GPU."""
        problem = Ragged(Shape(4, 16, 4096, 128), RAGGED_LENGTHS, **self._options)
        for backward in (False, True):
            cudnn = problem.theirs(problem.peers()["cuDNN"], backward)
            row = problem.contest(backward, {"cuDNN": cudnn}).run(KERNELS)
            row.case += ", backward" if backward else ", forward"
            yield row

    def paged(self) -> Iterator[Result]:
        for shape in DECODE:
            for page_size in (16, 256):
                problem = Paged(shape, page_size, **self._options)
                yield compare(problem, False, {"contiguous": Problem.ours(problem, False)})

    def latent_decode(self) -> Iterator[Result]:
        problem = Problem(LATENT_DECODE, **self._options)
        portable = Problem(LATENT_DECODE, engine="GPU_ENGINE")
        yield compare(problem, False, {"GPU_ENGINE": portable.ours(False)})

    def fp8(self) -> Iterator[Result]:
        for causal in (False, True):
            problem = Fp8(Shape(1, 16, 16384, 128, causal), **self._options)
            yield compare(problem, False, {"bfloat16": Problem.ours(problem, False)})

    def deterministic(self) -> Iterator[Result]:
        for shape in GRID:
            if shape.length == 4096:
                problem = Problem(shape, **self._options)
                usual = problem.ours(True)
                problem.options["deterministic"] = True
                yield compare(problem, True, {"usual": usual})

    def window(self) -> Iterator[Result]:
        shape = Shape(1, 16, 16384, 128)
        causal = Problem(dataclasses.replace(shape, causal=True), **self._options)
        for backward in (False, True):
            problem = Window(shape, 1024, **self._options)
            row = compare(problem, backward, {"causal": causal.ours(backward)})
            row.case += ", backward" if backward else ", forward"
            yield row

    def _against_pytorch(self, shapes: list[Shape], backward: bool) -> Iterator[Result]:
        for shape in shapes:
            if self._only in str(shape):
                problem = Problem(shape, **self._options)
                yield compare(problem, backward, problem.pytorch_calls(backward, self._peers))


def compare(problem: Problem, backward: bool, peers: Mapping[str, Call]) -> Result:
    return problem.contest(backward, peers).run(EVENTS)


def print_table(title: str, measure: Callable[[], Iterator[Result]]) -> list[Result]:
    rows: list[Result] = []
    for row in measure():
        if not rows:
            print(f"\n### {title}\n")
            print(f"| B, H, S, D | Ours, {row.unit} | Best peer | Ratio | Range |")
            print("| --- | --- | --- | --- | --- |")
        rows.append(row)
        print(
            f"| {row.case} | {row.ours:.0f} | {row.peer} {row.theirs:.0f} | {row.ratio:.2f} "
            f"| {row.ratios[0]:.2f} to {row.ratios[-1]:.2f} |",
            flush=True,
        )
    if rows:
        ratios = [row.ratio for row in rows]
        print(
            f"\nGeometric mean {statistics.geometric_mean(ratios):.3f}, lowest {min(ratios):.2f}."
        )
    return rows


def main() -> None:
    names = [name for name in vars(Suites) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=names, default=names)
    parser.add_argument("--engine", help="such as GPU_ENGINE; the default is the best")
    parser.add_argument("--peers", nargs="+", choices=["cuDNN", "flash", "efficient", "flex"])
    parser.add_argument("--only", default="", help="the cases with this text in their names")
    parser.add_argument("--json", type=Path, help="where to save the figures")
    parser.add_argument("--plot", type=Path, help="where to draw the grid (needs matplotlib)")
    arguments = parser.parse_args()

    warnings.simplefilter("ignore", UserWarning)  # PyTorch's reasons for each back end it skips
    torch.manual_seed(0)
    torch.autograd.set_multithreading_enabled(False)
    print(
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, "
        f"cuDNN {torch.backends.cudnn.version()}"
    )
    suites = Suites(arguments.engine, arguments.peers, arguments.only)
    tables = {name: print_table(name, getattr(suites, name)) for name in arguments.tables}
    if arguments.json:
        arguments.json.write_text(json.dumps(tables, default=dataclasses.asdict))
    if arguments.plot:
        from hipdnn._bench.plot import plot

        shown = [name for name in ("forward", "backward") if tables.get(name)]
        plot({f"Attention {name}": tables[name] for name in shown}, arguments.plot)


if __name__ == "__main__":
    main()
