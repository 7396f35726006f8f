import numpy as np

from operations import draw, nodes
from operations.case import Style, positive, small_integers
from operations.harness import check, on_devices, results_of

HALF, LAST = Style("HALF"), Style("BFLOAT16", layout="channels_last")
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


@on_devices("seed", range(40), gpu=5, simulated=2, full=3)
def test_dilated_windows(engine, seed):
    check(engine, *(case for back in (False, True) for case in draw.resample(seed, back, 4)))


@on_devices("mode", MODES, gpu=3, simulated=1, full=2)
def test_taps_that_lie_farther_apart_than_a_pack_is_wide(engine, mode):
    options = {"dilation": 150, "pre": 290, "post": 211, "zero_pad": True}
    shapes = [([1, 2, 333], 1), ([1, 2, 333], 7), ([1, 2, 5], 11), ([1, 2, 400], 170)]
    for x, stride in shapes:
        check(engine, *both_ways(Style(), mode, x, 3, stride=stride, **options))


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


# On a GPU a thread loads these in words of several elements, and computes a tile of results.
SMALL_WINDOWS = {
    "max": (HALF, MODES[0], [2, 3, 9, 32], 3, {"stride": 2, "pre": 1}),
    "max-last": (LAST, MODES[0], [2, 16, 7, 6], 3, {"stride": 2, "pre": 1, "zero_pad": True}),
    "mean": (Style(), MODES[1], [2, 3, 7, 12], (3, 5), {"stride": (3, 1), "pre": (0, 2)}),
    "shifted": (LAST.but(shifted=True), MODES[0], [2, 16, 5, 6], 2, {"stride": 2}),
    "thirds": (HALF, MODES[2], [2, 3, 4, 20], 2, {"stride": 3, "pre": 3, "post": 4}),
    "dilated": (HALF, MODES[0], [2, 3, 9, 32], 3, {"pre": 2, "dilation": 2}),
    "dilated-mean": (LAST, MODES[1], [2, 8, 9, 8], 2, {"stride": 2, "pre": 2, "dilation": 3}),
    "volumes": (LAST, MODES[2], [1, 12, 5, 4, 5], 3, {"stride": 2, "pre": 1}),
}


@on_devices("name", SMALL_WINDOWS.keys(), gpu=8, simulated=2, full=6)
def test_small_windows(engine, name):
    style, mode, x, window, options = SMALL_WINDOWS[name]
    check(engine, *both_ways(style, mode, x, window, values=small_integers, **options))


@on_devices("window", [3, 8], gpu=2, simulated=2)
def test_the_last_nan_wins(engine, window):
    x = np.resize([1, np.nan, 5, np.nan, 2, 9, 3, 4, 8, 0, 7], (2, 3, 9, 32))
    forward, _ = both_ways(HALF, "MAXPOOL", x.shape, window, stride=2, pre=1, values=x)
    check(engine, forward)


LARGE_WINDOWS = {
    "planes": (HALF, MODES[2], [3, 5, 7, 7], 7),
    "planes-last": (LAST, MODES[0], [3, 24, 7, 7], 7),
    "split": (Style(), MODES[1], [1, 2, 150, 160], (150, 160)),
    "tiles": (LAST, MODES[1], [2, 5, 35, 50], 16),
}


@on_devices("name", LARGE_WINDOWS.keys(), gpu=4, simulated=2, full=2)
def test_large_windows_with_a_bias_after(engine, name):
    style, mode, x, window = LARGE_WINDOWS[name]
    case = nodes.resample(style, mode, x, window, stride=window)
    check(engine, nodes.then(case, "ADD", operand=[1, x[1], 1, 1]))


@on_devices("mode", MODES[:2], gpu=2, simulated=1)
def test_large_dilated_windows(engine, mode):
    check(engine, nodes.resample(HALF, mode, [1, 3, 70, 47], 16, stride=33, dilation=(2, 3)))


@on_devices("width", [20, 2**27], gpu=2, simulated=2)
def test_the_work_follows_the_elements_and_not_the_window(engine, width):
    """Only the middle one of 15 windows holds x. To visit each of 2^27 taps would take an hour."""
    options = {"stride": width, "pre": 7 * width + 2, "post": 8 * width - 17}
    x = np.arange(1.0, 15 * 500 + 1).reshape(1, 500, 15)
    middle = x[..., 7:8]
    forward = nodes.resample(Style(), MODES[1], x.shape, width, values=x, **options)
    assert np.array_equal(results_of(engine, forward)["y"], middle * (np.arange(15) == 7))

    backward = nodes.resample_backward(forward)
    backward.values["dy"] = 15 * x
    assert np.array_equal(results_of(engine, backward)["dx"], middle * np.ones(15))


@on_devices("window", [3, 9], gpu=2, simulated=1)
def test_the_layout_of_a_fused_result_changes_no_sum(engine, window):
    def result(strides):
        _, case = both_ways(Style(), MODES[2], [2, 8, 12, 12], window, pre=1)
        nodes.then(case, "NEG").graph.nodes[-1].out_0.set_stride(strides)
        return results_of(engine, case)["out1"]

    assert np.array_equal(result([1152, 144, 12, 1]), result([1152, 1, 96, 8]))
