"""What the commands share: their arguments, printing, and reporting a failure."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from .._errors import HipdnnError, plain

GraphPath = Annotated[
    Path,
    typer.Argument(metavar="GRAPH", help="A saved graph, binary or JSON, a bundle or a sweep."),
]
CaseOption = Annotated[
    str | None, typer.Option("--case", metavar="ID", help="The one case of a sweep to take.")
]
DeviceOption = Annotated[
    str | None,
    typer.Option("--device", metavar="D", help="cpu, cuda:N or hip:N. By default, the best."),
]
EngineOption = Annotated[
    str | None, typer.Option("--engine", metavar="NAME", help="The only engine to try.")
]

FAILURES = (HipdnnError, OSError, MemoryError)


def say(line: object = "") -> None:
    typer.echo(plain(line))


def one_line(error: BaseException | str) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    message = str(error) or "there is not enough memory"
    # The library lists each engine's reason on a line of its own.
    return message.replace(":\n  ", ": ").replace("\n  ", "; ")


def report(error: BaseException | str, subject: str = "") -> None:
    """Writes one line to standard error."""
    message = one_line(error)
    if subject and not message.startswith(subject):
        message = f"{subject}: {message}"
    typer.echo(f"hipdnn: {plain(message)}", err=True)


@contextlib.contextmanager
def named(subject: object) -> Iterator[None]:
    """Puts a file's name ahead of the message of any error of ours."""
    try:
        yield
    except HipdnnError as error:
        raise type(error)(f"{subject}: {one_line(error)}") from None


@contextlib.contextmanager
def errors_reported() -> Iterator[None]:
    """Ends the command with a message and status 1, in place of a traceback."""
    try:
        yield
    except BrokenPipeError:  # As under `| head`. Typer ends quietly.
        raise
    except FAILURES as error:
        report(error)
        raise typer.Exit(1) from None


def print_table(rows: Sequence[Sequence[object]], left: int = 1) -> None:
    """Aligns the first `left` columns to the left and the others to the right."""
    texts = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    for row in texts:
        cells = (
            cell.ljust(width) if column < left else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        typer.echo("  ".join(cells).rstrip())


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
