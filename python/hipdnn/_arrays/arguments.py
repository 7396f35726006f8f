"""Turns the arrays and numbers of one run into addresses."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..ops import DataType
from ..ops.tensor import convert_scalar
from .layout import View
from .libraries import ArrayLibrary, library_of

# The usual scalars skip NumPy, which takes microseconds: their Python type, C type and bound.
_QUICK_SCALARS: dict[DataType, tuple[Any, Any, float]] = {
    DataType.FLOAT: (float, ctypes.c_float, float(np.finfo(np.float32).max)),
    DataType.DOUBLE: (float, ctypes.c_double, math.inf),
    DataType.INT64: (int, ctypes.c_int64, 2**63),
}


class Arguments:
    """The `pointers` of one run, in the order in which they are added. It keeps them valid.

    `layouts` has the `Layout` fields of each array. `libraries` has each array's library once.
    """

    __slots__ = ("_owners", "layouts", "libraries", "pointers")

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        """Starts with these input arrays. Their keys name them in errors."""
        self._owners: list[object] = [arrays]
        if arrays:
            first = next(iter(arrays))
            library = library_of(arrays[first], first)
            if quick := library.quick_views(arrays.values()):
                self.libraries, (self.layouts, self.pointers) = [library], quick
                return
        self.libraries, self.layouts, self.pointers = [], [], []
        for label, array in arrays.items():
            library = library_of(array, label)
            self.add_array(library, library.resolve(array), label)

    def add_array(self, library: ArrayLibrary, array: Any, label: str) -> View:
        layout, pointer, owner = view = library.view(array, label)
        if library not in self.libraries:
            self.libraries.append(library)
        self.layouts.append(layout)
        self.pointers.append(pointer)
        self._owners.append(owner)
        return view

    def add_scalar(self, value: Any, data_type: DataType, label: str) -> None:
        """A number, which is passed in host memory."""
        quick = _QUICK_SCALARS.get(data_type)
        if quick and type(value) is quick[0] and abs(value) < quick[2]:
            cell = quick[1](value)
            self.pointers.append(ctypes.addressof(cell))
        else:
            if isinstance(value, np.ndarray) and value.size == 1:
                value = value.flat[0]
            cell = np.array(convert_scalar(value, data_type, label))
            self.pointers.append(cell.ctypes.data)
        self._owners.append(cell)
