from pathlib import Path
from typing import NamedTuple

import hipdnn
import pytest
from compile import tool

from frontend import COMPILERS, HERE, STRICT, linked, run, sanitizing, walk


class Program(NamedTuple):
    compiler: list
    folder: Path

    def __call__(self, case, folder, *arguments, device="cpu"):
        """Runs a case, with `folder` for its files."""
        return run(self.folder / "program", case, *arguments, cwd=folder, HIPDNN_DEVICE=device)


@pytest.fixture(
    scope="session",
    params=["plain", *(pytest.param(name, marks=pytest.mark.full) for name in COMPILERS)],
)
def program(request, tmp_path_factory):
    """One file holds every case, since the headers take most of the time to compile."""
    is_plain = request.param == "plain"
    compiler = [tool("g++", "apt-get install g++")] if is_plain else sanitizing(request.param)
    folder = tmp_path_factory.mktemp("frontend")
    (folder / "walk.hpp").write_text(walk.source())
    headers = [f"-I{hipdnn.include_dir()}", f"-I{folder}"]
    run(*compiler, *STRICT, *headers, "-c", HERE / "program.cpp", cwd=folder)
    run(*compiler, "program.o", *linked(), "-o", "program", cwd=folder)
    return Program(compiler, folder)


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    return request.getfixturevalue("gpu_device") if request.param == "gpu" else "cpu"
