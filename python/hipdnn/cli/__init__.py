"""The `hipdnn` command."""

from __future__ import annotations

import io
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from .. import __version__
from ._bench import bench
from ._common import errors_reported
from ._compile import compile_graph
from ._convert import convert
from ._inspect import inspect
from ._run import run
from ._system import cache, info

__all__ = ["app"]

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "info": info,
    "inspect": inspect,
    "convert": convert,
    "run": run,
    "bench": bench,
    "compile": compile_graph,
    "cache": cache,
}
for _name, _command in _COMMANDS.items():
    app.command(_name)(errors_reported()(_command))


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"hipdnn {__version__}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    """Look at, run and time saved hipDNN graphs."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # for names that its encoding lacks
        sys.stdout.reconfigure(errors="backslashreplace")
