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


@on_devices("groups", [1, 8], gpu=2, simulated=1, full=1)
def test_a_filter_gradient_in_many_parts(engine, groups):
    check(engine, nodes.convolution("conv_wgrad", LAST, [6, 8, 40, 40], 8, 3, pre=1, groups=groups))


@CALLS
def test_whole_tiles(engine, call):
    """In three dimensions, and with loads of single elements."""
    check(
        engine,
        nodes.convolution(call, LAST, [1, 72, 3, 6, 8], 72, 2, pre=1),
        nodes.convolution(call, FIRST, [2, 40, 9, 9], 56, 3, pre=1),
    )
