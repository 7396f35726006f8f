"""GEMMs large enough to be cut up: into blocks, panels, splits of the depth, and tiles.

A plan reads the instruction set and the number of threads, and both change where the cuts fall.
"""

import hipdnn
import ml_dtypes
import numpy as np
import pytest
from devices import Engine
from operations import draw, nodes, reference
from operations.case import Style, normal, strides_of
from operations.harness import Experiment, check, results_of
from operations.tracked import Tracked

FIRST, LAST = Style(), Style(layout="channels_last")
STYLES = [FIRST, LAST, Style("BFLOAT16", layout="any"), Style("DOUBLE", layout="permuted")]


@pytest.fixture(
    params=[("baseline", 3), ("avx2", 1), ("avx512", 7)], ids=lambda setting: setting[0]
)
def engine(request, monkeypatch):
    monkeypatch.setenv("HIPDNN_CPU_ISA", request.param[0])
    monkeypatch.setenv("HIPDNN_NUM_THREADS", str(request.param[1]))
    return Engine("CPU_ENGINE", "cpu")


@pytest.mark.parametrize("seed", range(4))
def test_small_cases(engine, seed):
    convolutions = [case for call in nodes.CONVOLUTIONS for case in draw.convolution(call, seed)]
    check(engine, *convolutions, *draw.matmul(seed), *draw.moe(seed), *draw.moe_backward(seed))


@pytest.mark.parametrize(
    "sizes",
    [
        (601, 530, 270),
        (130, 600, 515),
        (20, 30, 9000),
        (7, 2100, 1100),
        (1, 80, 2064),
        (700, 3, 99),
        (40, 1100, 24),
        (50, 96, 20),
        (3, 1043, 4205),
    ],
    ids=str,
)
def test_matmul(engine, sizes):
    styles = FIRST, Style(layout="transposed"), *STYLES[2:]
    check(engine, *(nodes.matmul(style, *sizes) for style in styles))


@pytest.mark.parametrize("rows", [1, 5, 16])
@pytest.mark.parametrize("layout", ["packed", "transposed"])
def test_few_rows_read_16_bit_weights_in_place(engine, layout, rows):
    styles = (Style(dtype, layout=layout) for dtype in ("HALF", "BFLOAT16"))
    sizes = (301, 1099), (70, 2118)  # Pairs of bfloat16s are read in place at an even depth.
    check(engine, *(nodes.matmul(style, rows, *size) for style in styles for size in sizes))


