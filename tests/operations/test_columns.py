"""Sums of columns and channels-last batch norms, in each shape that a GPU's team can take."""

import pytest

from operations import nodes
from operations.case import Style
from operations.harness import check, on_devices
from operations.hopper import sources_of

LAST = Style("BFLOAT16", layout="channels_last")
CASES = {
    "batchnorm": lambda style: nodes.then(nodes.batchnorm(style, [5, 72, 19, 11]), "RELU_FWD"),
    "batchnorm_backward": lambda style: nodes.batchnorm_backward(style, [5, 72, 19, 11]),
    "sum": lambda style: nodes.reduction(style.but(layout="packed"), "ADD", [1031, 72], [1, 72]),
    "global_pool": lambda style: nodes.resample(
        style, "AVGPOOL_INCLUDE_PADDING", [3, 72, 33, 33], 33
    ),
}


def with_knobs(case, **knobs):
    case.knobs = knobs
    return case


@pytest.mark.parametrize("name", CASES)
def test_the_kernel_takes_them(name):
    [(_, source)] = sources_of(CASES[name](LAST))[1]
    assert "run_on_columns" in source


# Without clusters there are five shapes or more, and with them nineteen.
@pytest.mark.parametrize(
    ("engine", "tiles"),
    [("sm_80", (1, 3, 5)), pytest.param("gpu", range(1, 20), marks=pytest.mark.gpu)],
    indirect=["engine"],
    ids=["sm_80", "gpu"],
)
@pytest.mark.parametrize("name", CASES)
def test_every_shape(engine, tiles, name):
    make = CASES[name]
    check(engine, *(with_knobs(make(LAST), tile=t, splits=s) for t in tiles for s in (1, 3)))


@on_devices("name", list(CASES), gpu=4, simulated=0, full=4)
def test_other_types_and_pointers(engine, name):
    styles = LAST.but(shifted=True), LAST.but(dtype="FLOAT"), LAST.but(second_type="FLOAT")
    check(engine, *map(CASES[name], styles))
