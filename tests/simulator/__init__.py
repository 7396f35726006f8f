"""A GPU simulator, for tests only.

It stands in for the vendor's driver and compiler, so a process started with `environment(target)`
runs the library's own runtime, engine and kernel text unchanged. Kernels are compiled for the host
and their lanes run as fibers. A launch fails, with the block and thread, on an access outside an
allocation or shared memory, a misaligned access, or a barrier that only some threads reach. Memory
that nothing has written reads as NaN.

    prelude/   the builtins and PTX that kernels call
    native/    the scheduler, the memory, the instruction models and the stand-in libraries
"""

import fcntl
import functools
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]

TARGETS = ("gfx90a", "gfx942", "gfx1100", "gfx1201")

# Lanes in a wave, multiprocessors, and bytes of shared memory and of L2.
MODELS = {
    "gfx906": (64, 60, 64 << 10, 4 << 20),  # not supported
    "gfx908": (64, 120, 64 << 10, 8 << 20),
    "gfx90a": (64, 104, 64 << 10, 8 << 20),
    "gfx942": (64, 304, 64 << 10, 4 << 20),
    "gfx950": (64, 256, 160 << 10, 4 << 20),
    "gfx1030": (32, 40, 64 << 10, 4 << 20),
    "gfx1100": (32, 48, 64 << 10, 6 << 20),
    "gfx1152": (32, 4, 64 << 10, 1 << 20),  # known only by its family
    "gfx1201": (32, 32, 64 << 10, 8 << 20),
    "sm_70": (32, 80, 96 << 10, 6 << 20),  # not supported
    "sm_75": (32, 40, 64 << 10, 4 << 20),
    "sm_80": (32, 108, 163 << 10, 40 << 20),
    "sm_89": (32, 128, 99 << 10, 72 << 20),
}


def device(target):
    """The name under which a process sees the simulated GPU."""
    return "cuda:0" if target.startswith("sm_") else "hip:0"


def environment(target):
    """The variables that a fresh process needs, beside its usual ones, to see `target`."""
    library = _library()
    compile_kernel = [sys.executable, "-IS", HERE / "compile_kernel.py", _compiler(), library]
    variables = {
        "SIMULATOR_TARGET": " ".join(map(str, (target, *MODELS[target]))),
        "SIMULATOR_COMPILE": shlex.join(map(str, (*compile_kernel, target))),
        "HIPDNN_CACHE_DIR": str(library.parent / "kernels"),
        "HIPDNN_DEVICE": device(target),
    }
    if not target.startswith("sm_"):
        return variables | {"HIPDNN_HIP_LIBRARY": str(library)}
    search_path = filter(None, (str(library.parent), os.environ.get("LD_LIBRARY_PATH")))
    return variables | {
        "LD_LIBRARY_PATH": os.pathsep.join(search_path),
        "HIPDNN_NVRTC_LIBRARY": str(library),
    }


@functools.cache
def _compiler():
    for name in filter(shutil.which, ("clang++-22", "c++", "clang++")):
        check = [name, "-fsyntax-only", "-x", "c++", "-"]
        if subprocess.run(check, input=b"_Float16 x;", capture_output=True).returncode == 0:
            return name
    pytest.skip(
        "the simulator needs a compiler with _Float16: install g++ 12 or clang 15, or later"
    )


@functools.cache
def _library():
    """Builds the stand-in library once for each state of its sources."""
    sources = sorted(HERE.glob("native/*.cpp"))
    inputs = [*HERE.glob("native/*"), *HERE.glob("prelude/*"), HERE / "compile_kernel.py"]
    inputs += ROOT.glob("lib/runtime/*_api.hpp")
    digest = hashlib.sha256(_compiler().encode() + b"".join(map(Path.read_bytes, sorted(inputs))))
    folder = ROOT / "build" / "simulator" / digest.hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    library = folder / "libsimulator.so"
    driver = folder / "libcuda.so.1"
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not driver.exists():
            # A fortified longjmp refuses to change stacks.
            flags = ["-std=c++20", "-O2", "-march=native", "-U_FORTIFY_SOURCE", "-Wall", "-Wextra"]
            flags += ["-shared", "-fPIC", "-fno-semantic-interposition", "-fno-strict-aliasing"]
            flags += [f"-I{HERE / 'prelude'}", f"-I{ROOT / 'lib'}", f"-Wl,-soname,{library.name}"]
            subprocess.run([_compiler(), *flags, *sources, "-o", library], check=True)
            driver.symlink_to(library.name)
    return library
