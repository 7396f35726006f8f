"""Convolutions shaped to reach the parts of the GPU kernels that small random ones seldom do."""

import pytest

from operations import nodes
from operations.case import Style, with_non_finite
from operations.harness import check, on_devices
from operations.hopper import kernels_of, sources_of

FIRST, LAST = Style("HALF"), Style("HALF", layout="channels_last")
CALLS = on_devices("call", nodes.CONVOLUTIONS, gpu=0, simulated=0, full=3)


@CALLS
def test_one_tap_over_channels_first(engine, call):
    """Neighbouring pixels load together, unless padding comes between them."""
    check(
        engine,
        nodes.convolution(call, FIRST, [2, 16, 4, 6], 24, 1),
        nodes.convolution(call, FIRST, [2, 16, 4, 6], 24, 1, pre=(1, 0)),
    )


@CALLS
def test_depthwise_with_two_filters_for_each_channel(engine, call):
    check(engine, nodes.convolution(call, LAST, [2, 6, 9, 7], 12, 3, groups=6, stride=2, pre=1))


DEPTHWISE = {
    "strips": [
        ([2, 72, 9, 19], 3, {"pre": 1}),
        ([2, 72, 9, 17], 3, {"pre": (0, 2), "post": (1, 0), "flip": True}),
    ],
    "stride": [([2, 8, 11, 37], 3, {"pre": 1, "stride": 2})],
    "pieces": [([1, 8, 12, 21], (9, 11), {"pre": 4})],
    "single taps": [
        ([2, 8, 13, 30], 3, {"pre": 2, "dilation": 2}),
        ([2, 8, 13, 30], 3, {"pre": 1, "stride": 3}),
    ],
    "three axes": [([2, 12, 4, 9, 10], 3, {"pre": 1, "stride": (2, 1, 1)})],
}


@on_devices("topic", list(DEPTHWISE), gpu=5, simulated=0, full=5)
def test_depthwise(engine, topic):
    check(
        engine,
        *(
            nodes.convolution(call, style, x, x[1], taps, groups=x[1], **geometry)
            for x, taps, geometry in DEPTHWISE[topic]
            for call in nodes.CONVOLUTIONS
            for style in (LAST, LAST.but(shifted=True), FIRST)
        ),
    )


# Channels that fill a block and part of another, and images that end inside a tile.
PATCHES = {
    "3 x 3": ([2, 40, 17, 14], 3, {"pre": 1}),
    "5 x 5, stride 2": ([3, 8, 19, 37], 5, {"pre": (2, 1), "post": 2, "stride": 2}),
    "7 x 7": ([2, 40, 7, 7], 7, {"pre": 3}),
    "flipped": ([1, 8, 30, 16], (2, 3), {"pre": (0, 3), "stride": (2, 1), "flip": True}),
    "dilated": ([1, 16, 13, 30], 3, {"pre": 2, "dilation": 2, "stride": (1, 2)}),
}


@on_devices("topic", list(PATCHES), gpu=5, simulated=0, full=2)
def test_depthwise_on_patches(engine, topic):
    x, taps, geometry = PATCHES[topic]
    for call in nodes.CONVOLUTIONS:
        styles = LAST, LAST.but(shifted=True), LAST.but(dtype="BFLOAT16", second_type="FLOAT")
        cases = [nodes.convolution(call, s, x, x[1], taps, groups=x[1], **geometry) for s in styles]
        assert any(name.endswith("_patches") for name in kernels_of(cases[0])[1])
        nodes.then(nodes.then(cases[-1], "ADD", operand=[1, 1, 1, 1]), "RELU_FWD")
        check(engine, *cases)


NARROW_GROUPS = {
    "of 8": ([2, 40, 9, 19], 5, 3, {"pre": 1}),
    "of 16, stride 2": ([2, 48, 11, 37], 3, 3, {"pre": 1, "stride": 2}),
    "of 4, flipped": ([1, 32, 14, 16], 8, (2, 3), {"pre": 1, "stride": (2, 1), "flip": True}),
    "of 2, dilated": ([1, 8, 13, 30], 4, 3, {"pre": 2, "dilation": 2, "stride": (1, 2)}),
}


@on_devices("topic", list(NARROW_GROUPS), gpu=4, simulated=0, full=2)
def test_narrow_groups_on_patches(engine, topic):
    x, groups, taps, geometry = NARROW_GROUPS[topic]
    for call in nodes.CONVOLUTIONS:
        styles = LAST, LAST.but(shifted=True), LAST
        cases = [
            nodes.convolution(call, s, x, x[1], taps, groups=groups, **geometry) for s in styles
        ]
        assert any(name.startswith("grouped_") for name in kernels_of(cases[0])[1])
        cases[-1].values["dy" if call == "conv_dgrad" else "x"] = with_non_finite
        check(engine, *cases)


