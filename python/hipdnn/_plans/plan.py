"""Plans: a graph that one engine has made ready to run."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .._arrays import ArrayLibrary, library_of
from .._arrays.device_array import DeviceBuffer
from .._arrays.libraries import DLPack
from .._runtime.handle import Handle
from ..backend import Attribute, Descriptor, check, lib
from .bindings import Binding, Bindings, Results, bad_pack, check_no_aliasing
from .launcher import Launcher
from .overrides import variant_pack


class FinalizedGraph(NamedTuple):
    """A graph as it was when it was lowered for a handle."""

    handle: Handle
    descriptor: Descriptor
    bindings: Bindings


class Plan(Launcher):
    """A graph that is compiled for one device, from `Graph.build`. Threads may share it."""

    def __init__(self, graph: FinalizedGraph, descriptor: Descriptor) -> None:
        super().__init__(graph.handle, descriptor)
        self._graph = graph
        self._bindings = [graph.bindings[uid] for uid in self._uids]

    @functools.cached_property
    def engine(self) -> str:
        """The name of the engine that runs it, such as "CPU_ENGINE"."""
        return self._handle.engine_id_to_name(self.engine_id)

    @property
    def engine_id(self) -> int:
        return self._get(Attribute.EXECUTION_PLAN_ENGINE_GLOBAL_INDEX_EXT)

    @property
    def device(self) -> str:
        return self._device

    @property
    def workspace_size(self) -> int:
        """The bytes of scratch memory that each run needs."""
        return self._workspace_size

    @property
    def descriptor(self) -> Descriptor:
        """The backend's execution plan."""
        return self._descriptor

    def __repr__(self) -> str:
        return f"<Plan of {self.engine} on {self.device}, {self.workspace_size} bytes of workspace>"

    def __call__(self, arrays: Mapping[Any, Any], workspace: Any = None) -> Mapping[Any, Any]:
        """Runs the graph and returns its outputs. Both mappings take tensors, uids or names.

        Outputs and a workspace that are not given are allocated, by the library of the graph's
        first array. A run-time scalar takes a number.
        """
        given = self._graph.bindings.match(arrays)
        pointers, owners, libraries = self._bind(given, raw_pointers=False)
        library = libraries[0] if libraries else DLPack()
        missing = {}
        for index, binding in enumerate(self._bindings):
            if binding.is_given and binding.key not in given:
                fill = 0 if binding.is_partly_written else None
                missing[binding.key], pointers[index] = library.allocate(binding.layout, fill)
        address = self._bind_workspace(workspace, owners, libraries)
        self._run(library, pointers, any(each is not library for each in libraries), address)
        given.update((tensor, library.finish(array)) for tensor, array in missing.items())
        outputs = [each.key for each in self._bindings if each.is_output and each.is_given]
        return Results(self._graph.bindings, {tensor: given[tensor] for tensor in outputs})

    def _execute_pack(
        self,
        handle: Handle,
        pack: Mapping[Any, Any],
        workspace: Any,
        overrides: Sequence[Binding] = (),
    ) -> None:
        """`Graph.execute`: on the handle's stream, with every tensor given."""
        if handle.device != self._device:
            raise bad_pack(f"the handle is on {handle.device}, but the plan is for {self._device}")
        given = self._graph.bindings.match(pack)
        changed = {binding.key: binding for binding in overrides}
        bindings = [changed.get(each.key, each) for each in self._bindings] if changed else None
        pointers, owners, libraries = self._bind(given, raw_pointers=True, bindings=bindings)
        temporary = workspace is None and self._workspace_size > 0
        if temporary:
            workspace = DeviceBuffer(self._workspace_size, self._device)
        address = self._bind_workspace(workspace, owners, libraries) or 0
        wait = self._device != "cpu" and (
            temporary or any(each.current_stream(self._device) is None for each in libraries)
        )
        if not overrides:
            self._launch(handle, pointers, address, handle.get_stream(), wait)
            return
        descriptor = variant_pack(self._bindings, pointers, address, overrides)
        if wait:
            handle.synchronize()
        check(lib.hipdnnBackendExecute(handle.pointer, self._pointer, descriptor.pointer))
        if wait:
            handle.synchronize()

    def _prepared(self, arrays: Mapping[Any, Any], workspace: int) -> Callable[[], None]:
        """A call that only queues a run on the handle's stream. Every output must be given."""
        pointers, owners, _ = self._bind(self._graph.bindings.match(arrays), raw_pointers=False)
        handle = self._handle
        stream = handle.get_stream()

        def run(_kept: object = owners) -> None:
            self._launch(handle, pointers, workspace, stream, False)

        return run

    def _bind(
        self,
        given: Mapping[Any, Any],
        raw_pointers: bool,
        bindings: Sequence[Binding] | None = None,
    ) -> tuple[list[int], list[object], list[ArrayLibrary]]:
        """The pointer of each tensor, what keeps them valid, and the library of each array."""
        pointers, owners, libraries = [], [], []
        for binding in bindings or self._bindings:
            value, pointer = given.get(binding.key), 0
            if binding.key not in given:
                if binding.is_given and (raw_pointers or not binding.is_output):
                    raise bad_pack(f"{binding.label} (uid {binding.tensor.uid}) is not given")
            elif raw_pointers and isinstance(value, int | DeviceBuffer):
                pointer = self._address(value, binding)
            elif binding.tensor.is_runtime_parameter:
                _, pointer, owner = binding.view_scalar(value)
                owners.append(owner)
            else:
                libraries.append(library_of(value, binding.label))
                _, pointer, owner = binding.view_array(libraries[-1], value)
                owners.append(owner)
            pointers.append(pointer)
        check_no_aliasing(self._bindings, pointers)
        return pointers, owners, libraries

    def _address(self, memory: int | DeviceBuffer, binding: Binding) -> int:
        if isinstance(memory, DeviceBuffer):
            ragged = binding.tensor.ragged_offset is not None
            offset, size = (0, 0) if ragged else binding.layout.extent_bytes()
            self._check_memory(binding.label, memory.device, memory.size(), size)
            return memory.ptr() + offset
        if not 0 < memory < 2**64:
            raise bad_pack(f"{binding.label} has a null or invalid pointer, {memory}")
        return memory

    def _bind_workspace(
        self, workspace: Any, owners: list[object], libraries: list[ArrayLibrary]
    ) -> int | None:
        label, needed = "the workspace", self._workspace_size
        if workspace is None:
            return None
        if isinstance(workspace, numbers.Integral):
            if not 0 <= int(workspace) < 2**64 or (needed and not workspace):
                raise bad_pack(f"{label} needs {needed} bytes, but its pointer is {workspace}")
            return int(workspace)
        if isinstance(workspace, DeviceBuffer):
            self._check_memory(label, workspace.device, workspace.size(), needed)
            return workspace.ptr()
        library = library_of(workspace, label)
        layout, pointer, owner = view = library.view(workspace, label)
        offset, size = layout.extent_bytes()
        self._check_memory(label, layout.device, size, needed)
        if (offset, size) != layout.dense(layout.dim).extent_bytes() or not library.is_writable(
            view
        ):
            raise bad_pack(f"{label} must be contiguous and writable")
        owners.append(owner)
        libraries.append(library)
        return pointer

    def _check_memory(self, label: str, device: str, size: int, needed: int) -> None:
        if device != self._device:
            raise bad_pack(f"{label} is on device {device}, but the plan is for {self._device}")
        if size < needed:
            raise bad_pack(f"{label} needs {needed} bytes, but has {size}")
