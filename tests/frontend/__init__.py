"""The C++ frontend's tests, and the way to build their programs.

program.cpp      main, which runs one named case
clients.hpp      the call sequences of hipDNNEP and of PyTorch's branches
behaviour.hpp    errors, scalars, knobs, plans and handles
walk.py          writes C++ that builds each operation's graph as Python does
"""

import os
import shlex
import subprocess
from pathlib import Path

import hipdnn
import pytest
from compile import tool

HERE = Path(__file__).resolve().parent
STRICT = ["-std=c++17", "-Wall", "-Wextra", "-Wshadow", "-Werror", "-pedantic-errors"]
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]

# hipcc would otherwise look for nvcc and for a GPU, and compile each file for both.
HIPCC = "env -u ROCM_PATH HIP_PLATFORM=amd HCC_AMDGPU_TARGET=gfx90a HIP_COMPILE_CXX_AS_HIP=0 hipcc"
# Each compiler's command, and the packages that have it and its sanitizers.
COMPILERS = {
    "g++": ("g++", "g++"),
    "clang": ("clang++-22", "clang-22 libclang-rt-22-dev"),
    "hipcc": (HIPCC, "hipcc"),
}


def run(*command, cwd=None, **variables):
    result = subprocess.run(
        command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True, timeout=900
    )
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr[-6000:]
    return result.stdout


def sanitizing(name):
    """The command of a compiler, with ASan and UBSan."""
    text, packages = COMPILERS[name]
    command = [*shlex.split(text), *SANITIZERS]
    tool(text.split()[-1], f"apt-get install {packages}")
    link = [*command, "-x", "c++", "-", "-o", os.devnull]
    if subprocess.run(link, input=b"int main() {}", capture_output=True).returncode:
        pytest.skip(f"needs {name} with its sanitizers: apt-get install {packages}")
    return command


def linked():
    """The options that link the library."""
    return [hipdnn.library_path(), f"-Wl,-rpath,{hipdnn.library_path().parent}", "-ldl"]
