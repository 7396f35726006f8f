"""Handles: a device, and a stream on it."""

from __future__ import annotations

import functools
import operator
import os
from pathlib import Path
from typing import Any, NamedTuple

from .._errors import ErrorCode, HipdnnError
from ..backend import check, ffi, lib
from ..backend._library import read_json


class EngineInfo(NamedTuple):
    """An engine, and the name, version and type of its plugin: "hipdnn" for a built-in one."""

    engine_id: int
    engine_name: str
    plugin_name: str
    version: str
    type: str


class Handle:
    """A device to plan and run on: "cpu", "cuda:N" or "hip:N".

    With no argument it is the one that HIPDNN_DEVICE names, else the current GPU, else the CPU.
    """

    def __init__(self, device: str | None = None) -> None:
        created = ffi.new("hipdnnHandle_t*")
        if device is None:
            check(lib.hipdnnCreate(created))
        elif isinstance(device, str):
            check(lib.hipdnnCreateOnDevice_ext(created, device.encode()))
        else:
            raise TypeError(f'a device is a string such as "cpu" or "cuda:0", not {device!r}')
        self._pointer = ffi.gc(created[0], lib.hipdnnDestroy)
        name = ffi.new("char**")
        check(lib.hipdnnGetDevice_ext(self._pointer, name))
        self._device: str = ffi.string(name[0]).decode()

    @property
    def device(self) -> str:
        return self._device

    @property
    def pointer(self) -> Any:
        """The hipdnnHandle_t, for calls through `backend.lib`."""
        if self._pointer is None:
            raise HipdnnError("the handle has been destroyed", ErrorCode.HANDLE_ERROR)
        return self._pointer

    def get(self) -> int:
        """The address of the hipdnnHandle_t."""
        return int(ffi.cast("uintptr_t", self.pointer))

    __int__ = get

    def set_stream(self, stream: int) -> None:
        """Sets the stream of `Graph.execute`, by the address of a hipStream_t or cudaStream_t."""
        check(lib.hipdnnSetStream(self.pointer, ffi.cast("hipStream_t", operator.index(stream))))

    def get_stream(self) -> int:
        stream = ffi.new("hipStream_t*")
        check(lib.hipdnnGetStream(self.pointer, stream))
        return int(ffi.cast("uintptr_t", stream[0]))

    def synchronize(self) -> None:
        """Waits for all work on the device."""
        check(lib.hipdnnSynchronize_ext(self.pointer))

    def destroy(self) -> None:
        """Ends its use. The library frees it once no descriptor depends on it."""
        self._pointer = None

    def get_engines(self) -> list[EngineInfo]:
        """The built-in engines and those of plugins, in the order of their names."""
        count = ffi.new("size_t*")
        check(lib.hipdnnGetEngineCount_ext(self.pointer, count))
        return [self._engine_at(index) for index in range(count[0])]

    def get_engine_info(self, engine_id: int) -> EngineInfo:
        """Raises IndexError if no engine has the id."""
        for info in self.get_engines():
            if info.engine_id == engine_id:
                return info
        raise IndexError(f"Engine ID is not loaded: {engine_id}")

    def engine_id_to_name(self, engine_id: int) -> str:
        """The engine's name. Where none is known, it is the id as 0x and 16 hex digits."""
        names = {info.engine_id: info.engine_name for info in self.get_engines()}
        return names.get(engine_id, f"0x{engine_id % 2**64:016X}")

    def get_loaded_engine_plugin_paths(self) -> list[Path]:
        count, length = ffi.new("size_t*"), ffi.new("size_t*")
        check(lib.hipdnnGetLoadedEnginePluginPaths_ext(self.pointer, count, ffi.NULL, length))
        paths = [ffi.new("char[]", length[0]) for _ in range(count[0])]
        array = ffi.new("char*[]", paths)
        check(lib.hipdnnGetLoadedEnginePluginPaths_ext(self.pointer, count, array, length))
        return [Path(os.fsdecode(ffi.string(path))) for path in paths]

    def _engine_at(self, index: int) -> EngineInfo:
        engine_id, lengths = ffi.new("int64_t*"), [ffi.new("size_t*") for _ in range(4)]

        def read_into(texts: list[Any]) -> list[Any]:
            pairs = [each for pair in zip(texts, lengths, strict=True) for each in pair]
            check(lib.hipdnnGetEngineInfo_ext(self.pointer, index, engine_id, *pairs))
            return texts

        read_into([ffi.NULL] * len(lengths))
        texts = read_into([ffi.new("char[]", length[0]) for length in lengths])
        return EngineInfo(engine_id[0], *(ffi.string(t).decode(errors="replace") for t in texts))

    def __repr__(self) -> str:
        return f"Handle({self._device!r})"


def create_handle(stream: int = 0) -> Handle:
    """A handle on the default device."""
    handle = Handle()
    handle.set_stream(stream)
    return handle


def destroy_handle(handle: Handle) -> None:
    handle.destroy()


def set_stream(handle: Handle, stream: int) -> None:
    handle.set_stream(stream)


def get_stream(handle: Handle) -> int:
    return handle.get_stream()


@functools.cache
def device_count(platform: str) -> int:
    """The devices of "cpu", "cuda" or "hip"."""
    if platform == "cpu":
        return 1
    platforms = read_json(lib.hipdnnDescribeSystem_ext)["platforms"]
    return sum(len(each["gpus"]) for each in platforms if each["platform"] == platform)


def require_handle(handle: object) -> Handle:
    if not isinstance(handle, Handle):
        raise TypeError(f'expected a handle such as hipdnn.Handle("cpu"), not {handle!r}')
    return handle


@functools.cache
def shared_handle(device: str) -> Handle:
    """A handle that all threads share. Its stream is never set, and it is never destroyed."""
    handle = Handle(device)
    ffi.gc(handle.pointer, None)  # At exit, it could go before the memory that is freed through it.
    return handle
