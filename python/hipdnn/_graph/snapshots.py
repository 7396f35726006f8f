"""Values that compare equal for as long as nothing in a graph changes."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..ops import Operation
from ..ops.fields import Kind

_MUTABLE = (list, np.ndarray)
_LISTS = (Kind.TENSOR_LIST, Kind.INT32_LIST, Kind.INT64_LIST)


@functools.cache
def _readers(cls: Any) -> tuple[Callable[[Any], Any], list[str]]:
    """A function that gives the fields that cannot change in place, and the others' names."""
    lists = ["dim", "stride"]
    if issubclass(cls, Operation):
        lists = [field.name for field in cls.fields() if field.kind in _LISTS]
    others = (field.name for field in dataclasses.fields(cls) if field.name not in lists)
    return operator.attrgetter(*others), lists


def snapshot(parts: Iterable[Any]) -> list[object]:
    """Of nodes and tensors. It is one flat list, which gives the garbage collector little to do."""
    values: list[object] = []
    for part in parts:
        read, lists = _readers(part.__class__)
        values += read(part)
        for name in lists:
            value = getattr(part, name)
            values.append(tuple(value) if isinstance(value, _MUTABLE) else value)
    return values
