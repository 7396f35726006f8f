"""Convolutions shaped to reach each path of HOPPER_ENGINE."""

import functools
import math

import numpy as np
import pytest
from hipdnn.ops.fields import Role

from operations import nodes
from operations.case import Style, with_non_finite
from operations.harness import check
from operations.hopper import kernels_of, sources_of

FIRST, LAST = Style("BFLOAT16"), Style("BFLOAT16", layout="channels_last")
CALLS = pytest.mark.parametrize("call", nodes.CONVOLUTIONS)


def layer(x, filters, taps, style=LAST, **geometry):
    return functools.partial(nodes.convolution, style=style, x=x, k=filters, taps=taps, **geometry)


# Every pass reads these where they lie.
DIRECT = {
    "edges of tiles": [
        layer([3, 64, 13, 11], 64, 3, pre=1),
        layer([9, 136, 9, 7], 264, 3, pre=1),
        layer([1, 72, 17, 15], 72, 1),
        layer([140, 136, 1, 1], 136, 1),
        layer([3, 72, 107, 109], 72, 1),
    ],
    "padding": [
        layer([4, 64, 9, 10], 64, (3, 2), pre=(0, 2), post=(3, 1)),
        layer([4, 64, 9, 10], 64, (2, 3), pre=(2, 0), post=0, flip=True),
        layer([9, 64, 1, 2], 64, 2, pre=5, post=4),
        layer([2, 64, 20, 20], 64, 3, pre=18, dilation=18),
    ],
    "strides": [
        layer([4, 64, 15, 14], 64, 3, pre=1, stride=2),
        layer([4, 64, 15, 14], 64, 1, stride=2),
        layer([2, 64, 35, 37], 64, 4, pre=1, stride=(2, 8), flip=True),
        layer([4, 64, 2, 40], 64, 3, pre=2, stride=3),
        layer([4, 64, 20, 40], 64, 1, stride=(3, 13)),
    ],
    "groups, stride and dilation": [
        layer(
            [3, 192, 14, 13], 168, (3, 2),
            groups=3, stride=stride, dilation=dilation, pre=pre, post=1, flip=stride == 3,
        )
        for stride, dilation, pre in [(2, 2, 0), (2, 3, 1), (3, 2, 2), ((2, 3), (3, 1), (0, 4))]
    ],
    "one axis": [
        layer([3, 64, 700], 64, 3, pre=(512,), post=0, dilation=256),
        layer([3, 64, 301], 64, 5, pre=2, stride=2, flip=True),
    ],
    "three axes": [
        layer([2, 64, 5, 7, 6], 64, 3, pre=1),
        layer([3, 64, 7, 8, 9], 64, (2, 3, 1), pre=(1, 0, 2), stride=(2, 1, 3), dilation=(1, 2, 1)),
    ],
    "rows whose taps are shifts": [
        layer([3, 32, 21, 23], 32, 3),
        layer([2, 64, 70, 131], 40, (1, 3), pre=(0, 3), post=(0, 1), flip=True),
        layer([40, 40, 9, 2], 64, (3, 2), pre=1, stride=(2, 1)),
        layer([12, 184, 3, 5, 6], 64, 3, pre=1),
        layer([33000, 32, 1, 2, 3], 32, (1, 2, 3), pre=(0, 0, 1)),
    ],
    "one tap over channels first": [
        layer([5, 72, 12, 14], 136, 1, FIRST),
        layer([3, 8, 2, 9, 16], 24, 1, FIRST),
    ],
    "half": [layer([3, 64, 13, 11], 64, 3, LAST.but(dtype="HALF", out_type="FLOAT"), pre=1)],
}  # fmt: skip

