"""A graph's outputs computed in float64, for `hipdnn run --check`."""

from __future__ import annotations

import importlib.util

import numpy as np

from .. import ops
from .._errors import UnsupportedGraphError
from .._graph.graph import Graph
from .._graph.wording import tensor_name
from .._runtime.handle import Handle
from ..ops import DataType
from ..ops.fields import Role
from ..ops.tensor import Tensor
from ._common import say
from ._memory import Arrays, Memory, bytes_of


def references_for(graph: Graph, memory: Memory, inputs: Arrays, engine: str) -> dict[str, Arrays]:
    """The expected outputs, by their source: PyTorch where it can, and otherwise our CPU engine."""
    theirs: Arrays = {}
    why_not = "PyTorch is not installed"
    if importlib.util.find_spec("torch"):
        from . import _pytorch

        try:
            theirs, why_not = _pytorch.in_float64(graph, inputs), "PyTorch does not return it"
        except UnsupportedGraphError as error:
            why_not = str(error)
    ours: Arrays = {}
    if rest := [tensor for tensor in memory.outputs if tensor not in theirs]:
        ours = _on_our_cpu_engine(graph, inputs, rest, just_ran=engine == "CPU_ENGINE")
        say(f"No reference from PyTorch for {', '.join(map(tensor_name, rest))}: {why_not}")
    if unchecked := [tensor_name(tensor) for tensor in rest if tensor not in ours]:
        message = (
            f"{', '.join(unchecked)} cannot be checked: our own reference is the code that just ran"
        )
        if not (theirs or ours):
            raise UnsupportedGraphError(message)
        say(message)
    return {"PyTorch in float64": theirs, "our own float64": ours}


def _on_our_cpu_engine(
    graph: Graph, inputs: Arrays, wanted: list[Tensor], just_ran: bool
) -> Arrays:
    """Runs a copy of the graph without fusion. Each node's result is still rounded to its type.

    If that engine `just_ran`, the outputs for which it would only repeat itself are left out.
    """
    wide = Graph.from_binary(graph.to_binary())
    wide.validate()
    repeated: set[Tensor] = set()  # What depends on a node that float64 does not change.
    for node in wide.nodes:
        reads = [tensor for _, tensor in node.ports(Role.INPUT)]
        types = {node.compute_data_type, *(x.data_type for x in reads if x.get_volume() > 1)}
        is_narrow = DataType.DOUBLE not in types and "INT" not in node.compute_data_type.name
        if is_narrow:
            node.compute_data_type = DataType.DOUBLE
        if just_ran and not (is_narrow and repeated.isdisjoint(reads)):
            repeated.update(tensor for _, tensor in node.ports(Role.OUTPUT))
    for node in wide.nodes:  # Attention computes in the type of its operands.
        if isinstance(node, ops.SdpaAttributes | ops.SdpaBackwardAttributes):
            for field, tensor in node.ports(Role.INPUT):
                if field.name in ("q", "k", "v", "o", "do"):
                    tensor.set_data_type(DataType.DOUBLE)

    memory, tensors = Memory(wide.nodes), wide.get_tensors_by_uid()
    arrays = {}
    for tensor, array in inputs.items():
        twin = tensors[tensor.get_uid()]
        arrays[twin] = array
        if twin.data_type is not tensor.data_type:
            arrays[twin] = memory.zeros(twin)
            bytes_of(arrays[twin]).view(np.float64)[:] = bytes_of(array).view(array.dtype)
    outputs = memory.run(wide.build(Handle("cpu"), engine="CPU_ENGINE", fuse=False), arrays)
    twins = {tensor: tensors[tensor.get_uid()] for tensor in wanted}
    return {x: outputs[twin] for x, twin in twins.items() if twin not in repeated}
