import functools
import gc
import importlib.util
import itertools
import shutil
import subprocess
from pathlib import Path
from unittest import mock

import c_abi
import hipdnn
import pytest
from compile import output_of, tool
from pages import ROOT

from .probe import ABSOLUTE, ADDITIVE, LAZY, OFF, WARN, Library, LogCallback, Probe


@pytest.fixture(scope="session")
def private_library(tmp_path_factory):
    """Plugin paths and the log are process wide, and other tests leave handles alive."""
    folder = tmp_path_factory.mktemp("library").resolve()
    copy = shutil.copy(hipdnn.library_path(), folder)
    spec = importlib.util.spec_from_file_location("private_c_abi", c_abi.__file__)
    module = importlib.util.module_from_spec(spec)
    with mock.patch.object(hipdnn, "library_path", return_value=copy):
        spec.loader.exec_module(module)
    return Library(module, folder)


@pytest.fixture
def abi(private_library):
    """That library, with no handle, no plugin and the default settings."""
    abi = private_library
    abi.set_level(OFF)
    abi.call("hipdnnSetPluginUnloadMode_ext", LAZY)

    def reset_paths():
        for kind, mode in itertools.product(["Engine", "Heuristic"], [ABSOLUTE, ADDITIVE]):
            abi.set_paths([], mode, kind)

    try:
        reset_paths()
    except abi.AbiError:
        gc.collect()  # An earlier test's exception holds its frame, and so its handles.
        reset_paths()
    return abi


@pytest.fixture
def warnings(abi):
    """The messages that are logged as warnings, as they come."""
    messages = []

    @LogCallback
    def collect(user, severity, message):
        if severity == WARN:
            messages.append(message.decode())

    abi.set_level(WARN)
    abi.subscribe(collect)
    yield messages
    abi.subscribe(collect, OFF)


@pytest.fixture(scope="session")
def link_probe(tmp_path_factory):
    """link_probe(hidden) is probe.c as a library that does not export those functions."""
    folder = tmp_path_factory.mktemp("probe")

    def cc(*arguments):
        subprocess.run([tool("cc", "apt-get install g++"), *arguments], cwd=folder, check=True)

    cc(
        "-c",
        "-fPIC",
        "-fexceptions",
        f"-I{hipdnn.include_dir()}",
        Path(__file__).with_name("probe.c"),
    )

    @functools.cache
    def link(hidden):
        library = folder / f"probe{hash(hidden)}.so"
        (folder / "exports").write_text(
            f"{{ global: hipdnn*; local: {'; '.join([*hidden, '*'])}; }};"
        )
        cc("-shared", "probe.o", "-Wl,--version-script=exports", "-ldl", "-lstdc++", "-o", library)
        return library

    return link


@pytest.fixture
def probe(link_probe, tmp_path):
    """probe(name, without, folder, **settings) makes a plugin, libNAME.so."""

    def make(name="probe", without=(), folder=tmp_path, **settings):
        folder.mkdir(parents=True, exist_ok=True)
        path = folder.resolve() / f"lib{name}.so"
        shutil.copy(link_probe(tuple(without)), path)
        return Probe(path, name).set(**settings)

    return make


def build_example(tmp_path_factory, name):
    path = tmp_path_factory.mktemp("example") / f"lib{name}.so"
    flags = ["-shared", "-fPIC", f"-I{hipdnn.include_dir()}", "-o", path]
    output_of(tool("cc", "apt-get install gcc"), ROOT / f"examples/plugin/{name}.c", *flags)
    return path


@pytest.fixture(scope="session")
def cumsum_plugin(tmp_path_factory):
    return build_example(tmp_path_factory, "cumsum_plugin")


@pytest.fixture(scope="session")
def heuristic_plugin(tmp_path_factory):
    return build_example(tmp_path_factory, "heuristic_plugin")
