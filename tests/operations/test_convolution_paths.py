"""Convolutions shaped to reach the parts of the GPU kernels that small random ones seldom do."""

from operations import nodes
from operations.case import Style
from operations.harness import check, on_devices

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