# Some pass copies an operand of these.
STAGED = {
    "channels first": [
        layer([5, 72, 13, 11], 56, 3, FIRST, pre=1),
        layer([5, 61, 14, 14], 50, 3, FIRST, pre=1, stride=2, flip=True),
        layer([5, 128, 13, 11], 128, 3, FIRST, pre=1, groups=2),
        layer([5, 64, 14, 13], 64, 1, FIRST, stride=(2, 3)),
    ],
    "odd channels and strides": [
        layer([5, 50, 13, 11], 63, 3, pre=1),
        *(layer([5, 56, 13, 11], 64, 2, LAST.but(layout="any", seed=seed)) for seed in range(2)),
    ],
    "offsets past 2^31": [layer([3, 64, 9, 9], 64, 3, LAST.but(far=True), pre=1)],
    "folded rows": [
        layer([2, 3, 64, 62], 136, 7, pre=3, stride=2),
        layer([2, 3, 33, 35], 40, 3, FIRST, pre=(1, 2), post=0, flip=True),
        layer([2, 48, 30, 31], 3, (3, 5), pre=2, stride=(2, 1), dilation=(1, 1)),
        layer([2, 16, 40, 41], 24, 5, pre=2, flip=True),
        layer([2, 4, 8, 20, 22], 32, 3, pre=1, stride=(1, 2, 2)),
    ],
    "rows that are folded where they lie": [
        layer([3, 32, 21, 23], 72, 3),
        layer([2, 16, 19, 30], 72, (2, 5), pre=(1, 0), post=0, stride=(1, 2), flip=True),
        layer([5, 24, 301], 40, 4, stride=3),
    ],
    "a folded row that skips taps": [layer([8, 48, 30, 1], 3, (3, 5), pre=(1, 4), stride=(1, 2))],
    "bundles of groups": [
        layer([6, 128, 14, 14], 256, 3, pre=1, groups=32),
        layer([6, 104, 21, 21], 208, 3, pre=1, groups=13, stride=2, flip=True),
        layer([8, 18, 20, 20], 30, 3, pre=1, groups=3),
        layer([6, 96, 16, 16], 48, 2, FIRST, groups=6, dilation=2),
    ],
}
LAYERS = DIRECT | STAGED


@pytest.mark.parametrize("topic", LAYERS)
def test_the_layers_reach_their_paths(topic):
    for make in LAYERS[topic]:
        engines, names = zip(*(kernels_of(make(call)) for call in nodes.CONVOLUTIONS), strict=True)
        assert set(engines) == {"HOPPER_ENGINE"}, make
        assert any("hipdnn_hopper_staging" in each for each in names) == (topic in STAGED), make


@CALLS
@pytest.mark.parametrize(
    "make",
    [
        layer([3, 64, 13, 11], 64, 3, LAST.but(dtype="DOUBLE")),
        layer([3, 64, 40, 40], 64, 3, stride=17),
        layer([1, 64, 300, 9], 64, (2, 1), dilation=256),
        layer([3, 64, 13, 11], 64, 3, groups=64),
    ],
    ids=["double", "long stride", "wide filter", "depthwise"],
)
def test_others_are_left_to_the_portable_kernels(make, call):
    assert kernels_of(make(call))[0] == "GPU_ENGINE"


PATCH_EMBEDDINGS = [
    layer([16, 3, 64, 48], 72, 16, stride=16),
    layer([12, 3, 45, 70], 64, 14, FIRST, stride=14),
    layer([24, 3, 46, 56], 40, 16, stride=10, flip=True),
]


@pytest.mark.parametrize("call", ["conv_fprop", "conv_wgrad"])
def test_it_takes_patch_embeddings(call):
    assert {kernels_of(make(call))[0] for make in PATCH_EMBEDDINGS} == {"HOPPER_ENGINE"}


@pytest.mark.gpu
@pytest.mark.parametrize("call", ["conv_fprop", "conv_wgrad"])
def test_patch_embeddings(hopper, call):
    check(hopper, *(make(call) for make in PATCH_EMBEDDINGS))


@CALLS
@pytest.mark.parametrize(("style", "taps"), [(LAST, 3), (FIRST, 3), (FIRST, 1)])
def test_a_new_batch_compiles_nothing(style, taps, call):
    first, *others = (
        sources_of(layer([batch, 256, 28, 28], 256, taps, style)(call)) for batch in (2, 7, 512)
    )
    assert all(other == first for other in others)


@pytest.mark.gpu
@CALLS
@pytest.mark.parametrize("topic", LAYERS)
def test_paths(hopper, topic, call):
    check(hopper, *(make(call) for make in LAYERS[topic]))


NARROW_GROUPS = [
    layer([3, 128, 13, 11], 128, 3, pre=1, groups=4),
    layer([3, 192, 13, 11], 192, 3, LAST.but(dtype="HALF"), pre=1, groups=2),
    layer([3, 128, 13, 11], 8, 3, pre=1, groups=2),
    layer([3, 80, 14, 13], 160, 1, FIRST, stride=(2, 3), groups=2),
    layer([3, 48, 301], 48, 5, pre=2, stride=2, groups=2),
    layer([16, 32, 5, 7, 6], 64, 3, pre=1, stride=(1, 2, 1), groups=4),
    *STAGED["bundles of groups"],
]


@CALLS
def test_it_takes_the_narrow_groups(call):
    assert {kernels_of(make(call))[0] for make in NARROW_GROUPS} == {"HOPPER_ENGINE"}


def spoilt(case, name):
    case.values[name] = with_non_finite
    return case