CONVOLUTIONS = {
    "deep": ([3, 70, 15, 14], 90, 3, {"pre": 1}),
    "winograd_wide": (
        [1, 66, 5, 203],
        72,
        3,
        {"pre": (0, 2), "post": (1, 0), "groups": 2, "flip": True},
    ),
    "winograd_deep": ([7, 140, 7, 7], 33, 3, {"pre": 1}),
    "only_padding": ([1, 32, 1, 14, 14], 32, (1, 3, 3), {"pre": 1, "stride": (3, 1, 1)}),
    "strided": ([2, 40, 37, 41], 70, 3, {"pre": 1, "stride": 2, "groups": 2, "flip": True}),
    "image": ([2, 3, 50, 70], 20, 7, {"pre": 3, "stride": 2}),
    "pointwise": ([5, 300, 7, 7], 40, 1, {}),
    "long_filter": ([1, 2, 700], 17, 300, {"pre": 150}),
    "depthwise": ([2, 70, 67, 21], 70, 3, {"pre": 1, "groups": 70}),
    "depthwise_in_place": ([2, 80, 9, 23], 80, (3, 5), {"pre": (1, 4), "groups": 80, "flip": True}),
    "depthwise_in_place_strided": (
        [1, 48, 4, 11, 30],
        96,
        3,
        {"pre": (1, 4, 5), "groups": 48, "stride": (1, 2, 3), "dilation": (1, 1, 2)},
    ),
    "depthwise_in_place_wide": ([1, 2080, 3, 40], 2080, 3, {"pre": 1, "groups": 2080, "stride": 2}),
    "planar_many_filters": ([3, 6, 9, 9], 1060, 2, {"groups": 2}),
    "planar_few_filters": ([2, 150, 13, 13], 17, 3, {"pre": 1}),
    "depthwise_long": ([1, 5, 5000], 10, 4, {"pre": 3, "groups": 5, "stride": 2, "dilation": 3}),
    "narrow_groups": ([1, 54, 5, 9, 11], 36, 3, {"pre": 1, "groups": 18, "stride": (1, 2, 3)}),
    "sliding_5": ([2, 37, 9, 16], 37, 5, {"pre": 2, "groups": 37}),
    "sliding_7": ([1, 32, 3, 5, 22], 64, (2, 3, 7), {"pre": (1, 4, 3), "groups": 32, "flip": True}),
    "groups_of_8": ([2, 152, 6, 15], 152, 3, {"pre": 1, "groups": 19}),
    "groups_of_4_and_8": ([1, 132, 9, 30], 264, 3, {"pre": 1, "groups": 33, "stride": 2}),
    "groups_of_16": ([2, 48, 20, 19], 48, 3, {"pre": 1, "groups": 3}),
    "one_channel": ([2, 1, 20, 90], 40, (3, 17), {"pre": (1, 5), "stride": (2, 3)}),
    "one_channel_a_group": ([1, 2, 9, 40], 48, (2, 9), {"pre": 3, "groups": 2}),
    "sliding_line": ([2, 48, 70, 17], 48, 3, {"pre": 1, "groups": 48}),
    "sliding_line_flipped": (
        [1, 32, 3, 6, 9],
        32,
        (2, 4, 3),
        {"pre": (1, 5, 11), "post": (0, 1, 0), "groups": 32, "stride": (1, 2, 1), "flip": True},
    ),
    "sliding_line_two_filters": ([2, 16, 5, 3], 32, 3, {"groups": 16, "dilation": (2, 1)}),
    "sliding_line_long": ([1, 256, 300], 256, 3, {"pre": 2, "groups": 256}),
    "sliding_line_overlapping": ([3, 41, 6, 23], 41, 3, {"pre": 1, "groups": 41}),
    "sliding_line_strided": ([2, 27, 9, 32], 27, 3, {"pre": 1, "groups": 27, "stride": 2}),
    "sliding_line_strided_flipped": (
        [1, 32, 7, 17],
        32,
        3,
        {"pre": (0, 4), "groups": 32, "stride": 2, "flip": True},
    ),
    "sliding_line_wide": ([1, 20, 4, 9], 20, (1, 7), {"pre": (1, 3), "groups": 20, "flip": True}),
    "staged_tiles": ([5, 12, 17, 13], 32, (3, 4), {"pre": (0, 5), "post": (4, 0), "groups": 2}),
    "staged_flipped": (
        [3, 32, 23, 19],
        24,
        (5, 3),
        {"pre": (9, 0), "stride": (3, 2), "dilation": (2, 1), "flip": True},
    ),
    "staged_skipped_lines": ([40, 8, 9, 4], 16, (2, 9), {"pre": (0, 4), "stride": (8, 1)}),
    "staged_deep": ([1, 130, 6, 11], 18, 3, {"pre": 1}),
    "thin_24": ([3, 120, 9, 16], 120, 3, {"pre": 1, "groups": 5}),
    "thin_strided": ([3, 48, 13, 30], 24, 3, {"pre": 1, "groups": 3, "stride": 2}),
    "thin_flipped": (
        [2, 16, 11, 9],
        48,
        (4, 2),
        {"pre": (7, 0), "post": (0, 3), "groups": 2, "stride": (3, 2), "dilation": 2, "flip": True},
    ),
    "thin_tiles": ([1, 560, 9, 70], 560, (2, 3), {"pre": 1, "groups": 70}),
    "thin_one_group": ([5, 8, 2, 3], 16, 3, {"pre": (1, 2), "stride": (3, 1)}),
    "thin_line": ([2, 32, 45], 32, 5, {"pre": 2, "groups": 2, "stride": 4}),
    "short_rows": ([3, 16, 23, 23], 9, 1, {}),
    "window_too_large": ([1, 4, 90, 90], 4, 2, {"groups": 4, "dilation": 80}),
}


@pytest.mark.parametrize("call", nodes.CONVOLUTIONS)
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution(engine, call, name):
    *sizes, options = CONVOLUTIONS[name]
    check(engine, *(nodes.convolution(call, style, *sizes, **options) for style in STYLES))


