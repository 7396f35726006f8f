"""One plan on arrays of several shapes."""

import hipdnn
import numpy as np
import pytest

from python.support import assert_close, attention, attention_graph, qkv

CPU, DIM, STRIDE = hipdnn.Handle("cpu"), (1, 3, 4, 8), (96, 32, 8, 1)


def run(enabled=True, **changes):
    graph = attention_graph().set_override_shape_enabled(enabled)
    graph.build(CPU)
    arrays = dict(zip("qkvo", [*qkv(DIM), np.full(DIM, np.nan, np.float32)], strict=True))
    overrides = {"uids": list(arrays), "shapes": [DIM] * 4, "strides": [STRIDE] * 4} | changes
    graph.execute(CPU, arrays, **{f"override_{name}": each for name, each in overrides.items()})
    return arrays["o"]


def test_arrays_have_the_shapes_of_the_overrides():
    assert_close(run(), attention(*qkv(DIM)))


def test_graph_must_enable_them():
    with pytest.raises(hipdnn.UnsupportedGraphError, match="OVERRIDE_SHAPE_ENABLED"):
        run(enabled=False)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"shapes": [(2, 3, 4, 8)] * 4}, r"has dims \[2, 3, 4, 8\], but its array"),
        ({"uids": ["q", "k", "v", "v"]}, "but its array"),
        ({"uids": ["q", "k", "v", "x"]}, "not in the graph"),
        ({"strides": []}, "0 strides"),
        ({"strides": [(1,)] * 4}, "rank 4"),
        ({"strides": [(2**63, 32, 8, 1)] * 4}, "int64"),
    ],
)
def test_bad_overrides_are_refused(changes, cause):
    with pytest.raises(hipdnn.InvalidGraphError, match=cause):
        run(**changes)
