"""Times attention on an NVIDIA GPU against PyTorch's back ends, and prints Markdown tables.

Each answer is checked first. See docs/performance.md for the method and the latest figures.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import statistics
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from attention_features import Bias, Dropout, Fp8, Paged, Ragged, Window
from attention_problems import DECODE, GRID, LATENT_DECODE, OFF_GRID, Problem, Shape
from event_timing import Call, speedups, time_in_rounds


@dataclasses.dataclass
class Row:
    case: str
    unit: str
    ours: float
    peer: str
    theirs: float
    ratios: list[float]  # one for each round, ascending

    @property
    def ratio(self) -> float:
        return statistics.median(self.ratios)


class Suites:
    """Each public method measures one table."""

    def __init__(self, engine: str | None, peers: list[str] | None, only: str) -> None:
        self._options: dict[str, Any] = {"engine": engine}
        self._peers, self._only = peers, only

    def forward(self) -> Iterator[Row]:
        return self._against_pytorch(GRID, backward=False)

    def backward(self) -> Iterator[Row]:
        return self._against_pytorch(GRID, backward=True)

    def off_grid_forward(self) -> Iterator[Row]:
        return self._against_pytorch(OFF_GRID, backward=False)

    def off_grid_backward(self) -> Iterator[Row]:
        return self._against_pytorch(OFF_GRID, backward=True)

    def decode(self) -> Iterator[Row]:
        return self._against_pytorch(DECODE, backward=False)

    def features(self) -> Iterator[Row]:
        shape = Shape(4, 16, 4096, 128)
        for problem in (
            Window(shape, 1024, **self._options),
            Ragged(shape, [4096, 1150, 3333, 2048, 640, 3901, 1216], **self._options),
            Bias(shape, **self._options),
            Dropout(shape, **self._options),
        ):
            for backward in (False, True) if self._only in problem.name else ():
                row = compare(problem, backward, self._pytorch_calls(problem, backward))
                row.case += ", backward" if backward else ", forward"
                yield row

    def paged(self) -> Iterator[Row]:
        for shape in DECODE:
            for page_size in (16, 256):
                problem = Paged(shape, page_size, **self._options)
                yield compare(problem, False, {"contiguous": Problem.ours(problem, False)})

    def latent_decode(self) -> Iterator[Row]:
        problem = Problem(LATENT_DECODE, **self._options)
        portable = Problem(LATENT_DECODE, engine="GPU_ENGINE")
        yield compare(problem, False, {"GPU_ENGINE": portable.ours(False)})

    def fp8(self) -> Iterator[Row]:
        for causal in (False, True):
            problem = Fp8(Shape(1, 16, 16384, 128, causal), **self._options)
            yield compare(problem, False, {"bfloat16": Problem.ours(problem, False)})

    def deterministic(self) -> Iterator[Row]:
        for shape in GRID:
            if shape.length == 4096:
                problem = Problem(shape, **self._options)
                usual = problem.ours(True)
                problem.options["deterministic"] = True
                yield compare(problem, True, {"usual": usual})

    def window(self) -> Iterator[Row]:
        shape = Shape(1, 16, 16384, 128)
        causal = Problem(dataclasses.replace(shape, causal=True), **self._options)
        for backward in (False, True):
            problem = Window(shape, 1024, **self._options)
            row = compare(problem, backward, {"causal": causal.ours(backward)})
            row.case += ", backward" if backward else ", forward"
            yield row

    def _against_pytorch(self, shapes: list[Shape], backward: bool) -> Iterator[Row]:
        for shape in shapes:
            if self._only in str(shape):
                problem = Problem(shape, **self._options)
                yield compare(problem, backward, self._pytorch_calls(problem, backward))

    def _pytorch_calls(self, problem: Problem, backward: bool) -> dict[str, Call]:
        calls = {}
        for name, attention in problem.peers().items():
            if self._peers is None or name in self._peers:
                try:
                    call = problem.theirs(attention, backward)
                    time_in_rounds({name: call}, rounds=0)
                    calls[name] = call
                except RuntimeError as error:
                    print(f"{name} does not run {problem.name}: {error!s:.200}", file=sys.stderr)
        return calls


def compare(problem: Problem, backward: bool, peers: Mapping[str, Call]) -> Row:
    """Us against the fastest of `peers`."""
    ours = problem.ours(backward)
    error = problem.error(ours(), backward)
    if not error <= problem.tolerance:
        raise SystemExit(f"wrong answer for {problem.name}: the relative error is {error:.2g}")
    trial = time_in_rounds(peers, rounds=1)
    peer = min(trial, key=trial.__getitem__)
    times = time_in_rounds({"ours": ours, "theirs": peers[peer]})

    def rate(name: str) -> float:
        milliseconds = statistics.median(times[name])
        if problem.shape.queries:
            return (problem.k.nbytes + problem.v.nbytes) / milliseconds / 1e6
        return problem.teraflops(milliseconds, backward)

    unit = "GB/s" if problem.shape.queries else "TFLOP/s"
    ratios = speedups(times["ours"], times["theirs"])
    return Row(problem.name, unit, rate("ours"), peer, rate("theirs"), ratios)


def print_table(title: str, measure: Callable[[], Iterator[Row]]) -> list[Row]:
    rows: list[Row] = []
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


def plot(tables: Mapping[str, list[Row]], path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams["svg.fonttype"] = "none"
    shown = {name: tables[name] for name in ("forward", "backward") if tables.get(name)}
    figure, panels = pyplot.subplots(
        1, len(shown), figsize=(10, 6.5), sharey=True, squeeze=False, layout="constrained"
    )
    for panel, (name, rows) in zip(panels[0], shown.items(), strict=True):
        rows = rows[::-1]
        colours = ["#2a7ab0" if row.ratio >= 1 else "#d1603d" for row in rows]
        panel.barh(
            [row.case for row in rows], [row.ratio - 1 for row in rows], left=1, color=colours
        )
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set(title=f"Attention {name}", xlabel="Speed over the best peer's")
        panel.use_sticky_edges = False
    panels[0, 0].set_ylabel("B, H, S, D")
    figure.savefig(path)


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
        plot(tables, arguments.plot)


if __name__ == "__main__":
    main()
