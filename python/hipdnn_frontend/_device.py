"""Handles, memory and events, all on the device of `hipdnn.Handle()`."""

from __future__ import annotations

from typing import Any

import hipdnn
import numpy as np
from hipdnn import HipdnnError
from hipdnn._runtime.events import Event
from hipdnn._runtime.handle import device_count
from hipdnn._runtime.plugins import engine_name_to_id
from hipdnn.backend import ffi

_AMD_ENGINES = ["ASM_SDPA", "HIPBLASLT", "HIP_MLOPS", "MIOPEN"]
_AMD_NAMES = [*(f"{name}_ENGINE" for name in _AMD_ENGINES), "MIOPEN_ENGINE_DETERMINISTIC"]


class Handle(hipdnn.Handle):
    """`stream` is the address of a hipStream_t or cudaStream_t."""

    def __init__(self, stream: int = 0) -> None:
        super().__init__()
        self.set_stream(stream)

    __index__ = hipdnn.Handle.get

    @property
    def pointer(self) -> Any:
        if self._pointer is None:
            raise HipdnnError("Handle has been destroyed", hipdnn.ErrorCode.HANDLE_ERROR)
        return self._pointer

    def engine_id_to_name(self, engine_id: int) -> str:
        """Raises IndexError if no engine has the id."""
        return self.get_engine_info(engine_id).engine_name

    def __repr__(self) -> str:
        return f"<Handle on {self.device}{', destroyed' if self._pointer is None else ''}>"


def create_handle(stream: int = 0) -> Handle:
    return Handle(stream)


def engine_id_to_name(engine_id: int) -> str:
    """As `hipdnn.engine_id_to_name`, and it knows AMD's engines whether or not they are loaded."""
    known = {engine_name_to_id(name): name for name in _AMD_NAMES}
    return known.get(engine_id) or hipdnn.engine_id_to_name(engine_id)


class DeviceBuffer(hipdnn.DeviceBuffer):
    def __init__(self, size_bytes: int) -> None:
        super().__init__(size_bytes)

    def zeros(self) -> None:
        self.copy_from_host(bytes(self.size()))


def get_dtype_size(dtype: Any) -> int:
    """The bytes in one element of a NumPy type."""
    return int(np.dtype(dtype).itemsize)


class HipEvent:
    """A point in a stream's work, which `record` sets."""

    def __init__(self) -> None:
        self._handle: hipdnn.Handle | None = hipdnn.Handle()
        self._event: Event | None = None

    def record(self, stream: int = 0) -> None:
        if self._handle is None:
            raise HipdnnError("the event has been destroyed")
        self._event = Event(self._handle, stream)

    def synchronize(self) -> None:
        if self._event is not None:
            self._event.wait()

    def elapsed_time(self, stop: HipEvent) -> float:
        """The milliseconds from this event to that one."""
        return stop.recorded().milliseconds_since(self.recorded())

    def recorded(self) -> Event:
        if self._event is None:
            raise HipdnnError("the event has not been recorded, or has been destroyed")
        return self._event

    def ptr(self) -> int:
        """The address of its hipdnnEvent_ext_t, or 0. It is not an event of HIP's."""
        return 0 if self._event is None else int(ffi.cast("uintptr_t", self._event.pointer))

    def destroy(self) -> None:
        self._handle = self._event = None


class HipStallGate:
    """It raises, as AMD's does where `hip_can_use_stream_wait_value` is false."""

    def __init__(self) -> None:
        raise hipdnn.UnsupportedGraphError("hipdnn cannot stall a stream: time with HipEvent alone")


def hip_can_use_stream_wait_value() -> bool:
    return False


def hip_get_device_count() -> int:
    """The GPUs of the default device's vendor, or 1 if the default device is the CPU."""
    return device_count(hipdnn.Handle().device.partition(":")[0])


def hip_device_synchronize() -> None:
    hipdnn.Handle().synchronize()


def hip_stream_synchronize(stream: int = 0) -> None:
    Event(hipdnn.Handle(), stream).wait()
