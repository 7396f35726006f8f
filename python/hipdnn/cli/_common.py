"""What the commands share: reading a graph file, printing a table and reporting a failure."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from .._errors import HipdnnError
from .._graph import Graph

GraphFile = Annotated[
    Path,
    typer.Argument(
        metavar="GRAPH", exists=True, dir_okay=False, help="A saved graph, binary or JSON."
    ),
]


@contextlib.contextmanager
def errors_reported() -> Iterator[None]:
    """Ends the command with a message and status 1, in place of a traceback."""
    try:
        yield
    except (HipdnnError, OSError) as error:
        typer.echo(f"hipdnn: {error}", err=True)
        raise typer.Exit(1) from None


def read_graph(path: Path) -> Graph:
    try:
        return Graph().deserialize(None, path.read_bytes())
    except HipdnnError as error:
        raise HipdnnError(f"{path}: {error}") from error


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """Aligns the first column to the left and the others to the right."""
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    for name, *values in rows:
        cells = (str(value).rjust(width) for value, width in zip(values, widths[1:], strict=True))
        typer.echo("  ".join((str(name).ljust(widths[0]), *cells)))
