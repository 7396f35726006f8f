import itertools

import hipdnn
import numpy as np

from operations import draw, nodes
from operations.case import Case, Style
from operations.harness import check, on_devices

WITH_VARIANCE = ("layernorm", "batchnorm", "layernorm_backward", "batchnorm_backward")
NORMS = (*WITH_VARIANCE, "rmsnorm", "rmsnorm_backward", "batchnorm_inference")
ROW_NORMS = ("layernorm", "layernorm_backward", "rmsnorm", "rmsnorm_backward")
SEEDED = {f"{name}-{seed}": (name, seed) for seed, name in itertools.product(range(36), NORMS)}


@on_devices("drawn", SEEDED, gpu=2 * len(NORMS), simulated=len(NORMS), full=2 * len(NORMS))
def test_any_case(engine, drawn):
    check(engine, *draw.norm(*drawn))


@on_devices("name", WITH_VARIANCE, gpu=4, simulated=2, full=2)
def test_variance_under_a_large_mean(engine, name):
    """The mean of the squares less the square of the mean has no correct digit here."""
    saves, make = "backward" not in name, getattr(nodes, name)
    shapes = [4, 3, 40], [2, 2, 9000]
    styles = Style(), Style(layout="channels_last")
    check(engine, *(make(style, x, saves, mean=1e4) for x in shapes for style in styles))


@on_devices("name", WITH_VARIANCE, gpu=4, simulated=0, full=2)
def test_an_outlier_in_first_place(engine, name):
    """It spoils a variance that is taken about the first value."""
    case = getattr(nodes, name)(Style(), [1, 2, 9000], "backward" not in name)
    case.values["x"] = case.rng("x").standard_normal((1, 2, 9000))
    case.values["x"][..., 0] = 3000
    check(engine, case)


@on_devices("name", [*WITH_VARIANCE, "rmsnorm"], gpu=2, simulated=0, full=2)
def test_no_variance_at_all(engine, name):
    cases = [getattr(nodes, name)(Style(), [4, 3, 40], "backward" not in name) for _ in range(2)]
    cases[0].values["x"], cases[1].values["x"] = np.zeros((4, 3, 40)), np.full((4, 3, 40), 1.7)
    check(engine, *cases)


@on_devices("name", NORMS, gpu=2, simulated=0, full=2)
def test_squares_that_overflow_half(engine, name):
    case = getattr(nodes, name)(Style("HALF"), [4, 8, 64])
    case.values["x"] = lambda rng, dims: 1000 * rng.standard_normal(dims)
    check(engine, case)


@on_devices("name", NORMS, gpu=7, simulated=0, full=3)
def test_awkward_addresses(engine, name):
    styles = Style("HALF", shifted=True), Style("HALF", far=True)
    check(engine, *(getattr(nodes, name)(style, [3, 8, 64]) for style in styles))


@on_devices("name", NORMS, gpu=4, simulated=0, full=2)
def test_inputs_with_stride_0(engine, name):
    cases = [getattr(nodes, name)(Style("HALF"), [4, 8, 64]) for _ in range(3)]
    for axis, case in enumerate(cases):
        [node] = case.graph.nodes
        getattr(node, "dy", node.x).stride[axis] = node.scale.stride[axis] = 0
    check(engine, *cases)


@on_devices("name", NORMS, gpu=4, simulated=0)
def test_sizes_past_65535(engine, name):
    shapes = [66000, 2, 2], [2, 66000, 2], [2, 2, 66000]
    check(engine, *(getattr(nodes, name)(Style("HALF"), x) for x in shapes))


@on_devices(
    "name", ["batchnorm", "layernorm", "rmsnorm", "batchnorm_inference"], gpu=2, simulated=1, full=3
)
def test_a_residual_and_relu_after_it(engine, name):
    case = getattr(nodes, name)(Style("BFLOAT16", layout="channels_last"), [3, 16, 5, 24])
    check(engine, nodes.then(nodes.then(case, "ADD", operand=[3, 16, 5, 24]), "RELU_FWD"))


