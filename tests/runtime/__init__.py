"""Builds and runs probe.cpp, which reaches the parts of lib/runtime that no graph can choose."""

import fcntl
import functools
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def cxx():
    return shutil.which("c++") or pytest.skip("needs a C++ compiler named c++: install g++")


@functools.cache
def _program():
    sources = [*sorted(ROOT.glob("lib/runtime/*.cpp")), *sorted(ROOT.glob("lib/support/*.cpp"))]
    sources.remove(ROOT / "lib/runtime/thread_pool.cpp")  # The probe does not use it.
    sources.append(Path(__file__).with_name("probe.cpp"))
    inputs = [*sources, *sorted(ROOT.glob("lib/runtime/*.hpp")), *ROOT.glob("kernels/common/*.h")]
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, inputs))).hexdigest()[:16]
    folder = ROOT / "build" / "probe" / digest
    folder.mkdir(parents=True, exist_ok=True)
    program = folder / "probe"
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not program.exists():
            embedded = folder / "embedded.cpp"
            embed = [sys.executable, ROOT / "kernels/embed.py", embedded, folder / "embedded.d"]
            subprocess.run(embed, check=True)
            # As one file, it compiles in a fifth of the time.
            text = "".join(f'#include "{path}"\n' for path in (embedded, *sources))
            flags = ["-std=c++20", "-pthread", f"-I{ROOT / 'lib'}", f"-I{ROOT / 'include'}"]
            command = [cxx(), *flags, "-x", "c++", "-", "-o", program, "-ldl"]
            subprocess.run(command, input=text, text=True, check=True)
    return program


def probe(*arguments, kernel="", variables=None, **options):
    return subprocess.run(
        [_program(), *map(str, arguments)],
        input=kernel,
        env=os.environ | (variables or {}),
        capture_output=True,
        text=True,
        timeout=120,
        **options,
    )


def buffer_of(result):
    """What a successful `probe run` left in its buffer of 1000 floats."""
    assert result.returncode == 0, result.stderr
    return [float(word) for word in result.stdout.split()]


def kernel(body, threads=256, before=""):
    """A kernel for the simulator, whose `body` sees `buffer`, `thread`, `block` and `shared`."""
    return f"""
    struct Argument {{ float* buffer; }};
    {before}
    extern "C" HIPDNN_KERNEL({threads}, 1) void probe(const Argument argument) {{
      HIPDNN_SHARED_MEMORY(bytes);
      float* shared = reinterpret_cast<float*>(bytes);
      float* buffer = argument.buffer;
      const int thread = simulator::thread_index(), block = simulator::block_index();
      {body}
    }}"""


def wheel_nvrtc(major=13):
    """The path of the NVRTC that pip installed, or an empty string."""
    pattern = f"nvidia/*/lib/libnvrtc.so.{major}"
    return next((str(path) for folder in sys.path for path in Path(folder).glob(pattern)), "")
