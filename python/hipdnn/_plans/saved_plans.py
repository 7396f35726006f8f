"""Plans as bytes, alone or in a container with their graph."""

from __future__ import annotations

from typing import NamedTuple

from .._errors import HipdnnError, UnsupportedGraphError
from .._runtime.handle import Handle
from ..backend import Descriptor, check, ffi, lib
from ..backend._library import read_json, read_sized
from .knobs import KnobValue


class SavedPlanInfo(NamedTuple):
    """What a saved plan holds. A plugin's plan tells only the first two."""

    engine_id: int
    workspace_size: int
    arch: str | None = None  # "" for the CPU.
    knobs: dict[str, KnobValue] | None = None
    kernels: int | None = None
    graph: str | None = None  # As JSON.


def describe_plan(data: bytes) -> SavedPlanInfo | None:
    """It needs no handle, and runs no code. None unless the bytes hold a valid plan."""
    try:
        return SavedPlanInfo(**read_json(lib.hipdnnBackendDescribeSavedPlan_ext, data, len(data)))
    except HipdnnError:
        return None


def save_plan(plan: Descriptor) -> bytes:
    return read_sized(lib.hipdnnBackendGetSerializedExecutionPlan_ext, plan.pointer)


def save_with_graph(plan: Descriptor, graph: Descriptor) -> bytes:
    return read_sized(
        lib.hipdnnBackendGetSerializedBinaryGraphAndPlan_ext, graph.pointer, plan.pointer
    )


def is_container_with_plan(data: bytes) -> bool:
    flags = ffi.new("int*")
    check(lib.hipdnnBackendGetSerializedBinaryContents_ext(data, len(data), flags))
    return bool(flags[0] & lib.HIPDNN_SERIALIZED_CONTENT_EXECUTION_PLAN)


def load_plan(
    handle: Handle, data: bytes | bytearray | memoryview, trust_kernels: bool | None
) -> Descriptor:
    """Only True runs a built-in engine's saved kernels. Only False refuses a plugin's plan."""
    if trust_kernels is None:
        read = lib.hipdnnBackendCreateAndDeserializeExecutionPlan_ext
    elif trust_kernels:
        read = lib.hipdnnBackendCreateAndTrustExecutionPlan_ext
    else:
        read = lib.hipdnnBackendCreateAndRebuildExecutionPlan_ext
    plan = Descriptor.load(lambda *arguments: read(handle.pointer, *arguments), data, _is_built_in)
    plan.keep(handle.pointer)
    return plan


def _is_built_in(data: bytes) -> bool:
    """Whether it is a valid plan of our own engines, which only a compiler or a driver can fail."""
    return (plan := describe_plan(data)) is not None and plan.graph is not None


def graph_of(plan: Descriptor) -> Descriptor | None:
    """The graph that a plan runs, or None for a plugin's plan, which does not tell."""
    created = ffi.new("hipdnnBackendDescriptor_t*")
    try:
        check(lib.hipdnnBackendCreateGraphOfPlan_ext(plan.pointer, created))
    except UnsupportedGraphError:
        return None
    return Descriptor.adopt(created[0])
