"""Launches an execution plan on addresses. Every run from Python ends here."""

from __future__ import annotations

import functools
import struct
from collections.abc import Sequence
from typing import Any

from .._arrays import ArrayLibrary, Layout
from .._errors import ErrorCode, InvalidGraphError
from .._runtime.handle import Handle
from .._runtime.threads import on_openmp_threads
from ..backend import Attribute, AttributeType, Descriptor, check, ffi, lib
from ..backend._library import c_type
from ..ops import DataType
from ..ops.tensor import Tensor
from .overrides import variant_pack
from .source import Source, listed

_NULL = ffi.NULL


@functools.cache
def _execute_buffers() -> Any:
    """hipdnnBackendExecuteBuffers_ext, retyped to take integers, and the pointers as bytes.

    `struct` packs those in half the time that cffi takes.
    """
    signature = "int(*)(void*, void*, size_t, char*, int64_t*, uintptr_t, uintptr_t)"
    return ffi.cast(c_type(signature), lib.hipdnnBackendExecuteBuffers_ext)


class Launcher:
    """An execution plan that takes a pointer for each of `uids`, and perhaps each buffer's size."""

    def __init__(self, handle: Handle, descriptor: Descriptor) -> None:
        self.handle, self.descriptor, self.device = handle, descriptor, handle.device
        get = functools.partial(descriptor.get, type=AttributeType.INT64)
        self.uids: list[int] = get(Attribute.EXECUTION_PLAN_TENSOR_UIDS_EXT)
        self.workspace_size: int = get(Attribute.EXECUTION_PLAN_WORKSPACE_SIZE, count=1)[0]
        self._workspace = Layout(DataType.UINT8, (self.workspace_size,), (1,), self.device)
        self._execute, self._plan = _execute_buffers(), descriptor.pointer
        self._pack = struct.Struct(f"{len(self.uids)}P").pack

    def run(
        self,
        libraries: Sequence[ArrayLibrary],
        pointers: Sequence[int],
        sizes: Sequence[int] | None = None,
        workspace: int | None = None,
    ) -> None:
        """Launches on the first library's current stream. That library allocates the workspace."""
        library, handle = libraries[0], self.handle
        if workspace is None:
            _owner, workspace = (
                library.allocate(self._workspace) if self.workspace_size else (None, 0)
            )
        if self.device == "cpu":
            execute, openmp, packed = self._execute, library.openmp, self._pack(*pointers)
            given = handle.pointer, self._plan, len(pointers), packed, sizes or _NULL, workspace, 0
            if status := on_openmp_threads(openmp, execute, *given) if openmp else execute(*given):
                self.fail(status)
        elif (stream := library.current_stream(self.device)) is None:
            self.launch(handle, pointers, sizes, workspace, handle.get_stream(), True)
        else:
            self.launch(handle, pointers, sizes, workspace, stream, len(libraries) > 1)

    def launch(
        self,
        handle: Handle,
        pointers: Sequence[int],
        sizes: Sequence[int] | None,
        workspace: int,
        stream: int,
        wait: bool,
        overrides: Sequence[Tensor] = (),
    ) -> None:
        """`wait` synchronizes the device before and after, for memory that `stream` does not order.

        `overrides` are tensors with other shapes. With any, `stream` must be the handle's.
        """
        if wait:
            handle.synchronize()
        if overrides:
            pack = variant_pack(self.uids, pointers, sizes, workspace, overrides)
            status = lib.hipdnnBackendExecute(handle.pointer, self._plan, pack.pointer)
        else:
            status = self._execute(
                handle.pointer,
                self._plan,
                len(pointers),
                self._pack(*pointers),
                sizes or _NULL,
                workspace,
                stream,
            )
        if status:
            self.fail(status)
        if wait:
            handle.synchronize()

    def write(
        self, source: Source, pointers: str, workspace: str, stream: str, openmp: bytes | None
    ) -> None:
        """Adds a launch to `source`, given expressions for its arguments."""
        name = source.name
        launch = self._execute
        if openmp:
            launch = functools.partial(on_openmp_threads, openmp, launch)
        plan = listed(map(name, (self.handle.pointer, self._plan, len(self.uids))))
        buffers = f"{name(self._pack)}({pointers}), {name(_NULL)}, {workspace}"
        status = f"{name(launch)}({plan}{buffers}, {stream})"
        source.lines.append(f"if status := {status}: {name(self)}.fail(status)")

    @staticmethod
    def fail(status: int) -> None:
        try:
            check(status)
        except InvalidGraphError as error:
            error.code = ErrorCode.INVALID_VARIANT_PACK
            raise
