import pytest

from operations import draw, nodes
from operations.case import Style, with_non_finite
from operations.harness import check, on_devices

HALF, LAST = Style("HALF"), Style("HALF", layout="channels_last")
SEEDS = on_devices("seed", range(60), gpu=3, simulated=2, full=4)
CALLS = on_devices("call", nodes.CONVOLUTIONS, gpu=3, simulated=0, full=3)


@SEEDS
def test_forward(engine, seed):
    check(engine, *draw.convolution("conv_fprop", seed))


@SEEDS
def test_data_gradient(engine, seed):
    check(engine, *draw.convolution("conv_dgrad", seed))


@SEEDS
def test_filter_gradient(engine, seed):
    check(engine, *draw.convolution("conv_wgrad", seed))


@on_devices("style", {"last": LAST, "float": Style(), "first": HALF}, gpu=2, simulated=1, full=1)
def test_data_gradient_with_groups_stride_and_dilation_together(engine, style):
    """With strides and dilations that share a factor, and with rows that no window reaches."""
    options = [(2, 2, 0), (2, 3, 1), (3, 2, 2), (4, 2, 1), ((2, 3), (3, 1), (0, 4))]
    cases = [
        nodes.convolution(
            "conv_dgrad", style, [2, 24, 14, 13], 48, (3, 2),
            groups=3, stride=stride, dilation=dilation, pre=pre, post=1, flip=stride == 3,
        )
        for stride, dilation, pre in options
    ]  # fmt: skip
    check(engine, *cases)


@CALLS
def test_layers_of_real_networks(engine, call):
    check(
        engine,
        nodes.convolution(call, LAST, [2, 3, 32, 32], 64, 7, stride=2, pre=3),
        nodes.convolution(call, LAST, [2, 64, 14, 14], 128, 3, pre=1),
        nodes.convolution(call, LAST, [2, 128, 8, 8], 256, 1, stride=2),
        nodes.convolution(call, LAST, [2, 32, 12, 12], 32, 3, groups=32, pre=1),
        nodes.convolution(call, LAST, [1, 3, 32, 32], 24, 16, stride=16),
    )


@CALLS
def test_windows_that_see_only_padding(engine, call):
    check(
        engine,
        nodes.convolution(call, LAST, [2, 8, 1, 2], 8, 2, pre=5, post=4),
        nodes.convolution(call, LAST, [2, 8, 1, 1], 8, 2, pre=1, dilation=2),
    )


NON_FINITE = {
    "x to dw": ("conv_wgrad", "x"),
    "x to y": ("conv_fprop", "x"),
    "dy to dx": ("conv_dgrad", "dy"),
}


@on_devices("path", NON_FINITE, gpu=3, simulated=1, full=2)
def test_a_non_finite_value_reaches_only_the_sums_that_have_it(engine, path):
    call, name = path
    cases = [
        nodes.convolution(call, LAST, [2, 8, 6, 7], 8, 3, groups=8),
        nodes.convolution(call, HALF, [2, 6, 12, 7], 12, 3, groups=6, stride=2),
        nodes.convolution(call, LAST, [2, 12, 7, 6], 20, 3, groups=2, stride=(2, 3), pre=1),
        nodes.convolution(call, LAST, [2, 3, 9, 10], 8, (3, 5), stride=2),
        nodes.convolution(call, Style(), [1, 32, 16, 16], 32, 3, pre=1),
    ]
    for case in cases:
        case.values[name] = with_non_finite
    check(engine, *cases)


@CALLS
def test_pointers_aligned_only_to_the_element(engine, call):
    check(engine, nodes.convolution(call, LAST.but(shifted=True), [2, 16, 8, 8], 32, 3, pre=1))


@CALLS
def test_inputs_with_stride_0(engine, call):
    cases = [nodes.convolution(call, HALF, [2, 8, 6, 8], 16, 3, pre=1) for _ in range(4)]
    for axis, case in enumerate(cases):
        for field, tensor in case.graph.nodes[0].ports():
            tensor.stride[axis] *= field.name in ("y", "dx", "dw")
    check(engine, *cases)


@CALLS
def test_offsets_past_2_to_the_31(engine, call):
    far = LAST.but(far=True)
    check(
        engine,
        nodes.convolution(call, far, [3, 16, 6, 6], 16, 3, pre=1),
        nodes.convolution(call, far, [2, 16, 6, 6], 3, 3, pre=1),
    )


@on_devices("call", nodes.CONVOLUTIONS, gpu=3, simulated=0)
def test_batches_and_groups_past_65535(engine, call):
    check(
        engine,
        nodes.convolution(call, HALF, [66000, 2, 3], 2, 2),
        nodes.convolution(call, HALF, [1, 66000, 3], 66000, 2, groups=66000),
    )


@on_devices("call", nodes.CONVOLUTIONS, gpu=0, simulated=0)
@pytest.mark.parametrize("dtype", ["FP8_E4M3", "FP8_E5M2_FNUZ"])
def test_fp8_inputs(engine, call, dtype):
    check(engine, nodes.convolution(call, Style(dtype, out_type="HALF"), [2, 5, 7, 6], 9, 3, pre=1))


@on_devices("virtual_type", ["FLOAT", "HALF"], gpu=2, simulated=1)
def test_bias_and_relu_after_it(engine, virtual_type):
    case = nodes.convolution("conv_fprop", LAST, [2, 16, 9, 7], 24, 3, groups=2, pre=1)
    nodes.then(case, "ADD", operand=[1, 24, 1, 1], virtual_type=virtual_type)
    check(engine, nodes.then(case, "RELU_FWD", virtual_type=virtual_type))
