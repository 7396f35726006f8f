"""Views and concatenation: their values in random graphs, and that they cost no step."""

import math

import hipdnn
import numpy as np
import pytest
from devices import Engine
from hipdnn import DataType, InvalidGraphError, UnsupportedGraphError
from hipdnn import PointwiseMode as Mode

from operations.case import Case, Style
from operations.draw import Draw
from operations.harness import check, on_devices

CPU = hipdnn.Handle("cpu")


class RandomGraph:
    """Each move takes a tensor and its dims, and gives another."""

    def __init__(self, seed):
        self.draw = draw = Draw("views", seed)
        layout = draw.pick(["packed", "packed", "permuted", "any"])
        self.case = Case(Style(draw.pick(["FLOAT", "HALF"]), layout=layout, seed=seed))
        self.graph, self.inputs = self.case.graph, 0
        self.made = [(self.input([2, 6, 4]), [2, 6, 4])]
        moves = [self.reshape, self.permute, self.pointwise] * 2
        moves += [self.slice, self.concatenate, self.matmul, self.broadcast]
        for _ in range(draw.pick([2, 5, 9, 14])):
            source = self.made[-1] if draw.chance(0.75) else draw.pick(self.made)
            self.made.append(draw.pick(moves)(*source))
        for index, (tensor, dims) in enumerate(self.made[1:]):
            if tensor is self.made[-1][0] or draw.chance(0.2):
                self.case.output(tensor, f"y{index}", dims, draw.pick(["out", "FLOAT"]))
        self.case.knobs = {"fuse": int(draw.chance(0.8))}

    def input(self, dims):
        self.inputs += 1
        return self.case.input(f"x{self.inputs}", dims)

    def reshape(self, x, dims):
        left, shape = math.prod(dims), []
        for _ in range(self.draw.pick([0, 1, 2, 3])):
            shape.append(self.draw.pick([size for size in range(1, 13) if left % size == 0]))
            left //= shape[-1]
        return self.graph.reshape(x, [*shape, -1]), [*shape, left]

    def permute(self, x, dims):
        axes = self.draw.rng.permutation(len(dims)).tolist()
        return self.graph.permute(x, axes), [dims[axis] for axis in axes]

    def slice(self, x, dims):
        forms = [np.s_[:], np.s_[:], np.s_[::2], np.s_[::-1], np.s_[-3:], np.s_[5::-2], -1]
        index = tuple(self.draw.pick(forms) for _ in dims)
        return self.graph.slice(x, index), list(np.empty(dims)[index].shape) or [1]

    def broadcast(self, x, dims):
        shape = [2] * (len(dims) < 4) + [3 if size == 1 else size for size in dims]
        return self.graph.broadcast(x, shape), shape

    def like(self, dims):
        return self.draw.pick([self.input(dims), *(x for x, own in self.made if own == dims)])

    def concatenate(self, x, dims):
        axis, shape = self.draw.pick(range(len(dims))), list(dims)
        shape[axis] *= 3
        return self.graph.concatenate([self.like(dims), x, self.like(dims)], axis), shape

    def pointwise(self, x, dims):
        other = self.like(self.draw.pick([dims, dims[-1:], [1, *dims[1:]]]))
        return self.graph.pointwise(other, x, mode=self.draw.pick([Mode.SUB, Mode.MAX])), dims

    def matmul(self, x, dims):
        if len(dims) < 2:
            return self.graph.pointwise(x, mode=Mode.NEG), dims
        weight = self.input([1] * (len(dims) - 2) + [dims[-1], 6])
        return self.graph.matmul(x, weight), [*dims[:-1], 6]


@on_devices("first", range(0, 200, 50), gpu=1, simulated=0, full=1)
def test_random_graphs(engine, first):
    count = 50 if engine.device == "cpu" else 4
    check(engine, *(RandomGraph(seed).case for seed in range(first, first + count)))


def new_graph(*dims):
    graph = hipdnn.Graph(io_data_type=DataType.FLOAT)
    return graph, *(graph.tensor(name=f"x{i}", dim=dim) for i, dim in enumerate(dims))


