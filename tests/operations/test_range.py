"""Inputs near the ends of a type's range, whose sums overflow or underflow on the way."""

import ml_dtypes
import numpy as np
from buffers import TYPES
from hipdnn import PointwiseMode

from operations import nodes
from operations.case import Case, Style, positive
from operations.harness import check, on_devices, results_of

FLOAT, LAST = Style(), Style(layout="channels_last")
BRAIN, BRAIN_LAST = Style("BFLOAT16"), Style("BFLOAT16", layout="channels_last")
DOUBLE = Style("DOUBLE")


def largest(style):
    return float(ml_dtypes.finfo(TYPES[style.dtype]).max)


def stored(values, style):
    """As a tensor holds them, in a type with room for their squares."""
    return np.asarray(values).astype(TYPES[style.dtype]).astype(np.longdouble)


def groups_of_every_size(style, dims, axis):
    """Along `axis`, groups that overflow or underflow in each way lie between ordinary ones."""
    rng, top = np.random.default_rng(0), largest(style)
    size, count = np.prod(dims) // dims[axis], dims[axis]
    kinds = [
        lambda x: x * top**0.8,
        lambda x: x,
        lambda x: np.where(x < 0.5, top, -top),  # x - mean overflows too
        lambda x: x * 2 * top**0.5,
        lambda x: x * top**-0.8,
        lambda x: np.where(np.arange(size) == size - 1, top / 2, x),  # in one split only
        lambda x: (0.6 + x / 4) * top,
        lambda x: x * top**-0.58,  # its squares are subnormal
    ]
    x = [kinds[n % len(kinds)](rng.permutation(np.linspace(-1, 1, size))) for n in range(count)]
    others = [length for each, length in enumerate(dims) if each != axis]
    return stored(np.moveaxis(np.reshape(x, [count, *others]), 0, axis), style)


def assert_close(actual, expected, magnitude, style):
    """Within a few roundings of `magnitude`, or infinite where the type cannot hold the result."""
    info = ml_dtypes.finfo(actual.dtype)
    wide = np.float64 if style.dtype == "DOUBLE" else np.float32
    slack = (float(info.eps) + 16 * float(np.finfo(wide).eps)) * magnitude + float(
        info.tiny
    ) / 2**20
    actual = actual.astype(np.longdouble).reshape(expected.shape)
    overflows = (abs(expected) > float(info.max)) & (actual == np.copysign(np.inf, expected))
    wrong = ~((abs(actual - expected) <= slack) | overflows)
    assert not wrong.any(), (np.argwhere(wrong)[0], actual[wrong][0], expected[wrong][0])


# Between them they take every kernel: short and long groups, along and across the packs, and split.
NORMS = {
    "short-rows": ("layernorm", BRAIN, [19, 24]),
    "columns": ("batchnorm", LAST, [40, 24, 30]),
    "rows-of-two-warps": ("rmsnorm", BRAIN, [9, 2048]),
    "odd-planes": ("batchnorm", BRAIN, [37, 8, 49]),
    "double": ("layernorm", DOUBLE, [9, 300]),
    "rows": ("layernorm", FLOAT, [9, 768]),
    "split-rows": ("rmsnorm", FLOAT, [8, 70000]),
    "split-planes": ("batchnorm", FLOAT, [9, 8, 8192]),
    "split-columns": ("batchnorm", BRAIN_LAST, [9, 72, 700]),
    "split-double": ("batchnorm", DOUBLE, [9, 8, 2000]),
    "any-layout": ("layernorm", Style(layout="transposed"), [11, 77]),
}


def standardized(name, x, epsilon):
    axes = (0, 2) if name.startswith("batchnorm") else (1,)
    mean = x.mean(axes, keepdims=True) * (not name.startswith("rmsnorm"))
    variance = ((x - mean) ** 2).mean(axes, keepdims=True)
    return axes, mean, variance, 1 / np.sqrt(variance + epsilon)


def norm_case(name, style, x, optional=True, **values):
    """Each of `values` fills the input of that name."""
    case = getattr(nodes, name)(style.but(scalars="device", seed=2), list(x.shape), optional)
    for port, value in values.items():
        case.values[port] = lambda rng, dims, value=value: np.broadcast_to(value, dims)
    case.values["x"] = x.astype(np.float64)
    return case


