"""Buffers that share memory: refused, unless they only interleave or are exactly in place."""

import c_abi
import hipdnn
import numpy as np
import pytest
from buffers import offsets_of
from hipdnn import DataType, DeviceArray, ErrorCode, InvalidGraphError
from hipdnn import PointwiseMode as Mode
from numpy.lib.stride_tricks import as_strided
from python.support import assert_close, attention, attention_graph, random

from planner.graphs import DIMS, assert_same, finish, heavy_node, new_graph, random_inputs

CPU = hipdnn.Handle("cpu")

everywhere = pytest.mark.parametrize(
    "engine", ["cpu", "gfx942", pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True
)


def negation(x, y):
    graph = new_graph()
    result = graph.pointwise(graph.tensor_like(x, "x"), mode=Mode.NEG).set_name("y")
    like = graph.tensor_like(y)
    result.set_output(True).set_data_type(like.data_type).set_stride(like.stride)
    graph.build(CPU)
    return graph


def through_c(graph, arrays):
    handle, uids = c_abi.Handle(), {x.name: uid for uid, x in graph.get_tensors_by_uid().items()}
    plan = c_abi.best_plan(handle, c_abi.from_binary(graph.to_binary()))
    with c_abi.refused("BAD_PARAM", "share memory"):
        c_abi.execute(handle, plan, {uids[name]: x.ctypes.data for name, x in arrays.items()})


@pytest.mark.parametrize("shift", [1, -1, 4095])
def test_a_shifted_output_is_refused_by_every_interface(shift):
    memory = np.arange(3 * 4096, dtype=np.float32)
    arrays = {"x": memory[4096:8192], "y": memory[4096 + shift : 8192 + shift]}
    graph = negation(**arrays)
    for run in (
        lambda: graph.plan(arrays),
        lambda: graph.execute(CPU, arrays),
        lambda: graph.execute(CPU, {name: x.ctypes.data for name, x in arrays.items()}),
    ):
        with pytest.raises(InvalidGraphError, match=r'"x".*"y".* share memory') as raised:
            run()
        assert raised.value.code is ErrorCode.INVALID_VARIANT_PACK
    through_c(graph, arrays)
    assert np.array_equal(memory, np.arange(memory.size))


def test_random_views_are_refused_exactly_when_they_share_a_byte():
    rng, verdicts = np.random.default_rng(0), []
    memory = np.zeros(1 << 14, np.uint8)

    def view(dims, strides):
        dtype = np.dtype(rng.choice(["f2", "f4"]))
        first = memory.size // 2 // dtype.itemsize + rng.integers(12)
        array = as_strided(memory.view(dtype)[first:], dims, np.multiply(strides, dtype.itemsize))
        starts = (first + offsets_of(dims, strides).ravel()) * dtype.itemsize
        return array, set((starts[:, None] + np.arange(dtype.itemsize)).ravel())

    for _ in range(400):
        dims = rng.integers(1, 5, rng.integers(1, 4))
        nested, span = np.zeros_like(dims), 1
        for axis in rng.permutation(len(dims)):
            nested[axis] = span + rng.integers(6)
            span += nested[axis] * (dims[axis] - 1)
        y, written = view(dims, nested)
        x, read = view(dims, nested if rng.random() < 0.3 else rng.integers(-12, 13, len(dims)))
        if x.ctypes.data == y.ctypes.data:
            continue
        x[...] = rng.integers(1, 9, dims)
        plan, expected = negation(x, y).plan, -x
        verdicts.append(bool(read & written))
        if verdicts[-1]:
            with pytest.raises(InvalidGraphError, match="share memory"):
                plan({"x": x, "y": y})
        else:
            assert np.array_equal(plan({"x": x, "y": y})["y"], expected)
    assert 0.2 < np.mean(verdicts) < 0.8


def test_large_views_may_interleave():
    memory = random(2000, 600)
    for x, y in [
        (memory[:, :300], memory[:, 300:]),
        (memory[::-1, ::2], memory[:, 1::2]),
        (memory.ravel()[:800000:4], memory.ravel()[1::6]),
    ]:
        expected = -x
        assert np.array_equal(negation(x, y).plan({"x": x, "y": y})["y"], expected)


def test_the_same_address_is_in_place_only_with_the_same_layout():
    x = random(8, 8)
    for y in (x.T, x.view(np.float16)[:, ::2]):
        with pytest.raises(InvalidGraphError, match="share memory"):
            negation(x, y).plan({"x": x, "y": y})


def test_outputs_and_the_workspace_share_nothing():
    graph = new_graph()
    x = graph.tensor(dim=[64], name="x")
    middle = graph.pointwise(x, mode=Mode.NEG)
    results = [graph.pointwise(middle, mode=Mode.ABS).set_name(name) for name in "ab"]
    plan = finish(graph, *results).build(CPU, fuse=False)
    workspace = np.zeros(plan.workspace_size, np.uint8)
    inside, apart = workspace[-256:].view(np.float32), random(2, 64)
    for arrays in (
        {"x": apart[0], "a": apart[1], "b": apart[1]},
        {"x": apart[0], "a": apart[0], "b": apart[0]},
        {"x": apart[0], "a": inside},
        {"x": inside},
    ):
        with pytest.raises(InvalidGraphError, match="share memory"):
            plan(arrays, workspace)


def test_an_override_is_checked_with_its_own_shape():
    memory = random(16)
    graph = negation(memory[:8], memory[8:]).set_override_shape_enabled(True)
    graph.build(CPU)

    def run(size):
        arrays = {"x": memory[:size], "y": memory[4 : 4 + size]}
        graph.execute(CPU, arrays, None, ["x", "y"], [[size]] * 2, [[1]] * 2)

    run(4)
    assert np.array_equal(memory[4:8], -memory[:4])
    with pytest.raises(InvalidGraphError, match="share memory"):
        run(5)


def test_packed_ragged_tensors_may_interleave_but_not_overlap():
    packed = random(7, 4, 3, 8)  # tokens, then q, k, v and o
    offsets = hipdnn.Graph.tensor(dim=(3, 1, 1, 1), data_type=DataType.INT32)
    graph = attention_graph()
    for _, tensor in graph.nodes[0].ports():
        tensor.set_stride([480, 8, 96, 1]).set_ragged_offset(offsets)
    plan, arrays = graph.build(CPU), dict(zip("qkvo", packed.swapaxes(0, 1), strict=True))
    arrays[offsets] = np.array([0, 2 * 96, 7 * 96], np.int32).reshape(3, 1, 1, 1)
    expected = attention(*(arrays[name][2:].swapaxes(0, 1) for name in "qkv"))
    assert_close(plan(arrays)["o"][2:].swapaxes(0, 1), expected)
    with pytest.raises(InvalidGraphError, match="share memory"):
        plan(arrays | {"o": arrays["v"][1:]})


def run_in_place(device, _engine, graph, inputs, in_place, fuse):
    """The outputs by uid, from the best engine. `in_place` maps outputs to their inputs."""
    plan = graph.build(hipdnn.Handle(device), fuse=fuse, deterministic=True)
    tensors = graph.get_tensors_by_uid()
    arrays = {
        uid: DeviceArray.from_numpy(array, device)
        for uid, array in inputs.items()
        if tensors[uid].value is None
    }
    arrays |= {output: arrays[source] for output, source in in_place.items()}
    return {tensor.uid: array.numpy() for tensor, array in plan(arrays).items()}


def check_in_place(engine, graph, pairs, fuse):
    inputs, in_place = random_inputs(graph), {y.uid: x.uid for y, x in pairs}
    results = engine.call(run_in_place, graph, inputs, in_place, fuse)
    assert_same(results, engine.call(run_in_place, graph, inputs, {}, fuse))
    return inputs, results


@everywhere
@pytest.mark.parametrize("fuse", [True, False])
def test_a_chain_in_place_whose_input_is_read_again(engine, fuse):
    graph = new_graph()
    x = graph.tensor(dim=[37, 1001])
    y = graph.pointwise(graph.pointwise(x, mode=Mode.NEG), mode=Mode.NEG)
    y = graph.pointwise(y, y, mode=Mode.ADD)
    later = graph.pointwise(y, x, mode=Mode.ADD)
    inputs, results = check_in_place(engine, finish(graph, y, later), [(y, x)], fuse)
    assert np.array_equal(results[y.uid], 2 * inputs[x.uid])
    assert np.array_equal(results[later.uid], 3 * inputs[x.uid])


@everywhere
@pytest.mark.parametrize("kind", ["matmul", "convolution", "layernorm"])
@pytest.mark.parametrize("onto", ["the residual", "the node's own input"])
def test_a_fused_residual_in_place(engine, kind, onto):
    graph = new_graph()
    x = graph.tensor(dim=DIMS)
    residual = graph.tensor(dim=DIMS) if onto == "the residual" else x
    y = graph.pointwise(heavy_node(graph, kind, x)[0], residual, mode=Mode.ADD)
    check_in_place(engine, finish(graph, y), [(y, residual)], fuse=True)


@pytest.mark.parametrize(
    "engine", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True
)
@pytest.mark.parametrize(("rows", "depth", "columns"), [(520, 264, 264), (24, 8200, 72)])
def test_a_half_matmul_adds_to_its_residual_in_place(engine, rows, depth, columns):
    """Partial tiles, and split-K. Hopper's kernels take these."""
    graph = hipdnn.Graph(io_data_type=DataType.HALF)
    a, b, c = (graph.tensor(dim=d) for d in ([rows, depth], [depth, columns], [rows, columns]))
    y = graph.pointwise(graph.matmul(a, b), c, mode=Mode.ADD)
    check_in_place(engine, finish(graph, y), [(y, c)], fuse=True)


@everywhere
def test_a_sum_before_a_norm_in_place(engine):
    graph = new_graph()
    hidden = graph.tensor(dim=DIMS)
    total = graph.pointwise(hidden, graph.tensor(dim=DIMS), mode=Mode.ADD)
    y = heavy_node(graph, "layernorm", total)[0]
    check_in_place(engine, finish(graph, total, y), [(total, hidden)], fuse=True)


@everywhere
@pytest.mark.parametrize("is_read_again", [False, True])
def test_running_statistics_are_updated_in_place(engine, is_read_again):
    graph = new_graph()
    x = graph.tensor(dim=[6, 8, 30, 50])
    scale, bias, mean, variance = (graph.tensor(dim=[1, 8, 1, 1]) for _ in range(4))
    previous = {"prev_running_mean": mean, "prev_running_variance": variance}
    y, _, _, *updated = graph.batchnorm(x, scale, bias, epsilon=1e-5, momentum=0.25, **previous)
    if is_read_again:
        y = graph.pointwise(y, mean, mode=Mode.SUB)
    pairs = zip(updated, (mean, variance), strict=True)
    inputs, results = check_in_place(engine, finish(graph, y, *updated), pairs, fuse=True)
    values, axes = inputs[x.uid].astype(np.float64), {"axis": (0, 2, 3), "keepdims": True}
    batch = values.mean(**axes), values.var(ddof=1, **axes)
    for result, source, statistic in zip(updated, (mean, variance), batch, strict=True):
        assert_close(results[result.uid], 0.75 * inputs[source.uid] + 0.25 * statistic)


def test_autotuning_leaves_an_in_place_input_as_it_was():
    x = random(64)
    graph = new_graph()
    source = graph.tensor_like(x, "x")
    finish(graph, graph.pointwise(source, source, mode=Mode.ADD).set_name("y"))
    graph.autotune(CPU, {"x": x, "y": x}, retune=True, progress=False)
    assert np.array_equal(x, random(64))
