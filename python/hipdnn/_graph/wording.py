"""Tensors and nodes in words, for the terminal and for drawings."""

from __future__ import annotations

import enum

from ..ops import Operation
from ..ops.fields import Kind, Need, Role
from ..ops.tensor import Tensor


def tensor_name(tensor: Tensor) -> str:
    return tensor.name or ("unnamed" if tensor.uid is None else f"#{tensor.uid}")


def settings_of(node: Operation) -> list[str]:
    """Each parameter that is set, as name=value."""
    settings = []
    for field in node.fields():
        value = getattr(node, field.name)
        if field.role is not Role.PARAMETER or value is None:
            continue
        if isinstance(value, enum.Enum):
            is_zero, value = not value.value, value.name
        else:
            is_zero = not value
        if field.kind is Kind.BYTES:
            value = f"{len(value)} bytes"
        elif field.kind is Kind.FLOAT:
            value = f"{value:g}"
        if not (is_zero and field.need is Need.DEFAULT):
            settings.append(f"{field.name}={value}")
    return settings
