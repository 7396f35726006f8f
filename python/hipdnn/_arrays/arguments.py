"""Turns the arrays and numbers of one run into addresses."""

from __future__ import annotations

import ctypes
import math
from typing import Any

import numpy as np

from ..ops import DataType
from ..ops.tensor import convert_scalar
from .layout import Layout, View
from .libraries import ArrayLibrary

# The usual scalars skip NumPy, which takes microseconds: their Python type, C type and bound.
_QUICK_SCALARS: dict[DataType, tuple[Any, Any, float]] = {
    DataType.FLOAT: (float, ctypes.c_float, float(np.finfo(np.float32).max)),
    DataType.DOUBLE: (float, ctypes.c_double, math.inf),
    DataType.INT64: (int, ctypes.c_int64, 2**63),
}


class Arguments:
    """The `pointers` of one run, in the order in which they are added. It keeps them valid.

    `layouts` has each array's. `libraries` has each array's library once.
    """

    def __init__(self) -> None:
        self.pointers: list[int] = []
        self.layouts: list[Layout] = []
        self.libraries: list[ArrayLibrary] = []
        self._owners: list[object] = []

    def add_array(self, library: ArrayLibrary, array: Any, label: str) -> View:
        layout, pointer, owner = view = library.view(array, label)
        if library not in self.libraries:
            self.libraries.append(library)
        self.layouts.append(layout)
        self.pointers.append(pointer)
        self._owners.append(owner)
        return view

    def add_scalar(self, value: Any, data_type: DataType, label: str) -> None:
        cell, pointer = host_scalar(value, data_type, label)
        self.pointers.append(pointer)
        self._owners.append(cell)


def host_scalar(value: Any, data_type: DataType, label: str) -> tuple[object, int]:
    """Host memory that holds a number, and its address."""
    quick = _QUICK_SCALARS.get(data_type)
    if quick and type(value) is quick[0] and abs(value) < quick[2]:
        cell = quick[1](value)
        return cell, ctypes.addressof(cell)
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.flat[0]
    cell = np.array(convert_scalar(value, data_type, label))
    return cell, cell.ctypes.data
