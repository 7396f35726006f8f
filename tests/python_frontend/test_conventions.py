"""Where AMD's Python module differs from hipdnn: errors, handles, tensors and events."""

import json
import operator

import hipdnn
import hipdnn_frontend as fe
import numpy as np
import pytest

from .support import FLOAT, Dense, ok


def test_steps_return_errors_and_values_raise(device):
    dense = Dense()
    graph, handle = dense.graph, fe.Handle()
    for error, cause in [
        (graph.create_execution_plans(), "build_operation_graph"),
        (graph.add_engine(0), "build_operation_graph"),
        (graph.check_support(), "create_execution_plans"),
        (graph.build_plans(), "create_execution_plans"),
        (graph.build_plan_at_index(0), "out of bounds"),
        (graph.execute(handle, dense.pack), "build_plans"),
        (graph.from_json("{"), "JSON"),
        (fe.Graph().build_operation_graph(handle), "no operations"),
    ]:
        assert (error.is_bad(), error.get_code()) == (True, fe.ErrorCode.INVALID_VALUE)
        assert cause in error.err_msg
    for value in (graph.get_ranked_engine_ids, graph.get_workspace_size, graph.get_plan_name):
        with pytest.raises(RuntimeError):
            value()
    with pytest.raises(TypeError):
        graph.build_operation_graph("cpu")

    assert graph.validate() == graph.topologicallySortGraph() == fe.Error()
    dense.y.set_uid(1)
    assert graph.checkNoDuplicateTensorIds().is_bad()
    with pytest.raises(hipdnn.InvalidGraphError):
        graph.hipdnn_graph.validate()
    assert {code.name for code in hipdnn.ErrorCode} < {code.name for code in fe.ErrorCode}


def test_a_variant_pack_may_hold_more_but_not_less(device):
    dense = Dense().lowered()
    graph, handle = dense.graph, dense.handle
    ok(graph.create_execution_plans([fe.HeuristicMode.FALLBACK]))
    ok(graph.build_plans())
    ok(graph.execute(handle, dense.pack | {5: 256, 99: 256}))
    dense.check()
    a = hipdnn.DeviceArray.from_numpy(dense.arrays[0])
    ok(graph.execute(handle, {1: a, 2: dense.buffers[1], 3: dense.pack[3], dense.y: dense.pack[4]}))
    dense.check()
    del dense.pack[2]
    assert graph.execute(handle, dense.pack).code is fe.ErrorCode.INVALID_VARIANT_PACK


@pytest.mark.parametrize("form", ["json", "binary"])
def test_loading_fills_the_graph(device, form):
    dense, loaded, handle = Dense(), fe.Graph(), fe.Handle()
    saved = getattr(dense.graph.set_name("dense"), f"to_{form}")()
    ok(getattr(loaded, f"from_{form}")(handle, saved))
    assert (loaded.get_name(), getattr(loaded, f"to_{form}")()) == ("dense", saved)
    ok(loaded.create_execution_plans())
    ok(loaded.build_plans())
    ok(loaded.execute(handle, dense.pack))
    dense.check()
    ok(getattr(loaded, f"from_{form}")(saved))
    assert loaded.get_execution_plan_count() == 0


def test_handles(monkeypatch):
    monkeypatch.setenv("HIPDNN_DEVICE", "cpu")
    handle = fe.Handle(64)
    assert (fe.get_stream(handle), fe.create_handle().get_stream()) == (64, 0)
    assert operator.index(handle) == int(handle) == handle.get() != 0
    for query in (handle.get_engine_info, handle.engine_id_to_name):
        with pytest.raises(IndexError, match="Engine ID is not loaded"):
            query(5)
    for name in ("MIOPEN_ENGINE", "CPU_ENGINE", ""):
        assert fe.engine_id_to_name(hipdnn.engine_name_to_id(name)) == name
    fe.destroy_handle(handle)
    assert "destroyed" in repr(handle)
    with pytest.raises(RuntimeError, match="Handle has been destroyed"):
        handle.get_stream()


