"""Softmax, gather, rotary, group norm and adaptive pooling, against their formulas."""

import numpy as np
import pytest
from devices import Engine

from operations import nodes
from operations.case import Style, with_non_finite
from operations.draw import Draw
from operations.harness import check, on_devices, results_of


@on_devices("seed", range(24), gpu=8, simulated=1, full=3)
def test_softmax(engine, seed):
    draw = Draw("softmax", seed)
    dims = draw.dims(draw.pick([1, 2, 3, 4]), 20000)
    axis = draw.pick([-1, -1, *range(len(dims))])
    check(engine, nodes.softmax(draw.style(), dims, axis, lambda rng, dims: rng.normal(0, 9, dims)))


SOFTMAX_SHAPES = {
    "held": ([4, 256], 1),
    "split": ([4, 70000], 1),
    "split-across": ([9000, 4], 0),
}


@on_devices("shape", SOFTMAX_SHAPES, gpu=3, simulated=0, full=3)
def test_softmax_of_masked_and_large_rows(engine, shape):
    dims, axis = shape
    rows = np.random.default_rng(0).standard_normal([4, dims[axis]])
    rows[0, :-3], rows[1], rows[2], rows[3, 5] = -np.inf, -np.inf, rows[2] - 1e4, 3e38
    check(engine, nodes.softmax(Style(), dims, axis, rows if axis else rows.T))


@on_devices("seed", range(24), gpu=8, simulated=1, full=2)
def test_gather(engine, seed):
    draw = Draw("gather", seed)
    x, index = draw.dims(draw.pick([1, 2, 2, 3]), 2000), draw.dims(draw.pick([1, 2]), 30)
    axis = draw.pick([0, *range(len(x))])
    check(engine, nodes.gather(draw.style(), x, index, axis, draw.pick(["INT32", "INT64"])))


@on_devices("dtype", ["INT64", "FP8_E4M3", "INT4", "BOOLEAN"], gpu=2, simulated=0, full=1)
def test_gather_keeps_any_type(engine, dtype):
    case = nodes.gather(Style(dtype), [7, 5000], [3])
    check(engine, case)
    if dtype == "INT64":  # which the formulas would round
        case.values["x"] = np.full([7, 5000], 2**62 + 1)
        assert (results_of(engine, case)["y"] == 2**62 + 1).all()


@on_devices("interleaved", [False, True], gpu=2, simulated=0)
def test_rotary_of_many_rows(engine, interleaved):
    rows = 4001 if engine.device == "cpu" else 40001  # so that a GPU's threads take several runs
    check(engine, nodes.rotary(Style(), [rows, 72], [32], interleaved=interleaved))


@on_devices("seed", range(32), gpu=12, simulated=2, full=3)
def test_rotary(engine, seed):
    draw = Draw("rotary", seed)
    turned = draw.pick([2, 6, 12, 32, 64, 64, 128, 600])
    x = [*draw.dims(draw.pick([1, 3]), 100), turned + draw.pick([0, 0, 1, 64])]
    table = [*(draw.pick([1, size]) for size in x[-2:-1]), draw.pick([turned // 2, turned])]
    interleaved = draw.chance(0.5)
    check(engine, nodes.rotary(draw.style(), x, table, rotary_dim=turned, interleaved=interleaved))


@on_devices("seed", range(24), gpu=8, simulated=1, full=2)
def test_groupnorm(engine, seed):
    draw = Draw("groupnorm", seed)
    groups = draw.pick([1, 2, 8])
    x = [
        draw.pick([1, 3]),
        groups * draw.pick([1, 4, 10]),
        *draw.dims(draw.pick([0, 1, 2, 2]), 900),
    ]
    terms = draw.pick([("scale", "bias"), ("scale", "bias"), ("scale",), ("bias",), ()])
    check(engine, nodes.groupnorm(draw.style(), x, groups, terms, draw.chance(0.5)))


GROUPNORM_SHAPES = {
    "rank-8": ("packed", [2, 4, 2, 1, 3, 1, 2, 2]),
    "long": ("packed", [1, 4, 50000]),
    "by-channel": ("channels_last", [2, 20, 9, 8]),
    "by-channel-split": ("channels_last", [2, 16, 5000]),
}


@on_devices("shape", GROUPNORM_SHAPES, gpu=4, simulated=0, full=1)
def test_groupnorm_under_a_large_mean(engine, shape):
    def values(rng, dims):
        return rng.normal(1e4, 1, dims) + rng.normal(0, 1, [dims[1], *[1] * len(dims[2:])])

    layout, dims = shape
    check(
        engine, nodes.groupnorm(Style(layout=layout), dims, 2, with_statistics=True, values=values)
    )


@pytest.mark.gpu
def test_groupnorm_by_channel_on_a_gpu(gpu_device):
    """Only a large x takes that way there."""
    case = nodes.groupnorm(Style("HALF", layout="channels_last"), [2, 128, 2**15], 32)
    check(Engine("GPU_ENGINE", gpu_device), case)


@on_devices("seed", range(32), gpu=8, simulated=1, full=2)
def test_adaptive_pool(engine, seed):
    draw = Draw("adaptive_pool", seed)
    axes, mode = draw.pick([1, 2, 2, 3]), draw.pick(["MAXPOOL", "AVGPOOL_INCLUDE_PADDING"])
    x, size = [2, draw.size(33), *draw.integers(1, 13, axes)], draw.integers(1, 7, axes)
    values = draw.pick([None, with_non_finite])
    check(engine, nodes.adaptive_pool(draw.style(), mode, x, size, values))