@pytest.mark.gpu
@pytest.mark.parametrize("layers", [NARROW_GROUPS, STAGED["folded rows"]], ids=["groups", "folded"])
@pytest.mark.parametrize(
    ("call", "name"), [("conv_fprop", "x"), ("conv_dgrad", "dy"), ("conv_wgrad", "x")]
)
def test_a_non_finite_value_reaches_only_the_sums_that_have_it(hopper, layers, call, name):
    check(hopper, *(spoilt(make(call), name) for make in layers))


@pytest.mark.gpu
@pytest.mark.parametrize(
    "tile", [pytest.param(n, marks=() if n in (0, 6) else pytest.mark.full) for n in range(12)]
)
def test_groups_stay_apart_under_any_tile_multicast_and_split(hopper, tile):
    make = layer([5, 144, 15, 13], 528, 3, pre=1, groups=2)
    cases = [spoilt(make("conv_fprop"), "x") for _ in range(3)]
    for multicast, case in enumerate(cases):
        case.knobs = {"tile": 1 + 3 * tile + multicast}
    split = spoilt(layer([2, 400, 15, 13], 48, 3, pre=1, groups=2)("conv_fprop"), "x")
    split.knobs = {"tile": 1 + 3 * tile, "splits": 3}
    check(hopper, *cases, split)


def random_layer(rng):
    axes, groups = rng.choice([1, 2, 2, 3]), int(rng.choice([1, 1, 2, 5]))
    channels, filters = (groups * int(rng.choice([3, 8, 12, 40, 64])) for _ in range(2))
    taps, stride, dilation, pre, post = (
        rng.integers(low, high, axes).tolist() for low, high in [(1, 4)] * 3 + [(0, 4)] * 2
    )
    side = math.ceil(2000 ** (1 / axes) / 2)
    size = rng.integers(side, 2 * side, axes).tolist()
    x, style = [int(rng.integers(1, 4)), channels, *size], rng.choice([FIRST, LAST, LAST])
    flip = rng.random() < 0.3
    return layer(
        x, filters, taps, style,
        groups=groups, stride=stride, dilation=dilation, pre=pre, post=post, flip=flip,
    )  # fmt: skip


@pytest.mark.gpu
@pytest.mark.full
@CALLS
@pytest.mark.parametrize("seed", range(4))
def test_random_layers(hopper, call, seed):
    rng = np.random.default_rng(seed)
    cases = [random_layer(rng)(call) for _ in range(10)]
    taken = [case for case in cases if kernels_of(case)[0] == "HOPPER_ENGINE"]
    assert len(taken) >= 5
    check(hopper, *taken)


@pytest.mark.gpu
@CALLS
def test_pointers_aligned_only_to_the_element(hopper, call):
    """Where no copy mends them, the portable kernels run."""
    styles = LAST.but(shifted=True), FIRST.but(shifted=True)
    check(hopper, *(layer([3, 64, 13, 11], 64, 3, style, pre=1)(call) for style in styles))


@pytest.mark.gpu
@CALLS
def test_fused_nodes(hopper, call):
    case = layer([3, 128, 13, 11], 128, 3, pre=1, stride=2, groups=2)(call)
    dims = next(tensor.dim for _, tensor in case.graph.nodes[0].ports(Role.OUTPUT))
    nodes.then(case, "ADD", operand=[1, dims[1], 1, 1])
    nodes.then(case, "ADD", operand=dims)
    check(hopper, nodes.then(case, "RELU_FWD"))


@pytest.mark.gpu
@CALLS
@pytest.mark.parametrize(
    "tile", [pytest.param(n, marks=() if n < 3 else pytest.mark.full) for n in range(12)]
)
def test_tiles_multicast_and_splits(hopper, call, tile):
    """The knob `tile` has a value for each tile and kind of multicast, wide and then narrow."""
    batch = 40 if call == "conv_wgrad" else 5  # or two parts would pass the limit on workspace
    cases = [layer([batch, 136, 15, 13], 264, 3, pre=1, stride=2)(call) for _ in range(3)]
    for multicast, case in enumerate(cases):
        narrow = 36 * (call != "conv_wgrad" and (tile + multicast) % 2)
        case.knobs = {"tile": 1 + 3 * tile + multicast + narrow, "splits": 1 + multicast % 2}
    check(hopper, *cases)


@pytest.mark.gpu
@pytest.mark.parametrize("call", ["conv_fprop", "conv_dgrad"])
def test_shifts_under_any_tile_multicast_and_split(hopper, call):
    """Windows cross from one tile, and from one block of a cluster, into the next."""
    cases = [layer([45, 32, 27, 29], 32, 3, pre=1)(call) for _ in range(18)]
    for number, case in enumerate(cases):
        case.knobs = {"tile": 1 + number, "splits": 1 + number % 2}
    check(hopper, *cases)
