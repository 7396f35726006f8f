"""The plugin of examples/plugin/, beyond what the example programs do with it."""

import numpy as np
import pytest

from .probe import id_of


def cumsum_graph(abi, op_id="example.cumsum", data=b"", dims=(3, 5), data_type="FLOAT"):
    """Its input has uid 0, which FlatBuffers leaves out, and its output is transposed."""
    x, y = abi.tensor(0, dims, data_type), abi.tensor(-7, [3, 5], strides=[1, 3])
    return abi.graph_of(abi.custom_op(op_id, [x], [y], data))


def test_a_saved_plan_sums_as_numpy_does(abi, cumsum_plugin):
    handle = abi.handle_with(cumsum_plugin)
    plan = abi.load_plan(handle, abi.saved_plan(abi.best_plan(handle, cumsum_graph(abi))))
    x, y = (
        np.random.default_rng(0).standard_normal((3, 5), np.float32),
        np.empty((5, 3), np.float32),
    )
    abi.run(handle, plan, {0: x, -7: y})
    np.testing.assert_allclose(y.T, x.cumsum(axis=1, dtype=np.float64), rtol=1e-7)
    with abi.refused("PLUGIN_ERROR", "has no pointer"):
        abi.execute(handle, plan, {0: x.ctypes.data})


def test_its_details_are_valid(abi, cumsum_plugin):
    engine = abi.engine(abi.handle_with(cumsum_plugin), cumsum_graph(abi), id_of("CUMSUM_ENGINE"))
    assert engine.count("ENGINE_KNOB_INFO", "BACKEND_DESCRIPTOR") == 0


@pytest.mark.parametrize(
    "change",
    [
        {"op_id": "example.other"},
        {"data": b"?"},
        {"dims": [3, 6]},
        {"dims": [15]},
        {"data_type": "HALF"},
    ],
    ids=str,
)
def test_it_takes_no_other_graph(abi, cumsum_plugin, change):
    assert abi.ranked_configs(abi.handle_with(cumsum_plugin), cumsum_graph(abi, **change)) == []
