import hipdnn
import numpy as np
from buffers import NARROW_BITS, TYPES

from operations import draw, nodes
from operations.case import Style
from operations.harness import check, on_devices, results_of
from operations.pointwise import arity

# Those with the most arithmetic of their own come first.
FIRST = ("GELU_BWD", "TAN", "SOFTPLUS_FWD", "BINARY_SELECT", "GEN_INDEX", "SIN", "LOG", "TANH_FWD")
MODES = list(dict.fromkeys([*FIRST, *(mode.name for mode in hipdnn.PointwiseMode if mode.value)]))
SMOOTH = [*(mode for mode in MODES if mode.endswith(("_FWD", "_BWD"))), "EXP", "ERF", "SIN", "TAN"]
INTEGER_MODES = ["MUL", "CMP_LT", "ADD", "SUB", "MAX", "MIN", "ABS", "NEG", "ADD_SQUARE", "CMP_EQ"]
NARROW_FLOATS = ["BFLOAT16", "FP8_E4M3", "HALF", *draw.FP8[1:], "FP4_E2M1", "FP6_E2M3", "FP6_E3M2"]


def every_value(name):
    dtype = np.dtype(TYPES[name])
    codes = np.arange(2 ** NARROW_BITS.get(name, 8 * dtype.itemsize), dtype=f"u{dtype.itemsize}")
    return codes.view(dtype)


def test_there_are_47_modes():
    assert len(MODES) == 47


@on_devices("mode", MODES, gpu=47, simulated=4, full=43)
def test_each_mode(engine, mode):
    check(engine, nodes.pointwise(Style(), mode, [5, 301]))


@on_devices("mode", MODES, gpu=2, simulated=1, full=3)
def test_any_types_layouts_and_broadcasts(engine, mode):
    seeds = range(4) if engine.device == "cpu" else [MODES.index(mode)]
    check(engine, *(case for seed in seeds for case in draw.pointwise(mode, seed)))


WHOLE_RUNS = {
    "channels": (Style("BFLOAT16"), [3, 5, 24], [5, 1]),
    "columns": (Style(second_type="INT8"), [7, 3, 40], [7, 1, 40]),
    "shifted": (Style("BFLOAT16", shifted=True), [3, 5, 24], [24]),
    "half": (Style("HALF"), [2, 3, 2, 3, 2, 3, 2, 8], [3, 1, 3, 1, 3, 1, 8]),
}


@on_devices("name", WHOLE_RUNS.keys(), gpu=4, simulated=2, full=2)
def test_broadcasts_over_rows_of_whole_runs(engine, name):
    style, *dims = WHOLE_RUNS[name]
    case = nodes.then(nodes.pointwise(style, "ADD", *dims), "GELU_FWD")
    check(engine, case, nodes.pointwise(style, "GEN_INDEX", dims[0]))


@on_devices("mode", SMOOTH, gpu=len(SMOOTH), simulated=1, full=len(SMOOTH))
def test_from_tiny_to_huge_arguments(engine, mode):
    """No intermediate overflows. It uses the kernels of test_each_mode."""
    x = np.geomspace(1e-12, 1e4, 5 * 301).reshape(5, 301)
    values = [[np.ones_like(x), sign * x][-arity(mode) :] for sign in (1, -1)]
    check(engine, *(nodes.pointwise(Style(), mode, x.shape, values=each) for each in values))


@on_devices("mode", SMOOTH, gpu=3, simulated=1, full=3)
def test_double_is_computed_in_double(engine, mode):
    check(engine, nodes.pointwise(Style("DOUBLE"), mode, [1000]))


@on_devices(
    "mode",
    [
        "LOG",
        "DIV",
        "SQRT",
        "RSQRT",
        "RECIPROCAL",
        "EXP",
        "TANH_FWD",
        "SIGMOID_FWD",
        "ERF",
        "CMP_NEQ",
        "CMP_GE",
        "MAX",
        "MIN",
        "RELU_FWD",
        "LOGICAL_NOT",
    ],
    gpu=15,
    simulated=1,
    full=14,
)
def test_zeros_infinities_and_nan(engine, mode):
    special = np.array([0, -0.0, 1, -2, np.inf, -np.inf, np.nan])
    values = [np.resize(x, (5, 301)) for x in np.meshgrid(special, special)][: arity(mode)]
    check(engine, nodes.pointwise(Style(), mode, [5, 301], values=values))


@on_devices("mode", INTEGER_MODES, gpu=2, simulated=1)
def test_integers_are_exact(engine, mode):
    def beyond_float32(rng, dims):
        return 2**24 + rng.integers(-3, 4, dims)

    styles = [Style("INT64", compute_type="INT64")]
    if mode not in ("MUL", "ADD_SQUARE"):
        styles.append(Style("INT32", compute_type="INT32"))
    values = [beyond_float32] * arity(mode)
    check(engine, *(nodes.pointwise(style, mode, [300], values=values) for style in styles))


@on_devices(
    "name", [*NARROW_FLOATS, "FP8_E8M0", "INT4", "INT8", "UINT8"], gpu=2, simulated=1, full=3
)
def test_every_value_is_read_exactly(engine, name):
    values = every_value(name)
    check(
        engine,
        nodes.pointwise(Style(name, out_type="FLOAT"), "IDENTITY", values.shape, values=[values]),
    )


@on_devices("name", NARROW_FLOATS, gpu=3, simulated=2, full=4)
def test_a_cast_rounds_to_nearest_even(engine, name):
    with np.errstate(invalid="ignore"):
        values = np.unique(every_value(name).astype(np.float64))
    values = values[np.isfinite(values)]
    ties = ((values[1:] + values[:-1]) / 2).astype(np.float32)
    near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    x = np.concatenate([values, ties, *near, [1e38, -1e38]])
    check(engine, nodes.pointwise(Style(out_type=name), "IDENTITY", x.shape, values=[x]))


@on_devices(
    "style",
    {"shifted": Style("HALF", shifted=True), "far": Style("HALF", far=True)},
    gpu=2,
    simulated=1,
    full=1,
)
def test_awkward_addresses(engine, style):
    check(engine, nodes.pointwise(style, "ADD", [3, 8, 64], [8, 1]))


@on_devices("out_type", ["INT8", "INT32", "UINT8"], gpu=1, simulated=0, full=1)
def test_a_cast_to_an_integer_truncates_and_saturates(engine, out_type):
    x = np.array([1.9, -1.9, 0.5, 2.5, 300, -300, 1e20, -np.inf, np.nan])
    case = nodes.pointwise(Style(out_type=out_type), "IDENTITY", x.shape, values=[x])
    info = np.iinfo(TYPES[out_type])
    whole = [1, -1, 0, 2, 300, -300, info.max, info.min, 0]
    assert results_of(engine, case)["out"].tolist() == np.clip(whole, info.min, info.max).tolist()


@on_devices("dtype", ["INT32"], gpu=1, simulated=0, full=1)
def test_integer_division_truncates_and_never_traps(engine, dtype):
    values = np.array([[7, -7, 7, 5, -(2**31)], [2, 2, -2, 0, -1]])
    case = nodes.pointwise(Style(dtype, compute_type=dtype), "DIV", [5], values=list(values))
    assert results_of(engine, case)["out"].tolist() == [3, -3, -3, 0, -(2**31)]
