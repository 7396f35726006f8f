"""Installed as a user installs it, outside the checkout. Each test compiles the whole library."""

import os
import re
import subprocess
import sys
import zipfile

import pytest
from compile import output_of, tool
from pages import ROOT, script_of

pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a clone to run in"),
]

README = (ROOT / "README.md").read_text()

USE_THE_C_FILES = """
import ctypes, hipdnn, hipdnn_frontend, importlib.metadata, pathlib, sys
library, headers = map(pathlib.Path, (hipdnn.library_path(), hipdnn.include_dir()))
assert library.is_relative_to(sys.prefix), library
assert ctypes.CDLL(str(library)).hipdnnBackendExecute
for name in "HipdnnStatus.h", "hipdnn_plugin_sdk/PluginApi.h", "hipdnn_frontend.hpp":
    assert (headers / name).is_file(), name
assert (library.parent / "pkgconfig/hipdnn_backend.pc").is_file()
for name in "backend", "frontend":
    assert (library.parent / f"cmake/hipdnn_{name}Config.cmake").is_file(), name
assert importlib.metadata.entry_points(group="torch_dynamo_backends", name="hipdnn")
"""


class User:
    """Someone with a new virtual environment and no trace of the checkout."""

    def __init__(self, home):
        self.home, self.bin = home, home / "venv/bin"
        self.environment = {name: x for name, x in os.environ.items() if name != "PYTHONPATH"}
        self.run(sys.executable, "-m", "venv", "venv")

    def run(self, *command):
        subprocess.run(command, cwd=self.home, env=self.environment, check=True, timeout=1500)

    def python(self, *arguments):
        self.run(self.bin / "python", *arguments)

    def check_installation(self):
        example = script_of(ROOT / "README.md")
        assert "hipdnn" in example, "the README has no example"
        self.python("-c", example)
        self.python("-c", USE_THE_C_FILES)
        commands = re.findall(r"^hipdnn (.*?) *(?:#.*)?$", README.split("```sh", 2)[2], re.M)
        assert commands, "the README shows no command"
        for command in commands:
            self.run(self.bin / "hipdnn", *command.split())


def test_the_wheel_needs_no_compiler(tmp_path):
    """The wheel is built from the sdist, and auditwheel has accepted it if it is in dist/."""
    tool("micromamba", "see mamba.readthedocs.io")
    tool("auditwheel", "make tools")
    subprocess.run([ROOT / "packaging/build-wheel"], check=True)
    (wheel,) = ROOT.glob("dist/hipdnn-*-py3-none-manylinux_2_28_x86_64.whl")
    assert len(list(ROOT.glob("dist/hipdnn-*.tar.gz"))) == 1
    with zipfile.ZipFile(wheel) as archive:
        assert "hipdnn/py.typed" in archive.namelist()
        tops = {name.partition("/")[0] for name in archive.namelist() if ".dist-info" not in name}
        assert tops == {"hipdnn", "hipdnn_frontend"}
        library = archive.extract("hipdnn/libhipdnn_backend.so", tmp_path)
    assert output_of("patchelf", "--print-rpath", library).strip() == ""

    user = User(tmp_path)
    user.environment["PATH"] = str(user.bin)
    user.python("-m", "pip", "install", "--quiet", wheel)
    user.check_installation()


def test_install_from_a_git_url(tmp_path):
    user = User(tmp_path)
    # The other builds cover the options that take long.
    user.environment["CXXFLAGS"] = "-O1"
    quick = "--config-settings=setup-args=-Davx=false"
    user.python("-m", "pip", "install", "--quiet", quick, f"git+{ROOT.as_uri()}")
    user.check_installation()