ODD_PLANES = {
    "training": ("batchnorm", Style("BFLOAT16"), [37, 8, 7, 7]),
    "backward": ("batchnorm_backward", Style("HALF"), [5, 12, 3, 6]),
    "inference": ("batchnorm_inference", Style("HALF"), [1, 8, 5]),
    "split": ("batchnorm", Style(layout="transposed"), [700, 4, 3, 5]),
    "shifted": ("batchnorm_backward", Style("HALF", shifted=True), [300, 8, 3]),
}


@on_devices("drawn", ODD_PLANES, gpu=5, simulated=2, full=3)
def test_planes_that_are_no_whole_number_of_packs(engine, drawn):
    name, style, dims = drawn
    check(engine, nodes.then(getattr(nodes, name)(style, dims), "ADD", operand=dims))


@on_devices("name", ["batchnorm", "layernorm"], gpu=2, simulated=1, full=1)
def test_a_residual_that_lies_in_another_order(engine, name):
    dims = [3, 16, 5, 24]
    case = nodes.then(getattr(nodes, name)(Style("HALF"), dims), "ADD", operand=dims)
    case.graph.nodes[-1].in_1.set_stride([1, 3, 48, 240])
    check(engine, case)


SUMS = {
    "rmsnorm-stored": ("rmsnorm", "BFLOAT16", {"stored": True}),
    "layernorm-virtual": ("layernorm", "HALF", {"stored": False}),
    "layernorm-broadcast": ("layernorm", "FLOAT", {"stored": True, "operand": [3, 1, 1]}),
}


@on_devices("drawn", SUMS, gpu=3, simulated=2, full=1)
def test_a_residual_before_it(engine, drawn):
    name, dtype, options = drawn
    styles = Style(dtype), Style(dtype, shifted=True)
    check(
        engine,
        *(nodes.after_sum(getattr(nodes, name)(style, [3, 7, 200]), **options) for style in styles),
    )


@on_devices("style", {"half": Style("HALF")}, gpu=1, simulated=0, full=1)
def test_the_gradient_of_batchnorm_and_relu(engine, style):
    case, dims, c = Case(style), [4, 6, 5, 7], [1, 6, 1, 1]
    x, dy = case.input("x", dims), case.input("dy", dims)
    names = ("mean", "inv_variance", "scale", "bias")
    mean, inv_variance, scale, bias = (case.input(name, c, "parameter") for name in names)
    y = case.graph.batchnorm_inference(x, mean, inv_variance, scale, bias)
    passed = case.graph.pointwise(dy, y, mode=hipdnn.PointwiseMode.RELU_BWD)
    dx, dscale, dbias = case.graph.batchnorm_backward(
        passed, x, scale, mean=mean, inv_variance=inv_variance
    )
    case.output(dx, "dx", dims)
    case.output(dscale, "dscale", c, "parameter")
    case.output(dbias, "dbias", c, "parameter")
    check(engine, case)


# Teams of part of a warp, of one and of several; narrow packs; a row too long for registers.
WIDTHS = [24, 768, 2056, 1030, 77, 33000]
ROWS = {f"{name}-{width}": (name, width) for width in WIDTHS for name in ROW_NORMS}


@on_devices("drawn", ROWS, gpu=12, simulated=3, full=len(ROWS) - 3)
def test_rows_of_many_widths(engine, drawn):
    make, width = getattr(nodes, drawn[0]), drawn[1]
    check(
        engine,
        make(Style("BFLOAT16"), [9, width]),
        make(Style("BFLOAT16", shifted=True), [2, width]),
    )


@on_devices("name", ["layernorm_backward", "rmsnorm_backward"], gpu=2, simulated=0, full=2)
def test_more_rows_than_a_gpu_takes_at_once(engine, name):
    check(engine, getattr(nodes, name)(Style("HALF"), [40001, 16]))


BATCH_NORMS = ("batchnorm", "batchnorm_backward", "batchnorm_inference")
IMAGES = {
    f"{name}-{layout}-{side}": (name, layout, side)
    for side in (16, 14, 7)
    for name in BATCH_NORMS
    for layout in ("channels_last", "packed")
}


@on_devices("drawn", IMAGES, gpu=8, simulated=2, full=8)
def test_channels_that_take_several_batches_of_loads(engine, drawn):
    name, layout, side = drawn
    make = getattr(nodes, name)
    check(engine, *(make(Style("HALF", layout=layout), [n, 24, side, side]) for n in (3, 131)))
