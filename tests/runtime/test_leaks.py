"""A long life costs no memory."""

import subprocess

import hipdnn

from runtime import ROOT, cxx


def test_100_000_cycles_of_creating_and_destroying_leak_nothing(tmp_path):
    program, library = tmp_path / "cycles", hipdnn.library_path()
    flags = ["-std=c++20", f"-I{hipdnn.include_dir()}", f"-Wl,-rpath,{library.parent}"]
    subprocess.run(
        [cxx(), *flags, ROOT / "tests/runtime/cycles.cpp", library, "-o", program], check=True
    )
    command = [program, ROOT / "tests/serialization/golden/softcap.bin"]
    growth = subprocess.check_output(command)
    # The allocator's own cache moves the count a little. A leak would add 32 bytes a cycle or more.
    assert int(growth) < 10_000
