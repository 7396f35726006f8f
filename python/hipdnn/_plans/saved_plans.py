"""Plans as bytes, alone or in a container with their graph."""

from __future__ import annotations

from .._errors import UnsupportedGraphError
from .._runtime.handle import Handle
from ..backend import Descriptor, check, ffi, lib
from ..backend._library import read_sized


def save(plan: Descriptor) -> bytes:
    return read_sized(lib.hipdnnBackendGetSerializedExecutionPlan_ext, plan.pointer)


def save_with_graph(plan: Descriptor, graph: Descriptor) -> bytes:
    return read_sized(
        lib.hipdnnBackendGetSerializedBinaryGraphAndPlan_ext, graph.pointer, plan.pointer
    )


def is_container_with_plan(data: bytes) -> bool:
    flags = ffi.new("int*")
    check(lib.hipdnnBackendGetSerializedBinaryContents_ext(data, len(data), flags))
    return bool(flags[0] & lib.HIPDNN_SERIALIZED_CONTENT_EXECUTION_PLAN)


def load(handle: Handle, data: bytes | bytearray | memoryview, trust_kernels: bool) -> Descriptor:
    read = (
        lib.hipdnnBackendCreateAndDeserializeExecutionPlan_ext
        if trust_kernels
        else lib.hipdnnBackendCreateAndRebuildExecutionPlan_ext
    )
    plan = Descriptor.load(lambda *arguments: read(handle.pointer, *arguments), data)
    plan.keep(handle.pointer)
    return plan


def graph_of(plan: Descriptor) -> Descriptor | None:
    """The graph that a plan runs, or None for a plugin's plan, which does not tell."""
    created = ffi.new("hipdnnBackendDescriptor_t*")
    try:
        check(lib.hipdnnBackendCreateGraphOfPlan_ext(plan.pointer, created))
    except UnsupportedGraphError:
        return None
    return Descriptor.adopt(created[0])
