"""Has the library sort and complete a graph, and copies what it inferred onto the graph."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from .._errors import ErrorCode, InvalidGraphError
from ..backend import Descriptor, Status, check, ffi, lib
from ..backend._library import c_type
from ..ops import DataType, Operation
from ..ops.fields import Role
from ..ops.operation import tensors_of
from ..ops.shapes import packed_strides
from ..ops.tensor import Tensor
from .drafts import GRAPH_DATA_TYPES, Draft, describe_nodes, describe_tensor, encode, type_name

_TYPES = {each.json_name: each for each in DataType}


class _Graph(Protocol):
    name: str
    io_data_type: DataType
    preferred_engine_id: int | None
    is_override_shape_enabled: bool
    nodes: list[Operation]


def check_nodes(nodes: Sequence[Operation]) -> list[Draft]:
    """Refuses a value of the wrong kind, and a use of an unsupported setter. Returns the drafts."""
    drafts = describe_nodes(nodes)
    for node in nodes:
        if node.has_unsupported_usage():
            raise InvalidGraphError(f"{node.label}: {node.get_unsupported_reason()}")
    return drafts


def check_unique_uids(tensors: Iterable[Tensor]) -> None:
    owners: dict[int, Tensor] = {}
    for tensor in tensors:
        if tensor.uid is not None and owners.setdefault(tensor.uid, tensor) is not tensor:
            raise InvalidGraphError(
                f"{owners[tensor.uid].label} and {tensor.label} both have uid {tensor.uid}"
            )


def _choose_uids(tensors: Sequence[Tensor]) -> dict[Tensor, int]:
    """Each tensor's uid, or else the smallest that is free. The tensors are not changed."""
    taken = {tensor.uid for tensor in tensors}
    free = (uid for uid in itertools.count() if uid not in taken)
    return {tensor: next(free) if tensor.uid is None else tensor.uid for tensor in tensors}


def sort_nodes(nodes: Sequence[Operation]) -> list[Operation]:
    """Puts each node after those whose results it reads, and otherwise keeps their order."""
    draft: Draft = {"nodes": describe_nodes(nodes)}
    uids = {tensor: uid for uid, tensor in enumerate(tensors_of(nodes))}
    draft["tensors"] = [
        {"uid": uid, "name": tensor.name, "ragged_offset_tensor_uid": tensor.ragged_offset}
        for tensor, uid in uids.items()
    ]
    order = ffi.new(c_type("int64_t[]"), len(nodes))
    check(lib.hipdnnBackendSortDraft_ext(encode(draft, uids), len(nodes), order))
    return [nodes[index] for index in order]


def infer_dims(nodes: Sequence[Operation], result: Tensor) -> None:
    """Types and strides stay unset, since they depend on what the caller may still change."""
    unknown, needed = {result}, list[Operation]()
    for node in reversed(nodes):
        if not unknown:
            break
        if not unknown.isdisjoint(outputs := [each for _, each in node.ports(Role.OUTPUT)]):
            needed.insert(0, node)
            unknown.difference_update(outputs)
            unknown.update(each for _, each in node.ports(Role.INPUT) if not each.dim)
    tensors = tensors_of(needed) or [result]
    draft: Draft = dict.fromkeys(GRAPH_DATA_TYPES, DataType.FLOAT.json_name)
    draft["nodes"] = describe_nodes(needed)
    draft["tensors"] = [
        describe_tensor(each, uid, DataType.FLOAT)
        | {"strides": each.stride or packed_strides(each.dim)}
        for uid, each in enumerate(tensors)
    ]
    uids = {tensor: uid for uid, tensor in enumerate(tensors)}
    for each in _infer(encode(draft, uids), len(needed) + len(tensors))[1]["tensors"]:
        tensors[each["uid"]].dim = each["dims"]
    if not result.dim:
        raise InvalidGraphError(f"{result.label} has no dims", ErrorCode.ATTRIBUTE_NOT_SET)


def lower_graph(graph: _Graph, *, assign_uids: bool = True) -> Descriptor:
    """Sorts the nodes and infers what is unset. Returns a descriptor that is not finalized."""
    draft: Draft = {name: type_name(graph, name) for name in GRAPH_DATA_TYPES}
    draft["name"] = graph.name
    draft["preferred_engine_id"] = graph.preferred_engine_id
    draft["is_override_shape_enabled"] = bool(graph.is_override_shape_enabled)
    draft["nodes"] = check_nodes(graph.nodes)
    tensors = tensors_of(graph.nodes)
    check_unique_uids(tensors)
    uids = _choose_uids(tensors)
    draft["tensors"] = [describe_tensor(*each, graph.io_data_type) for each in uids.items()]

    descriptor, inferred = _infer(encode(draft, uids), len(graph.nodes) + len(tensors))
    _complete_tensors(inferred["tensors"], {uid: tensor for tensor, uid in uids.items()})
    nodes = [_completed_node(each, graph.nodes) for each in inferred["nodes"]]
    if nodes != graph.nodes:  # Start again, so that the uids follow the order that is saved.
        graph.nodes[:] = nodes
        return lower_graph(graph, assign_uids=assign_uids)
    if assign_uids:
        for tensor, uid in uids.items():
            tensor.uid = uid
    return descriptor


def _infer(draft: bytes, entries: int) -> tuple[Descriptor, Draft]:
    created, size = ffi.new(c_type("hipdnnBackendDescriptor_t*")), ffi.new(c_type("size_t*"))
    text = ffi.new(c_type("char[]"), (entries + 1) * lib.HIPDNN_INFERRED_ENTRY_LENGTH_EXT)
    try:
        check(lib.hipdnnBackendCreateAndInferGraph_ext(created, draft, len(text), size, text))
    except InvalidGraphError as error:
        if error.status is Status.BAD_PARAM_NOT_FINALIZED:
            error.code = ErrorCode.ATTRIBUTE_NOT_SET
        raise
    return Descriptor.adopt(created[0]), json.loads(ffi.string(text).decode())


def _complete_tensors(inferred: Iterable[Draft], tensors: Mapping[int, Tensor]) -> None:
    for each in inferred:
        tensor = tensors[each["uid"]]
        tensor.data_type = _TYPES[each["data_type"]]
        tensor.dim, tensor.stride = each["dims"], each["strides"]


def _completed_node(inferred: Draft, nodes: Sequence[Operation]) -> Operation:
    node: Operation = nodes[inferred.pop("index")]
    node.compute_data_type = _TYPES[inferred.pop("compute_data_type")]
    for name in inferred:
        setattr(node, name, inferred[name])
    return node
