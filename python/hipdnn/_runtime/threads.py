"""The number of threads that CPU plans use."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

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


def on_openmp_threads(library: bytes, launch: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `launch`, whose CPU plans then run on the OpenMP threads of a library."""
    if status := lib.hipdnnShareOpenMPThreads_ext(library):
        check(status)
    try:
        return launch(*arguments)
    finally:
        lib.hipdnnShareOpenMPThreads_ext(ffi.NULL)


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
