"""The recipe of a region: it builds a program's graph for the layouts of one call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._functional.recipe import constant, copied
from ..._graph.graph import Graph
from ...ops import DataType, PointwiseMode
from ...ops.dtypes import as_data_type
from ...ops.shapes import packed_strides
from ...ops.tensor import Tensor
from .anchors import ANCHORS
from .nodes import call
from .pointwise import FORMULAS
from .program import Result, Step, parse, substitute
from .values import VIEWS, Value


class RegionSettings(NamedTuple):
    program: str
    sizes: tuple[int, ...]


def region(graph: Graph, settings: RegionSettings, **tensors: Tensor) -> list[Tensor]:
    program = parse(settings.program)
    values: dict[str, Any] = {name: Value.of(tensor) for name, tensor in tensors.items()}
    values.update(zip(program.sizes, settings.sizes, strict=True))
    rounded = set(program.rounded)

    def data_type(name: str, result: Result) -> Any:
        return as_data_type(result.dtype) if name in rounded else graph.compute_data_type

    for index, step in enumerate(program.steps):
        arguments, name = substitute(step.arguments, values), f"{index}.0"
        if step.operator in VIEWS:
            root, shadow = arguments[0]
            values[name] = Value(root, call(step.operator, [shadow, *arguments[1:]]))
        elif not step.results:  # A cast to a wider type, which its reader does as it loads.
            values[name] = arguments[0]
        elif step.lead is not None and step.results[0]:
            values[name] = _pointwise(graph, step, arguments, values[step.lead])
            values[name].root.set_data_type(data_type(name, step.results[0]))
        else:
            given = [each.tensor(graph) if isinstance(each, Value) else each for each in arguments]
            for at, tensor in enumerate(ANCHORS[step.operator].lower(graph, *given)):
                if tensor is not None and (result := step.results[at]):
                    name = f"{index}.{at}"
                    values[name] = Value.of(_stored(graph, tensor, result, data_type(name, result)))
    return [values[name].tensor(graph) for name in program.outputs]


def _stored(graph: Graph, tensor: Tensor, result: Result, data_type: DataType) -> Tensor:
    """Statistics and the like have a type of their own, and no order to choose."""
    if result.order is None and tensor.data_type is not data_type:
        tensor = copied(graph, tensor).set_dim(tensor.dim)
    return tensor.set_data_type(data_type).set_stride(packed_strides(tensor.dim, result.order))


def _pointwise(graph: Graph, step: Step, arguments: Sequence[Any], lead: Value) -> Value:
    def node(mode: PointwiseMode, *operands: Any) -> Tensor:
        tensors: Any = (
            each if isinstance(each, Tensor) else constant(graph, each) for each in operands
        )
        return graph.pointwise(*tensors, mode=mode)

    given = [each.beside(lead, graph) if isinstance(each, Value) else each for each in arguments]
    result = FORMULAS[step.operator](node, *given)
    return Value(result.set_dim(lead.root.dim).set_stride(lead.root.stride), lead.shadow)
