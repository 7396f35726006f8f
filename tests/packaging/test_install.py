"""Installed as a user installs it, outside the checkout. Each test compiles the whole library."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest
from pages import ROOT, script_of

pytestmark = pytest.mark.full

README = (ROOT / "README.md").read_text()

USE_THE_C_FILES = """
import ctypes, hipdnn, pathlib, sys
library, headers = map(pathlib.Path, (hipdnn.library_path(), hipdnn.include_dir()))
assert library.is_relative_to(sys.prefix), library
assert ctypes.CDLL(str(library)).hipdnnBackendExecute
for name in ("hipdnn_helpers.h", "HipdnnStatus.h", "hipdnn_plugin_sdk/PluginApi.h"):
    assert (headers / name).is_file(), name
for name in ("pkgconfig/hipdnn_backend.pc", "cmake/hipdnn_backendConfig.cmake"):
    assert (library.parent / name).is_file(), name
"""


class User:
    """Someone with a new virtual environment and no trace of the checkout."""

    def __init__(self, home):
        self.home, self.bin = home, home / "venv/bin"
        self.run(sys.executable, "-m", "venv", "venv")

    def run(self, *command):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        subprocess.run(command, cwd=self.home, env=environment, check=True, timeout=1500)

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


def test_install_from_a_wheel(tmp_path):
    user = User(tmp_path)
    user.python("-m", "pip", "wheel", "--quiet", "--no-deps", ROOT)
    (wheel,) = tmp_path.glob("hipdnn-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert "hipdnn/py.typed" in archive.namelist()
        assert all(
            name.startswith("hipdnn/") or ".dist-info/" in name for name in archive.namelist()
        )
    user.python("-m", "pip", "install", "--quiet", wheel)
    user.check_installation()


def test_install_from_a_git_url(tmp_path):
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("needs git, and a clone to run in")
    user = User(tmp_path)
    user.python("-m", "pip", "install", "--quiet", f"git+{ROOT.as_uri()}")
    user.check_installation()