def run(graph, *outputs, steps=None):
    """The inputs and the outputs, from the graph as it loads back."""
    for output in outputs:
        output.set_output(True)
    loaded = hipdnn.Graph.from_binary(hipdnn.Graph.from_json(graph.to_json()).to_binary())
    if steps is not None:
        assert len(loaded.explain(CPU)[-1].steps) == steps
    tensors = {x.name: x for x in graph.get_tensors_by_uid().values() if x.name.startswith("x")}
    rng = np.random.default_rng(0)
    inputs = {name: rng.standard_normal(tensors[name].dim, np.float32) for name in sorted(tensors)}
    results = loaded.build(CPU)(inputs)
    return *inputs.values(), *(results[output.name] for output in outputs)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    "index",
    [
        np.s_[1],
        np.s_[..., 1:],
        np.s_[:, ::-2],
        np.s_[-1, ..., 100:-100:-1],
        np.s_[1, 2, 3:4],
        np.s_[...],
        [np.s_[:1], np.s_[2:99:3]],
    ],
    ids=str,
)
def test_slices_are_those_of_numpy(index):
    graph, x = new_graph([2, 5, 4])
    x, y = run(graph, graph.slice(x, index))
    np.testing.assert_array_equal(y, x[tuple(index) if isinstance(index, list) else index])


def test_views_of_inputs_and_outputs_are_free():
    graph, x, w = new_graph([4, 6, 10], [12, 5])
    rows = graph.reshape(graph.slice(x, np.s_[..., 1::2]), [-1, 5])
    y = graph.matmul(rows, graph.permute(w, [1, 0]))
    y = graph.permute(graph.reshape(y, [4, 6, 3, 4]), [0, 2, 1, 3])
    x, w, y = run(graph, y, steps=1)
    assert_close(y, (x[..., 1::2] @ w.T).reshape(4, 6, 3, 4).transpose(0, 2, 1, 3))


def test_pointwise_nodes_fuse_across_views():
    graph, x, w, bias, residual = new_graph([8, 5], [5, 6], [6], [2, 4, 6])
    y = graph.pointwise(graph.reshape(graph.matmul(x, w), [2, 4, 6]), bias, mode=Mode.ADD)
    y = graph.pointwise(y, graph.pointwise(y, mode=Mode.TANH_FWD), mode=Mode.MUL)
    y = graph.permute(graph.pointwise(residual, y, mode=Mode.SUB), [2, 0, 1])
    x, w, bias, residual, y = run(graph, y, steps=1)
    linear = (x @ w).reshape(2, 4, 6) + bias
    assert_close(y, (residual - linear * np.tanh(linear)).transpose(2, 0, 1))


def test_parts_are_written_in_place_and_inputs_are_copied():
    graph, x, w, other = new_graph([4, 5], [5, 3], [4, 2])
    inner = graph.concatenate([graph.matmul(x, w), other], -1)
    y = graph.concatenate([inner, graph.pointwise(x, mode=Mode.NEG)])
    x, w, other, y = run(graph, y, steps=3)
    assert_close(y, np.concatenate([np.concatenate([x @ w, other], 1), -x]))


def test_attention_writes_its_heads_side_by_side():
    graph, qkv, w = new_graph([2, 5, 3, 4, 8], [1, 32, 6])
    q, k, v = (graph.permute(graph.slice(qkv, np.s_[:, :, i]), [0, 2, 1, 3]) for i in range(3))
    o = graph.sdpa(q, k, v)[0].set_stride([160, 40, 8, 1])
    y = graph.matmul(graph.reshape(graph.permute(o, [0, 2, 1, 3]), [2, 5, 32]), w)
    qkv, w, y = run(graph, y, steps=2)
    o = hipdnn.sdpa(*qkv.transpose(2, 0, 3, 1, 4))
    assert_close(y, o.transpose(0, 2, 1, 3).reshape(2, 5, 32) @ w)


