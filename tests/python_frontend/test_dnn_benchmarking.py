"""The calls that AMD's dnn-benchmarking makes for a graph file, with the results checked."""

import json

import hipdnn_frontend as fe
import numpy as np
import pytest
from python.support import assert_close, attention, attention_graph, random

from .support import Dense, download, ok, upload


def lowered(text, handle):
    graph, contents = fe.Graph(), json.loads(text)
    for kind in ("io", "intermediate", "compute"):
        if (name := contents[f"{kind}_data_type"].upper()) != "UNSET":
            getattr(graph, f"set_{kind}_data_type")(getattr(fe.DataType, name))
    ok(graph.from_json(text))
    ok(graph.validate())
    ok(graph.build_operation_graph(handle))
    return graph


def prepare(graph, engine_id):
    ok(
        graph.create_execution_plans()
        if engine_id is None
        else graph.create_execution_plan_ext(engine_id)
    )
    ok(graph.check_support())
    ok(graph.build_plans())
    assert engine_id in (None, graph.get_execution_plan_engine_id())
    return fe.DeviceBuffer(graph.get_workspace_size())


def tune(graph, engine_id, handle, pack):
    graph.deselect_engines([x for x in graph.get_ranked_engine_ids() if x != engine_id])
    ok(graph.create_execution_plans())
    ok(graph.check_support())
    ok(graph.build_plans(fe.BuildPlanPolicy.ALL))
    workspace = fe.DeviceBuffer(graph.get_autotune_workspace_size())
    config = fe.AutotuneConfig()
    config.engine_id_filter, config.max_iterations = [engine_id], 3
    winner, *others = graph.autotune(handle, pack, workspace.ptr(), config=config)
    assert (winner.succeeded, winner.engine_id) == (True, engine_id)
    assert winner.robust_time_ms > 0
    assert all(each.excluded_by_caller and each.error_message for each in others)
    assert graph.get_plan_name(handle) == winner.engine_name
    return workspace


def benchmark(text, formula):
    """Each engine by the heuristic, forced and tuned. `formula` takes the inputs in order."""
    handle, contents = fe.Handle(), json.loads(text)
    written = {uid for node in contents["nodes"] for uid in node["outputs"].values()}
    tensors = [each for each in contents["tensors"] if not each["virtual"]]
    arrays = {each["uid"]: random(*each["dims"], seed=each["uid"]) for each in tensors}
    expected = formula(*(x.astype(np.float64) for uid, x in arrays.items() if uid not in written))
    buffers = {uid: upload(array) for uid, array in arrays.items()}
    pack = {uid: buffer.ptr() for uid, buffer in buffers.items()}
    (output,) = (buffer for uid, buffer in buffers.items() if uid in written)

    engine_ids = lowered(text, handle).get_ranked_engine_ids()
    runs = [(None, False), *((each, tuned) for each in engine_ids for tuned in (False, True))]
    for engine_id, is_tuned in runs:
        graph = lowered(text, handle)
        workspace = tune(graph, engine_id, handle, pack) if is_tuned else prepare(graph, engine_id)
        workspace.zeros()
        output.zeros()
        start, stop = fe.HipEvent(), fe.HipEvent()
        fe.hip_device_synchronize()
        start.record(handle.get_stream())
        ok(graph.execute(handle, pack, workspace.ptr()))
        stop.record(handle.get_stream())
        fe.hip_stream_synchronize(handle.get_stream())
        assert start.elapsed_time(stop) > 0
        assert_close(download(output, expected.shape), expected)


def test_matmul_with_bias_and_relu(device):
    benchmark(Dense().graph.to_json(), lambda a, b, bias: np.maximum(a @ b + bias, 0))


def test_attention(device):
    text = attention_graph(causal_mask=True).to_json()
    benchmark(text, lambda q, k, v: attention(q, k, v, causal=True))


def convolution(x, w):
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), w.shape[2:], axis=(2, 3)
    )
    return np.einsum("nchwrs,kcrs->nkhw", windows, w, optimize=True)


@pytest.mark.parametrize(
    ("name", "formula"), [("conv_fwd", convolution), ("matmul_batched", np.matmul)]
)
def test_its_published_samples(device, published_graphs, name, formula):
    benchmark((published_graphs / f"{name}.json").read_text(), formula)


def test_a_graph_that_no_engine_takes_is_a_runtime_error(device):
    graph = fe.Graph()
    x = fe.Tensor.create([4], fe.DataType.FLOAT)
    (y,) = graph.custom_op([x], 1, fe.CustomOpAttributes().set_custom_op_id("unknown"))
    y.set_dim([4]).set_stride([1]).set_data_type(fe.DataType.FLOAT).set_output(True)
    graph = lowered(graph.to_json(), fe.Handle())
    with pytest.raises(RuntimeError, match="no engine runs this graph"):
        graph.get_ranked_engine_ids()
    assert graph.create_execution_plans().code is fe.ErrorCode.GRAPH_NOT_SUPPORTED
    assert graph.create_execution_plan_ext(5).is_bad()
