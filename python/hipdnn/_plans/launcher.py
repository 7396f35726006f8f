"""Runs an execution plan on bare pointers."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from .._arrays import ArrayLibrary, Layout
from .._runtime.handle import Handle
from ..backend import Attribute, AttributeType, Descriptor, check, ffi, lib
from ..backend._library import c_type
from ..ops import DataType


@functools.cache
def _execute_pointers() -> Any:
    """hipdnnBackendExecutePointers_ext, retyped so that cffi takes addresses as plain integers."""
    signature = "int(*)(void*, void*, size_t, uintptr_t*, uintptr_t, uintptr_t)"
    return ffi.cast(c_type(signature), lib.hipdnnBackendExecutePointers_ext)


class Launcher:
    """The part of a `Plan` that knows no tensors. It takes a pointer for each of `_uids`."""

    def __init__(self, handle: Handle, descriptor: Descriptor) -> None:
        self._handle, self._descriptor = handle, descriptor
        self._device = handle.device
        self._execute, self._pointer = _execute_pointers(), descriptor.pointer
        self._uids = descriptor.get(Attribute.EXECUTION_PLAN_TENSOR_UIDS_EXT, AttributeType.INT64)
        self._workspace_size = self._get(Attribute.EXECUTION_PLAN_WORKSPACE_SIZE)
        self._workspace = Layout(DataType.UINT8, (self._workspace_size,), (1,), self._device)

    def _get(self, attribute: int) -> int:
        return int(self._descriptor.get(attribute, AttributeType.INT64, count=1)[0])

    def _run(
        self,
        library: ArrayLibrary,
        pointers: Sequence[int],
        mixed: bool,
        workspace: int | None = None,
    ) -> None:
        """Runs in step with `library`'s own work. `mixed` says that some arrays are not its."""
        if workspace is None:
            _owner, workspace = (
                library.allocate(self._workspace) if self._workspace_size else (None, 0)
            )
        handle = self._handle
        if self._device == "cpu":
            self._launch(handle, pointers, workspace, 0, False)
        elif (stream := library.current_stream(self._device)) is None:
            self._launch(handle, pointers, workspace, handle.get_stream(), True)
        else:
            self._launch(handle, pointers, workspace, stream, mixed)

    def _launch(
        self, handle: Handle, pointers: Sequence[int], workspace: int, stream: int, wait: bool
    ) -> None:
        """`wait` is for memory that `stream` does not order: all work ends, before and after."""
        if wait:
            handle.synchronize()
        status = self._execute(
            handle.pointer, self._pointer, len(pointers), pointers, workspace, stream
        )
        if status:
            check(status)
        if wait:
            handle.synchronize()