def test_attention_appends_through_a_view_of_its_cache_and_never_to_a_copy():
    graph, q, both = new_graph([1, 1, 1, 4], [2, 3, 4])
    length = graph.tensor(dim=[1, 1, 1, 1], data_type=DataType.INT32)
    k, v = both[0].reshape(1, 1, 3, 4), both[1].reshape(1, 1, 3, 4)
    graph.sdpa(q, k, v, k_new=q, v_new=-q, seq_len_kv=length)[0].set_output(True)
    cache = np.zeros(both.dim, np.float32)
    ones = {q: np.ones(q.dim, np.float32), length: np.ones(length.dim, np.int32)}
    graph.build(CPU)({both: cache, **ones})
    assert cache.sum(-1).tolist() == [[0, 4, 0], [0, -4, 0]]
    attention = graph.nodes[-1]
    attention.k = both[0].T.reshape(1, 1, 3, 4)
    with pytest.raises(hipdnn.HipdnnError, match="virtual"):
        graph.build(CPU)


def test_a_reshape_that_strides_cannot_express_is_one_copy():
    graph, x = new_graph([4, 6])
    x, y = run(graph, graph.reshape(graph.permute(x, [1, 0]), [8, 3]), steps=1)
    np.testing.assert_array_equal(y, x.T.reshape(8, 3))


def test_as_strided_counts_in_the_strides_that_x_declares():
    case = Case()
    x = case.graph.permute(case.input("x", [4, 6]), [1, 0]).set_stride([4, 1])
    case.output(case.graph.as_strided(x, [3, 2, 5], [-4, 0, 2], 9), "windows", [3, 2, 5])
    case.output(case.graph.as_strided(x, [3, 8], [1, 3]), "all", [3, 8])
    check(Engine("CPU_ENGINE", "cpu"), case)


def test_in_place_output_waits_for_readers_of_a_view():
    graph, x = new_graph([64, 64])
    y = graph.pointwise(x, graph.permute(x, [1, 0]), mode=Mode.SUB).set_output(True)
    array = np.random.default_rng(0).standard_normal([64, 64], np.float32)
    expected = array - array.T
    graph.build(CPU)({x: array, y: array})
    np.testing.assert_array_equal(array, expected)


def test_a_view_keeps_its_memory_until_its_last_reader():
    graph, x = new_graph([8, 8])
    y = graph.matmul(x, x)
    early = graph.permute(y, [1, 0])
    for _ in range(3):
        y = graph.matmul(graph.pointwise(y, mode=Mode.TANH_FWD), x)
    x, y = run(graph, graph.matmul(y, early))
    expected = x @ x
    for _ in range(3):
        expected = np.tanh(expected) @ x
    np.testing.assert_allclose(y, expected @ (x @ x).T, atol=1e-3)


REFUSALS = {
    r"shape is \[5, -1\], and must hold the 24 elements": lambda g, x: g.reshape(x, [5, -1]),
    "must hold positive sizes": lambda g, x: g.reshape(x, [-1, -1]),
    "shape is not set": lambda g, x: g.reshape(x),
    "at most 8 entries": lambda g, x: g.reshape(x, [1] * 8 + [24]),
    "name different axes": lambda g, x: g.permute(x, [0, -2]),
    "name all 2": lambda g, x: g.permute(x, [1]),
    "no element on axis 1": lambda g, x: g.slice(x, np.s_[:, 6:]),
    "no element on axis 0": lambda g, x: g.slice(x, -5),
    r"axes is \[0, 1, 2\]": lambda g, x: g.slice(x, np.s_[:, :, :]),
    "does not broadcast": lambda g, x: g.broadcast(x, [4, 12]),
    "reaches outside x": lambda g, x: g.as_strided(x, [24], [1], 1),
    "only on axis 0": lambda g, x: g.concatenate([x, g.permute(x, [1, 0])]),
    "axis is 2": lambda g, x: g.concatenate([x, x], 2),
    "inputs is not set": lambda g, x: g.concatenate([]),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_bad_view_is_refused(message):
    graph, x = new_graph([4, 6])
    REFUSALS[message](graph, x).set_output(True)
    with pytest.raises(InvalidGraphError, match=message):
        graph.build(CPU)


def test_a_view_cannot_begin_inside_a_byte():
    graph, x = new_graph([8])
    graph.slice(x.set_data_type(DataType.INT4), np.s_[1:]).set_output(True)
    with pytest.raises(UnsupportedGraphError, match="begins inside a byte"):
        graph.build(CPU)
