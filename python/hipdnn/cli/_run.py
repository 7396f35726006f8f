"""`hipdnn run`."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from .._errors import ExecutionError, InvalidGraphError
from .._graph.wording import tensor_name
from .._runtime.handle import Handle
from ..ops.tensor import Tensor
from ._array_files import read_bundle, read_npz, write_npz
from ._cases import Case, files_at, find_cases
from ._common import (
    FAILURES,
    CaseOption,
    DeviceOption,
    EngineOption,
    GraphPath,
    counted,
    print_table,
    report,
    say,
)
from ._compare import error_of, tolerances
from ._memory import Array, Arrays, Memory
from ._outputs import Output, check_outputs, output_files
from ._random_inputs import complete
from ._reference import references_for


@dataclasses.dataclass
class _Request:
    handle: Handle
    engine: str | None
    input: Path | None
    outputs: list[Output]
    sources: list[Path]  # The files that no output may replace.
    seed: int
    check: bool
    tolerance: float | None


def run(
    path: GraphPath,
    input: Annotated[
        Path | None, typer.Option(metavar="IN.npz", help="Inputs, by name or uid.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option(metavar="OUT.npz", help="Where to save the outputs.")
    ] = None,
    save_inputs: Annotated[
        Path | None, typer.Option(metavar="FILE.npz", help="Where to save the inputs that ran.")
    ] = None,
    device: DeviceOption = None,
    engine: EngineOption = None,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Of the inputs not given.")] = 0,
    check: Annotated[bool, typer.Option("--check", help="Compare with float64.")] = False,
    tolerance: Annotated[
        float | None,
        typer.Option(min=0, metavar="X", help="The error to allow. By default the types decide."),
    ] = None,
    case: CaseOption = None,
) -> None:
    """Run a graph, a bundle, a sweep or a folder of them. Inputs not given are random."""
    cases = find_cases(path, case)
    if len(cases) > 1 and (input or output or save_inputs):
        raise InvalidGraphError(
            f"{path} holds {len(cases)} graphs, and an .npz file serves one: "
            "name its file, or its case with --case"
        )
    given = {"--output": output, "--save-inputs": save_inputs}
    outputs = [Output(option, file, ".npz") for option, file in given.items() if file]
    sources = [*files_at(path), *filter(None, [input])] if outputs else []
    check_outputs(outputs, sources)
    request = _Request(Handle(device), engine, input, outputs, sources, seed, check, tolerance)
    failures = 0
    for each in cases:
        try:
            _run_case(each, request)
        except BrokenPipeError:
            raise
        except FAILURES as error:
            report(error, "" if isinstance(error, OSError) else each.name)
            failures += 1
        if len(cases) > 1:
            say()
    if len(cases) > 1:
        say(f"{len(cases) - failures} of {counted(len(cases), 'graph')} passed")
    if failures:
        raise typer.Exit(1)


def _run_case(case: Case, request: _Request) -> None:
    graph = case.load()
    plan = graph.build(request.handle, engine=request.engine)
    memory = Memory(graph.nodes)
    given = read_npz(request.input, memory) if request.input else {}
    bundled = read_bundle(case, memory, (x for x in memory.inputs if x not in given))
    inputs = complete(graph, memory, given | bundled, request.seed, request.handle)
    outputs = memory.run(plan, inputs)
    with output_files(request.outputs, request.sources) as files:
        for file, output in zip(files, request.outputs, strict=True):
            write_npz(file, outputs if output.label == "--output" else inputs)

    say(f"{case.name}: {plan.engine} on {plan.device}")
    random = len(inputs) - len(given) - len(bundled)
    origins = {
        "given": len(given),
        "from the bundle": len(bundled),
        f"random with seed {request.seed}": random,
    }
    say("inputs: " + (", ".join(f"{n} {origin}" for origin, n in origins.items() if n) or "none"))
    rows = [[tensor_name(x), x.data_type.name, x.dim, *_summary(outputs[x])] for x in outputs]
    print_table([["output", "type", "dims", "min", "mean", "max"], *rows], left=3)

    references = {}
    if len(bundled) == len(inputs):
        references["the bundle"] = read_bundle(case, memory, memory.outputs)
    if request.check:
        references |= references_for(graph, memory, inputs, plan.engine)
    limits = tolerances(graph, plan.engine)
    if request.tolerance is not None:
        limits = dict.fromkeys(limits, request.tolerance)
    wrong = [_compare(outputs, arrays, source, limits) for source, arrays in references.items()]
    if any(wrong):
        raise ExecutionError(f"the result differs from {'; from '.join(filter(None, wrong))}")


def _summary(array: Array) -> list[str]:
    values = array if array.dtype.kind in "biu" or array.itemsize > 2 else array.astype(np.float32)
    with np.errstate(all="ignore"):
        figures = values.min(), values.mean(dtype=np.float64), values.max()
    return [f"{float(figure):.4g}" for figure in figures]


def _compare(outputs: Arrays, expected: Arrays, source: str, limits: dict[Tensor, float]) -> str:
    """Prints each verdict. Returns the source and the outputs that differ from it, if any do."""
    wrong = []
    for tensor, array in expected.items():
        error, limit = error_of(outputs[tensor], array), limits[tensor]
        verdict = "agrees with" if error <= limit else "differs from"
        reason = "both are all NaN" if np.isnan(error) else f"error {error:.2g}"
        say(f"{tensor_name(tensor)} {verdict} {source}: {reason}, tolerance {limit:g}")
        if not error <= limit:
            wrong.append(tensor_name(tensor))
    return f"{source} in {', '.join(wrong)}" if wrong else ""
