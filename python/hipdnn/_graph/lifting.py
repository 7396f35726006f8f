"""Turns a graph descriptor into nodes and tensors, by way of its draft."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..backend import Descriptor, lib
from ..backend._library import read_json
from ..ops import OPERATIONS, DataType, Operation
from ..ops.dtypes import TO_NUMPY
from ..ops.fields import Field, Kind
from ..ops.tensor import Tensor
from .drafts import GRAPH_DATA_TYPES, Draft

_CLASSES = {cls.schema.table: cls for cls in OPERATIONS}


def lift(graph: Descriptor) -> dict[str, Any]:
    """The fields of the `Graph` that a graph descriptor holds, with one `Tensor` for each uid."""
    draft = read_json(lib.hipdnnBackendGetDraft_ext, graph.pointer)
    tensors = {each["uid"]: _lift_tensor(each) for each in draft["tensors"]}
    for each in draft["tensors"]:
        tensors[each["uid"]].ragged_offset = tensors.get(each.get("ragged_offset_tensor_uid"))
    return {
        "name": draft["name"],
        **{name: DataType.from_json_name(draft[name]) for name in GRAPH_DATA_TYPES},
        "preferred_engine_id": draft.get("preferred_engine_id"),
        "is_override_shape_enabled": draft["is_override_shape_enabled"],
        "nodes": [_lift_node(each, tensors) for each in draft["nodes"]],
    }


def _lift_tensor(draft: Draft) -> Tensor:
    tensor = Tensor(
        uid=draft["uid"],
        name=draft["name"],
        data_type=DataType.from_json_name(draft["data_type"]),
        dim=draft["dims"],
        stride=draft["strides"],
        is_virtual=draft["virtual"],
        is_runtime_parameter=draft["is_runtime_pass_by_value"],
        alignment=draft["alignment"],
        ragged_offset_multiplier=draft.get("ragged_offset_multiplier", 1),
    )
    if value := draft.get("value_bytes"):
        tensor.value = np.frombuffer(bytes.fromhex(value), TO_NUMPY[tensor.data_type])[0]
    return tensor


def _lift_node(draft: Draft, tensors: Mapping[int, Tensor]) -> Operation:
    node = _CLASSES[draft["type"]](
        name=draft["name"], compute_data_type=DataType.from_json_name(draft["compute_data_type"])
    )
    for field in node.fields():
        if field.wire_name in draft:
            setattr(node, field.name, _lift_field(field, draft[field.wire_name], tensors))
    return node


def _lift_field(field: Field, value: Any, tensors: Mapping[int, Tensor]) -> Any:
    if field.enum is not None:
        return field.enum.from_json_name(value)
    if field.kind is Kind.TENSOR:
        return tensors[value]
    if field.kind is Kind.TENSOR_LIST:
        return [tensors[uid] for uid in value]
    if field.kind is Kind.BYTES:
        return bytes.fromhex(value)
    return float(value) if field.kind is Kind.FLOAT else value