@pytest.mark.parametrize("call", nodes.CONVOLUTIONS)
@pytest.mark.parametrize(
    "name", [name for name in CONVOLUTIONS if name.startswith(("sliding", "staged", "thin"))]
)
def test_convolution_of_16_bits_with_channels_last(engine, call, name):
    *sizes, options = CONVOLUTIONS[name]
    styles = (LAST.but(dtype=dtype) for dtype in ("HALF", "BFLOAT16"))
    check(engine, *(nodes.convolution(call, style, *sizes, **options) for style in styles))


@pytest.mark.parametrize(
    ("x", "filters", "taps", "options"),
    [
        ([2, 96, 9, 13], 37, 3, {"pre": 1}),
        ([3, 64, 30, 31], 20, (2, 3), {"pre": 2, "stride": (1, 2), "dilation": 2, "flip": True}),
        ([1, 640, 5, 5], 9, 3, {"pre": 1}),  # The depth is split, and not between blocks.
        ([1, 32, 4, 4], 50, 3, {}),  # a GEMV
    ],
    ids=str,
)
def test_a_filter_with_channels_first_over_a_source_with_them_last(
    engine, x, filters, taps, options
):
    for dtype in "FLOAT", "BFLOAT16", "DOUBLE":
        case = nodes.convolution("conv_fprop", LAST.but(dtype=dtype), x, filters, taps, **options)
        w = case.graph.nodes[0].w
        w.set_stride(strides_of(w.dim, range(4)))
        check(engine, case)


@pytest.mark.parametrize("call", ["conv_fprop", "conv_dgrad"])
@pytest.mark.parametrize("name", ["deep", "winograd_wide", "winograd_deep"])
def test_winograd(engine, call, name):
    *sizes, options = CONVOLUTIONS[name]
    cases = [nodes.convolution(call, style, *sizes, **options) for style in STYLES[:3]]
    for case in cases:
        case.knobs = {"approximate": 1}
    check(engine, *cases)


def flat_but_for(value):
    def values(rng, dims):
        array = np.full(dims, 1.1)
        array[0, 0, 5, 8] = value
        return array

    return values


def identity(rng, dims):
    w = np.zeros(dims)
    w[..., 1, 1] = np.eye(len(w))
    return w


def of_every_size(rng, dims):
    return normal(rng, dims) * 10.0 ** rng.integers(-6, 7, dims)


def sparse(rng, dims):
    return np.maximum(normal(rng, dims) - 2.5, 0)


UNEVEN = {
    "1e4": (flat_but_for(1e4), identity),
    "1e8": (flat_but_for(1e8), identity),
    "inf": (flat_but_for(np.inf), lambda rng, dims: np.ones(dims)),
    "1e38": (lambda rng, dims: np.full(dims, 1e38), lambda rng, dims: np.full(dims, 1 / 288)),
    "sparse": (sparse, of_every_size),
}


def uneven_case(call, name):
    case = nodes.convolution(call, FIRST, [1, 32, 16, 16], 32, 3, pre=1)
    source, weights = UNEVEN[name]
    case.values = {"x": source, "dy": source, "w": weights}
    return case


@pytest.mark.parametrize("call", ["conv_fprop", "conv_dgrad"])
@pytest.mark.parametrize("name", UNEVEN)
def test_the_error_of_an_output_follows_its_own_terms(call, name):
    case = uneven_case(call, name)
    inputs = [values.astype(np.float64) for values in Experiment(case).inputs.values()]

    def formula(*arrays):
        [result] = getattr(reference, call)(case.graph.nodes[0], *map(Tracked, arrays)).values()
        return result.value

    with np.errstate(invalid="ignore"):
        exact, size = formula(*inputs), formula(*map(abs, inputs))
    [actual] = results_of(Engine("CPU_ENGINE", "cpu"), case).values()
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(actual[~finite], exact[~finite])
    assert (abs(actual[finite] - exact[finite]) <= 1e-5 * size[finite]).all()


@pytest.mark.parametrize(
    ("knobs", "is_exact"),
    [({"approximate": 1}, False), ({"approximate": 1, "tile": 1}, True), ({"tile": 2}, True)],
)
def test_only_the_approximate_knob_allows_winograd(knobs, is_exact):
    case = uneven_case("conv_fprop", "1e8")
    case.knobs = knobs
    y = results_of(Engine("CPU_ENGINE", "cpu"), case)["y"]
    assert np.array_equal(y, case.values["x"](None, y.shape).astype(y.dtype)) == is_exact


