"""Programs that run the library under sanitizers, and the way to build them, which needs clang.

client.hpp          the C ABI, for the others
fuzz.cpp            the fuzzers, which start from the graphs of seeds.py and from findings/
mutate.cpp          changes to a graph that tend to leave it valid
calls.cpp           random sequences of calls
exercise.cpp        planning and running whatever has loaded
threads.cpp         racing threads
out_of_memory.cpp   each allocation failing in turn

`make test-full` runs them all, `make sanitize` the part that CI does, and `make fuzz` for longer.
"""

import fcntl
import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
HOW_TO_GET_CLANG = "apt-get install clang-22 libclang-rt-22-dev llvm-22"


@functools.cache
def _compiler():
    for name in filter(shutil.which, ("clang++-22", "clang++")):
        link = [name, "-fsanitize=address", "-x", "c++", "-", "-o", os.devnull]
        if subprocess.run(link, input=b"int main() {}", capture_output=True).returncode == 0:
            return f"ccache {name}" if shutil.which("ccache") else name
    pytest.skip(f"needs clang with its sanitizers: {HOW_TO_GET_CLANG}")


def _check(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", **options)
    if result.returncode != 0:
        pytest.fail(f"{result.stdout[-6000:]}\n{result.stderr[-6000:]}", pytrace=False)
    return result.stdout + result.stderr


@functools.cache
def program(sanitizer, name):
    """Builds it in build/address or build/thread."""
    folder, environment = ROOT / "build" / sanitizer, os.environ | {"CXX": _compiler()}
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "build.ninja").exists():
            meson = [sys.executable, "-m", "mesonbuild.mesonmain"]
            _check(
                *meson,
                "setup",
                folder,
                ROOT,
                "--native-file",
                HERE / f"{sanitizer}.ini",
                env=environment,
            )
        _check("ninja", "-C", folder, f"tests/sanitizers/{name}")
    return folder / "tests/sanitizers" / name


def run(sanitizer, name, *arguments, variables=None):
    """What the program prints. A finding fails the test, with its report."""
    variables = {"UBSAN_OPTIONS": "print_stacktrace=1", **(variables or {})}
    return _check(program(sanitizer, name), *arguments, env=os.environ | variables)
