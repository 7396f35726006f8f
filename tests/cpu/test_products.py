"""Products large enough to be cut up: into blocks, panels, splits of the depth, and tiles.

A plan reads the instruction set and the number of threads, and both change where the cuts fall.
"""

import hipdnn
import numpy as np
import pytest
from devices import Engine
from operations import draw, nodes
from operations.case import Style
from operations.harness import check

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
    ],
    ids=str,
)
def test_matmul(engine, sizes):
    styles = FIRST, Style(layout="transposed"), *STYLES[2:]
    check(engine, *(nodes.matmul(style, *sizes) for style in styles))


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
    "depthwise_long": ([1, 5, 5000], 10, 4, {"pre": 3, "groups": 5, "stride": 2, "dilation": 3}),
    "narrow_groups": ([1, 54, 5, 9, 11], 36, 3, {"pre": 1, "groups": 18, "stride": (1, 2, 3)}),
    "window_too_large": ([1, 4, 90, 90], 4, 2, {"groups": 4, "dilation": 80}),
}


@pytest.mark.parametrize("call", nodes.CONVOLUTIONS)
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution(engine, call, name):
    *sizes, options = CONVOLUTIONS[name]
    check(engine, *(nodes.convolution(call, style, *sizes, **options) for style in STYLES))


def test_winograd_keeps_a_nan_to_its_windows_and_the_tile_knob_turns_it_off():
    x, w = np.ones((1, 32, 16, 16), np.float32), np.ones((32, 32, 3, 3), np.float32)
    x[0, 0, 5, 8], x[0, 0, 12, 2] = np.nan, np.inf
    graph = hipdnn.Graph(io_data_type=hipdnn.DataType.FLOAT)
    inputs = {graph.tensor_like(array): array for array in (x, w)}
    y = graph.conv_fprop(*inputs, padding=[0, 0], stride=[1, 1], dilation=[1, 1]).set_output(True)
    direct, default = (
        graph.build(hipdnn.Handle("cpu"), knobs={"tile": tile})(inputs)[y] for tile in (1, 0)
    )
    expected = np.full_like(direct, 9 * 32)
    expected[..., 3:6, 6:9], expected[..., 10:13, :3] = np.nan, np.inf
    np.testing.assert_array_equal(direct, expected)
    assert np.isnan(default[..., 10:13, :3]).any()
    np.testing.assert_array_equal(*(np.nan_to_num(y, nan=0, posinf=0) for y in (default, expected)))


def test_groups_of_very_different_sizes(engine):
    offsets = [3, 4, 4, 600, 617, 630]
    for style in STYLES[::2]:
        check(engine, nodes.moe(style, 700, 3, 270, 300, offsets))
        check(engine, nodes.moe_backward(style, 700, 100, 90, offsets))