def test_groups_of_very_different_sizes(engine):
    offsets = [3, 4, 4, 600, 617, 630]
    for style in STYLES[::2]:
        check(engine, nodes.moe(style, 700, 3, 270, 300, offsets))
        check(engine, nodes.moe_backward(style, 700, 100, 90, offsets))


def convolved(x, w, order, **options):
    """The result is 7 x 7, and `order` lists its axes from the outermost."""
    graph = hipdnn.Graph(io_data_type=hipdnn.DataType.FLOAT)
    y = graph.conv_fprop(graph.tensor_like(x, "x"), graph.tensor_like(w, "w"), **options)
    y.set_name("y").set_stride(strides_of([len(x), len(w), 7, 7], order)).set_output(True)
    return graph.build(hipdnn.Handle("cpu"))({"x": x, "w": w})["y"]


@pytest.mark.parametrize("filters", [8, 40])
def test_the_layout_of_a_convolutions_result_changes_no_bit(filters):
    rng = np.random.default_rng(0)
    x, w = (rng.standard_normal(dims, np.float32) for dims in [(2, 40, 9, 9), (filters, 40, 3, 3)])
    np.testing.assert_array_equal(convolved(x, w, [0, 1, 2, 3]), convolved(x, w, [0, 2, 3, 1]))


def channels_last(array):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(array, 1, -1)), -1, 1)


@pytest.mark.parametrize("mode", ["CROSS_CORRELATION", "CONVOLUTION"])
def test_the_layout_of_a_depthwise_result_changes_no_bit(mode):
    rng, options = np.random.default_rng(0), {"conv_mode": hipdnn.ConvolutionMode[mode]}
    x, w = (rng.standard_normal(dims, np.float32) for dims in [(2, 32, 9, 9), (32, 1, 3, 3)])
    x = channels_last(x)
    first, last = (convolved(x, w, order, **options) for order in ([0, 1, 2, 3], [0, 2, 3, 1]))
    np.testing.assert_array_equal(first, last)


def test_an_infinite_input_reaches_only_its_own_taps_of_a_depthwise_filters_gradient():
    x, w, dy = (np.ones(dims, np.float32) for dims in [(1, 16, 3, 6), (16, 1, 3, 3), (1, 16, 1, 4)])
    x[..., -1] = np.inf
    [dw] = hipdnn.conv_backward(channels_last(x), w, channels_last(dy), groups=16, return_dx=False)
    np.testing.assert_array_equal(dw, np.broadcast_to([4, 4, np.inf], w.shape))


def test_one_subnormal_bfloat16_is_not_flushed_in_a_convolution(engine):
    x, w = (np.zeros(dims, ml_dtypes.bfloat16) for dims in [(2, 16, 20, 20), (20, 16, 3, 3)])
    x[-1, -1, -1, -1], w[-1, -1, -1, -1] = 2.0**-130, 2.0**100
    assert hipdnn.conv(channels_last(x), channels_last(w))[-1, -1, -1, -1] == 2.0**-30


@pytest.mark.parametrize("tiny", range(3))
def test_one_subnormal_bfloat16_is_not_flushed_in_thin_groups(engine, tiny):
    dims = (3, 48, 5, 5), (48, 24, 3, 3), (3, 48, 3, 3)
    x, w, dy = arrays = [channels_last(np.zeros(dim, ml_dtypes.bfloat16)) for dim in dims]
    for index, array in enumerate(arrays):
        array[-1, -1, -1, -1] = 2.0**-130 if index == tiny else 2.0**50
    results = *hipdnn.conv_backward(x, w, dy, groups=2), hipdnn.conv(x, w, groups=2)
    for index, result in enumerate(results):
        assert result[-1, -1, -1, -1] == (2.0**100 if index == tiny else 2.0**-80)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_an_infinite_input_reaches_only_its_own_taps_of_a_thin_filters_gradient(engine, dtype):
    x, w, dy = (np.ones(dims, dtype) for dims in [(3, 16, 3, 7), (16, 8, 3, 3), (3, 16, 1, 5)])
    x[..., -1] = np.inf
    [dw] = hipdnn.conv_backward(channels_last(x), w, channels_last(dy), groups=2, return_dx=False)
    np.testing.assert_array_equal(dw.astype("f4"), np.broadcast_to([15, 15, np.inf], w.shape))


