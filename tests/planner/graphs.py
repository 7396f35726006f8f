"""Graphs of many nodes, and running them with and without fusion."""

from dataclasses import dataclass, field

import hipdnn
import launch
import numpy as np
from buffers import TYPES, Stored, bits, offsets_of
from hipdnn import DataType
from hipdnn import PointwiseMode as Mode
from hipdnn.ops.fields import Role

# NumPy rounds these exactly as an engine must.
EXACT = {
    Mode.ADD: np.add,
    Mode.MUL: np.multiply,
    Mode.SUB: np.subtract,
    Mode.MAX: np.maximum,
    Mode.CMP_GT: np.greater,
    Mode.NEG: np.negative,
    Mode.RELU_FWD: lambda x: np.where(x <= 0, np.float32(0), x),
    Mode.BINARY_SELECT: lambda a, b, condition: np.where(condition != 0, a, b),
}
ARITY = {Mode.NEG: 1, Mode.RELU_FWD: 1, Mode.TANH_FWD: 1, Mode.GELU_FWD: 1, Mode.BINARY_SELECT: 3}

DIMS = [2, 8, 5, 12]
BROADCASTS = [DIMS, DIMS, [1, 8, 1, 1], [12], [2, 1, 5, 1], [1]]


def new_graph():
    return hipdnn.Graph(io_data_type=DataType.FLOAT)


def finish(graph, *outputs):
    for tensor in outputs:
        tensor.set_output(True)
    graph.to_binary()  # infers the rest, and assigns uids
    return graph


def heavy_node(graph, kind, x):
    """Results of a node that is not pointwise. The first has x's dims."""
    if kind == "matmul":
        return [graph.matmul(x, graph.tensor(dim=[1, 1, 12, 12]))]
    if kind == "convolution":
        w = graph.tensor(dim=[8, 8, 3, 3])
        return [graph.conv_fprop(x, w, padding=[1, 1], stride=[1, 1], dilation=[1, 1])]
    if kind == "layernorm":
        scale, bias = (graph.tensor(dim=[1, 1, 1, 12]) for _ in range(2))
        phase = hipdnn.NormFwdPhase.TRAINING
        return list(graph.layernorm(x, scale, bias, epsilon=1e-5, forward_phase=phase))
    assert kind == "sdpa"
    return [graph.sdpa(x, x, x)[0]]


def residual_and_norm(sum_is_read):
    """A layernorm of a virtual sum, which a step "before" or "after" the norm may read too."""
    graph = new_graph()
    total = graph.pointwise(graph.tensor(dim=DIMS), graph.tensor(dim=DIMS), mode=Mode.ADD)
    scale, bias = (graph.tensor(dim=[1, 1, 1, 12]) for _ in range(2))
    if sum_is_read == "before":
        bias = graph.reduction(total, mode=hipdnn.ReductionMode.AVG).set_dim(bias.dim)
    phase = hipdnn.NormFwdPhase.TRAINING
    y, mean, spread = graph.layernorm(total, scale, bias, epsilon=1e-5, forward_phase=phase)
    centered = [graph.pointwise(total, mean, mode=Mode.SUB)] if sum_is_read == "after" else []
    return finish(graph, y, mean, spread, *centered)


def random_graph(seed, nodes, heavy=(), modes=tuple(EXACT)):
    """A graph with branches, joins, broadcasts, mixed types and layouts, and several outputs."""
    rng, graph = np.random.default_rng(seed), new_graph()
    results = []

    def pick(choices):
        return choices[rng.integers(len(choices))]

    def new_input(dims):
        if dims == [1]:
            return graph.tensor(dim=[1], data_type=DataType.FLOAT, value=float(rng.normal()))
        tensor = graph.tensor(dim=dims, data_type=pick([DataType.FLOAT, DataType.HALF]))
        return tensor.set_stride([480, 1, 96, 8]) if dims == DIMS and rng.random() < 0.3 else tensor

    def operand():
        if not results or rng.random() < 0.3:
            return new_input(pick(BROADCASTS))
        return pick(results[-2:] if rng.random() < 0.6 else results)

    for _ in range(nodes):
        whole = [x for x in results if x.dim == DIMS and x.data_type is DataType.FLOAT]
        if heavy and rng.random() < 0.25:
            x = pick(whole) if whole else graph.tensor(dim=DIMS)
            made = heavy_node(graph, pick(heavy), x)
        else:
            mode = pick(modes)
            made = [graph.pointwise(*(operand() for _ in range(ARITY.get(mode, 2))), mode=mode)]
        made[0].set_data_type(pick([DataType.FLOAT] * 3 + [DataType.HALF, DataType.BFLOAT16]))
        results += made
        graph.validate()
    read = {tensor for node in graph.nodes for _, tensor in node.ports(Role.INPUT)}
    return finish(graph, *(x for x in results if x not in read or rng.random() < 0.15))


@dataclass
class Job:
    """What launch.py runs. A tensor's role is its uid."""

    graph: hipdnn.Graph
    buffers: dict
    fuse: bool
    runtime_scalars: dict = field(default_factory=dict)
    deterministic: bool = True

    def make_graph(self):
        return self.graph, self.graph.get_tensors_by_uid()


def dtype_of(tensor):
    return TYPES[tensor.data_type.name]


def produced(graph):
    return [tensor for node in graph.nodes for _, tensor in node.ports(Role.OUTPUT)]


def random_inputs(graph):
    rng, results = np.random.default_rng(0), set(produced(graph))
    return {
        uid: np.asarray(rng.normal(size=x.dim) if x.value is None else x.value).astype(dtype_of(x))
        for uid, x in graph.get_tensors_by_uid().items()
        if x not in results
    }


def run(engine, graph, inputs, fuse=True):
    """The outputs by uid. Nothing else may change, and the workspace starts as NaN."""
    stored = {}
    for uid, x in graph.get_tensors_by_uid().items():
        if not x.is_virtual and x.value is None:
            index, output = offsets_of(x.dim, x.stride), uid not in inputs
            stored[uid] = Stored(dtype_of(x), x.dim, x.stride, index, True, shift=0, output=output)
            if not output:
                stored[uid].write(inputs[uid])
    job = Job(graph, {uid: each.buffer for uid, each in stored.items()}, fuse)
    (memories,) = engine.call(launch.run, job)
    for uid, each in stored.items():
        each.check_no_stray_writes(f"uid {uid}", memories[uid])
    return {uid: each.read(memories[uid]) for uid, each in stored.items() if uid not in inputs}


@np.errstate(all="ignore")
def with_numpy(graph, inputs):
    """The outputs of a graph of EXACT modes, rounded after every node."""
    values = dict(inputs)
    for node in graph.nodes:
        operands = [values[x.uid].astype(np.float32) for _, x in node.ports(Role.INPUT)]
        result = np.broadcast_to(EXACT[node.mode](*operands), node.out_0.dim)
        values[node.out_0.uid] = result.astype(dtype_of(node.out_0))
    return {x.uid: values[x.uid] for x in produced(graph) if not x.is_virtual}


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for uid in expected:
        same = (bits(actual[uid]) == bits(expected[uid])) | (actual[uid] == expected[uid])
        same |= np.isnan(actual[uid]) & np.isnan(expected[uid])
        assert same.all(), f"uid {uid} differs in {(~same).sum()} of {same.size} elements"


def steps_of(graph):
    """The names of the nodes of each step on the CPU."""
    (answer,) = (each for each in graph.explain(launch.handle_on("cpu")) if each.supported)
    return [list(step.nodes) for step in answer.steps]
