"""Score programs in graphs and files, and beside attention's other options."""

import random

import hipdnn
import numpy as np
import pytest
from hipdnn import DataType, DeviceArray, InvalidGraphError, Tensor, captured

from attention import table
from attention.engines import SimulatedEngine

HEADS, LENGTH, DIM = 2, 140, 16


def functions(positions):
    def score_mod(score, b, h, i, j):
        return np.tanh(score) + captured(positions)[h, (i - j) // 3]

    return {"score_mod": score_mod, "mask_mod": lambda b, h, i, j: (j <= i + b) & (j % 5 != 3)}


def as_bias(positions, batch, queries, keys):
    """The same functions, as options: a soft cap of 1 and a dense bias."""
    b, h, i, j = np.ix_(range(batch), range(len(positions)), range(queries), range(keys))
    bias = np.where((j <= i + b) & (j % 5 != 3), positions[h, (i - j) // 3], -np.inf)
    return {"softcap": 1.0, "bias": bias}


def program_graph(backward):
    graph = hipdnn.Graph(io_data_type=DataType.FLOAT, compute_data_type=DataType.FLOAT)
    dims = dict.fromkeys(["q", "k", "v", "o", "do"], (1, HEADS, LENGTH, DIM))
    dims |= {"stats": (1, HEADS, LENGTH, 1), "table": (HEADS, 99), "dtable": (HEADS, 99)}
    named = {
        name: Tensor.create(each, DataType.FLOAT).set_name(name) for name, each in dims.items()
    }
    kinds = Tensor.create([1, 1, 2, 2], DataType.UINT8).set_name("kinds")
    options = {"block_kinds": kinds, **functions(named["table"])}
    inputs = [*named.values()]
    if backward:
        gradients = {named["table"]: named["dtable"]}
        results = graph.sdpa_backward(*inputs[:6], capture_gradients=gradients, **options)
    else:
        results = graph.sdpa(*inputs[:3], generate_stats=True, **options)
    for name, result in zip(
        ["dq", "dk", "dv"] if backward else ["o", "stats"], results, strict=True
    ):
        result.set_output(True).set_name(name)
    return graph


def arrays_for_graphs():
    rng = np.random.default_rng(0)
    arrays = dict(
        zip(
            ["q", "k", "v", "do"], rng.standard_normal((4, 1, HEADS, LENGTH, DIM), "f"), strict=True
        )
    )
    arrays["table"] = rng.standard_normal((HEADS, 99), "f")
    mask = hipdnn.create_block_mask(functions(None)["mask_mod"], None, None, LENGTH, LENGTH)
    assert mask.kinds.tolist() == [[[[1, 0], [1, 1]]]]
    return arrays | {"kinds": mask.kinds}


def execute(graph, arrays):
    tensors = graph.get_tensors_by_uid().values()
    for tensor in tensors:
        arrays.setdefault(tensor.name, np.full(tensor.dim, np.nan, "f"))
    graph.build(hipdnn.Handle("cpu"))({x: arrays[x.name] for x in tensors})


@pytest.mark.parametrize("form", ["binary", "json"])
def test_a_saved_graph_keeps_its_functions(form):
    arrays = arrays_for_graphs()
    for backward in (False, True):
        saved = getattr(program_graph(backward), f"to_{form}")()
        execute(getattr(hipdnn.Graph, f"from_{form}")(saved), arrays)

    q, k, v, do, positions = (arrays[name].astype(float) for name in ("q", "k", "v", "do", "table"))
    options = as_bias(positions, 1, LENGTH, LENGTH)
    o, stats = hipdnn.sdpa(q, k, v, return_stats=True, **options)
    *gradients, dbias = hipdnn.sdpa_backward(q, k, v, o, do, stats, return_dbias=True, **options)
    h, i, j = np.ix_(range(HEADS), range(LENGTH), range(LENGTH))
    dtable = np.zeros_like(positions)
    np.add.at(dtable, (h, (i - j) // 3), dbias[0])
    for name, exact in zip(["o", "dq", "dk", "dv", "dtable"], [o, *gradients, dtable], strict=True):
        np.testing.assert_allclose(arrays[name], exact, atol=2e-5, err_msg=name)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([2], "version 2"),
        ([1, 513], "from 1 to 512"),
        ([1, 1, 64, 1], "ends before an argument"),
        ([1, 1, 31, 1, 0], "an input must be"),
        ([1, 2, 64, 6, 3, 16, 6, 0], "no such operation"),
        ([1, 2, 64, 6, 3, 16, 1, 0], "wrong type"),
        ([1, 2, 64, 6, 3, 67, 1, 1, 0, 0], "a capture must be from 0 to 0"),
        ([1, 2, 64, 1, 0, 66, 6, 0, -1, -1, 1, 0], "must not depend on the score"),
        ([1, 1, 64, 1, 0, 0, -1, -1, 0, 0], "should end here"),
    ],
)
def test_a_bad_program_is_refused(words, message):
    graph = program_graph(False)
    graph.nodes[0].score_program = words
    with pytest.raises(hipdnn.HipdnnError, match=message):
        hipdnn.Graph.from_json(graph.to_json()).build(hipdnn.Handle("cpu"))


def test_a_mutated_program_is_refused_or_runs():
    rng, arrays, outcomes = random.Random(0), arrays_for_graphs(), []
    execute(hipdnn.Graph.from_binary(program_graph(False).to_binary()), arrays)
    graph = hipdnn.Graph.from_binary(program_graph(True).to_binary())
    words = graph.nodes[0].score_program
    for _ in range(150):
        graph.nodes[0].score_program = mutated = list(words)
        for at in rng.sample(range(len(words)), rng.randint(1, 2)):
            mutated[at] = rng.choice([words[at] - 1, rng.randrange(75), -1, 2**31, -(2**63)])
        try:
            execute(graph, arrays)
            outcomes.append("ran")
        except hipdnn.HipdnnError as error:
            outcomes.append("refused" if "score_program" in str(error) else str(error))
    assert set(outcomes) == {"ran", "refused"}


def test_a_numpy_array_must_be_captured():
    q = np.zeros((1, 1, 4, 8), "f")
    with pytest.raises(InvalidGraphError, match=r"line \d+: .*hipdnn.captured"):
        hipdnn.sdpa(q, q, q, score_mod=lambda score, b, h, i, j: score + q[0, 0, i, j])


def test_a_block_mask_for_shorter_sequences_is_refused():
    q = np.zeros((1, 1, 120, 8), "f")
    mask = hipdnn.create_block_mask(lambda b, h, i, j: j < 100, None, None, 100, 100)
    with pytest.raises(InvalidGraphError, match=r"lengths \(100, 100\), not \(120, 120\)"):
        hipdnn.sdpa(q, q, q, block_mask=mask)


def run_beside(device, engine, option):
    """The results with the functions, and those with the options that do the same."""
    rng, batch, queries, keys = np.random.default_rng(0), 2, 150, 256
    normal = lambda *dims: rng.standard_normal(dims).astype("e")  # noqa: E731
    q, do, k, v = *normal(2, batch, 4, queries, 64), *normal(2, batch, 2, keys, 64)
    positions, more = normal(4, 200), {}
    if option == "dropout":
        more = {"dropout_p": 0.3, "seed": 5}
    elif option == "packed":
        q, do, k, v = (x.swapaxes(1, 2).reshape(-1, x.shape[1], 64) for x in (q, do, k, v))
        more = {"cu_seqlens_q": np.int32([0, 150, 290]), "cu_seqlens_kv": np.int32([0, 200, 450])}
    else:
        k, v = (x.reshape(-1, 2, 16, 64) for x in (k, v))
        more = {"page_table": rng.permutation(32).reshape(2, 16).astype("i")}
        more["seq_len_kv"] = np.int32([256, 77])
    put = lambda x: DeviceArray.from_numpy(x, device) if isinstance(x, np.ndarray) else x  # noqa: E731
    q, do, k, v = map(put, (q, do, k, v))
    ours = functions(put(positions))
    if option != "pages":
        mask = hipdnn.create_block_mask(ours.pop("mask_mod"), batch, None, queries, keys)
        ours["block_mask"] = hipdnn.BlockMask(put(mask.kinds), mask.mask_mod)
    both = []
    for options in (ours, as_bias(positions, batch, queries, keys)):
        options = {name: put(x) for name, x in (options | more).items()}
        results = hipdnn.sdpa(q, k, v, return_stats=True, engine=engine, **options)
        if option != "pages":
            results += hipdnn.sdpa_backward(
                q, k, v, results[0], do, results[1], engine=engine, **options
            )
        both.append([x.numpy().astype(float) for x in results])
    return both


@table.MORE
@pytest.mark.parametrize("option", ["dropout", "packed", "pages"])
def test_beside_other_options(engine, option):
    if isinstance(engine, SimulatedEngine):
        pytest.skip("too slow to simulate")
    for ours, theirs in zip(*engine.call(run_beside, option), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=2e-3, atol=2e-3)
