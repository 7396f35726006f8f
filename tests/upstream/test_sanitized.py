"""Upstream's files under ASan and UBSan. `make test-upstream` runs them without."""

import shlex
import sys
from pathlib import Path

import pytest
from compile import tool
from frontend import COMPILERS, run, sanitizing

HERE = Path(__file__).resolve().parent
FOLDER = HERE.parents[2] / "shared/upstream-tests"


@pytest.mark.full
@pytest.mark.parametrize("compiler", COMPILERS)
def test_all_53_pass(compiler):
    if not FOLDER.is_dir():
        pytest.skip("needs upstream's test files in ../shared/upstream-tests")
    tool("micromamba", "https://mamba.readthedocs.io")
    variables = {"CXX": shlex.join(sanitizing(compiler)), "HIPDNN_DEVICE": "cpu"}
    output = run(sys.executable, HERE / "run", FOLDER, **variables)
    assert output.endswith("[  PASSED  ] 53 tests.\n")
