"""`hipdnn bench`."""

from __future__ import annotations

import functools
import importlib.util
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .._bench.contest import Call, Contest, Entry, Options, require_right
from .._bench.saved_graphs import graph_contests
from .._bench.suites import SUITES, entries_of, suites_for
from .._errors import HipdnnError, InvalidGraphError, UnsupportedGraphError, plain
from .._runtime.handle import Handle
from ._array_files import read_bundle
from ._cases import Case, files_at, find_cases
from ._common import CaseOption, DeviceOption, EngineOption, report, say
from ._compare import error_of, tolerances
from ._memory import Memory, on_device
from ._outputs import Output, output_files
from ._random_inputs import complete

if TYPE_CHECKING:
    from .._bench.report import Report


def bench(
    subjects: Annotated[
        list[str],
        typer.Argument(
            metavar="GRAPH|SUITE...", help=f"Saved graphs, or: {', '.join(SUITES)}; or all."
        ),
    ],
    device: DeviceOption = None,
    engine: EngineOption = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="Only the cases with this in their names. May repeat."),
    ] = None,
    peer: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="On a GPU, attention's only peers: cuDNN, flash, efficient or flex.",
        ),
    ] = None,
    side: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="A whole model's only sides: eager, enable, inductor, reduce-overhead or hipdnn.",
        ),
    ] = None,
    limit: Annotated[
        int, typer.Option(min=1, metavar="SECONDS", help="For compiling a whole model.")
    ] = 900,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Of random inputs and cases.")] = 0,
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
    from .._bench.runner import Runner  # It imports rich, which would slow every command.

    kind = _plot_kind(plot_path) if plot_path else None
    options = Options(Handle(device).device, engine, peer or (), seed, rounds, side or (), limit)
    runner = Runner(options)
    entries = {}
    if subjects == ["all"]:
        subjects = [name for name in suites_for(options.device) if SUITES[name].is_in_all]
    for subject in subjects:
        found = _entries(subject, options, case, runner.why_no_pytorch)
        entries[subject] = [x for x in found if any(text in x.name for text in only or [""])]
        if not entries[subject]:
            texts = " or ".join(f'"{text}"' for text in only or [""])
            raise InvalidGraphError(f"no case of {subject} has {texts} in its name")

    outputs = [Output("--json", json_path, ".json")] if json_path else []
    outputs += [Output("--plot", plot_path)] if plot_path else []
    sources = (file for x in entries if x not in SUITES for file in files_at(Path(x)))
    with output_files(outputs, sources) as files:  # First, so that a bad path costs no measurement.
        if runner.why_no_pytorch:
            report(f"there is no peer: {runner.why_no_pytorch}")
        say(runner.heading())
        reports = [_shown(runner.measure(*each)) for each in entries.items()]
        if not any(x.results or x.figures for x in reports):
            raise typer.Exit(1)
        if json_path:
            document = runner.setting() | _records(reports)
            files[0].write(json.dumps(document, indent=2).encode() + b"\n")
        if plot_path:
            from .._bench.plot import plot

            plot(reports, files[-1], kind)
    if any(x.failures for x in reports):
        raise typer.Exit(1)


def _shown(measured: Report) -> Report:
    measured.print()
    for failure in measured.failures:
        report(failure)
    return measured


def _records(reports: Sequence[Report]) -> dict[str, list[Any]]:
    records = [each.records() for each in reports]
    return {key: [x for each in records for x in each[key]] for key in records[0]}


def _plot_kind(path: Path) -> str:
    if path.suffix.lower() not in (".svg", ".png", ".pdf"):
        raise InvalidGraphError(f"{path}: the name of a plot ends in .svg, .png or .pdf")
    if importlib.util.find_spec("matplotlib") is None:
        raise HipdnnError("--plot needs matplotlib: pip install matplotlib")
    return path.suffix.lower()[1:]


def _entries(subject: str, options: Options, case: str | None, why_no_pytorch: str) -> list[Entry]:
    if subject not in SUITES:
        if not Path(subject).exists():
            raise InvalidGraphError(f"{subject} is neither a file nor one of {', '.join(SUITES)}")
        return [
            Entry(each.name, functools.partial(_contests, each, options, not why_no_pytorch))
            for each in find_cases(Path(subject), case)
        ]
    if case:
        raise InvalidGraphError(f"--case is for sweeps, and {subject} is a suite")
    if why_no_pytorch:
        raise HipdnnError(f"the suite {subject} cannot run: {why_no_pytorch}")
    return entries_of(subject, options)


def _contests(case: Case, options: Options, with_pytorch: bool) -> Iterator[Contest]:
    """A saved graph on each engine that runs it, beside the same graph in PyTorch."""
    graph, handle = case.load(), Handle(options.device)
    plans = [graph.build(handle, engine=options.engine)]
    if options.engine is None:
        engines = [answer.engine for answer in graph.explain(handle) if answer.supported]
        plans += [graph.build(handle, engine=name) for name in engines if name != plans[0].engine]
    memory = Memory(graph.nodes)
    inputs = complete(graph, memory, read_bundle(case, memory, memory.inputs), options.seed, handle)
    arrays = on_device(inputs | {x: memory.zeros(x) for x in memory.outputs}, handle.device)
    peers: dict[str, Call] = {}
    if with_pytorch:
        from .._bench.tensors import as_tensors
        from . import _pytorch

        try:
            if handle.device != "cpu":  # Events on PyTorch's stream time them, peer or no peer.
                arrays = as_tensors(arrays)
            tensors = as_tensors({x: arrays[x] for x in memory.inputs})
            peer = _pytorch.translate(graph, tensors, handle.device)
            expected = _pytorch.as_numpy(peer(first=True))
        except UnsupportedGraphError as error:
            report(f"there is no peer: {error}", case.name)
        else:
            arrays, peers = tensors, {"PyTorch": peer}  # Both sides allocate their results.
            for plan in plans:
                found, limits = memory.run(plan, inputs), tolerances(graph, plan.engine, True)
                for x, array in expected.items():
                    label = f"{x.label} from {plan.engine}, or from PyTorch"
                    require_right(label, error_of(found[x].astype(array.dtype), array), limits[x])
    name = plain(", ".join(filter(None, (graph.name or case.name, case.id))))
    named = {f"{name}, {plan.engine}": plan for plan in plans}
    return graph_contests(graph, named, arrays, memory.size, peers if with_pytorch else None)
