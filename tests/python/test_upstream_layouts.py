"""Attention as upstream publishes it: offsets that count tokens, and page tables of rank 2."""

import hipdnn
import numpy as np
import pytest
from hipdnn import DeviceArray, Graph

from .support import assert_close, attention, random
from .test_ragged_sizes import engine  # noqa: F401

HEADS, WIDTH, VALUE_WIDTH, LONGEST, PAGE = 2, 64, 32, 24, 16
STARTS = np.int32([0, 5, 5, 29, 40])  # One table serves tensors whose rows differ in size.


def run(device, engine_name, graph, arrays):
    """The graph goes through a file, and so do its offsets' multipliers."""
    plan = Graph.from_json(graph.to_json()).build(hipdnn.Handle(device), engine=engine_name)
    arrays = {name: DeviceArray.from_numpy(each, device) for name, each in arrays.items()}
    return plan(arrays)["o"].numpy()


def ragged_graph(**multipliers):
    graph = Graph(io_data_type=hipdnn.DataType.HALF)
    offsets = graph.tensor_like(STARTS.reshape(-1, 1, 1, 1), "starts")
    o, _ = graph.sdpa(*(graph.tensor(name=name) for name in "qkv"))
    o.set_name("o").set_output(True)
    for _, tensor in graph.nodes[0].ports():
        width = VALUE_WIDTH if tensor.name in "vo" else WIDTH
        row = HEADS * width
        tensor.set_dim([len(STARTS) - 1, HEADS, LONGEST, width]).set_ragged_offset(offsets)
        tensor.set_stride([LONGEST * row, width, row, 1])
        tensor.set_ragged_offset_multiplier(multipliers.get(tensor.name, row))
    return graph


def test_offsets_may_count_tokens(engine):  # noqa: F811
    widths = {"q": WIDTH, "k": WIDTH, "v": VALUE_WIDTH, "o": VALUE_WIDTH}
    arrays = {
        name: random(STARTS[-1], HEADS, width, dtype=np.float16, seed=ord(name))
        for name, width in widths.items()
    }
    o = engine.call(run, ragged_graph(), arrays | {"starts": STARTS.reshape(-1, 1, 1, 1)})
    for rows in (slice(0, 5), slice(5, 29), slice(29, 40)):
        sequence = [arrays[name][rows].swapaxes(0, 1) for name in "qkv"]
        assert_close(o[rows].swapaxes(0, 1), attention(*sequence), 3e-3)


@pytest.mark.parametrize(("multiplier", "cause"), [(0, "positive"), (2**31, "over the limit")])
def test_a_multiplier_has_limits(multiplier, cause):
    with pytest.raises(hipdnn.HipdnnError, match=f"ragged_offset_multiplier .*{cause}"):
        ragged_graph(k=multiplier).build(hipdnn.Handle("cpu"))


def test_tokens_on_the_axis_of_the_heads_are_refused():
    graph = ragged_graph()
    for _, tensor in graph.nodes[0].ports():
        for sizes in (tensor.dim, tensor.stride):
            sizes[1], sizes[2] = sizes[2], sizes[1]
    with pytest.raises(hipdnn.HipdnnError, match="swap the middle two dims and strides"):
        graph.build(hipdnn.Handle("cpu"))


@pytest.mark.parametrize("order", "CF")
def test_a_page_table_may_have_rank_2(engine, order):  # noqa: F811
    arrays = {
        "q": random(2, HEADS, 3, WIDTH, dtype=np.float16),
        "k": random(6, HEADS, PAGE, WIDTH, dtype=np.float16, seed=1),
        "v": random(6, HEADS, PAGE, WIDTH, dtype=np.float16, seed=2),
        "table": np.array([[4, 0, 3], [1, 5, 2]], np.int32, order=order),
        "lengths": np.int32([45, 17]),
    }
    graph = Graph(io_data_type=hipdnn.DataType.HALF)
    q, k, v, table, lengths = (graph.tensor_like(x, name) for name, x in arrays.items())
    o, _ = graph.sdpa(q, k, v, page_table_k=table, page_table_v=table, seq_len_kv=lengths)
    o.set_name("o").set_output(True)
    found = engine.call(run, graph, arrays)
    for entry, (pages, length) in enumerate(zip(arrays["table"], arrays["lengths"], strict=True)):
        keys, values = (np.concatenate(arrays[name][pages], axis=1)[:, :length] for name in "kv")
        assert_close(found[entry], attention(arrays["q"][entry], keys, values), 3e-3)