def test_the_layout_of_the_result_changes_no_bit_in_thin_groups():
    rng = np.random.default_rng(0)
    x, w = (rng.standard_normal(dims, np.float32) for dims in [(2, 48, 9, 9), (48, 24, 3, 3)])
    x = channels_last(x)
    np.testing.assert_array_equal(convolved(x, w, [0, 1, 2, 3]), convolved(x, w, [0, 2, 3, 1]))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    "sizes", [(23, 7, 5), (47, 72, 32), (530, 120, 301), (40, 600, 9)], ids=str
)
def test_a_bias_is_added_before_the_one_rounding(engine, dtype, sizes):
    """Float32 holds every sum of these whole numbers exactly."""
    rng, (rows, columns, depth) = np.random.default_rng(0), sizes
    a, b, bias = (
        rng.integers(-30, 30, dims).astype(np.float64)
        for dims in [(rows, depth), (depth, columns), (columns,)]
    )
    actual = hipdnn.matmul(a.astype(dtype), b.astype(dtype), bias=bias.astype(dtype))
    np.testing.assert_array_equal(actual, (a @ b + bias).astype(dtype))


def test_a_subnormal_bias_is_not_flushed(engine):
    a, b, bias = (np.zeros(dims, ml_dtypes.bfloat16) for dims in [(40, 32), (32, 40), (40,)])
    bias[-1] = 2.0**-130
    assert hipdnn.matmul(a, b, bias=bias)[-1, -1] == 2.0**-130


@pytest.mark.parametrize("taps", [9, 16])
def test_the_layout_of_the_result_changes_no_bit_with_one_channel(taps):
    rng = np.random.default_rng(0)
    x, w = (
        rng.standard_normal(dims, np.float32) for dims in [(2, 1, 9, taps + 6), (40, 1, 3, taps)]
    )
    np.testing.assert_array_equal(convolved(x, w, [0, 1, 2, 3]), convolved(x, w, [0, 2, 3, 1]))


@pytest.mark.parametrize("sizes", [(17, 5, 1), (61, 83, 255), (530, 70, 301)], ids=str)
@pytest.mark.parametrize(
    "exponents", [(0, 0), (-50, -45), (-66, -66), (-130, 100), (100, -130), (70, 60)], ids=str
)
@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
def test_bfloat16_has_the_bits_of_float32_in_any_range(sizes, exponents, orders):
    rng, (rows, columns, depth) = np.random.default_rng(0), sizes
    a, b = (
        np.ldexp(rng.standard_normal(dims), exponent).astype(ml_dtypes.bfloat16, order)
        for dims, exponent, order in zip(
            [(rows, depth), (depth, columns)], exponents, orders, strict=True
        )
    )
    a[3, -1], a[5], b[0, 2] = np.inf, 0, np.nan

    def product(a, b):
        graph = hipdnn.Graph()
        c = graph.matmul(graph.tensor_like(a, "a"), graph.tensor_like(b, "b"))
        c.set_name("c").set_data_type(hipdnn.DataType.FLOAT).set_output(True)
        return graph.build(hipdnn.Handle("cpu"))({"a": a, "b": b})["c"]

    np.testing.assert_array_equal(product(a, b), product(a.astype("f4"), b.astype("f4")))


@pytest.mark.parametrize("rows", [1, 5, 40, 600])
@pytest.mark.parametrize("side", ["a", "b"])
@pytest.mark.parametrize("term", [0, 1, -1])
@pytest.mark.parametrize(
    ("depth", "columns", "order"), [(301, 70, "C"), (300, 64, "C"), (300, 64, "F")]
)
def test_one_subnormal_bfloat16_is_not_flushed(engine, rows, side, term, depth, columns, order):
    a, b = (np.zeros(dims, ml_dtypes.bfloat16, order) for dims in [(rows, depth), (depth, columns)])
    a[-1, term], b[term, -1] = (2.0**-130, 2.0**100)[:: 1 if side == "a" else -1]
    assert hipdnn.matmul(a, b)[-1, -1] == 2.0**-30
