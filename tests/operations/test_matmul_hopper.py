"""Matmuls shaped to reach each path of HOPPER_ENGINE."""

import launch
import numpy as np
import pytest
from hipdnn import DataType, PointwiseMode, ReductionMode

from operations import nodes
from operations.case import Case, Style, small_integers
from operations.harness import check, results_of
from operations.hopper import kernels_of, sources_of

BF16, HALF = Style("BFLOAT16"), Style("HALF")
FP8 = Style("FP8_E4M3", "FP8_E5M2", "FLOAT")
COPY, FEW_ROWS = "hipdnn_hopper_copy_operand", "hipdnn_hopper_few_rows"


def matmul(style, m, n, k, *batches, transposed="", **knobs):
    """The tensors named in `transposed` are column-major. Lines are padded to 32 elements."""
    case = nodes.matmul(style, m, n, k, *batches)
    node = case.graph.nodes[0]
    for name in "ab":
        lay_out(getattr(node, name), name in transposed, 32)
    lay_out(node.c, "c" in transposed, 1)
    if style.dtype.startswith("FP8") and style.type_of("second").startswith("FP8"):
        case.values = {"a": small_integers, "b": small_integers}  # whose sums need few bits
    case.knobs = knobs
    return case


def lay_out(tensor, transposed, multiple):
    *batch, rows, columns = tensor.dim
    lines, length = (columns, rows) if transposed else (rows, columns)
    pitch = -(-length // multiple) * multiple
    outer = [lines * pitch * int(np.prod(batch[axis + 1 :])) for axis in range(len(batch))]
    tensor.set_stride([*outer, *((1, pitch) if transposed else (pitch, 1))])


def scaled(m, n, k, a=None, b=None, y="BFLOAT16", batch=(), transposed="b", **knobs):
    """`a` and `b` are what add_dequantize takes after the dims, if that operand is quantized."""
    case = Case(Style(y if y != "FLOAT" else "BFLOAT16", out_type="FLOAT"))
    operands = []
    for name, dims, how in ("a", [*batch, m, k], a), ("b", [*[1] * len(batch), k, n], b):
        if how:
            operand = nodes.add_dequantize(case, name, dims, *how)
            operand.set_data_type(DataType[y])
            lay_out(case.graph.nodes[-1].x, name in transposed, 32)
            if y == "FLOAT":
                case.values[name] = small_integers
        else:
            operand = case.input(name, dims)
            lay_out(operand, name in transposed, 32)
        operands.append(operand)
    case.output(case.graph.matmul(*operands), "c", [*batch, m, n])
    case.knobs = knobs
    return case


def fused(case, *steps, virtual_type="FLOAT"):
    for mode, operand in steps:
        nodes.then(case, mode, operand=operand, virtual_type=virtual_type)
    return case


def layer(m, n, k, virtual_type="FLOAT", style=BF16, **options):
    steps = ("ADD", [n]), ("MUL", [m, 1]), ("ADD", [m, n]), ("GELU_APPROX_TANH_FWD", None)
    return fused(matmul(style, m, n, k, **options), *steps, virtual_type=virtual_type)


def with_residual(m, n, k, style=BF16, **options):
    steps = ("ADD", [n]), ("ADD", [m, n]), ("RELU_FWD", None)
    return fused(matmul(style, m, n, k, **options), *steps)


ROWS_128, COLUMNS_128 = ([1, 128], "FP8_E4M3", "FLOAT"), ([128, 1], "FP8_E4M3", "FLOAT")
MX_A, MX_B = ([1, 32], "FP8_E4M3", "FP8_E8M0"), ([32, 1], "FP4_E2M1", "FP8_E8M0")

CASES = {
    "sizes": lambda: [
        matmul(BF16, m, 264, k)
        for m, k in [(1, 8), (16, 1), (63, 63), (65, 65), (127, 700), (193, 64), (1030, 136)]
    ],
    "few rows": lambda: [
        *(matmul(HALF, m, 1032, k, transposed="b") for m, k in [(1, 8), (8, 1544), (9, 136)]),
        *(matmul(BF16, m, 1032, k) for m, k in [(1, 1544), (16, 136)]),
        layer(3, 263, 72, transposed="b"),
    ],
    "few columns": lambda: [matmul(HALF, 300, n, 136, transposed="b") for n in (1, 8, 72, 127)],
    "transposes": lambda: [
        matmul(HALF, 200, 264, 136, transposed=names, tile=3) for names in ("a", "b", "ab", "bc")
    ],
    "odd strides": lambda: [
        nodes.matmul(HALF, 70, 1031, 1027), nodes.matmul(HALF, 3, 1031, 1027),
        nodes.matmul(HALF.but(layout="transposed"), 70, 1031, 1027, [2], [1]),
    ],
    "batches": lambda: [
        matmul(BF16, 70, 264, 72, *batches, tile=tile)
        for batches in [([3], [3]), ([1], [5]), ([2, 6, 1], [4, 2, 3]), ([7], [1])]
        for tile in (2, 3)
    ],
    "long sums": lambda: [
        matmul(BF16, 16, 264, 9000),
        matmul(BF16, 130, 264, 1000, [2], splits=7),
        matmul(BF16, 130, 264, 1000, splits=16),
        matmul(BF16, 33, 263, 1000, splits=3, tile=9),
    ],
    "fused nodes": lambda: [
        layer(130, 264, 136, tile=3),
        layer(300, 520, 700, tile=3, splits=2),
        layer(2100, 1160, 24, "BFLOAT16", tile=8),
        layer(130, 263, 72, tile=7),
        layer(130, 264, 72, style=BF16.but(out_type="FLOAT"), tile=7),
        layer(130, 264, 72, tile=7, transposed="c"),
    ],
    "a bias and a residual": lambda: [
        *(with_residual(1100, 2376, 72, tile=tile) for tile in (2, 4, 7, 13, 34)),
        with_residual(130, 264, 700, HALF, tile=7, splits=2),
        *(with_residual(2100, 1096, 72, Style(), tile=tile) for tile in (1, 4)),
        fused(matmul(BF16, 130, 264, 72, [3], tile=8), ("MUL", [130, 264]), virtual_type="HALF"),
        fused(matmul(BF16.but(out_type="FLOAT"), 70, 200, 72, tile=25), ("MUL", [200])),
    ],
    "result types": lambda: [
        matmul(HALF.but(out_type=name), 130, 264, 72, tile=1)
        for name in ("FLOAT", "FP8_E4M3", "DOUBLE", "FP4_E2M1")
    ],
    "fp8": lambda: [
        matmul(FP8, m, 264, k, [2], [1], transposed=names)
        for m, k, names in [(129, 400, "b"), (7, 3000, "b"), (144, 128, "a"), (130, 129, "")]
    ],
    "narrow weights": lambda: [
        matmul(HALF.but(second_type=name), m, 200, 200, transposed=names, tile=tile)
        for name, m, names, tile in [
            ("INT8", 300, "", 2), ("FP8_E4M3", 5, "b", 7), ("INT4", 70, "", 6)
        ]
    ],
    "scales on the sums": lambda: [
        scaled(130, 264, 700, ROWS_128, ([128, 128], "FP8_E4M3", "FLOAT"), "FLOAT", [2]),
        scaled(300, 200, 1300, ROWS_128, COLUMNS_128, "FLOAT", tile=3, splits=2),
        scaled(70, 136, 100, ([70, 100], "FP8_E5M2", "INT8", True), COLUMNS_128, "FLOAT", [3]),
    ],
    "scales in the loads": lambda: [
        scaled(20, 200, 700, b=MX_B, tile=7, splits=2),
        scaled(300, 200, 200, MX_A, MX_B, "FLOAT", [2], tile=2),
        scaled(70, 130, 300, b=([128, 1], "INT4", "HALF"), y="HALF", transposed="", tile=6),
        scaled(130, 72, 100, a=([3, 16], "INT8", "FP8_E4M3"), tile=4),
        scaled(20, 130, 1100, b=([16, 1], "FP4_E2M1", "FLOAT"), y="HALF", tile=7),
        scaled(20, 130, 1024, b=([64, 1], "INT4", "BFLOAT16"), tile=7),
    ],
    "scales in a copy": lambda: [
        scaled(70, 136, 100, ([1, 5], "INT8", "FLOAT"), ([32, 1], "FP6_E2M3", "FP8_E8M0"), tile=1)
    ],
}  # fmt: skip


@pytest.mark.parametrize("topic", CASES)
def test_hopper_takes_them_and_dequantizes_nothing_beforehand(topic):
    usual = {"hipdnn_hopper_matmul", "split_k", "matmul"}
    for case in CASES[topic]():
        engine, kernels = kernels_of(case)
        assert (engine, kernels - {COPY, FEW_ROWS}) == ("HOPPER_ENGINE", usual), case


@pytest.mark.parametrize(
    "case",
    [
        nodes.matmul(Style(), 64, 64, 60),
        nodes.matmul(HALF, 64, 64, 60),
        nodes.matmul(Style("HALF", "BFLOAT16"), 64, 64, 64),
        nodes.matmul(Style("INT8", out_type="INT32", compute_type="INT32"), 64, 64, 64),
        scaled(64, 64, 64, b=([32, 1], "INT8", "FLOAT"), y="FLOAT"),
    ],
    ids=[
        "a short sum of floats",
        "small with an odd stride",
        "two 16-bit types",
        "integers",
        "values that need float32",
    ],
)
def test_others_are_left_to_the_portable_kernels(case):
    assert kernels_of(case)[0] == "GPU_ENGINE"


def test_a_dequantized_operand_with_another_reader_is_stored():
    case = scaled(128, 128, 128, b=MX_B)
    fused_kernels = kernels_of(case)[1]
    b = case.graph.nodes[0].y
    case.output(case.graph.matmul(case.input("other", [64, 128]), b), "d", [64, 128])
    engine, kernels = kernels_of(case)
    assert engine == "HOPPER_ENGINE"
    assert kernels > fused_kernels


def test_only_operands_that_tma_cannot_load_are_copied():
    assert COPY not in kernels_of(matmul(FP8, 128, 128, 128, transposed="b"))[1]
    assert COPY in kernels_of(matmul(FP8, 128, 128, 128))[1]
    assert COPY not in kernels_of(scaled(128, 128, 128, b=MX_B))[1]


@pytest.mark.parametrize(
    "make",
    [
        lambda m: layer(m, 4096, 4096),
        lambda m: matmul(FP8, m, 512, 8192),
        lambda m: scaled(m, 4096, 4096, b=MX_B),
    ],
    ids=["16 bits", "fp8", "scaled"],
)
def test_a_new_number_of_rows_compiles_nothing(make):
    first, *others = (sorted(sources_of(make(m))[1]) for m in (8, 32, 40, 1000, 100_000))
    assert all(other == first for other in others)


@pytest.mark.gpu
@pytest.mark.parametrize("topic", CASES)
def test_paths(hopper, topic):
    check(hopper, *CASES[topic]())


def tile_count(device, engine, case):
    handle = launch.handle_on(device)
    case.graph.validate()
    case.graph.build_operation_graph(handle)
    [answer] = (each for each in case.graph.explain(handle) if each.engine == engine)
    return case.graph.get_knob_lookup_for_engine(answer.id)["tile"].maximum


@pytest.mark.gpu
@pytest.mark.parametrize("share", range(4))
def test_every_tile_at_its_edges_and_many_times_a_block(hopper, share):
    """Most sides divide 768. The knob has three clusters for each tile, wide and then narrow."""
    count = hopper.call(tile_count, matmul(BF16, 64, 64, 64))
    tiles = [tile for tile in range(1, count + 1) if (tile - 1) // 3 % 4 == share]
    sizes = [(767, 776, 72), (769, 760, 520), (35000, 520, 8)]
    for transposed in "", "b":
        cases = (
            matmul(BF16, *sizes[(n + n // 3) % 3], transposed=transposed, tile=n) for n in tiles
        )
        check(hopper, *cases)


@pytest.mark.gpu
def test_pointers_aligned_only_to_the_element(hopper):
    cases = layer(70, 264, 72, tile=3), scaled(20, 200, 700, b=MX_B, tile=7)
    for case in cases:
        case.style = case.style.but(shifted=True)
    check(hopper, *cases)


@pytest.mark.gpu
def test_nan_and_infinity_reach_only_their_own_results(hopper):
    case = matmul(BF16, 70, 264, 70)
    case.values = {"a": np.ones((70, 70)), "b": np.ones((70, 264))}
    case.values["a"][69, 69], case.values["b"][69, 263] = np.nan, np.inf
    check(hopper, case)


@pytest.mark.gpu
def test_a_long_sum_of_fp8_keeps_eleven_bits(hopper):
    """The matrix units alone would stop adding such small terms to so large a total."""
    case = matmul(FP8, 64, 64, 32768, transposed="b", splits=1)
    rng = np.random.default_rng(0)
    a, b = rng.integers(1, 16, (64, 32768)) / 8, rng.integers(1, 8, (32768, 64)) / 4
    case.values = {"a": a, "b": b}
    np.testing.assert_allclose(results_of(hopper, case)["c"], a @ b, rtol=2**-11)


def siblings(rows):
    """`up` and `side` may start early, but the epilogue of `up` reads the slower `gate`."""
    case = Case(Style("BFLOAT16", out_type="FLOAT"))

    def product(left, name, depth, columns=512):
        weights = case.input(name, [depth, columns], values=one_term_a_column)
        return case.graph.matmul(left, weights).set_data_type(DataType.BFLOAT16)

    def one_term_a_column(rng, dims):
        return np.eye(dims[0], dtype=np.int8)[:, rng.integers(dims[0], size=dims[1])]

    x = case.input("x", [rows, 64], values=small_integers)
    hidden = product(x, "w_hidden", 64, 2048)
    gate, up = product(hidden, "w_gate", 2048), product(x, "w_up", 64)
    gated = case.graph.pointwise(gate, up, mode=PointwiseMode.MUL).set_data_type(DataType.BFLOAT16)
    case.output(product(x, "w_side", 64), "side", [rows, 512])
    case.output(product(gated, "w_down", 512), "down", [rows, 512])
    return case


@pytest.mark.gpu
def test_matmuls_that_overlap_wait_for_what_they_read(hopper):
    check(hopper, siblings(1), siblings(200))


def weight_gradient(tokens, outputs, inputs, dy_is_a=True, style=BF16, **knobs):
    """With the bias gradient."""
    case = Case(style)
    dy, x = case.input("dy", [tokens, outputs]), case.input("x", [tokens, inputs])
    case.output(case.graph.reduction(dy, mode=ReductionMode.ADD), "dbias", [1, outputs])
    a, b = (dy, x) if dy_is_a else (x, dy)
    case.output(case.graph.matmul(case.graph.permute(a, [1, 0]), b), "dw", [a.dim[1], b.dim[1]])
    case.knobs = knobs
    return case


@pytest.mark.parametrize("operand", "ab")
def test_a_weight_gradient_sums_the_bias_gradient(operand):
    _, sources = sources_of(weight_gradient(300, 264, 520, operand == "a"))
    assert f"sums_{operand} = true" in sources[0][1]


@pytest.mark.gpu
@pytest.mark.parametrize("dy_is_a", [True, False])
def test_bias_gradients(hopper, dy_is_a):
    check(
        hopper,
        weight_gradient(70, 8, 72, dy_is_a, tile=34),
        weight_gradient(1000, 392, 1160, dy_is_a, tile=2, splits=3),
        weight_gradient(700, 2120, 1288, dy_is_a, tile=9),
        weight_gradient(700, 584, 392, dy_is_a, tile=30, splits=2),
        weight_gradient(70, 8, 72, dy_is_a, BF16.but(shifted=True), tile=34),
    )
