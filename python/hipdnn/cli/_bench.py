"""`hipdnn bench`."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import statistics
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from .. import __version__
from .._bench.clock_timing import CLOCK
from .._bench.contest import Result, Timer
from .._bench.suites import SUITES, Entry, entries_of, prepare_pytorch
from .._errors import HipdnnError, InvalidGraphError
from .._graph.wording import plain
from .._runtime.handle import Handle
from ._cases import find_cases
from ._common import CaseOption, DeviceOption, EngineOption, output_file, print_table, report, say
from ._graph_contests import back_to_back, graph_entry

_PLOT_KINDS = ("svg", "png", "pdf")


def bench(
    subjects: Annotated[
        list[str],
        typer.Argument(metavar="GRAPH|SUITE...", help=f"Saved graphs, or: {', '.join(SUITES)}."),
    ],
    device: DeviceOption = None,
    engine: EngineOption = None,
    only: Annotated[
        str, typer.Option(metavar="TEXT", help="Only the cases with this in their names.")
    ] = "",
    rounds: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="How often each side is timed.")
    ] = None,
    json_path: Annotated[
        Path | None, typer.Option("--json", metavar="FILE", help="Save the figures.")
    ] = None,
    plot_path: Annotated[
        Path | None, typer.Option("--plot", metavar="FILE", help="Draw them: .svg, .png or .pdf.")
    ] = None,
    case: CaseOption = None,
) -> None:
    """Time graphs or named suites, beside PyTorch if it is installed."""
    kind = _plot_kind(plot_path) if plot_path else None
    handle = Handle(device)
    if why_not := prepare_pytorch(handle.device):
        timer = back_to_back(handle)
    else:
        timer = _timer_with_pytorch(handle.device)
    timer = timer._replace(rounds=rounds or timer.rounds)
    entries = {}
    for subject in subjects:
        found = _entries(subject, handle, engine, case, why_not)
        entries[subject] = [entry for entry in found if only in entry.name]
        if not entries[subject]:
            raise InvalidGraphError(f'no case of {subject} has "{only}" in its name')
    if why_not:
        report(f"there is no peer: {why_not}")

    with contextlib.ExitStack() as stack:  # Opened first, so that a bad path costs no measurement.
        json_file, plot_file = (
            stack.enter_context(output_file(path)) if path else None
            for path in (json_path, plot_path)
        )
        versions = {"hipdnn": __version__}
        if not why_not:
            versions["PyTorch"] = sys.modules["torch"].__version__
        programs = ", ".join(f"{name} {version}" for name, version in versions.items())
        say(f"{handle.device}; {programs}; {timer.method}, of {timer.rounds} rounds")
        tables = {}
        for subject, chosen in entries.items():
            tables[plain(subject)] = _measure(chosen, timer)
            _print_results(subject, tables[plain(subject)])
        if json_file:
            setting = {"device": handle.device, "versions": versions, "method": timer.method}
            document = setting | {"rounds": timer.rounds, "results": _records(tables)}
            json_file.write(json.dumps(document, indent=2).encode() + b"\n")
        if plot_file:
            from .._bench.plot import plot

            plot(tables, plot_file, kind)


def _plot_kind(path: Path) -> str:
    kind = path.suffix.lower().removeprefix(".")
    if kind not in _PLOT_KINDS:
        raise InvalidGraphError(f"{path}: the name of a plot ends in .svg, .png or .pdf")
    if importlib.util.find_spec("matplotlib") is None:
        raise HipdnnError("--plot needs matplotlib: pip install matplotlib")
    return kind


def _timer_with_pytorch(device: str) -> Timer:
    if device == "cpu":
        return CLOCK
    from .._bench.event_timing import EVENTS

    return EVENTS


def _entries(
    subject: str, handle: Handle, engine: str | None, case: str | None, why_no_pytorch: str
) -> list[Entry]:
    if subject not in SUITES:
        if not Path(subject).exists():
            raise InvalidGraphError(f"{subject} is neither a file nor one of {', '.join(SUITES)}")
        cases = find_cases(Path(subject), case)
        return [graph_entry(each, handle, engine, not why_no_pytorch) for each in cases]
    if engine or case:
        raise InvalidGraphError(f"--engine and --case are for graphs, and {subject} is a suite")
    if why_no_pytorch:
        raise HipdnnError(f"the suite {subject} cannot run: {why_no_pytorch}")
    return entries_of(subject, handle.device)


def _measure(entries: Sequence[Entry], timer: Timer) -> list[Result]:
    from rich import progress
    from rich.console import Console

    console, results = Console(stderr=True), []
    columns = (
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False),
    )
    # With no thread of its own to redraw it, the bar takes no time from a measurement.
    with progress.Progress(
        *columns,
        console=console,
        auto_refresh=False,
        transient=True,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task("", total=len(entries))
        for done, entry in enumerate(entries):
            bar.update(task, completed=done, description=plain(entry.name), refresh=True)
            try:
                results += [contest.run(timer) for contest in entry.contests()]
            except RuntimeError as error:  # ours or PyTorch's, as when memory runs out
                raise HipdnnError(f"{entry.name}: {error}") from error
    return results


def _print_results(subject: str, results: Sequence[Result]) -> None:
    rows = [[subject, "ms", "rate", "best peer", "ms", "ratio", "range"]]
    for x in results:
        peer = ["", "", "", ""]
        if x.peer:
            spread = f"{x.ratios[0]:.2f} to {x.ratios[-1]:.2f}"
            peer = [x.peer, f"{x.peer_milliseconds:.4g}", f"{x.ratio:.2f}", spread]
        rows.append([x.case, f"{x.milliseconds:.4g}", f"{x.ours:.4g} {x.unit}", *peer])
    ratios = [result.ratio for result in results if result.peer]
    say()
    print_table(rows if ratios else [row[:3] for row in rows])
    if len(ratios) > 1:
        say(f"Geometric mean {statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}")


def _records(tables: Mapping[str, Sequence[Result]]) -> list[dict[str, Any]]:
    records = []
    for subject, results in tables.items():
        for x in results:
            own = {"milliseconds": x.milliseconds, "rate": x.ours, "unit": x.unit}
            peer = {
                "name": x.peer,
                "milliseconds": x.peer_milliseconds,
                "ratio": x.ratio,
                "ratios": x.ratios,
            }
            records.append(
                {"subject": subject, "case": x.case, **own, "peer": peer if x.peer else None}
            )
    return records
