"""Events: points in a stream's work, to wait for and to time."""

from __future__ import annotations

import operator

from ..backend import check, ffi, lib
from .handle import Handle


class Event:
    """The point that a stream has been given work up to. On the CPU, it is the present."""

    def __init__(self, handle: Handle, stream: int) -> None:
        created = ffi.new("hipdnnEvent_ext_t*")
        address = ffi.cast("hipStream_t", operator.index(stream))
        check(lib.hipdnnRecordEvent_ext(handle.pointer, address, created))
        self.pointer = ffi.gc(created[0], lib.hipdnnDestroyEvent_ext)

    def milliseconds_since(self, start: Event) -> float:
        """Waits for both events."""
        elapsed = ffi.new("float*")
        check(lib.hipdnnGetElapsedTime_ext(start.pointer, self.pointer, elapsed))
        return float(elapsed[0])

    def wait(self) -> None:
        self.milliseconds_since(self)
