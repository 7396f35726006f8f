"""Names, uids and the application's locale have no say in a kernel's source or a file's path."""

import subprocess
import sys

import c_abi
import pytest
from sanitizers.seeds import graphs

from runtime import cxx

HOSTILE = '../../x"\n#error */ ??/ %n%s\0\\'


def sources(graph, target):
    function = "hipdnnBackendGetKernelSources_ext"
    return c_abi.read_sized(function, graph, target.encode())


def renamed(graph):
    """With other names, and other uids in the same order."""
    graph.name = HOSTILE
    for uid, tensor in graph.get_tensors_by_uid().items():
        tensor.name, tensor.uid = f"{HOSTILE}{uid}", uid - 2**62
    for node in graph.nodes:
        node.name = HOSTILE
    return graph


@pytest.mark.parametrize("target", ["sm_90", "gfx942"])
def test_names_and_uids_change_no_kernel(target):
    """An entry of the cache is named by its kernel and a hash of the source, so nor does a path."""
    for graph in graphs(seeds=1):
        plain = c_abi.from_binary(graph.to_binary())
        hostile = c_abi.from_binary(renamed(graph).to_binary())
        assert len(hostile.binary()) > len(plain.binary())
        assert sources(hostile, target) == sources(plain, target)


GROUPED_DIGITS = """
#include <locale>
struct Grouped : std::numpunct<char> {
  std::string do_grouping() const override { return "\\1"; }
};
static const std::locale before = std::locale::global({std::locale(), new Grouped});
"""

SCRIPT = """
import ctypes, sys, hipdnn
ctypes.CDLL(sys.argv[1])
hipdnn.Graph.from_json("[" * 99)
"""


def test_numbers_ignore_the_applications_locale(tmp_path):
    library = tmp_path / "locale.so"
    command = [cxx(), "-shared", "-fPIC", "-x", "c++", "-", "-o", library]
    subprocess.run(command, input=GROUPED_DIGITS, text=True, check=True)
    result = subprocess.run([sys.executable, "-c", SCRIPT, library], capture_output=True, text=True)
    assert "the limit of 32" in result.stderr
