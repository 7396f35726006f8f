"""Reads and writes DLPack capsules, both the legacy and the versioned kind."""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from .._errors import InvalidGraphError, UnsupportedGraphError
from ..ops.dtypes import FROM_DLPACK, TO_DLPACK
from ..ops.shapes import packed_strides
from .layout import Layout, View, check_aligned, unknown_type


class _Tensor(ctypes.Structure):
    """DLTensor, with which a legacy DLManagedTensor begins."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    """DLManagedTensorVersioned."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_READ_ONLY, _IS_COPIED = 1, 2
_DEVICE_TYPES = {"cpu": 1, "cuda": 2, "hip": 10}
# Pinned host memory (3 and 11) is the CPU's, and managed memory (13) is the GPU's.
_DEVICE_NAMES = {1: "cpu", 2: "cuda:{}", 3: "cpu", 10: "hip:{}", 11: "cpu", 13: "cuda:{}"}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _open(capsule: object) -> tuple[_Tensor, int]:
    """The tensor in a capsule, and its flags."""
    if _capsule_name(capsule) == b"dltensor":
        return _Tensor.from_address(_capsule_pointer(capsule, b"dltensor")), 0
    managed = _Versioned.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))
    if managed.major != 1:
        raise UnsupportedGraphError(f"DLPack {managed.major}.{managed.minor} is newer than 1.x")
    return managed.tensor, managed.flags


def read(array: Any, label: str) -> View:
    """Borrows a producer's memory. The capsule is never consumed: dropping it ends the loan."""
    try:
        capsule = array.__dlpack__(max_version=(1, 1), copy=False)
    except TypeError:  # A producer from before DLPack 1.0.
        capsule = array.__dlpack__()
    tensor, _ = _open(capsule)
    if tensor.device_type not in _DEVICE_NAMES:
        raise UnsupportedGraphError(
            f"{label} is on DLPack device type {tensor.device_type}, not on a CPU, CUDA or ROCm"
        )
    data_type = FROM_DLPACK.get((tensor.code, tensor.bits))
    if data_type is None or tensor.lanes != 1:
        raise unknown_type(label, f"(code {tensor.code}, {tensor.lanes} x {tensor.bits} bits)")
    dim = tuple(tensor.shape[: tensor.ndim])
    stride = tuple(tensor.strides[: tensor.ndim] if tensor.strides else packed_strides(dim))
    device = _DEVICE_NAMES[tensor.device_type].format(tensor.device_id)
    layout = Layout(data_type, dim, stride, device)
    pointer = (tensor.data or 0) + tensor.byte_offset
    if not pointer and 0 not in dim:
        raise InvalidGraphError(f"{label} has elements but no memory")
    check_aligned(layout, pointer, label)
    return layout, pointer, capsule


def is_read_only(capsule: object) -> bool:
    """Whether writing is forbidden, or would not reach the producer's array."""
    return bool(_open(capsule)[1] & (_READ_ONLY | _IS_COPIED))


def device_of(device: str) -> tuple[int, int]:
    """DLPack's type and id for a device."""
    kind, _, index = device.partition(":")
    return _DEVICE_TYPES[kind], int(index or 0)


def write(view: View, max_version: tuple[int, int] | None) -> Any:
    """A capsule that keeps the view's owner alive until its consumer is done.

    A deleter written in Python would crash if the consumer called it during shutdown. So NumPy
    makes the capsule, from an array of integers over memory that it never reads, and we then
    correct the type and the device.
    """
    layout, pointer, owner = view
    interface = {
        "version": 3,
        "data": (pointer, False),
        "typestr": f"=u{layout.dtype.itemsize}",
        "shape": layout.dim,
        "strides": layout.stride_bytes,
    }
    stand_in = np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))
    capsule = stand_in.__dlpack__(max_version=max_version)
    tensor, _ = _open(capsule)
    tensor.code, tensor.bits = TO_DLPACK[layout.data_type]
    tensor.device_type, tensor.device_id = device_of(layout.device)
    return capsule
