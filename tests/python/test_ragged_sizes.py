"""Ragged offsets that point past an array never lead a kernel outside it."""

import hipdnn
import numpy as np
import pytest
from devices import Engine, SimulatedEngine
from hipdnn import DataType, DeviceArray

from .support import assert_close, attention, attention_graph, qkv

HEADS, WIDTH, LONGEST = 2, 64, 40
ROW = HEADS * WIDTH
TOKENS, MARGIN = 50, 200  # The arrays have TOKENS rows, and lie between margins of NaN.


class Inner:
    """The rows of an array between its margins, by DLPack."""

    def __init__(self, whole):
        self.whole = whole

    def __dlpack__(self, max_version=None, **_):
        layout = hipdnn._arrays.Layout(DataType.HALF, (TOKENS, ROW), (ROW, 1), self.whole.device)
        view = layout, self.whole.data_ptr() + 2 * MARGIN * ROW, self.whole
        return hipdnn._arrays.dlpack.write(view, max_version)


def packed_inputs():
    return [x[0].swapaxes(0, 1) for x in qkv((1, HEADS, TOKENS, WIDTH), np.float16)]


def attend(device, engine, starts, interface):
    """The memory of o, with its margins."""
    handle, dims = hipdnn.Handle(device), (2, HEADS, LONGEST, WIDTH)
    strides = [LONGEST * ROW, WIDTH, ROW, 1]
    graph = attention_graph(qkv(dims, np.float16)).set_override_shape_enabled(True)
    offsets = graph.tensor(dim=(3, 1, 1, 1), data_type=DataType.INT32)
    for _, tensor in graph.nodes[0].ports():
        tensor.set_stride(strides).set_ragged_offset(offsets)
    plan = graph.build(handle, engine=engine)

    memory = np.full((4, TOKENS + 2 * MARGIN, HEADS, WIDTH), np.nan, np.float16)
    memory[:3, MARGIN:-MARGIN] = packed_inputs()
    memory[3] = 7
    wholes = [DeviceArray.from_numpy(each, device) for each in memory]
    arrays = dict(zip("qkvo", map(Inner, wholes), strict=True))
    arrays[offsets] = DeviceArray.from_numpy(ROW * np.int32(starts).reshape(3, 1, 1, 1), device)
    if interface == "call":
        plan(arrays)
    elif interface == "execute":
        graph.execute(handle, arrays)
    else:
        graph.execute(handle, arrays, None, ["q"], [dims], [strides])
    return wholes[3].numpy()


@pytest.fixture(params=["CPU_ENGINE", "gfx942", pytest.param("GPU_ENGINE", marks=pytest.mark.gpu)])
def engine(request, simulated):
    if request.param == "gfx942":
        return simulated(SimulatedEngine, request.param)
    if request.param == "CPU_ENGINE":
        return Engine(request.param, "cpu")
    return Engine(request.param, request.getfixturevalue("gpu_device"))


@pytest.mark.parametrize("interface", ["call", "execute", "override"])
@pytest.mark.parametrize("starts", [(0, 30, 70), (0, 60, 80), (-20, 10, 45)], ids=str)
def test_nothing_outside_the_arrays_is_read_or_written(engine, starts, interface):
    o = engine.call(attend, starts, interface)
    assert (o[:MARGIN] == 7).all()
    assert (o[-MARGIN:] == 7).all()
    assert not np.isnan(o).any()


@pytest.mark.parametrize("end", [TOKENS, TOKENS + 8])
def test_a_sequence_ends_where_the_array_does(engine, end):
    o = engine.call(attend, (0, 20, end), "call")[MARGIN:-MARGIN]
    for rows in (slice(0, 20), slice(20, TOKENS)):
        sequence = [x[rows].swapaxes(0, 1) for x in packed_inputs()]
        assert_close(o[rows].swapaxes(0, 1), attention(*sequence), 3e-3)


def attend_into(o, heads_in_a_row):
    """Self-attention on 8 tokens, whose result has rows of this many heads, in `o`."""
    graph = attention_graph(qkv((1, HEADS, 8, WIDTH)))
    offsets = graph.tensor(dim=(2, 1, 1, 1), data_type=DataType.INT32)
    row = heads_in_a_row * WIDTH
    graph.nodes[0].o.set_stride([8 * row, WIDTH, row, 1]).set_ragged_offset(offsets)
    arrays = dict(zip("qkv", qkv((1, HEADS, 8, WIDTH)), strict=True))
    arrays |= {"o": o, offsets: np.int32([0, 8 * row]).reshape(2, 1, 1, 1)}
    graph.build(hipdnn.Handle("cpu"))(arrays)


@pytest.mark.parametrize("part", [np.s_[:16:2], np.s_[:8, :1], np.s_[15:7:-1], np.s_[:, :, :8]])
def test_an_array_with_gaps_that_its_tensor_lacks_is_refused(part):
    whole = np.full((16, HEADS, WIDTH), 7, np.float32)
    with pytest.raises(hipdnn.InvalidGraphError, match="is ragged"):
        attend_into(whole[part], HEADS)
    assert (whole == 7).all()


@pytest.mark.parametrize("dim", [(8, HEADS, WIDTH), (8, ROW), (2, 4, HEADS, WIDTH)])
def test_an_array_may_have_its_tensors_gaps(dim):
    whole = np.full((8, 3, HEADS, WIDTH), 7, np.float32)
    attend_into(whole[:, 1].reshape(dim), 3 * HEADS)
    assert_close(whole[:, 1].swapaxes(0, 1), attention(*qkv((1, HEADS, 8, WIDTH)))[0])
    assert (whole[:, ::2] == 7).all()
