"""The host arrays of a graph's inputs and outputs, and running a plan on them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .._arrays.device_array import DeviceArray
from .._arrays.layout import Layout, host_array
from .._errors import UnsupportedGraphError
from .._plans.bindings import layout_of
from .._plans.plan import Plan
from ..ops import Operation
from ..ops.fields import Role
from ..ops.operation import tensors_of
from ..ops.tensor import Tensor

Array = np.ndarray[Any, Any]
Arrays = dict[Tensor, Array]


def written_by(nodes: Iterable[Operation]) -> set[Tensor]:
    return {tensor for node in nodes for _, tensor in node.ports(Role.OUTPUT)}


def bytes_of(array: Array) -> Array:
    """All the memory of an array from `Memory.zeros`, gaps included."""
    assert isinstance(array.base, np.ndarray)
    return array.base


class Memory:
    """Which tensors of a valid graph take an array, and how each lies."""

    def __init__(self, nodes: Sequence[Operation]) -> None:
        given = [x for x in tensors_of(nodes) if not x.is_virtual and x.value is None]
        written = written_by(nodes)
        self.inputs = [tensor for tensor in given if tensor not in written]
        self.outputs = [tensor for tensor in given if tensor in written]
        # For each tensor of ragged offsets, the units of them that one batch entry can take.
        self.pitches: dict[Tensor, int] = {}
        for tensor in tensors_of(nodes):
            if (offsets := tensor.ragged_offset) is not None:
                spans = (
                    n * step for n, step in zip(tensor.dim[1:], tensor.stride[1:], strict=True)
                )
                units = -(-max(spans, default=1) // tensor.ragged_offset_multiplier)
                self.pitches[offsets] = max(self.pitches.get(offsets, 1), units)
        self.size = sum(self.layout(tensor).extent_bytes()[1] for tensor in given)
        if self.size > (present := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
            raise UnsupportedGraphError(
                f"the graph's arrays take {self.size / 2**30:.1f} GiB, "
                f"and the host has {present / 2**30:.1f}"
            )

    def layout(self, tensor: Tensor) -> Layout:
        layout = layout_of(tensor, "cpu")
        if tensor.ragged_offset is None:
            return layout
        pitch = self.pitches[tensor.ragged_offset] * tensor.ragged_offset_multiplier
        return layout._replace(stride=(pitch, *layout.stride[1:]))

    def zeros(self, tensor: Tensor) -> Array:
        array = host_array(self.layout(tensor))
        bytes_of(array).fill(0)
        return array

    def run(self, plan: Plan, inputs: Mapping[Tensor, Array]) -> Arrays:
        arrays = {tensor: inputs[tensor] for tensor in self.inputs}
        arrays |= {tensor: self.zeros(tensor) for tensor in self.outputs}
        results = plan(on_device(arrays, plan.device))
        return {tensor: np.asarray(results[tensor]) for tensor in self.outputs}


def on_device(arrays: Mapping[Tensor, Array], device: str) -> dict[Tensor, Any]:
    """Run-time scalars stay on the host."""
    return {
        tensor: array
        if device == "cpu" or tensor.is_runtime_parameter
        else DeviceArray.from_numpy(array, device)
        for tensor, array in arrays.items()
    }
