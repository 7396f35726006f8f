"""How to read and allocate the arrays of each library."""

from __future__ import annotations

import abc
import functools
import importlib
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .._errors import InvalidGraphError, UnsupportedGraphError
from ..ops.dtypes import TO_NUMPY
from . import dlpack
from .device_array import DeviceArray
from .layout import Layout, View, check_aligned, host_array, strided_layout, unknown_type

Allocator = Callable[[], tuple[Any, int]]


class ArrayLibrary(abc.ABC):
    # The path of a shared library whose OpenMP threads spin between this library's operations. They
    # would keep the cores from our threads, so CPU plans run on them.
    openmp: bytes | None = None

    @abc.abstractmethod
    def view(self, array: Any, label: str) -> View:
        """An array that is about to be computed on. `label` names it in errors."""

    def resolve(self, array: Any) -> Any:
        """An input itself, or a copy if its memory does not hold its values."""
        return array

    def quick_views(self, arrays: Iterable[Any]) -> tuple[list[Any], list[int]] | None:
        """Each array's `Layout` fields and address, if there is a quicker way than `view`.

        A library that has one needs no owners for its pointers.
        """
        return None

    @abc.abstractmethod
    def allocate(self, layout: Layout, fill: float | None = None) -> tuple[Any, int]:
        """New memory for a result, and the address of its first element."""

    def allocator(self, layout: Layout, fill: float | None) -> Allocator:
        """`allocate`, for arguments that will come again and again."""
        return functools.partial(self.allocate, layout, fill)

    def finish(self, allocated: list[Any]) -> list[Any]:
        """The library's own arrays for those that `allocate` made, once they are computed."""
        return allocated

    def layout(self, array: Any, label: str) -> Layout:
        return self.view(array, label)[0]

    def is_writable(self, view: View) -> bool:
        return True

    def mark_written(self, array: Any) -> None:  # noqa: B027
        """Tells the library that an array of the caller's is being overwritten."""

    def current_stream(self, device: str) -> int | None:
        """The stream that orders the library's work and memory on a GPU, if we can tell."""
        return None


class NumPy(ArrayLibrary):
    def view(self, array: Any, label: str) -> View:
        if type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray):
            raise TypeError(f"{label} is a masked array, whose mask would be lost")
        layout, pointer = strided_layout(array, "cpu", label), array.ctypes.data
        check_aligned(layout, pointer, label)
        return layout, pointer, array

    def allocate(self, layout: Layout, fill: float | None = None) -> tuple[Any, int]:
        array = host_array(layout, fill)
        return array, array.ctypes.data

    def is_writable(self, view: View) -> bool:
        return bool(view[2].flags.writeable)


class Torch(ArrayLibrary):
    """Every lookup here is in a dictionary: this is the path whose host time matters most."""

    def __init__(self) -> None:
        from . import torch_private as private  # It imports PyTorch.

        self._torch = torch = sys.modules["torch"]
        self._dtypes = {
            data_type: getattr(torch, dtype.name)
            for data_type, dtype in TO_NUMPY.items()
            if hasattr(torch, dtype.name)
        }
        self._data_types = {dtype: data_type for data_type, dtype in self._dtypes.items()}
        self.openmp = private.OPENMP_LIBRARY
        self._is_grad_enabled = torch.is_grad_enabled
        self._device_names: dict[Any, str] = {}
        self._indices: dict[str, int | None] = {}
        self._current_index, self._raw_stream = private.current_device, private.raw_stream
        self._empty_on_cpu = private.empty_strided_cpu
        self._cpu_allocator = private.cpu_allocator
        self._empty_on_gpu = private.empty_strided_gpu

    def _name_device(self, device: Any, label: str) -> str:
        if device.type == "cpu":
            name = "cpu"
        elif device.type == "cuda":  # ROCm builds use this name too.
            name = f"{'hip' if self._torch.version.hip else 'cuda'}:{device.index}"
        else:
            raise UnsupportedGraphError(f"{label} is on {device}, not on a CPU, CUDA or ROCm")
        self._indices[name] = device.index if name != "cpu" else None
        self._device_names[device] = name
        return name

    def view(self, array: Any, label: str) -> View:
        if array.requires_grad and self._is_grad_enabled():
            raise InvalidGraphError(
                f"{label} requires grad, but autograd does not record this call. Pass it detached "
                "or use torch.no_grad(); to train, use hipdnn.torch"
            )
        if array.is_neg():
            raise InvalidGraphError(f"{label} is negated lazily: pass its resolve_neg()")
        data_type = self._data_types.get(array.dtype)
        if data_type is None:
            raise unknown_type(label, array.dtype)
        device = self._device_names.get(array.device) or self._name_device(array.device, label)
        if array.is_nested or array.layout is not self._torch.strided:
            raise InvalidGraphError(f"{label} is not a dense tensor, but sparse or nested")
        try:
            return Layout(data_type, array.shape, array.stride(), device), array.data_ptr(), array
        except RuntimeError as error:  # It is only being traced.
            raise InvalidGraphError(f"{label} is not a dense tensor in memory: {error}") from None

    def resolve(self, array: Any) -> Any:
        return array.resolve_neg()

    def quick_views(self, arrays: Iterable[Any]) -> tuple[list[Any], list[int]] | None:
        """None for whatever `view` would refuse, and for a device that it has not yet named."""
        types, devices, recording = self._data_types, self._device_names, self._is_grad_enabled()
        layouts, pointers = [], []
        try:
            for x in arrays:
                if x.is_neg() or (recording and x.requires_grad):
                    return None
                layouts.append((types[x.dtype], x.shape, x.stride(), devices[x.device]))
                pointers.append(x.data_ptr())
        except (AttributeError, KeyError, RuntimeError):
            return None
        return (layouts, pointers) if all(pointers) else None  # A jagged tensor has none.

    def layout(self, array: Any, label: str) -> Layout:
        return super().layout(array.detach(), label)

    def mark_written(self, array: Any) -> None:
        self._torch.autograd.graph.increment_version(array)

    def allocate(self, layout: Layout, fill: float | None = None) -> tuple[Any, int]:
        data_type, dim, stride, device = layout
        dtype, index = self._dtypes[data_type], self._indices[device]
        if index is None:
            array = self._empty_on_cpu(dim, stride, dtype)
        elif index == self._current_index():
            array = self._empty_on_gpu(dim, stride, dtype)
        else:
            array = self._torch.empty_strided(dim, stride, dtype=dtype, device=index)
        if fill is not None:
            array.fill_(fill)
        return array, array.data_ptr()

    def allocator(self, layout: Layout, fill: float | None) -> Allocator:
        data_type, dim, stride, device = layout
        if device != "cpu" or fill is not None:
            return super().allocator(layout, fill)
        empty, dtype = self._cpu_allocator(layout.extent_bytes()[1]), self._dtypes[data_type]
        return lambda: (array := empty(dim, stride, dtype), array.data_ptr())

    def current_stream(self, device: str) -> int:
        stream: int = self._raw_stream(self._indices[device])
        return stream


