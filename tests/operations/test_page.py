"""docs/operations.md is complete and current. tests/packaging runs its examples."""

import runpy

import hipdnn
import pytest
from buffers import TYPES
from devices import Engine
from pages import ROOT

from operations.case import Style
from operations.draw import FLOATS
from operations.harness import check

PAGE = (ROOT / "docs/operations.md").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def tool():
    return runpy.run_path(str(ROOT / "tools/support_table.py"))


def test_the_support_table_is_what_the_engines_answer(tool):
    assert tool["TABLE"].search(PAGE)[0] == tool["table"](), "run tools/support_table.py"


def test_the_support_table_has_every_operation(tool):
    calls = {operation.schema.call for operation in hipdnn.ops.OPERATIONS}
    assert set(tool["SAMPLES"]) == calls - {"custom_op"}


@pytest.mark.parametrize("dtype", [name for name in TYPES if name not in FLOATS])
def test_the_cpu_is_right_in_each_rare_type_that_it_accepts(tool, dtype):
    style = Style(dtype, out_type="FLOAT")
    cases = [make(style) for call, make in tool["SAMPLES"].items() if not call.startswith("sdpa")]
    accepted = [case for case in cases if tool["engine_for"](case.graph, "cpu")]
    check(Engine("CPU_ENGINE", "cpu"), *accepted)


def test_every_mode_is_described():
    modes = [*hipdnn.PointwiseMode, *hipdnn.ReductionMode, *hipdnn.ResampleMode]
    names = {mode.name.removesuffix("_FWD").removesuffix("_BWD") for mode in modes if mode.value}
    assert {name for name in names if f"`{name}`" not in PAGE} == set()
