"""Building plans, running them, and the stepwise calls."""

import sys
from concurrent.futures import ThreadPoolExecutor

import hipdnn
import numpy as np
import pytest
from hipdnn import DataType, ErrorCode, Graph, InvalidGraphError, Tensor, UnsupportedGraphError

from .support import DIM, assert_close, attention, attention_graph, qkv, random


@pytest.fixture
def cpu():
    return hipdnn.Handle("cpu")


@pytest.fixture
def arrays():
    return dict(zip("qkv", qkv(), strict=True))


def test_keys_are_tensors_uids_or_names(cpu):
    graph, (q, k, v) = attention_graph(), qkv()
    plan, node = graph.build(cpu), graph.nodes[0]
    results = plan({node.q: q, node.k.get_uid(): k, "v": v})
    assert list(results) == [node.o]
    assert results[node.o] is results["o"] is results[node.o.get_uid()]
    assert "q" not in results
    assert_close(results["o"], attention(q, k, v))
    assert (plan.engine, plan.device) == ("CPU_ENGINE", "cpu")


def test_outputs_have_their_declared_strides_whether_given_or_allocated(cpu, arrays):
    memory = np.zeros((2, 5, 3, 16), np.float32)
    o = memory.swapaxes(1, 2)[..., ::2]
    graph = attention_graph()
    graph.nodes[0].o.set_stride(step // 4 for step in o.strides)
    plan = graph.build(cpu)
    assert plan({**arrays, "o": o})["o"] is o
    assert_close(o, attention(**arrays))
    assert not memory[..., 1::2].any()
    assert plan(arrays)["o"].strides == o.strides


def test_a_plan_is_unaffected_by_later_changes_to_its_graph(cpu, arrays):
    graph = attention_graph()
    plan = graph.build(cpu)
    graph.nodes[0].set_causal_mask(True).q.set_dim([1]).set_is_virtual(True)
    assert_close(plan(arrays)["o"], attention(**arrays))


def test_threads_may_build_one_graph(cpu, arrays):
    def build_and_run(graph, fuse):
        return graph.build(cpu, fuse=fuse)(arrays)["o"]

    interval, expected = sys.getswitchinterval(), attention(**arrays)
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(6) as pool:
            for graph in (attention_graph() for _ in range(30)):
                for o in pool.map(build_and_run, [graph] * 6, [True, False] * 3):
                    assert_close(o, expected)
    finally:
        sys.setswitchinterval(interval)


def test_a_runtime_scalar_takes_a_number_and_a_stored_one_takes_none(cpu, arrays):
    scale = Tensor(name="scale", data_type=DataType.FLOAT).set_as_runtime_parameter()
    plan = attention_graph(attn_scale=scale).build(cpu)
    for value in (1, 0.25, np.float32(2), np.array([0.5], np.float32)):
        assert_close(plan({**arrays, scale: value})["o"], attention(**arrays, scale=value))
    plan = attention_graph(attn_scale=scale.set_value(0.75)).build(cpu)
    assert_close(plan(arrays)["o"], attention(**arrays, scale=0.75))
    with pytest.raises(InvalidGraphError, match="has its value in the graph"):
        plan({**arrays, scale: 1.0})


def test_ragged_tensors_take_packed_arrays_and_unowned_rows_are_zero(cpu):
    packed = [x[0].swapaxes(0, 1).copy() for x in qkv((1, 3, 7, 8))]
    offsets = Graph.tensor(dim=(3, 1, 1, 1), data_type=DataType.INT32, name="offsets")
    graph = attention_graph()
    for _, tensor in graph.nodes[0].ports():
        tensor.set_stride([120, 8, 24, 1]).set_ragged_offset(offsets)
    given = dict(zip("qkv", packed, strict=True))
    given[offsets] = np.array([0, 2 * 24, 7 * 24], np.int32).reshape(3, 1, 1, 1)
    rows = graph.build(cpu)(given)["o"].swapaxes(1, 2).reshape(10, 3, 8)
    assert_close(rows[2:7].swapaxes(0, 1), attention(*(x[2:].swapaxes(0, 1) for x in packed)))
    assert not rows[7:].any()


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: a.pop("k"), r'"k" \(uid 1\) is not given'),
        (lambda a: a.update(w=a["q"]), "'w' is not in the graph"),
        (lambda a: a.update({0: a["q"]}), '"q" is given twice'),
        (lambda a: a.update(k=a["k"].astype(np.float16)), "FLOAT, but its array has HALF"),
        (lambda a: a.update(k=a["k"][:1]), r"dims \[2, 3, 5, 8\], but its array has \[1,"),
        (lambda a: a.update(k=np.asfortranarray(a["k"])), r"strides \[120, 40, 8, 1\]"),
        (lambda a: a.update(o=read_only(a["o"])), "read-only"),
        (lambda a: a.update(o=a["v"]), "share memory"),
    ],
)
def test_a_wrong_array_raises_before_anything_runs(cpu, arrays, change, message):
    o = arrays["o"] = np.zeros(DIM, np.float32)
    change(arrays)
    with pytest.raises(InvalidGraphError, match=message) as raised:
        attention_graph().build(cpu)(arrays)
    assert raised.value.code is ErrorCode.INVALID_VARIANT_PACK
    assert not o.any()


def test_a_name_that_two_tensors_share_is_no_key(cpu, arrays):
    graph = attention_graph()
    graph.nodes[0].k.set_name("q")
    with pytest.raises(InvalidGraphError, match="2 tensors are named 'q'"):
        graph.build(cpu)(arrays)


