"""Tensors laid out in memory whose every other element is NaN."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

TYPES = {
    "DOUBLE": np.float64,
    "FLOAT": np.float32,
    "HALF": np.float16,
    "BFLOAT16": ml_dtypes.bfloat16,
    "FP8_E4M3": ml_dtypes.float8_e4m3fn,
    "FP8_E5M2": ml_dtypes.float8_e5m2,
    "FP8_E4M3_FNUZ": ml_dtypes.float8_e4m3fnuz,
    "FP8_E5M2_FNUZ": ml_dtypes.float8_e5m2fnuz,
    "FP8_E8M0": ml_dtypes.float8_e8m0fnu,
    "FP6_E2M3": ml_dtypes.float6_e2m3fn,
    "FP6_E3M2": ml_dtypes.float6_e3m2fn,
    "FP4_E2M1": ml_dtypes.float4_e2m1fn,
    "INT4": ml_dtypes.int4,
    "INT8": np.int8,
    "INT32": np.int32,
    "INT64": np.int64,
    "UINT8": np.uint8,
    "BOOLEAN": np.bool_,
}
TYPE_NAMES = {np.dtype(dtype): name for name, dtype in TYPES.items()}

# NumPy gives each element of these a byte. An engine finds them packed, from the lowest bit up.
NARROW_BITS = {"FP6_E2M3": 6, "FP6_E3M2": 6, "FP4_E2M1": 4, "INT4": 4}

GUARD_BYTES = 256


class BriefRepr:
    """Shows only the fields that differ from their defaults."""

    def __repr__(self):
        default = vars(type(self)())
        changed = (f"{name}={x!r}" for name, x in vars(self).items() if x != default[name])
        return f"{type(self).__name__}({', '.join(changed)})"


@dataclass
class Buffer:
    """What an engine is given."""

    dims: tuple
    strides: tuple
    memory: np.ndarray  # guard bands included
    start: int  # where the tensor's pointer points
    output: bool
    ragged_offsets: str | None = None  # the role of the buffer that holds them
    pitch: int = 0  # if not 0, the rows of `memory` lie this many bytes apart on the device

    @property
    def width(self):
        """The bits of an element on the device."""
        return NARROW_BITS.get(TYPE_NAMES[self.memory.dtype], 8 * self.memory.itemsize)

    def pack(self, memory):
        """The bytes that the device holds for `memory`, in a row for each piece."""
        rows = np.atleast_2d(memory).view(np.uint8)
        if self.width >= 8:
            return rows
        each = np.unpackbits(rows.reshape(-1, 1), axis=1, count=self.width, bitorder="little")
        return np.packbits(each.reshape(1, -1), axis=1, bitorder="little")

    def unpack(self, rows):
        if self.width < 8:
            each = np.unpackbits(rows, count=self.memory.size * self.width, bitorder="little")
            rows = np.packbits(each.reshape(-1, self.width), axis=1, bitorder="little")
        return rows.view(self.memory.dtype).reshape(self.memory.shape)


def offsets_of(dims, strides):
    axes = np.indices(dims, dtype=np.int64, sparse=True)
    return sum(axis * stride for axis, stride in zip(axes, strides, strict=True))


def extent_of(dims, strides):
    return 1 + sum((size - 1) * abs(stride) for size, stride in zip(dims, strides, strict=True))


def poison(count, dtype, output):
    """NaN, or a wild number. An output's NaN differs from an input's where the type has two."""
    dtype = np.dtype(dtype)
    if TYPE_NAMES[dtype] in NARROW_BITS:
        return np.full(count, 0b0111, np.uint8).view(dtype)
    if dtype.kind in "iub":
        return np.full(count, True if dtype.kind == "b" else np.iinfo(dtype).max, dtype)
    if output and dtype.itemsize > 1:
        return np.full(count * dtype.itemsize, 0xFF, np.uint8).view(dtype)
    return np.full(count, np.nan, dtype)


def bits(array):
    return array.view(f"u{array.itemsize}")


class Stored:
    """A buffer, and the place in it of each element of the dense tensor."""

    def __init__(self, dtype, dims, strides, index, live, *, shift, output, extent=None):
        guard = GUARD_BYTES // np.dtype(dtype).itemsize
        extent = extent_of(dims, strides) if extent is None else extent
        self.memory = poison(guard + shift + extent + guard, dtype, output)
        behind = extent_of(dims, [min(stride, 0) for stride in strides]) - 1
        start = guard + shift + behind
        self.buffer = Buffer(tuple(dims), tuple(strides), self.memory, start, output)
        self.body = slice(guard + shift, guard + shift + extent)
        # The elements that an engine may read or must write. The others point at a guard band.
        self.live = np.broadcast_to(live, index.shape)
        self.index = np.where(live, index + start, 0)

    def write(self, values):
        self.memory[self.index[self.live]] = values[self.live]

    def read(self, memory=None):
        return (self.memory if memory is None else memory.ravel())[self.index]

    def stray_writes(self, memory):
        """The offsets from the pointer at which `memory` changed though it should not have."""
        changed = bits(memory.ravel()) != bits(self.memory)
        if self.buffer.output:
            changed[self.index[self.live]] = False
        return np.flatnonzero(changed) - self.buffer.start

    def check_no_stray_writes(self, name, memory):
        stray = self.stray_writes(memory)
        assert not stray.size, (
            f"{name}: {stray.size} elements that are not the engine's to write changed, "
            f"at offsets {stray[0]} to {stray[-1]}"
        )


def spread(shape, dtype, strides, live, output, axis, stride):
    """With a huge stride on `axis`, the outermost. The host holds only the pieces in use."""
    strides = list(strides)
    margins = 2 * GUARD_BYTES // np.dtype(dtype).itemsize
    strides[axis] += margins
    index = offsets_of(shape, strides)
    extent = shape[axis] * strides[axis] - margins
    strides[axis] = stride
    stored = Stored(dtype, shape, strides, index, live, shift=0, output=output, extent=extent)
    stored.buffer.memory = stored.memory.reshape(shape[axis], -1)
    stored.buffer.pitch = stride * stored.memory.itemsize
    return stored
