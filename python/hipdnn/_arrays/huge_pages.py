"""Asks Linux to back a large result with huge pages, as NumPy does and PyTorch does not.

Fresh memory takes a fault for each page, which can cost more than computing what goes there.
"""

from __future__ import annotations

import ctypes
import mmap
from typing import Any

from ..backend._library import c_type, ffi

LEAST_HUGE_BYTES = 4 << 20  # Less may not hold one whole page of 2 MiB.

# Through cffi, as the launch that follows is: from a cold cache, ctypes' own code costs 15 us more.
_madvise = ffi.cast(
    c_type("int(*)(uintptr_t, size_t, int)"),
    ctypes.cast(ctypes.CDLL(None).madvise, ctypes.c_void_p).value,
)


def with_huge_pages(tensor: Any) -> Any:
    """For a new CPU tensor of PyTorch's. The system may ignore the advice."""
    if (size := tensor.nbytes) >= LEAST_HUGE_BYTES:
        address = tensor.data_ptr()
        skipped = -address % mmap.PAGESIZE
        pages = (size - skipped) // mmap.PAGESIZE
        _madvise(address + skipped, pages * mmap.PAGESIZE, mmap.MADV_HUGEPAGE)
    return tensor
