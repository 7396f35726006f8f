import numpy as np

from operations import draw, nodes
from operations.case import Style, positive
from operations.harness import check, on_devices

HALF = Style("HALF")
SEEDS = on_devices("seed", range(40), gpu=4, simulated=2, full=3)
MODES = ["MAXPOOL", "AVGPOOL_EXCLUDE_PADDING", "AVGPOOL_INCLUDE_PADDING"]


def both_ways(style, mode, *arguments, index="INT32", **options):
    index = index if mode == "MAXPOOL" else None
    forward = nodes.resample(style, mode, *arguments, index=index, **options)
    return forward, nodes.resample_backward(forward)


@SEEDS
def test_forward(engine, seed):
    check(engine, *draw.resample(seed))


@SEEDS
def test_backward(engine, seed):
    check(engine, *draw.resample(seed, backward=True))


@on_devices("zero_pad", [True, False], gpu=2, simulated=0, full=2)
def test_padding_wins_only_as_zero(engine, zero_pad):
    options = {"pre": 1, "zero_pad": zero_pad, "values": lambda rng, dims: -positive(rng, dims)}
    check(engine, *both_ways(HALF, "MAXPOOL", [2, 3, 5, 6], 3, **options))


@on_devices("mode", MODES, gpu=2, simulated=0, full=2)
def test_windows_that_see_only_padding(engine, mode):
    check(engine, *both_ways(HALF, mode, [2, 3, 2, 3], 2, pre=3, zero_pad=True))


@on_devices("mode", MODES, gpu=2, simulated=0)
def test_one_window_over_everything(engine, mode):
    check(engine, *both_ways(HALF, mode, [2, 5, 60, 70], (60, 70)))


@on_devices("index", ["INT8"], gpu=1, simulated=0, full=1)
def test_a_narrow_index(engine, index):
    check(engine, *both_ways(HALF, "MAXPOOL", [2, 3, 8, 16], 3, pre=1, index=index))


@on_devices("value", [-np.inf], gpu=1, simulated=0, full=1)
def test_a_window_of_minus_infinity_has_a_winner(engine, value):
    x = np.full((1, 2, 4, 4), value)
    check(engine, nodes.resample(HALF, "MAXPOOL", x.shape, 2, index="INT32", values=x))


@on_devices("style", {"half": HALF}, gpu=1, simulated=1)
def test_an_index_outside_the_plane_gets_no_gradient(engine, style):
    _, case = both_ways(style, "MAXPOOL", [2, 3, 6, 6], 2)
    case.values["index"] = index = case.values["index"].copy()
    index.flat[::7] = np.resize([36, -2, 2**31 - 1, -(2**31), 37], index.flat[::7].size)
    check(engine, case)


@on_devices(
    "style",
    {"shifted": HALF.but(shifted=True), "far": HALF.but(far=True)},
    gpu=2,
    simulated=0,
    full=2,
)
def test_awkward_addresses(engine, style):
    check(engine, *both_ways(style, MODES[1], [3, 8, 8, 8], 3, stride=2, pre=1))


@on_devices("mode", MODES[:2], gpu=1, simulated=0, full=1)
def test_six_spatial_axes(engine, mode):
    check(engine, *both_ways(HALF, mode, [1, 2, 3, 2, 3, 2, 3, 4], 2, stride=2, pre=1))
