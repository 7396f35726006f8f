"""The `hipdnn` command."""

from __future__ import annotations

import typer

from ._compile import compile_graph

__all__ = ["app"]

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("compile")(compile_graph)


@app.callback()
def _main() -> None:
    """Work with saved hipDNN graphs."""