STEMS = {
    "7 x 7": ([2, 3, 37, 45], 40, 7, {"pre": 3}),
    "3 x 3": ([3, 3, 30, 64], 32, 3, {"pre": 0, "post": 1}),
    "flipped": ([2, 4, 19, 20], 8, (2, 5), {"pre": (0, 2), "flip": True}),
}


@on_devices("topic", list(STEMS), gpu=3, simulated=0, full=1)
def test_stems_on_patches(engine, topic):
    x, filters, taps, geometry = STEMS[topic]
    calls = [
        ("conv_fprop", FIRST),
        *((c, s) for c in ("conv_fprop", "conv_wgrad") for s in (LAST, LAST.but(shifted=True))),
    ]
    cases = [nodes.convolution(*call, x, filters, taps, stride=2, **geometry) for call in calls]
    assert all(any(name.startswith("grouped_") for name in kernels_of(c)[1]) for c in cases)
    for case in cases[::2]:
        case.values["x"] = with_non_finite
    check(engine, *cases)


SHALLOW = {
    "expands": ([3, 24, 9, 11], 72),
    "narrows": ([1, 120, 300], 8),
    "odd depth": ([5, 10, 1, 1], 240),
    "many columns": ([40, 64, 12, 12], 264),
}


@on_devices("topic", list(SHALLOW), gpu=4, simulated=0, full=1)
def test_one_tap_over_few_channels(engine, topic):
    x, filters = SHALLOW[topic]
    y = [x[0], filters, *x[2:]]
    for style in LAST, LAST.but(shifted=True):
        forward = nodes.then(
            nodes.convolution("conv_fprop", style, x, filters, 1), "ADD", operand=y
        )
        cases = forward, nodes.convolution("conv_dgrad", style, y, x[1], 1)
        assert all(kernels_of(case)[1] == {"shallow"} for case in cases)
        check(engine, *cases)


@pytest.mark.parametrize(("target", "dtype"), [("sm_75", "BFLOAT16"), ("gfx1030", "HALF")])
def test_narrow_groups_need_tensor_cores_for_their_type(target, dtype):
    case = nodes.convolution("conv_fprop", LAST.but(dtype=dtype), [2, 32, 9, 9], 32, 3, groups=4)
    assert {name for name, _ in sources_of(case, target)[1]} == {"convolution"}


@pytest.mark.gpu
@pytest.mark.parametrize("engine", ["gpu"], indirect=True)
@pytest.mark.parametrize("call", nodes.CONVOLUTIONS)
def test_many_tiles_to_a_block(engine, call):
    check(
        engine,
        nodes.convolution(call, LAST, [40, 520, 9, 9], 520, 3, pre=1, groups=520),
        nodes.convolution(call, LAST, [40, 512, 9, 9], 512, 3, pre=1, groups=32),
        nodes.convolution(call, LAST, [70, 1, 66, 66], 128, 4, pre=1, stride=2),
        nodes.convolution(call, LAST, [9, 16, 70, 70], 40, 1),
    )


@on_devices("operand", [[1, 40, 1, 1], [2, 40, 9, 9], [2, 40, 1, 1]], gpu=3, simulated=1)
def test_depthwise_with_an_epilogue(engine, operand):
    case = nodes.convolution("conv_fprop", LAST, [2, 40, 9, 9], 40, 3, groups=40, pre=1)
    check(engine, nodes.then(nodes.then(case, "ADD", operand=operand), "RELU_FWD"))


@on_devices("call", ["conv_wgrad"], gpu=1, simulated=1)
def test_depthwise_keeps_an_infinity_from_the_taps_that_miss_it(engine, call):
    case = nodes.convolution(call, LAST, [1, 8, 9, 9], 8, 3, groups=8, pre=1)
    case.values["x"] = with_non_finite
    check(engine, case)


@on_devices("groups", [1, 8], gpu=2, simulated=1, full=1)
def test_a_filter_gradient_in_many_splits(engine, groups):
    check(engine, nodes.convolution("conv_wgrad", LAST, [6, 8, 40, 40], 8, 3, pre=1, groups=groups))


@CALLS
def test_whole_tiles(engine, call):
    """In three dimensions, and with loads of single elements."""
    check(
        engine,
        nodes.convolution(call, LAST, [1, 72, 3, 6, 8], 72, 2, pre=1),
        nodes.convolution(call, FIRST, [2, 40, 9, 9], 56, 3, pre=1),
    )
