import hipdnn
import numpy as np

from operations import draw, nodes
from operations.case import Case, Style
from operations.harness import check, on_devices

SEEDS = on_devices("seed", range(36), gpu=4, simulated=2, full=4)


@SEEDS
def test_quantize(engine, seed):
    check(engine, *draw.quantize(seed))


@SEEDS
def test_dequantize(engine, seed):
    check(engine, *draw.dequantize(seed))


@on_devices("y_type", ["FP4_E2M1", "INT4", "FP6_E3M2"], gpu=1, simulated=0, full=2)
def test_ties_go_to_even_and_a_scale_that_fits_is_not_raised(engine, y_type):
    most = {"FP4_E2M1": 6, "INT4": 7, "FP6_E3M2": 28}[y_type]
    x = np.clip(np.arange(-128, 128).reshape(8, 32) / 4, -most, most)
    x[:, 0] = most
    check(engine, nodes.quantize(Style(), x.shape, 32, None, y_type, "FP8_E8M0", 8 * x))


@on_devices("y_type", ["FP6_E2M3", "FP4_E2M1"], gpu=2, simulated=1, full=1)
def test_blocks_that_share_bytes(engine, y_type):
    """Neighbours in memory belong to different blocks, and so perhaps to different threads."""
    shapes = ([99, 301], 3, 0), ([301, 99], 3, 1)
    check(engine, *(nodes.quantize(Style(), *each, y_type, "FLOAT") for each in shapes))


@on_devices("x_type", ["FP4_E2M1", "FP8_E4M3", "FP6_E2M3"], gpu=1, simulated=0, full=1)
def test_a_product_of_two_quantized_matrices(engine, x_type):
    case = Case(Style("BFLOAT16"))
    a = nodes.add_dequantize(case, "a", [40, 96], [32], x_type, "FP8_E8M0")
    b = nodes.add_dequantize(case, "b", [96, 24], [32, 1], x_type, "FP8_E8M0")
    case.output(case.graph.matmul(a, b), "c", [40, 24], "FLOAT")
    check(engine, case)


@on_devices("scalars", ["runtime", "constant"], gpu=1, simulated=1)
def test_one_scale_passed_by_value(engine, scalars):
    case = Case(Style(scalars=scalars))
    x, scale = case.input("x", [50], "FP8_E4M3"), case.scalar("scale", 0.3)
    y = case.graph.block_scale_dequantize(x, scale, block_size=[50])
    case.output(case.graph.pointwise(y, mode=hipdnn.PointwiseMode.IDENTITY), "y", [50])
    check(engine, case)
