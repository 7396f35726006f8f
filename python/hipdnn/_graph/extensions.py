"""Stores a node that sets an extension field as a custom op, and reads it back.

Its data is JSON: {"attributes": {...}, "inputs": [...], "outputs": [...], "version": 1}.
The two lists name the fields that its tensors belong to, in order.
"""

from __future__ import annotations

import json
import math
from typing import Any

from .._errors import InvalidGraphError, UnsupportedGraphError
from ..ops import OPERATIONS, CustomOpAttributes, Operation
from ..ops.fields import Field, Kind, Need, Role
from .validation import check_fields, node_label

_VERSION = 1
_CLASSES = {cls.schema.custom_op_id: cls for cls in OPERATIONS if cls.schema.custom_op_id}


def uses_extension(node: Operation) -> bool:
    return any(getattr(node, name) is not None for name in node._extension_names())


def to_custom_op(node: Operation) -> CustomOpAttributes:
    attributes = {}
    for field in node.fields():
        value = getattr(node, field.name)
        if field.role is Role.PARAMETER and value is not None:
            if field.kind is Kind.FLOAT and not math.isfinite(value):
                raise InvalidGraphError(f"{node_label(node)}: {field.name} is {value}, not finite")
            if field.need is not Need.DEFAULT or (value.value if field.enum else value):
                attributes[field.wire_name] = _to_json(field, value)
    inputs, outputs = list(node.ports(Role.INPUT)), list(node.ports(Role.OUTPUT))
    document = {
        "attributes": attributes,
        "inputs": [field.name for field, _ in inputs],
        "outputs": [field.name for field, _ in outputs],
        "version": _VERSION,
    }
    return CustomOpAttributes(
        name=node.name,
        compute_data_type=node.compute_data_type,
        custom_op_id=node.schema.custom_op_id,
        inputs=[tensor for _, tensor in inputs],
        outputs=[tensor for _, tensor in outputs],
        data=json.dumps(document, sort_keys=True, separators=(",", ":")).encode(),
    )


def _to_json(field: Field, value: Any) -> object:
    if field.kind is Kind.ENUM:
        return value.json_name
    if field.kind is Kind.INT64_LIST:
        return list(map(int, value))
    return {Kind.BOOL: bool, Kind.FLOAT: float}.get(field.kind, int)(value)


def from_custom_op(custom: CustomOpAttributes) -> Operation:
    """The node that a custom op stands for, or the custom op itself if its id is not ours."""
    if custom.custom_op_id not in _CLASSES:
        return custom
    label = f'{custom.custom_op_id} "{custom.name}"'
    node = _CLASSES[custom.custom_op_id](
        name=custom.name, compute_data_type=custom.compute_data_type
    )
    try:
        document = json.loads(custom.data)
        if document["version"] != _VERSION:
            raise UnsupportedGraphError(
                f"{label} has version {document['version']}, and this hipdnn reads {_VERSION}"
            )
        given = {
            Role.PARAMETER: list(document["attributes"].items()),
            Role.INPUT: list(zip(document["inputs"], custom.inputs, strict=True)),
            Role.OUTPUT: list(zip(document["outputs"], custom.outputs, strict=True)),
        }
        unused = {(field.role, field.name): field for field in node.fields()}
        for role, pairs in given.items():
            for name, value in pairs:
                if (role, name) not in unused:
                    raise ValueError(f"{name!r} is repeated, or is no {role.name.lower()} of it")
                setattr(node, name, _from_json(unused.pop((role, name)), value))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InvalidGraphError(f"{label} has malformed data: {error!r}") from None
    check_fields(node)
    return node


def _from_json(field: Field, value: Any) -> object:
    if field.enum is None:
        return value
    return {member.json_name.lower(): member for member in field.enum}[value.lower()]