@on_devices("drawn", NORMS, gpu=len(NORMS), simulated=3, full=8)
def test_norms(engine, drawn):
    name, style, dims = drawn
    x = groups_of_every_size(style, dims, int(name == "batchnorm"))
    for epsilon, scale in (2.0**-17, 1), (0, 2.0**-60):
        running = {"momentum": 0.25, "prev_running_mean": 0, "prev_running_variance": 0}
        case = norm_case(name, style, x, epsilon=epsilon, scale=scale, bias=0, **running)
        results = results_of(engine, case)
        axes, mean, variance, inverse = standardized(name, x, epsilon)
        y, size = scale * (x - mean) * inverse, abs(x).mean(axes, keepdims=True)
        assert_close(results["y"], y, abs(y) + scale * size * inverse, style)
        assert_close(results.get("inv_rms", results.get("inv_variance")), inverse, inverse, style)
        if name != "rmsnorm":
            assert_close(results["mean"], mean, size, style)
        if name == "batchnorm":
            unbiased = variance * x.size / (x.size - dims[1])
            assert_close(results["next_mean"], mean / 4, size, style)
            assert_close(results["next_variance"], unbiased / 4, unbiased + epsilon, style)


@on_devices("drawn", NORMS, gpu=len(NORMS), simulated=2, full=9)
def test_the_gradients_of_norms(engine, drawn):
    name, style, dims = drawn
    x = groups_of_every_size(style, dims, int(name == "batchnorm"))
    dy = stored(np.random.default_rng(1).standard_normal(dims) * 2**20, style)
    axes, mean, _, inverse = standardized(name, x, 1e-5)
    xhat = (x - mean) * inverse
    offset = dy.mean(axes, keepdims=True) * (name != "rmsnorm")
    dx = inverse * (dy - offset - xhat * (dy * xhat).mean(axes, keepdims=True))
    summed, sizes = axes if name == "batchnorm" else 0, 2**20 + abs(dy)
    saved = {"mean": mean, "inv_variance": inverse, "inv_rms": inverse}
    for has_statistics in [True, False][: 1 if name == "rmsnorm" else 2]:
        case = norm_case(f"{name}_backward", style, x, has_statistics, dy=dy, scale=1, epsilon=1e-5)
        case.values |= {port: value.astype(np.float64) for port, value in saved.items()}
        results = results_of(engine, case)
        assert_close(results["dx"], dx, inverse * sizes * (1 + xhat * xhat), style)
        magnitude = (sizes * (1 + abs(xhat))).sum(summed)
        assert_close(results["dscale"], (dy * xhat).sum(summed), magnitude, style)


@on_devices("name", ["layernorm"], gpu=1, simulated=0, full=1)
def test_two_values_whose_squares_overflow(engine, name):
    case = norm_case(name, FLOAT, np.array([[2e19, -2e19]]), scale=1, bias=0)
    np.testing.assert_allclose(results_of(engine, case)["y"], [[1, -1]], rtol=1e-6)


@on_devices("name", ["layernorm", "batchnorm"], gpu=2, simulated=1)
def test_equal_values_whose_sum_overflows_have_no_variance(engine, name):
    x = np.full((4, 64) if name == "layernorm" else (4, 3, 16), 2.0**127)
    results = results_of(engine, norm_case(name, FLOAT, x, epsilon=0.25, bias=3))
    assert (results["y"] == 3).all()
    assert (results["mean"] == 2.0**127).all()
    assert (results["inv_variance"] == 2).all()


@on_devices("name", ["layernorm_backward", "batchnorm_backward"], gpu=2, simulated=1)
def test_a_sum_of_gradients_that_overflows_gives_nan(engine, name):
    x = np.resize([0.0, 0.0, 1e-4, -1e-4], (4, 64) if name == "layernorm_backward" else (4, 3, 16))
    results = results_of(engine, norm_case(name, FLOAT, x, False, dy=1e38, scale=1))
    assert np.isnan(results["dx"]).all()


REDUCTIONS = {
    "rows": (FLOAT, [19, 200], 0),
    "columns": (BRAIN, [300, 72], 1),
    "double": (DOUBLE, [9, 9000], 0),
    "split-rows": (FLOAT, [8, 70001], 0),
    "split-columns": (FLOAT, [9000, 8], 1),
}


@on_devices("drawn", REDUCTIONS, gpu=len(REDUCTIONS), simulated=2, full=3)
def test_reductions(engine, drawn):
    style, dims, kept = drawn
    x, axis = groups_of_every_size(style, dims, kept), 1 - kept
    y, norm = [1 if each == axis else dims[kept] for each in range(2)], np.sqrt((x * x).sum(axis))
    for mode, expected, magnitude in [
        ("NORM2", norm, norm),
        ("AVG", x.mean(axis), abs(x).mean(axis)),
        ("ADD", x.sum(axis), abs(x).sum(axis)),
    ]:
        result = results_of(engine, nodes.reduction(style, mode, dims, y, x.astype(np.float64)))
        assert_close(result["y"], expected, magnitude, style)


