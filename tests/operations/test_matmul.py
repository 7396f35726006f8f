import numpy as np
import pytest

from operations import draw, nodes
from operations.case import Style
from operations.harness import check, on_devices
from operations.hopper import sources_of

HALF = Style("HALF")
EDGES = {
    "one_row": [(1, 300, 200), (1, 1, 1), (300, 1, 200), (70, 90, 1)],
    "long_sums": [(3, 5, 20000), (17, 33, 4099)],
    "many_tiles": [(300, 520, 72)],
}
TYPES = {
    "fp8": Style("FP8_E4M3", "FP8_E5M2", "BFLOAT16"),
    "int8": Style("INT8", out_type="INT32", compute_type="INT32"),
    "fp8_fnuz": Style("FP8_E4M3_FNUZ", "FP8_E5M2_FNUZ", "FLOAT"),
    "fp8_out": Style("HALF", out_type="FP8_E4M3"),
    "int8_weights": Style("HALF", "INT8"),
    "half_compute_type": Style("HALF", compute_type="HALF"),  # sums stay in float32
}


@on_devices("seed", range(80), gpu=4, simulated=4, full=4)
def test_any_case(engine, seed):
    check(engine, *draw.matmul(seed))


@on_devices("sizes", EDGES, gpu=2, simulated=0, full=3)
def test_extreme_shapes(engine, sizes):
    styles = HALF, Style(layout="transposed")
    check(engine, *(nodes.matmul(style, *each) for each in sizes for style in styles))


@on_devices("style", TYPES, gpu=2, simulated=0, full=2)
def test_other_types(engine, style):
    check(engine, nodes.matmul(style, 33, 40, 300), nodes.matmul(style, 2, 17, 9, [2]))


@on_devices(
    "style",
    {"shifted": HALF.but(shifted=True), "far": HALF.but(far=True)},
    gpu=2,
    simulated=0,
    full=2,
)
def test_awkward_addresses(engine, style):
    check(engine, nodes.matmul(style, 32, 64, 32, [3]), nodes.matmul(style, 3, 64, 3))


@on_devices("batch", [66000], gpu=1, simulated=0)
def test_a_batch_past_65535(engine, batch):
    check(engine, nodes.matmul(HALF, 2, 3, 2, [batch], [2]))


@on_devices("style", {"half": HALF, "float": Style()}, gpu=2, simulated=0, full=1)
def test_nan_and_infinity_reach_only_their_own_results(engine, style):
    case = nodes.matmul(style, 19, 21, 23)
    case.values = {"a": np.ones((19, 23)), "b": np.ones((23, 21))}
    case.values["a"][18, 22], case.values["b"][22, 20] = np.nan, np.inf
    check(engine, case)


@on_devices("virtual_type", ["HALF", "FLOAT"], gpu=1, simulated=1)
def test_bias_and_gelu_after_it(engine, virtual_type):
    case = nodes.matmul(HALF, 37, 72, 40, [2], [1])
    nodes.then(case, "ADD", operand=[72], virtual_type=virtual_type)
    check(engine, nodes.then(case, "GELU_APPROX_TANH_FWD"))


@pytest.mark.parametrize("size", [256, 4096])
def test_a_new_number_of_rows_compiles_no_portable_kernel(size):
    cases = (nodes.matmul(HALF, m, size, size) for m in (2, 32, 33, 100_000))
    first, *others = (sorted(sources_of(case, "gfx942")[1]) for case in cases)
    assert all(other == first for other in others)
