import numpy as np

from operations import draw, nodes
from operations.case import Style, positive
from operations.harness import check, on_devices

SHAPES = {
    "everything": ([300, 1001], [1, 1]),
    "long_columns": ([70000, 3], [1, 3]),
    "short_rows": ([70000, 3], [70000, 1]),
    "all_but_channels": ([9, 5, 33, 31], [1, 5, 1, 1]),
}


@on_devices("seed", range(72), gpu=9, simulated=3, full=6)
def test_any_case(engine, seed):
    check(engine, *draw.reduction(seed))


@on_devices("shapes", SHAPES, gpu=4, simulated=0, full=2)
def test_long_sums_of_one_sign_keep_their_precision(engine, shapes):
    check(engine, nodes.reduction(Style("HALF", out_type="FLOAT"), "ADD", *shapes, positive))


@on_devices("mode", ["MAX", "MUL_NO_ZEROS", "MIN", "AMAX", "ADD"], gpu=2, simulated=0, full=2)
def test_rows_of_zeros_infinities_and_nan(engine, mode):
    x = np.repeat([[0], [-np.inf], [np.inf], [-1], [1]], 37, axis=1)
    x[4, 20] = np.nan
    check(engine, nodes.reduction(Style(), mode, x.shape, [5, 1], x))


@on_devices(
    "style",
    {"shifted": Style("HALF", shifted=True), "far": Style("HALF", far=True)},
    gpu=2,
    simulated=0,
    full=2,
)
def test_awkward_addresses(engine, style):
    check(engine, *(nodes.reduction(style, "ADD", [3, 8, 64], y) for y in ([3, 8, 1], [1, 8, 64])))
