"""Our own elementary functions, over the whole range of FLOAT and DOUBLE."""

import math

import numpy as np
import pytest
from hipdnn import DataType
from hipdnn import PointwiseMode as Mode

from planner.graphs import finish, new_graph, run

# Each with its largest error. The references are the C library's, and within one unit of a double.
FUNCTIONS = {
    Mode.SIN: (np.sin, 3),
    Mode.TAN: (np.tan, 5),
    Mode.EXP: (np.exp, 2),
    Mode.LOG: (np.log, 2),
    Mode.ERF: (np.vectorize(math.erf), 3),
    Mode.TANH_FWD: (np.tanh, 4),
    Mode.SOFTPLUS_FWD: (lambda x: np.logaddexp(0, x), 4),
    Mode.ELU_FWD: (lambda x: np.where(x > 0, x, np.expm1(x)), 2),
    Mode.SQRT: (np.sqrt, 0.5),
    Mode.FLOOR: (np.floor, 0),
    Mode.CEIL: (np.ceil, 0),
}


def arguments(dtype, count):
    """Any bit pattern, the usual range, and the neighbours of multiples of pi / 2."""
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    patterns = np.frombuffer(rng.bytes(count * limits.bits // 8), dtype)
    usual = np.concatenate([rng.normal(0, width, count) for width in (1, 5, 40, 400)])
    turns = np.rint(np.geomspace(1, 1e7, count)) * (np.pi / 2)
    special = np.array([0, np.inf, np.nan, limits.max, limits.tiny, limits.smallest_subnormal])
    return np.concatenate([patterns, usual, turns, special, -special]).astype(dtype)


@pytest.mark.parametrize("data_type", [DataType.FLOAT, DataType.DOUBLE], ids=lambda each: each.name)
@pytest.mark.parametrize(
    "engine",
    [
        "cpu",
        pytest.param("gfx1100", marks=pytest.mark.full),
        pytest.param("gpu", marks=pytest.mark.gpu),
    ],
    indirect=True,
)
@np.errstate(all="ignore")
def test_errors_are_a_few_units_in_the_last_place(engine, data_type):
    dtype = np.float32 if data_type is DataType.FLOAT else np.float64
    values = arguments(dtype, 20_000)
    graph = new_graph()
    x = graph.tensor(dim=[values.size], data_type=data_type)
    results = {mode: graph.pointwise(x, mode=mode).set_data_type(data_type) for mode in FUNCTIONS}
    outputs = run(engine, finish(graph, *results.values()), {x.uid: values})

    too_large = {}
    for mode, (function, limit) in FUNCTIONS.items():
        actual, exact = outputs[results[mode].uid], function(values.astype(np.float64))
        nearest = exact.astype(dtype)
        units = np.abs(actual - exact) / np.spacing(np.abs(nearest))
        units[(actual == nearest) | (np.isnan(actual) & np.isnan(exact))] = 0
        if not units.max() <= limit:
            too_large[mode.name] = units.max(), values[units.argmax()]
    assert not too_large
