"""A server's cache through `hipdnn.sdpa`, on every engine."""

import hipdnn
import numpy as np
import pytest
from hipdnn import DeviceArray

from attention import table
from attention.cache import FORMS, Call
from attention.engines import SimulatedEngine

ROW_ARRAYS = ("q", "k", "v", "k_new", "v_new")


def transposed(array):
    return array.swapaxes(1, 2) if array.ndim == 4 else array


def run(device, engine, call, options):
    """o, stats and the cache afterwards."""
    arrays = {
        name: DeviceArray.from_numpy(transposed(x) if name in ROW_ARRAYS else x, device)
        for name, x in call.arrays.items()
    }
    results = hipdnn.sdpa(**arrays, **call.values, **options, return_stats=True, engine=engine)
    return [transposed(x.numpy()) for x in (*results, arrays["k"], arrays["v"])]


def check(engine, call, **options):
    if engine.name == "HOPPER_ENGINE" and call.form.dtype == "float32":
        pytest.skip("left to GPU_ENGINE")
    call.check(*engine.call(run, call, options))


@pytest.mark.parametrize(
    "form",
    [
        pytest.param(f, marks=table.SIMULATED if n == 1 else table.MORE)
        for n, f in enumerate(FORMS)
        if not f.has("latent")
    ],
    ids=str,
)
def test_results_and_the_cache_afterwards(engine, form):
    if isinstance(engine, SimulatedEngine):
        if FORMS.index(form) > 2:
            pytest.skip("the first three forms have every option")
        return check(engine, Call(form, 0, most_keys=70))
    for seed in range(4):
        check(engine, Call(form, seed))
    if engine.device != "cpu":  # These are cut into pieces, and their tiles drawn and split.
        for seed, (keys, batch) in enumerate([(9000, 2), (3000, 6), (1000, 40), (300, 400)] * 2):
            check(engine, Call(form, seed, keys // (1 + form.dim[0] // 256), batch))


def appending_graph():
    graph = hipdnn.Graph(io_data_type=hipdnn.DataType.FLOAT)
    x, cache = (graph.tensor(name=n, dim=[1, 1, rows, 2]) for n, rows in (("x", 1), ("cache", 3)))
    length = graph.tensor(name="length", dim=[1, 1, 1, 1], data_type=hipdnn.DataType.INT32)
    cos, sin = (graph.tensor(name=name, dim=[3, 1]) for name in ("cos", "sin"))
    o, _ = graph.sdpa(x, cache, cache, k_new=x, seq_len_kv=length, rotary_cos=cos, rotary_sin=sin)
    o.set_output(True)
    return graph, cache


def test_a_saved_graph_appends():
    graph = hipdnn.Graph.from_binary(appending_graph()[0].to_binary())
    cache, quarter_turn = np.zeros((1, 1, 3, 2), np.float32), np.ones((3, 1), np.float32)
    arrays = {"x": np.float32([[[[1, 2]]]]), "cache": cache, "length": np.int32([[[[1]]]])}
    graph.build(hipdnn.Handle("cpu"))(arrays | {"cos": 0 * quarter_turn, "sin": quarter_turn})
    assert cache[0, 0].tolist() == [[0, 0], [-2, 1], [0, 0]]


def test_no_other_node_may_read_what_is_appended_to():
    graph, cache = appending_graph()
    (cache + cache).set_output(True)
    with pytest.raises(hipdnn.InvalidGraphError, match="no other node may use it"):
        graph.build(hipdnn.Handle("cpu"))


def test_a_read_only_cache_is_refused():
    x = np.ones((1, 1, 1, 2), np.float32)
    cache = np.broadcast_to(np.zeros_like(x), x.shape)
    with pytest.raises(hipdnn.InvalidGraphError, match="read-only"):
        hipdnn.sdpa(x, cache, cache, k_new=x, seq_len_kv=np.int32([0]))
    assert not cache.any()
