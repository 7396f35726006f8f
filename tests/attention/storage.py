"""Tensors laid out in memory whose every other element is NaN.

However a tensor is stored (strided, packed, ragged or paged), `index` says where each element of
its dense [B, H, S, D] form lives.
"""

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
    "INT32": np.int32,
    "INT64": np.int64,
    "UINT8": np.uint8,
    "BOOLEAN": np.bool_,
}
TYPE_NAMES = {np.dtype(dtype): name for name, dtype in TYPES.items()}

GUARD_BYTES = 256


class BriefRepr:
    """Shows only the fields that differ from their defaults."""

    def __repr__(self):
        default = vars(type(self)())
        changed = (f"{name}={x!r}" for name, x in vars(self).items() if x != default[name])
        return f"{type(self).__name__}({', '.join(changed)})"


@dataclass(frozen=True, repr=False)
class Layout(BriefRepr):
    order: str = "bhsd"  # the axes, from outermost to innermost
    gap: int = 0  # unused elements after each run of the innermost axis
    step: int = 1  # the innermost stride
    shift: int = 0  # elements by which the pointer is off a 256-byte boundary
    shared: str = ""  # axes of an input that have stride 0
    backwards: str = ""  # axes of an input that have a negative stride
    unit_stride: int | None = None  # the stride of every axis of size 1

    def strides(self, dims):
        """For dims of rank 1 to 4, aligned to the right."""
        sizes = dict(zip("dshb", reversed(dims), strict=False))
        strides, stride, gap = {}, self.step, self.gap
        for axis in reversed(self.order):
            if axis in self.shared:
                strides[axis] = 0
            elif axis in sizes:
                strides[axis] = -stride if axis in self.backwards else stride
                stride, gap = stride * sizes[axis] + gap, 0
        if self.unit_stride is not None:
            strides.update({axis: self.unit_stride for axis in sizes if sizes[axis] == 1})
        return tuple(strides[axis] for axis in reversed(sizes))


BHSD, BSHD = Layout(), Layout("bshd")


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


def offsets_of(dims, strides):
    axes = np.indices(dims, dtype=np.int64, sparse=True)
    return sum(axis * stride for axis, stride in zip(axes, strides, strict=True))


def extent_of(dims, strides):
    return 1 + sum((size - 1) * abs(stride) for size, stride in zip(dims, strides, strict=True))


def poison(count, dtype, output):
    """NaN, or a wild integer. An output's NaN differs from an input's where the type has two."""
    dtype = np.dtype(dtype)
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


def strided(shape, dtype, layout=BHSD, live=True, output=False):
    strides = layout.strides(shape)
    index = offsets_of(shape, strides)
    return Stored(dtype, shape, strides, index, live, shift=layout.shift, output=output)


def spread(shape, dtype, layout, live, output, stride):
    """With a huge stride on the outermost axis. The host holds only the pieces in use."""
    axis = "bhsd".index(layout.order[0])
    strides = list(layout.strides(shape))
    margins = 2 * GUARD_BYTES // np.dtype(dtype).itemsize
    strides[axis] += margins
    index = offsets_of(shape, strides)
    extent = shape[axis] * strides[axis] - margins
    strides[axis] = stride
    stored = Stored(dtype, shape, strides, index, live, shift=0, output=output, extent=extent)
    stored.buffer.memory = stored.memory.reshape(shape[axis], -1)
    stored.buffer.pitch = stride * stored.memory.itemsize
    return stored


def packed(shape, dtype, layout, live, output, starts, tokens):
    """Batch entries end to end, declared as [1, H, tokens, D]."""
    dims = (1, shape[1], tokens, shape[3])
    strides = layout.strides(dims)
    index = offsets_of(shape, (0, *strides[1:])) + starts[:-1].reshape(-1, 1, 1, 1) * strides[2]
    return Stored(dtype, dims, strides, index, live, shift=layout.shift, output=output)


def ragged(shape, dtype, layout, live, output, starts):
    """Batch entries end to end in the order BSHD, and the element offset of each."""
    strides = Layout("bshd", layout.gap, layout.step).strides(shape)
    offsets = starts * strides[2]
    index = offsets_of(shape, (0, *strides[1:])) + offsets[:-1].reshape(-1, 1, 1, 1)
    extent = max(int(offsets[-1]), 1)
    stored = Stored(
        dtype, shape, strides, index, live, shift=layout.shift, output=output, extent=extent
    )
    return stored, offsets


def paged(shape, dtype, layout, live, table, pages, page_size):
    """A pool [pages, H, page_size, D]. Page ids are clamped to it."""
    dims = (pages, shape[1], page_size, shape[3])
    strides = layout.strides(dims)
    j = np.arange(shape[2])
    page = np.clip(table, 0, pages - 1).astype(np.int64)[:, j // page_size]
    rows = page * strides[0] + j % page_size * strides[2]
    index = offsets_of(shape, (0, strides[1], 0, strides[3])) + rows[:, None, :, None]
    return Stored(dtype, dims, strides, index, live, shift=layout.shift, output=False)
