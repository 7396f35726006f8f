"""The ways to store a [B, H, S, D] tensor: strided, packed, ragged or paged."""

from dataclasses import dataclass

import numpy as np
from buffers import BriefRepr, Stored, offsets_of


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


def strided(shape, dtype, layout=BHSD, live=True, output=False):
    strides = layout.strides(shape)
    index = offsets_of(shape, strides)
    return Stored(dtype, shape, strides, index, live, shift=layout.shift, output=output)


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