@pytest.fixture
def chain():
    """Two nodes, so that the workspace holds at least the tensor between them."""
    graph, x = Graph(io_data_type=DataType.FLOAT), Graph.tensor(dim=DIM, name="x")
    middle, _ = graph.sdpa(x, x, x)
    graph.sdpa(middle, x, x)[0].set_name("o").set_output(True)
    return graph


def test_a_given_workspace_is_checked_and_used(cpu, chain):
    plan, x = chain.build(cpu), random(*DIM)
    workspace = np.zeros(plan.workspace_size, np.uint8)
    assert_close(plan({"x": x}, workspace)["o"], attention(attention(x, x, x), x, x))
    assert workspace.any()
    for bad, message in [
        (workspace[1:], f"needs {plan.workspace_size} bytes"),
        (0, f"needs {plan.workspace_size} bytes"),
        (workspace[::-1], "contiguous"),
        (read_only(workspace.copy()), "writable"),
    ]:
        with pytest.raises(InvalidGraphError, match=message):
            plan({"x": x}, bad)


def test_the_stepwise_calls_run_on_raw_pointers(cpu, chain):
    x = random(*DIM)
    chain.validate()
    chain.build_operation_graph(cpu)
    chain.create_execution_plans([hipdnn.HeuristicMode.FALLBACK])
    chain.check_support()
    chain.build_plans()
    assert chain.get_ranked_engine_ids() == [chain.get_execution_plan_engine_id()]
    source, result = hipdnn.DeviceBuffer(x.nbytes, "cpu"), hipdnn.DeviceBuffer(x.nbytes, "cpu")
    workspace = hipdnn.DeviceBuffer(chain.get_workspace_size(), "cpu")
    source.copy_from_host(x.tobytes())
    pack = {chain.nodes[0].q.get_uid(): source.ptr(), chain.nodes[1].o.get_uid(): result.ptr()}
    chain.execute(cpu, pack, workspace.ptr())
    o = np.frombuffer(result.copy_to_host(), np.float32).reshape(DIM)
    assert_close(o, attention(attention(x, x, x), x, x))

    again = np.empty_like(x)
    chain.execute(cpu, {"x": source, "o": again})
    np.testing.assert_array_equal(again, o)
    for pack, message in [
        ({"x": source}, "is not given"),
        ({"x": 0, "o": again}, "null"),
        ({"x": hipdnn.DeviceBuffer(4, "cpu"), "o": again}, f"needs {x.nbytes} bytes"),
    ]:
        with pytest.raises(InvalidGraphError, match=message):
            chain.execute(cpu, pack)


def test_a_step_out_of_order_names_the_one_to_call(cpu):
    graph = attention_graph()
    with pytest.raises(InvalidGraphError, match="call build_operation_graph first"):
        graph.create_execution_plans()
    graph.build(cpu)
    graph.build_operation_graph(cpu)
    for step in (graph.check_support, graph.build_plans):
        with pytest.raises(InvalidGraphError, match="call create_execution_plans first"):
            step()
    with pytest.raises(InvalidGraphError, match="build_plans first"):
        graph.get_workspace_size()


def test_a_graph_that_no_engine_runs_gives_each_reason(cpu):
    graph = Graph(io_data_type=DataType.FLOAT)
    (y,) = graph.custom_op([graph.tensor(dim=[4])], 1, custom_op_id="nobody.op")
    y.set_dim([4]).set_stride([1]).set_output(True)
    answers = graph.explain(cpu)
    assert not any(answer.supported for answer in answers)
    with pytest.raises(UnsupportedGraphError, match=r"nobody\.op") as raised:
        graph.build(cpu)
    assert all(str(answer) in str(raised.value) for answer in answers)
    with pytest.raises(UnsupportedGraphError, match=r"CPU_ENGINE.*nobody\.op"):
        graph.build(cpu, engine="CPU_ENGINE")


def test_a_named_engine_is_the_only_one_tried(cpu):
    graph = attention_graph()
    assert graph.build(cpu, engine="CPU_ENGINE", deterministic=True).engine == "CPU_ENGINE"
    with pytest.raises(UnsupportedGraphError, match="GPU_ENGINE"):
        graph.build(cpu, engine="GPU_ENGINE")
    with pytest.raises(InvalidGraphError, match=r"'FAST'.*CPU_ENGINE"):
        graph.build(cpu, engine="FAST")


def test_an_absent_preferred_engine_is_passed_over_with_a_warning(cpu):
    with pytest.warns(UserWarning, match="preferred engine 42"):
        assert attention_graph().set_preferred_engine_id_ext(42).build(cpu).engine == "CPU_ENGINE"


def test_a_cache_that_is_appended_to_must_be_writable():
    new, cache = np.ones((1, 1, 1, 8), np.float32), np.zeros((1, 1, 4, 8), np.float32)
    arrays = {"q": new, "k": cache, "v": cache.copy(), "k_new": new, "v_new": new}
    arrays["seq_len_kv"] = np.zeros((1, 1, 1, 1), np.int32)
    graph = hipdnn.Graph(io_data_type=DataType.FLOAT)
    tensors = {name: graph.tensor_like(array).set_name(name) for name, array in arrays.items()}
    graph.sdpa(**tensors)[0].set_output(True)
    plan = graph.build(hipdnn.Handle("cpu"))
    cache.flags.writeable = False
    with pytest.raises(hipdnn.InvalidGraphError, match="appended to, but its array is read-only"):
        plan(arrays)
    assert not cache.any()
