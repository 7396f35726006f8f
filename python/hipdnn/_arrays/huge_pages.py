"""Asks Linux to back a large result with huge pages, as NumPy does and PyTorch does not.

Fresh memory takes a fault for each page, which can cost more than computing what goes there.
"""

from __future__ import annotations

import ctypes
import mmap
from typing import Any

LEAST_HUGE_BYTES = 4 << 20  # Less may not hold one whole page of 2 MiB.

_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int


def with_huge_pages(tensor: Any) -> Any:
    """For a new CPU tensor of PyTorch's. The system may ignore the advice."""
    if (size := tensor.nbytes) >= LEAST_HUGE_BYTES:
        skipped = -tensor.data_ptr() % mmap.PAGESIZE
        pages = (size - skipped) // mmap.PAGESIZE
        _madvise(tensor.data_ptr() + skipped, pages * mmap.PAGESIZE, mmap.MADV_HUGEPAGE)
    return tensor
