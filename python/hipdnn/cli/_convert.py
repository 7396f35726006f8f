"""`hipdnn convert`."""

from __future__ import annotations

import enum
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from .._errors import InvalidGraphError
from .._graph.files import is_json
from ._cases import files_at, one_case
from ._common import CaseOption, named, report
from ._outputs import Output, output_files


class Format(enum.StrEnum):
    JSON = "json"
    BINARY = "binary"


_FORMATS = {".json": Format.JSON} | dict.fromkeys((".bin", ".fb", ".graph", ""), Format.BINARY)


def convert(
    source: Annotated[Path, typer.Argument(metavar="IN", help="A saved graph, or a sweep.")],
    destination: Annotated[Path, typer.Argument(metavar="OUT", help="The file to write.")],
    to: Annotated[
        Format | None, typer.Option(help="Unless OUT ends in .json, or in .bin, .fb or .graph.")
    ] = None,
    case: CaseOption = None,
) -> None:
    """Write a graph as JSON or as binary."""
    chosen, suffix = one_case(source, case), destination.suffix.lower()
    with output_files([Output("OUT", destination)], files_at(source)) as (file,):
        if not (to := to or _FORMATS.get(suffix)):
            raise InvalidGraphError(
                f"{destination} would be mislabelled, since convert writes only hipDNN's own "
                "formats: end the name in .json or .bin, or choose with --to"
            )
        with named(chosen.name):
            graph = chosen.load()
        file.write(graph.to_json().encode() if to is Format.JSON else graph.to_binary())
    if suffix and _FORMATS.get(suffix) is not to:
        report(f"{destination} holds a hipDNN graph as {to}, though its name ends in {suffix}")
    if is_json(chosen.contents()):
        before, after = json.loads(chosen.contents()), json.loads(graph.to_json())
        unknown = (key for key, value in before.items() if value and key not in after)
        if lost := {*_comments(before), *unknown}:
            report(f"these keys are left out: {', '.join(sorted(lost))}", chosen.name)
        if unused := ", ".join(map(str, sorted(_uids(before) - _uids(after)))):
            report(f"no node uses these tensors, so they are left out: uid {unused}", chosen.name)


def _uids(graph: dict[str, Any]) -> set[int]:
    return {tensor["uid"] for tensor in graph["tensors"]}


def _comments(part: Any) -> Iterator[str]:
    """The keys that begin with an underscore, at any depth."""
    if isinstance(part, dict):
        yield from (key for key in part if key.startswith("_"))
    if isinstance(part, dict | list):
        for each in part.values() if isinstance(part, dict) else part:
            yield from _comments(each)
