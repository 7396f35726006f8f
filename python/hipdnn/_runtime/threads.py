"""The number of threads that CPU plans use."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from ..backend import check, ffi, lib

chosen = 0  # What `set_num_threads` last set. It is cheap enough for the key of a plan cache.


def get_num_threads() -> int:
    """The number of threads that a CPU plan gets if it is built now."""
    count = ffi.new("int64_t*")
    check(lib.hipdnnGetNumThreads_ext(count))
    return int(count[0])


def set_num_threads(count: int) -> None:
    """Sets the threads of the one-call functions, and of CPU plans that are built from now on.

    0 restores the default: HIPDNN_NUM_THREADS, else OMP_NUM_THREADS, else the number of CPUs that
    the affinity mask and the cgroup's quota allow.
    """
    global chosen
    check(lib.hipdnnSetNumThreads_ext(count))
    chosen = count


def share_openmp_threads(library: str | None) -> None:
    """Runs CPU plans on the OpenMP threads of a library, or with None on our own."""
    check(lib.hipdnnShareOpenMPThreads_ext(os.fsencode(library) if library else ffi.NULL))


@contextlib.contextmanager
def local_threads(count: int) -> Iterator[None]:
    """Gives the plans that this thread builds meanwhile `count` threads, unless that is 0.

    `set_num_threads` and HIPDNN_NUM_THREADS still cap it.
    """
    check(lib.hipdnnSetLocalNumThreads_ext(count))
    try:
        yield
    finally:
        check(lib.hipdnnSetLocalNumThreads_ext(0))