@on_devices("drawn", REDUCTIONS, gpu=len(REDUCTIONS), simulated=2, full=3)
def test_products(engine, drawn):
    """Powers of two make them exact. The first half of each overflows or underflows."""
    style, dims, kept = drawn
    count, size, most = dims[kept], dims[1 - kept], int(np.log2(largest(style))) - 2
    steps = np.resize([-most, most, 0, 1, -most // 2 - 8, -3], (count, 1))
    x = np.ldexp(1.0, steps * np.sign(np.arange(size) - (size - 1) / 2).astype(int))
    x[:, 0] *= -1.5
    x[4, 1:] = 1
    x[4, [1, 2, -2, -1]] = np.ldexp(1.0, [-most // 2 - 8, -8, most // 2, 0])  # subnormal on the way
    x[5, 7], x[6, :] = 0, 2.0**most
    factors = np.where(x == 0, 1, x)
    with np.errstate(over="ignore"):
        exponents = np.floor(np.log2(abs(factors))).sum(1).astype(int)
        expected = np.ldexp(np.where(x[:, 0] < 0, -1.5, 1), exponents)
    y = [count, 1] if kept == 0 else [1, count]
    for mode, zero in ("MUL_NO_ZEROS", expected[5]), ("MUL", 0):
        expected[5] = zero
        result = results_of(engine, nodes.reduction(style, mode, dims, y, x.T if kept else x))
        np.testing.assert_array_equal(result["y"].ravel(), stored(expected, style))


POOLS = {
    "small": (BRAIN_LAST, "AVGPOOL_INCLUDE_PADDING", 3, {"pre": 1}),
    "wide": (FLOAT, "AVGPOOL_INCLUDE_PADDING", 8, {"pre": 2}),
    "planes": (FLOAT, "AVGPOOL_EXCLUDE_PADDING", 3, {"pre": 1, "stride": 2}),
    "strided": (FLOAT, "AVGPOOL_INCLUDE_PADDING", 3, {"pre": 1, "stride": 2}),
    "global": (LAST, "AVGPOOL_EXCLUDE_PADDING", 12, {}),
}


@on_devices("drawn", POOLS, gpu=len(POOLS), simulated=2, full=3)
def test_average_pooling(engine, drawn):
    def huge_or_tiny(rng, dims):
        return positive(rng, dims) * np.resize([1e38, 1, 1e-30], (dims[1], 1, 1))

    style, mode, window, options = drawn
    forward = nodes.resample(style, mode, [1, 8, 12, 12], window, values=huge_or_tiny, **options)
    backward = nodes.resample_backward(forward)
    backward.values["dy"] = huge_or_tiny
    check(engine, forward, backward)


@on_devices("style", {"float": FLOAT}, gpu=1, simulated=1)
def test_a_negative_scale_whose_power_is_out_of_range(engine, style):
    exponents = np.array([160, -200, 0, 3, 250, -270])
    x = np.ldexp(1.5, [100, -100, 0, 0, 127, -148])
    case = Case(style)
    y = case.graph.block_scale_dequantize(
        case.input("x", [6], values=x),
        case.input("scale", [6], values=exponents),
        block_size=[1],
        is_negative_scale=True,
    )
    case.output(case.graph.pointwise(y, mode=PointwiseMode.IDENTITY), "y", [6])
    np.testing.assert_allclose(results_of(engine, case)["y"], np.ldexp(x, -exponents), rtol=1e-6)


ACTIVATIONS = {
    "SWISH": {"swish_beta": 1.7},
    "SOFTPLUS": {"softplus_beta": 2.5},
    "GELU": {},
    "GELU_APPROX_TANH": {},
}


@on_devices("name", ACTIVATIONS.keys(), gpu=4, simulated=1, full=3)
def test_activations_of_huge_arguments_are_relu(engine, name):
    for style in FLOAT, DOUBLE:
        x = np.outer([1, -1], largest(style) ** np.linspace(0.1, 1, 50)).astype(TYPES[style.dtype])
        for mode, values, expected in [
            ("FWD", [x], np.maximum(x, 0)),
            ("BWD", [np.ones_like(x), x], x > 0),
        ]:
            case = nodes.pointwise(
                style, f"{name}_{mode}", x.shape, values=values, **ACTIVATIONS[name]
            )
            np.testing.assert_array_equal(results_of(engine, case)["out"], expected)
