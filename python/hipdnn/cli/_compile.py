"""`hipdnn compile`."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from ..backend import Descriptor, lib
from ..backend._library import read_json
from ._cases import files_at, read_graph
from ._common import CaseOption, GraphPath, print_table, say
from ._outputs import Output, output_files

_COLUMNS = ("registers", "shared_bytes", "spill_bytes", "stack_bytes")


def compile_graph(
    graph: GraphPath,
    target: Annotated[
        str, typer.Option(help="The GPU's architecture, such as sm_90 or gfx942.", metavar="ARCH")
    ],
    source: Annotated[
        Path | None,
        typer.Option(
            help="Write each kernel to this folder as one file, and compile nothing.",
            metavar="DIR",
            file_okay=False,
        ),
    ] = None,
    case: CaseOption = None,
) -> None:
    """Build a graph's kernels for a GPU that need not be present, and fill the kernel cache."""
    descriptor = read_graph(graph, case).descriptor
    if source is None:
        _compile(descriptor, target)
    else:
        _write_sources(descriptor, target, source, files_at(graph))


def _compile(graph: Descriptor, target: str) -> None:
    engine, kernels = _ask(lib.hipdnnBackendCompileGraph_ext, graph, target)
    say(f"{engine} for {target}")
    heading = ["kernel", *(column.replace("_", " ") for column in _COLUMNS)]
    rows = [[name, *(kernel[column] for column in _COLUMNS)] for name, kernel in kernels.items()]
    print_table([heading, *rows])


def _write_sources(graph: Descriptor, target: str, folder: Path, inputs: Iterable[Path]) -> None:
    _, kernels = _ask(lib.hipdnnBackendGetKernelSources_ext, graph, target)
    folder.mkdir(parents=True, exist_ok=True)
    suffix = ".cu" if target.startswith("sm_") else ".hip"
    outputs = [Output(f"the source of {name}", folder / f"{name}{suffix}") for name in kernels]
    with output_files(outputs, inputs) as files:
        for file, kernel in zip(files, kernels.values(), strict=True):
            file.write(kernel["source"].encode())
    for output in outputs:
        say(output.path)


def _ask(
    function: Callable[..., int], graph: Descriptor, target: str
) -> tuple[str, dict[str, dict[str, Any]]]:
    """The engine and its kernels. Further variants of one kernel are named NAME-2, NAME-3..."""
    answer = read_json(function, graph.pointer, os.fsencode(target))
    seen: Counter[str] = Counter()
    kernels = {}
    for kernel in answer["kernels"]:
        name = kernel["name"]
        seen[name] += 1
        kernels[name if seen[name] == 1 else f"{name}-{seen[name]}"] = kernel
    return answer["engine"], kernels
