"""`hipdnn inspect` and `hipdnn convert`."""

from __future__ import annotations

import enum
from pathlib import Path
from typing import Annotated

import typer

from .._errors import HipdnnError
from .._graph.drawing import draw
from .._graph.graph import Graph
from .._graph.validation import tensors_of
from .._graph.wording import settings_of, tensor_name
from .._runtime.handle import Handle
from ..ops import Operation
from ..ops.fields import Role
from ..ops.tensor import Tensor
from ._cases import files_at, read_graph
from ._common import CaseOption, DeviceOption, GraphPath, counted, print_table, say
from ._memory import written_by
from ._outputs import Output, output_files


class Format(enum.StrEnum):
    JSON = "json"
    BINARY = "binary"


def convert(
    source: Annotated[Path, typer.Argument(metavar="IN", help="A saved graph, or a sweep.")],
    destination: Annotated[Path, typer.Argument(metavar="OUT", help="The file to write.")],
    to: Annotated[
        Format | None, typer.Option(help="By default JSON if OUT ends in .json, else binary.")
    ] = None,
    case: CaseOption = None,
) -> None:
    """Write a graph as JSON or as binary."""
    graph = read_graph(source, case)
    as_json = to is Format.JSON if to else destination.suffix.lower() == ".json"
    with output_files([Output("OUT", destination)], files_at(source)) as (file,):
        file.write(graph.to_json().encode() if as_json else graph.to_binary())


def inspect(
    path: GraphPath,
    svg: Annotated[Path | None, typer.Option(metavar="FILE", help="Also draw the graph.")] = None,
    device: DeviceOption = None,
    case: CaseOption = None,
) -> None:
    """List a graph's nodes and tensors, and each engine's answer."""
    graph, handle = read_graph(path, case), Handle(device)
    if svg:
        with output_files([Output("--svg", svg, ".svg")], files_at(path)) as (file,):
            file.write(draw(graph.name, graph.nodes).encode())
    tensors, written = tensors_of(graph.nodes), written_by(graph.nodes)
    sizes = f"{counted(len(graph.nodes), 'node')}, {counted(len(tensors), 'tensor')}"
    say(f"{graph.name or path}: {sizes}")
    say()
    for node in graph.nodes:
        _print_node(node)
    say()
    rows = [
        [x.uid, x.name, _role(x, x in written), x.data_type.name, x.dim, x.stride] for x in tensors
    ]
    print_table([["uid", "name", "role", "type", "dims", "strides"], *rows], left=6)
    say()
    try:
        _print_answers(graph, handle)
    except HipdnnError as error:
        raise HipdnnError(f"{path}: {error}") from error


def _print_node(node: Operation) -> None:
    say(f'{node.schema.call} "{node.name}"')
    for label, role in (("reads ", Role.INPUT), ("writes", Role.OUTPUT)):
        ports = (f"{field.name}={tensor_name(tensor)}" for field, tensor in node.ports(role))
        say(f"  {label}  {', '.join(ports)}")
    if settings := settings_of(node):
        say(f"  with    {', '.join(settings)}")


def _role(tensor: Tensor, is_written: bool) -> str:
    if tensor.value is not None:
        return f"value {tensor.value}"
    if tensor.is_runtime_parameter:
        return "run-time scalar"
    role = "virtual" if tensor.is_virtual else "output" if is_written else "input"
    offsets = tensor.ragged_offset
    return role if offsets is None else f"{role}, ragged by {tensor_name(offsets)}"


def _print_answers(graph: Graph, handle: Handle) -> None:
    graph.validate()
    answers = graph.explain(handle)
    say(f"On {handle.device}:")
    for answer in answers:
        say(f"  {answer.engine}: {'yes' if answer.supported else f'no, {answer.reason}'}")
        for step in answer.steps:
            say(f"    {step}")