class CuPy(ArrayLibrary):
    def __init__(self) -> None:
        self._cupy = sys.modules["cupy"]
        self._platform = "hip" if self._cupy.cuda.runtime.is_hip else "cuda"

    def view(self, array: Any, label: str) -> View:
        layout = strided_layout(array, f"{self._platform}:{array.device.id}", label)
        check_aligned(layout, array.data.ptr, label)
        return layout, array.data.ptr, array

    def allocate(self, layout: Layout, fill: float | None = None) -> tuple[Any, int]:
        offset, size = layout.extent_bytes()
        with self._cupy.cuda.Device(dlpack.device_of(layout.device)[1]):
            first = self._cupy.cuda.alloc(size) + offset
            array = self._cupy.ndarray(layout.dim, layout.dtype, first, layout.stride_bytes)
            if fill is not None:  # By its bits, since CuPy cannot compute in every type.
                bits = f"u{layout.dtype.itemsize}"
                array.view(bits).fill(np.array(fill, layout.dtype).view(bits).item())
        return array, first.ptr

    def current_stream(self, device: str) -> int:
        return int(self._cupy.cuda.get_current_stream(dlpack.device_of(device)[1]).ptr)


class DLPack(ArrayLibrary):
    """Any other producer. Its results are `DeviceArray`s."""

    def view(self, array: Any, label: str) -> View:
        return dlpack.read(array, label)

    def allocate(self, layout: Layout, fill: float | None = None) -> tuple[Any, int]:
        array = DeviceArray(layout, None if fill is None else host_array(layout, fill))
        return array, array.data_ptr()

    def is_writable(self, view: View) -> bool:
        return not dlpack.is_read_only(view[2])


class Jax(DLPack):
    def __init__(self) -> None:
        self._jax = importlib.import_module("jax")

    def view(self, array: Any, label: str) -> View:
        if isinstance(array, self._jax.core.Tracer):
            raise TypeError(
                f"{label} is traced and has no memory: call hipdnn outside jit and grad"
            )
        return super().view(array, label)

    def finish(self, allocated: list[Any]) -> list[Any]:
        return [self._jax.numpy.from_dlpack(each) for each in allocated]

    def is_writable(self, view: View) -> bool:
        return False


def library_of(array: Any, label: str) -> ArrayLibrary:
    """The library that an array belongs to. `label` names the array if it is none."""
    library = _library_of_type(array.__class__)
    if library is None:
        raise TypeError(
            f"{label} must be a NumPy, PyTorch, CuPy, JAX or DLPack array, "
            f"not {type(array).__name__}"
        )
    return library


@functools.lru_cache(maxsize=64)
def _library_of_type(array_type: type) -> ArrayLibrary | None:
    if issubclass(array_type, np.ndarray):
        return _instance(NumPy)
    # A framework that nobody has imported cannot have made the array.
    for module, base, library in (("torch", "Tensor", Torch), ("cupy", "ndarray", CuPy)):
        if issubclass(array_type, getattr(sys.modules.get(module), base, ())):
            return _instance(library)
    if array_type.__module__.partition(".")[0] in ("jax", "jaxlib"):
        return _instance(Jax)
    return _instance(DLPack) if hasattr(array_type, "__dlpack__") else None


_INSTANCES: dict[Callable[[], ArrayLibrary], ArrayLibrary] = {}


def _instance(library: Callable[[], ArrayLibrary]) -> ArrayLibrary:
    """The one object of its class, even when threads race to make it."""
    return _INSTANCES.get(library) or _INSTANCES.setdefault(library, library())