def test_tensors():
    tensor = fe.Tensor.create([2, 3], FLOAT)
    assert (tensor.get_stride(), tensor.has_uid()) == ([3, 1], False)
    for each in (tensor, fe.Graph.tensor(tensor), fe.Graph.tensor_like(tensor, "copy")):
        ok(each.validate())
    assert fe.Tensor().validate().code is fe.ErrorCode.ATTRIBUTE_NOT_SET

    scalar = fe.Tensor().set_value(3, fe.DataType.INT32)
    assert (scalar.value.dtype, scalar.get_has_compile_time_constant()) == (np.int32, True)
    assert not scalar.clear_value().get_has_compile_time_constant()
    assert fe.Graph.tensor_scalar(0.5, fe.ScalarType.RUNTIME_PARAM).get_is_runtime_pass_by_value()
    assert [*map(fe.get_dtype_size, [np.dtype("float16"), np.float64])] == [2, 8]


def test_results_come_in_upstreams_containers():
    graph = fe.Graph()
    x, scale = fe.Tensor.create([2, 3, 4, 4], FLOAT), fe.Tensor.create([1, 3, 1, 1], FLOAT)
    results = graph.batchnorm(x, scale, scale, fe.BatchnormAttributes())
    assert (type(results), results[3:]) == (list, [None, None])
    assert results[0].validate().is_bad()
    assert type(graph.batchnorm_backward(x, x, scale, fe.BatchnormBackwardAttributes())) is list
    assert graph.sdpa(x, x, x, fe.SdpaAttributes())[1:] == (None,)
    upstreams = [op for op in hipdnn.ops.OPERATIONS if not op.schema.is_own]
    assert {op.schema.call for op in upstreams} - {*dir(fe.Graph)} == {"moe_grouped_matmul_bwd"}


def test_attentions_other_setters():
    k, v, top, total = (fe.Tensor() for _ in range(4))
    node = fe.SdpaAttributes().set_paged_attention_k_table(k).set_paged_attention_v_table(v)
    node.set_logit_max(top).set_score_sum_exp(total).set_unfuse_fma(True)
    assert (node.get_page_table_k(), node.get_page_table_v()) == (k, v)
    assert (node.get_max(), node.get_sum_exp(), node.unfuse_fma_hint) == (top, total, True)


def test_a_block_size_may_be_set_by_index():
    node = fe.BlockScaleDequantizeAttributes()
    assert node.set_block_size(32, 1).get_block_size() == [1, 32]
    assert node.set_block_size([2, 4]).set_block_size(16).get_block_size() == [16, 4]


def test_a_custom_ops_data_is_a_list():
    graph, node = fe.Graph(), fe.CustomOpAttributes().set_custom_op_id("op").set_data([1, 255])
    (y,) = graph.custom_op([fe.Tensor.create([4], FLOAT)], 1, node)
    y.set_dim([4]).set_stride([1]).set_data_type(FLOAT).set_output(True)
    assert json.loads(graph.to_json())["nodes"][0]["data"] == node.get_data() == [1, 255]


def test_events(device):
    start, stop = fe.HipEvent(), fe.HipEvent()
    start.record()
    with pytest.raises(RuntimeError, match="not been recorded"):
        start.elapsed_time(stop)
    fe.DeviceBuffer(1 << 16).zeros()
    stop.record(0)
    stop.synchronize()
    assert start.elapsed_time(stop) > 0 == stop.elapsed_time(stop)
    assert 0 != start.ptr() != stop.ptr()
    stop.destroy()
    with pytest.raises(RuntimeError, match="destroyed"):
        stop.record()
    assert fe.hip_get_device_count() >= 1
    assert not fe.hip_can_use_stream_wait_value()
    with pytest.raises(RuntimeError, match="cannot stall"):
        fe.HipStallGate()
