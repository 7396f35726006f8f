"""FLOAT matmul and convolution on the tensor cores: in TF32, and at full precision."""

import numpy as np
import pytest
from devices import SimulatedEngine

from operations import nodes
from operations.case import Style, normal, with_non_finite
from operations.harness import check, on_devices, results_of
from operations.hopper import kernels_of
from operations.test_convolution_hopper import CALLS, layer
from operations.test_matmul_hopper import layer as fused_matmul
from operations.test_matmul_hopper import matmul

FLOAT, LAST = Style(), Style(layout="channels_last")
PRECISIONS = pytest.mark.parametrize("tf32", [False, True], ids=["full", "tf32"])


def nearest_tf32(values):
    fractions, exponents = np.frexp(np.asarray(values, np.float64))
    return np.ldexp(np.rint(fractions * 2**11), exponents - 11)


def at_precision(case, tf32):
    """For TF32 the operands need no rounding, so that the sums are held to float32's tolerance."""
    if tf32:
        case.knobs = case.knobs | {"tf32": 1}
        for name in ("a", "b", "x", "w", "dy"):
            case.values[name] = lambda rng, dims: nearest_tf32(normal(rng, dims))
    return case


def product_of(engine, a, b, **knobs):
    case = matmul(FLOAT, len(a), b.shape[1], len(b), transposed="b", **knobs)
    case.values = {"a": a, "b": b}
    return results_of(engine, case)["c"]


MATMULS = {
    "transposes": lambda: [
        matmul(FLOAT, 200, 264, 136, transposed=names) for names in ("", "a", "b", "ab")
    ],
    "sizes": lambda: [
        matmul(FLOAT, m, 264, k, transposed="b")
        for m, k in [(1, 64), (16, 520), (17, 65), (129, 700), (9000, 96)]
    ],
    "batches, splits and clusters": lambda: [
        matmul(FLOAT, 300, 264, 200, [3], [1], transposed="a", tile=tile, splits=splits)
        for tile, splits in [(2, 1), (3, 2), (4, 3)]
    ],
    "odd strides": lambda: [nodes.matmul(FLOAT, 70, 1031, 1027)],
    "fused nodes": lambda: [fused_matmul(m, 264, 136, style=FLOAT) for m in (5, 130)],
}
LAYERS = {
    "channels last": [
        layer([3, 64, 13, 11], 64, 3, LAST, pre=1),
        layer([9, 136, 9, 7], 264, 3, LAST, pre=1, stride=2, flip=True),
        layer([8, 20, 5, 7, 6], 24, 3, LAST, pre=1),
    ],
    "channels first": [
        layer([5, 61, 14, 14], 50, 3, FLOAT, pre=1),
        layer([5, 72, 12, 14], 136, 1, FLOAT),
    ],
    "folded rows": [
        layer([2, 3, 64, 62], 64, 7, LAST, pre=3, stride=2),
        layer([16, 2, 40, 41], 24, 6, FLOAT, pre=2, stride=2),
    ],
    "groups": [
        layer([6, 128, 14, 14], 128, 3, LAST, pre=1, groups=16),
        layer([3, 80, 13, 11], 72, 3, LAST, pre=1, groups=2),
    ],
}


def test_hopper_takes_them():
    cases = [case for make in MATMULS.values() for case in make()]
    cases += [
        make(call) for each in LAYERS.values() for make in each for call in nodes.CONVOLUTIONS
    ]
    for case in cases:
        assert kernels_of(case)[0] == "HOPPER_ENGINE", case


@pytest.mark.gpu
@PRECISIONS
@pytest.mark.parametrize("topic", MATMULS)
def test_matmul(hopper, topic, tf32):
    check(hopper, *(at_precision(case, tf32) for case in MATMULS[topic]()))


@pytest.mark.gpu
@PRECISIONS
@CALLS
@pytest.mark.parametrize("topic", LAYERS)
def test_convolution(hopper, topic, call, tf32):
    check(hopper, *(at_precision(make(call), tf32) for make in LAYERS[topic]))


def portable_cases():
    matmuls = nodes.matmul(FLOAT, 33, 40, 44), nodes.matmul(Style(layout="transposed"), 5, 17, 9)
    layers = (layer([1, 8, 5, 6], 12, 3, LAST, pre=1)(call) for call in nodes.CONVOLUTIONS)
    return [at_precision(case, True) for case in (*matmuls, *layers)]


@on_devices("index", range(5), gpu=5, simulated=0)
def test_tf32_in_the_portable_kernels(engine, index):
    check(engine, portable_cases()[index])


def check_rounding(engine):
    a = np.random.default_rng(0).standard_normal((20, 64), np.float32)
    a = (a.view(np.uint32) | 1).view(np.float32)  # so that there is no tie
    np.testing.assert_array_equal(product_of(engine, a, np.eye(64), tf32=1), nearest_tf32(a))


@pytest.mark.gpu
def test_hopper_rounds_to_the_nearest_tf32(hopper):
    check_rounding(hopper)


@pytest.mark.full
def test_so_do_the_portable_kernels(simulated):
    check_rounding(simulated(SimulatedEngine, "sm_80"))


def by_fma(a, b):
    total = np.zeros((len(a), b.shape[1]), np.float32)
    for column, row in zip(a.T.astype(np.float64), b, strict=True):
        total = (total + np.outer(column, row)).astype(np.float32)
    return total


VALUES = {
    "normal": normal,
    "positive": lambda rng, dims: rng.random(dims),
    "spread out": lambda rng, dims: normal(rng, dims) * np.exp(4 * normal(rng, dims)),
}


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [16, 64])
@pytest.mark.parametrize("depth", [64, 128, 1000])
@pytest.mark.parametrize(
    ("values", "scales"),
    [*((name, (1, 1)) for name in VALUES), ("normal", (1e-37, 1e36)), ("normal", (1e18, 1e18))],
)
def test_the_error_is_within_twice_that_of_fma(hopper, values, scales, depth, rows):
    rng = np.random.default_rng(0)
    a, b = (
        (scale * VALUES[values](rng, dims)).astype(np.float32)
        for scale, dims in zip(scales, [(rows, depth), (depth, 128)], strict=True)
    )
    exact, size = a.astype(np.float64) @ b, abs(a).astype(np.float64) @ abs(b)
    ours, fma = (
        np.linalg.norm((c - exact) / size) for c in (product_of(hopper, a, b), by_fma(a, b))
    )
    assert ours <= 2 * fma


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [8, 70])
@np.errstate(all="ignore")
def test_infinities_nan_overflow_and_the_largest_float(hopper, rows):
    rng = np.random.default_rng(0)
    a, b = (normal(rng, dims).astype(np.float32) for dims in [(rows, 64), (64, 128)])
    a[0, 0], a[1, 1], a[2, 2], a[3, 3] = np.inf, np.nan, np.finfo(np.float32).max, 1.1e30
    b[2] /= 8
    b[0, :3], b[3, 3:5], b[5, 5] = (0, 1, np.inf), (1.3e30, -1.3e30), -np.inf
    np.testing.assert_allclose(product_of(hopper, a, b), by_fma(a, b), rtol=1e-6, atol=1e-5)


@pytest.mark.gpu
@pytest.mark.parametrize(("call", "name"), [("conv_fprop", "x"), ("conv_dgrad", "dy")])
def test_a_non_finite_value_stays_in_its_group(hopper, call, name):
    cases = [make(call) for make in LAYERS["groups"]]
    for case in cases:
        case.values[name] = with_non_finite
    check(hopper, *cases)
