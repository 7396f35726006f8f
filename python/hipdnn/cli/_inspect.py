"""`hipdnn inspect`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from .._graph.drawing import draw
from .._graph.graph import Graph
from .._graph.wording import settings_of, tensor_name
from .._plans.saved_plans import SavedPlanInfo, describe_plan, is_container_with_plan
from .._runtime.handle import Handle
from ..ops import Operation
from ..ops.fields import Role
from ..ops.operation import tensors_of
from ..ops.tensor import Tensor
from ._cases import files_at, one_case
from ._common import CaseOption, DeviceOption, GraphPath, counted, named, print_table, say
from ._memory import written_by
from ._outputs import Output, output_files


def inspect(
    path: GraphPath,
    svg: Annotated[Path | None, typer.Option(metavar="FILE", help="Also draw the graph.")] = None,
    device: DeviceOption = None,
    case: CaseOption = None,
) -> None:
    """List a graph's nodes and tensors, and each engine's answer. Of a saved plan, no code runs."""
    source, handle = one_case(path, case), Handle(device)
    plan = describe_plan(source.contents())
    if plan and plan.graph is None and not svg and not is_container_with_plan(source.contents()):
        _print_plan(plan, handle)
        return
    with named(source.name):
        graph = source.graph() if plan else source.load()
    if svg:
        with output_files([Output("--svg", svg, ".svg")], files_at(path)) as (file,):
            file.write(draw(graph.name, graph.nodes).encode())
    tensors, written = tensors_of(graph.nodes), written_by(graph.nodes)
    sizes = f"{counted(len(graph.nodes), 'node')}, {counted(len(tensors), 'tensor')}"
    say(f"{graph.name or path}: {sizes}")
    if plan:
        _print_plan(plan, handle)
    say()
    for node in graph.nodes:
        _print_node(node)
    say()
    rows = [
        [x.uid, x.name, _role(x, x in written), x.data_type.name, x.dim, x.stride] for x in tensors
    ]
    print_table([["uid", "name", "role", "type", "dims", "strides"], *rows], left=6)
    say()
    with named(path):
        _print_answers(graph, handle)


def _print_plan(plan: SavedPlanInfo, handle: Handle) -> None:
    names = {engine.engine_id: engine.engine_name for engine in handle.get_engines()}
    facts = [names.get(plan.engine_id, f"the engine with id {plan.engine_id}")]
    if plan.graph is not None:
        facts += [f"for {plan.arch or 'the CPU'}", counted(plan.kernels or 0, "compiled kernel")]
        facts += [f"{name}={value}" for name, value in (plan.knobs or {}).items()]
    say(f"A saved plan of {', '.join(facts)}, {plan.workspace_size} bytes of workspace")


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
