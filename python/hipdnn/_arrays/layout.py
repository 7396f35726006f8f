"""Where an array's elements lie, whichever library made it."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from .._errors import InvalidGraphError
from ..ops import DataType
from ..ops.dtypes import FROM_NUMPY, TO_NUMPY


class Layout(NamedTuple):
    data_type: DataType
    dim: tuple[int, ...]
    stride: tuple[int, ...]  # In elements.
    device: str

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.data_type not in TO_NUMPY:
            raise InvalidGraphError(
                f"no array holds {self.data_type.name} with strides {list(self.stride)}: "
                "give Graph.execute a pointer"
            )
        return TO_NUMPY[self.data_type]

    @property
    def stride_bytes(self) -> tuple[int, ...]:
        itemsize = self.dtype.itemsize
        return tuple(step * itemsize for step in self.stride)

    def extent_bytes(self) -> tuple[int, int]:
        """How far into its memory the first element lies, and the size of that memory."""
        if 0 in self.dim:
            return 0, 0
        before = after = 0
        for size, step in zip(self.dim, self.stride, strict=True):
            if step < 0:
                before -= (size - 1) * step
            else:
                after += (size - 1) * step
        itemsize = self.dtype.itemsize
        return before * itemsize, (before + 1 + after) * itemsize

    def bytes_from_first(self) -> int:
        """The bytes from the first element to the end of the array's memory."""
        offset, size = self.extent_bytes()
        return size - offset


# An array's layout, the address of its first element, and what keeps that address valid.
View = tuple[Layout, int, Any]


def strided_layout(array: Any, device: str, label: str) -> Layout:
    """The layout of a NumPy or CuPy array."""
    data_type = FROM_NUMPY.get(array.dtype)
    if data_type is None:
        raise unknown_type(label, array.dtype)
    itemsize, dim, stride_bytes = array.itemsize, array.shape, array.strides
    if math.gcd(*stride_bytes) % itemsize and any(
        size > 1 and step % itemsize for size, step in zip(dim, stride_bytes, strict=True)
    ):
        raise InvalidGraphError(
            f"{label} has byte strides {array.strides}, which must be multiples of its "
            f"{itemsize}-byte elements: pass a copy"
        )
    return Layout(data_type, dim, tuple([step // itemsize for step in stride_bytes]), device)


def check_aligned(layout: Layout, pointer: int, label: str) -> None:
    if pointer % layout.dtype.itemsize:
        raise InvalidGraphError(f"{label} is not aligned to the size of its elements: pass a copy")


def unknown_type(label: str, dtype: object) -> InvalidGraphError:
    return InvalidGraphError(f"{label} has type {dtype}, which is not a hipdnn data type")


def host_array(layout: Layout, fill: float | None = None) -> np.ndarray[Any, Any]:
    """A new NumPy array with the layout's strides."""
    offset, size = layout.extent_bytes()
    memory = np.empty(size, np.uint8)
    if fill is not None:
        memory.view(layout.dtype).fill(fill)
    return np.ndarray(layout.dim, layout.dtype, memory, offset, layout.stride_bytes)
