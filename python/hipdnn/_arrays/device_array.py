"""Memory and arrays on any device, for callers with no framework."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from .._errors import InvalidGraphError
from .._runtime.handle import Handle, shared_handle
from ..backend import check, ffi, lib
from . import dlpack
from .layout import Layout, host_array, strided_layout


class DeviceBuffer:
    """Bytes on a device, by default that of `Handle()`. They are freed when this object goes."""

    def __init__(self, nbytes: int, device: str | None = None) -> None:
        self._nbytes = operator.index(nbytes)
        if self._nbytes < 0:
            raise InvalidGraphError(f"a buffer cannot have {nbytes} bytes")
        handle = shared_handle(device or Handle().device)
        self._device = handle.device
        allocated = ffi.new("void**")
        check(lib.hipdnnAllocate_ext(handle.pointer, max(self._nbytes, 1), allocated))
        free = functools.partial(lib.hipdnnFree_ext, handle.pointer)
        self._memory = ffi.gc(allocated[0], free)

    @property
    def device(self) -> str:
        return self._device

    def size(self) -> int:
        """The number of bytes."""
        return self._nbytes

    def ptr(self) -> int:
        """The address, which is a multiple of 256."""
        return int(ffi.cast("uintptr_t", self._memory))

    def copy_from_host(self, data: Any) -> None:
        """Fills the buffer from bytes, or from anything else contiguous of the same size."""
        source = ffi.from_buffer(data)
        if len(source) != self._nbytes:
            raise InvalidGraphError(f"{len(source)} bytes do not fit a buffer of {self._nbytes}")
        _copy(self, self._memory, source)

    def copy_to_host(self) -> bytes:
        data = bytearray(self._nbytes)
        _copy(self, ffi.from_buffer(data), self._memory)
        return bytes(data)


def _copy(buffer: DeviceBuffer, destination: Any, source: Any) -> None:
    """Copies the whole buffer to or from the host. The two sides are pointers or addresses."""
    if buffer.size():
        handle = shared_handle(buffer.device)
        handle.synchronize()  # Work on any stream may still use the memory.
        destination, source = ffi.cast("void*", destination), ffi.cast("void*", source)
        check(lib.hipdnnCopy_ext(handle.pointer, destination, source, buffer.size()))


class DeviceArray:
    """A strided array on a CPU or GPU, which other libraries take by DLPack with no copy.

    Make one with `from_numpy`. Results are of this class when the inputs are, or when they come
    from a DLPack producer that hipdnn does not know.
    """

    def __init__(self, layout: Layout, source: np.ndarray[Any, Any] | None = None) -> None:
        """`source`, if given, is a host array of this layout to copy."""
        self._offset, size = layout.extent_bytes()
        self._buffer = DeviceBuffer(size, layout.device)
        self._layout = layout._replace(device=self._buffer.device)
        if source is not None:
            _copy(self._buffer, self._buffer.ptr(), source.ctypes.data - self._offset)

    @classmethod
    def from_numpy(cls, array: np.ndarray[Any, Any], device: str | None = None) -> DeviceArray:
        """A copy with the same strides, and with whatever lies in the gaps between elements."""
        if not isinstance(array, np.ndarray):
            raise TypeError(f"expected a NumPy array, not {type(array).__name__}")
        return cls(strided_layout(array, device or Handle().device, "the array"), array)

    def numpy(self) -> np.ndarray[Any, Any]:
        """A copy on the host, with the same strides."""
        array = host_array(self._layout)
        _copy(self._buffer, array.ctypes.data - self._offset, self._buffer.ptr())
        return array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if copy is False:
            raise ValueError("this makes a copy; numpy.from_dlpack shares an array on the CPU")
        return np.asarray(self.numpy(), dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._layout.dim

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes, as NumPy's are."""
        return self._layout.stride_bytes

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._layout.dtype

    @property
    def device(self) -> str:
        return self._layout.device

    def data_ptr(self) -> int:
        """The address of the first element."""
        return self._buffer.ptr() + self._offset

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.device_of(self.device)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        # Work on such an array ends before hipdnn returns, so no stream has anything to wait for.
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError(f"the array is on {self.device} and is never copied: use numpy()")
        return dlpack.write((self._layout, self.data_ptr(), self._buffer), max_version)

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype}, device={self.device!r})"
