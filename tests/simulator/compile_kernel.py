"""Compiles a GPU kernel's text for the host. The stand-in hipRTC and NVRTC run this.

Usage: compile_kernel.py COMPILER SIMULATOR_LIBRARY ARCH SOURCE OUTPUT
"""

import os
import re
import subprocess
import sys

PRELUDE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "prelude")
KERNEL = re.compile(r'extern "C"\s+HIPDNN_KERNEL\(([^;{]*?)\)\s*(void\s+(\w+)\s*\([^)]*\))')
FLAGS = [
    *("-std=c++17", "-O1", "-march=native", "-fno-strict-aliasing", "-fno-exceptions", "-w"),
    *("-fsanitize=alignment,bounds", "-fsanitize-undefined-trap-on-error"),
    "-D_Pragma(text)=",  # unrolling would only slow the compiler down
    *("-shared", "-fPIC", "-fvisibility=hidden", "-nostdlib"),
]


def export(kernel):
    """Puts a description of the kernel ahead of its definition."""
    bounds, signature, name = kernel.groups()
    return (
        f'extern "C" {signature}; extern "C" __attribute__((visibility("default"))) const '
        f"simulator::Entry simulated_{name} = simulator::make_entry<{name}>({name}, {bounds}); "
        + kernel.group()
    )


def main(compiler, library, arch, source, output):
    with open(source, encoding="utf-8") as file:
        text = KERNEL.sub(export, file.read())
    if arch.startswith("sm_"):
        target = [f"-D__CUDA_ARCH__={arch[3:]}0", "-include", f"{PRELUDE}/nvidia.h"]
    else:
        target = [f"-D__{arch}__", f"-D__{arch[:-2].upper()}__", "-include", f"{PRELUDE}/amd.h"]
    inputs = ["-x", "c++", "-", "-x", "none", library, "-lm", "-lc", "-lgcc"]
    command = [compiler, *FLAGS, *target, *inputs, "-o", output]
    return subprocess.run(command, input=text.encode(), check=False).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
