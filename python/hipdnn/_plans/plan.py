"""Plans: a graph that one engine has made ready to run."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .._arrays import Arguments, library_of
from .._arrays.device_array import DeviceBuffer
from .._arrays.libraries import DLPack, Torch
from .._runtime.handle import Handle
from ..backend import Attribute, AttributeType, Descriptor
from .bindings import Binding, Bindings, Results, bad_pack
from .launcher import Launcher
from .overrides import Shapes, overridden

_UNKNOWN_SIZE = 2**63 - 1


class FinalizedGraph(NamedTuple):
    """A graph as it was when it was lowered for a handle."""

    handle: Handle
    descriptor: Descriptor
    bindings: Bindings


class Plan:
    """A graph that is compiled for one device, from `Graph.build`. Threads may share it."""

    def __init__(self, graph: FinalizedGraph, descriptor: Descriptor) -> None:
        self._launcher, self._by_key = Launcher(graph.handle, descriptor), graph.bindings
        self._bindings = graph.bindings.in_order(self._launcher.uids)
        self._has_ragged = any(each.is_ragged for each in self._bindings)
        self._outputs = [each for each in self._bindings if each.is_output and each.is_given]
        self._places = {each.key: at for at, each in enumerate(self._outputs)}
        self._repeat: Callable[..., list[Any] | None] | None = None

    @functools.cached_property
    def engine(self) -> str:
        """The name of the engine that runs it, such as "CPU_ENGINE"."""
        return self._launcher.handle.engine_id_to_name(self.engine_id)

    @property
    def engine_id(self) -> int:
        attribute = Attribute.EXECUTION_PLAN_ENGINE_GLOBAL_INDEX_EXT
        return int(self.descriptor.get(attribute, AttributeType.INT64, count=1)[0])

    @property
    def device(self) -> str:
        return self._launcher.device

    @property
    def workspace_size(self) -> int:
        """The bytes of scratch memory that each run needs."""
        return self._launcher.workspace_size

    @property
    def descriptor(self) -> Descriptor:
        """The backend's execution plan."""
        return self._launcher.descriptor

    def __repr__(self) -> str:
        return f"<Plan of {self.engine} on {self.device}, {self.workspace_size} bytes of workspace>"

    def __call__(self, arrays: Mapping[Any, Any], workspace: Any = None) -> Mapping[Any, Any]:
        """Runs the graph and returns its outputs. Both mappings take tensors, uids or names.

        Outputs and a workspace that are not given are allocated, by the library of the graph's
        first array. A run-time scalar takes a number.

        An output may share no byte with another array, with two exceptions. A pointwise result may
        lie exactly on one of its inputs, and running statistics may be updated in place. Every node
        then reads the values from before the run.
        """
        if self._repeat and workspace is None and (outputs := self._repeat((), arrays)):
            return Results(self._by_key, self._places, outputs)
        given = self._by_key.match(arrays)
        arguments, sizes = self._bind(self._bindings, given, is_pack=False)
        pointers, libraries = arguments.pointers[:], arguments.libraries
        if not libraries:
            libraries.append(DLPack())
        missing = {}
        for index, binding in enumerate(self._bindings):
            if binding.is_output and binding.is_given and binding.key not in given:
                missing[binding.key], pointers[index] = libraries[0].allocate(
                    binding.layout, binding.fill
                )
                if sizes and binding.is_ragged:
                    sizes[index] = binding.layout.bytes_from_first()
        self._launcher.run(libraries, pointers, sizes, self._bind_workspace(workspace, arguments))
        given.update(zip(missing, libraries[0].finish([*missing.values()]), strict=True))
        outputs = [*map(given.get, self._places)]
        is_simple = workspace is None and not sizes and 0 < len(missing) == len(outputs)
        library = libraries[0]
        if is_simple and isinstance(library, Torch) and library.quick_views(arrays.values()):
            from .repeat import repeat_of  # It imports PyTorch.

            self._repeat = repeat_of(arrays, outputs, self._launcher, self._by_key, self._outputs)
        return Results(self._by_key, self._places, outputs)

    def execute(
        self,
        handle: Handle,
        variant_pack: Mapping[Any, Any],
        workspace: Any,
        shapes: tuple[Sequence[Any], Shapes, Shapes],
    ) -> None:
        """`Graph.execute` with this plan. `shapes` has the overrides' keys, dims and strides."""
        launcher, device = self._launcher, self.device
        if handle.device != device:
            raise bad_pack(f"the handle is on {handle.device}, but the plan is for {device}")
        bindings, overrides = self._bindings, []
        if any(map(len, shapes)):
            changed = overridden(self._by_key, *shapes)
            by_key = {binding.key: binding for binding in changed}
            bindings = [by_key.get(each.key, each) for each in bindings]
            overrides = [binding.tensor for binding in changed]
        arguments, sizes = self._bind(bindings, self._by_key.match(variant_pack), is_pack=True)
        pointers = arguments.pointers[:]
        temporary = workspace is None and launcher.workspace_size > 0
        if temporary:
            workspace = DeviceBuffer(launcher.workspace_size, device)
        address = self._bind_workspace(workspace, arguments) or 0
        wait = device != "cpu" and (
            temporary or any(each.current_stream(device) is None for each in arguments.libraries)
        )
        launcher.launch(handle, pointers, sizes, address, handle.get_stream(), wait, overrides)

    def prepare(
        self, arrays: Mapping[Any, Any], workspace: int, *, is_pack: bool = False
    ) -> Callable[[], None]:
        """A function that only queues a run on the handle's stream, for timing it.

        Every output must be given, and `workspace` is an address. `is_pack` takes `arrays` as
        `execute` takes its variant pack.
        """
        arguments, sizes = self._bind(self._bindings, self._by_key.match(arrays), is_pack)
        launch, handle = self._launcher.launch, self._launcher.handle
        stream = handle.get_stream()
        return lambda: launch(handle, arguments.pointers, sizes, workspace, stream, False)

    def _bind(
        self, bindings: Sequence[Binding], given: Mapping[Any, Any], is_pack: bool
    ) -> tuple[Arguments, list[int] | None]:
        """A pointer for each tensor, and the sizes of their buffers if any tensor is ragged.

        A variant pack must have every output, and may have addresses and `DeviceBuffer`s.
        """
        arguments = Arguments()
        pointers = arguments.pointers
        sizes = [_UNKNOWN_SIZE] * len(bindings) if self._has_ragged else None
        for index, binding in enumerate(bindings):
            value = given.get(binding.key)
            if binding.key not in given:
                if binding.is_given and (is_pack or not binding.is_output):
                    raise bad_pack(f"{binding.label} (uid {binding.tensor.uid}) is not given")
                pointers.append(0)
            elif is_pack and isinstance(value, int):
                if not 0 < value < 2**64:
                    raise bad_pack(f"{binding.label} has a null or invalid pointer, {value}")
                pointers.append(value)
            elif is_pack and isinstance(value, DeviceBuffer):
                offset, size = (0, 0) if binding.is_ragged else binding.layout.extent_bytes()
                self._check_memory(binding.label, value.device, value.size(), size)
                pointers.append(value.ptr() + offset)
                if sizes and binding.is_ragged:
                    sizes[index] = value.size()
            elif binding.tensor.is_runtime_parameter:
                arguments.add_scalar(value, binding.layout.data_type, binding.label)
            else:
                library = library_of(value, binding.label)
                view = arguments.add_array(library, value, binding.label)
                binding.check(library, view)
                if binding.is_written:
                    library.mark_written(value)
                if sizes and binding.is_ragged:
                    sizes[index] = view[0].bytes_from_first()
        return arguments, sizes

    def _bind_workspace(self, workspace: Any, arguments: Arguments) -> int | None:
        """The workspace's address, if it is given. An array is added to `arguments`."""
        if workspace is None:
            return None
        label, needed = "the workspace", self.workspace_size
        if isinstance(workspace, int | numbers.Integral):
            if not 0 <= int(workspace) < 2**64 or (needed and not workspace):
                raise bad_pack(f"{label} needs {needed} bytes, but its pointer is {workspace}")
            return int(workspace)
        if isinstance(workspace, DeviceBuffer):
            self._check_memory(label, workspace.device, workspace.size(), needed)
            return workspace.ptr()
        library = library_of(workspace, label)
        layout, pointer, _ = view = arguments.add_array(library, workspace, label)
        offset, size = layout.extent_bytes()
        self._check_memory(label, layout.device, size, needed)
        is_contiguous = (offset, size) == (0, math.prod(layout.dim) * layout.dtype.itemsize)
        if not is_contiguous or not library.is_writable(view):
            raise bad_pack(f"{label} must be contiguous and writable")
        return pointer

    def _check_memory(self, label: str, device: str, size: int, needed: int) -> None:
        if device != self.device:
            raise bad_pack(f"{label} is on device {device}, but the plan is for {self.device}")
        if size < needed:
            raise bad_pack(f"{label} needs {needed} bytes, but has {size}")
