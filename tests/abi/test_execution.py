"""Planning and running through the C ABI alone."""

import ctypes
import json
import mmap
import struct
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_size_t, c_void_p

import c_abi
import hipdnn
import numpy as np
import pytest
from c_abi import Handle, best_plan, graph_of, open_tensor, refused, sdpa, tensor, virtual_tensor

from abi.parts import open_pack

DIMS = [2, 2, 9, 8]
NULL_POINTER = "BAD_PARAM_NULL_POINTER"


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def handle(request):
    return Handle("cpu" if request.param == "cpu" else request.getfixturevalue("gpu_device"))


def attention(q, k, v, scale=None, softcap=None):
    scores = q.astype(np.float64) @ k.swapaxes(-1, -2) * (scale or q.shape[-1] ** -0.5)
    weights = np.exp(softcap * np.tanh(scores / softcap) if softcap else scores)
    return weights / weights.sum(-1, keepdims=True) @ v


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-5)


def random_arrays(seed=0):
    """Inputs under uids 0 to 2, and an output full of NaN under uid 3."""
    arrays = np.random.default_rng(seed).standard_normal([4, *DIMS], np.float32)
    arrays[3] = np.nan
    return dict(enumerate(arrays))


def addresses(arrays):
    return {uid: array.ctypes.data for uid, array in arrays.items()}


def workspace_for(plan):
    return np.full(plan.one("EXECUTION_PLAN_WORKSPACE_SIZE", "INT64"), 0xFF, np.uint8)


def execute_on_host(plan, pointers):
    workspace = workspace_for(plan)
    c_abi.execute(Handle(), plan, pointers, workspace.ctypes.data)


def qkvo():
    return [tensor(uid, DIMS, name=name) for uid, name in enumerate("QKVO")]


def chain():
    """Attention whose queries are another attention's output. The reader is listed first."""
    q, k, v, o = qkvo()
    between = virtual_tensor(4, DIMS)
    return graph_of(sdpa(between, k, v, o), sdpa(q, k, v, between))


@pytest.mark.parametrize(
    ("data_type", "dtype", "limit"), [("HALF", "f2", 3e-3), ("FLOAT", "f4", 2e-5)]
)
def test_gpt2_attention(handle, gpt2, data_type, dtype, limit):
    arrays = {uid: np.ascontiguousarray(gpt2[name], dtype) for uid, name in enumerate("qkv")}
    arrays[3] = np.full_like(arrays[0], np.nan)
    node = c_abi.open_sdpa(*(tensor(uid, a.shape, data_type) for uid, a in arrays.items()))
    node.set("SDPA_FWD_CAUSAL_MASK_EXT", "BOOLEAN", True).finalize()
    graph = c_abi.from_binary(graph_of(node).binary())
    for config in (configs := c_abi.ranked_configs(handle, graph)):
        arrays[3][:] = np.nan
        c_abi.run(handle, c_abi.plan_of(config), arrays)
        error = np.abs(arrays[3].astype(np.float64) - gpt2["o"]).max()
        assert error <= limit * np.abs(gpt2["o"]).max()
    assert configs


def test_nodes_run_in_order_through_a_virtual_tensor(handle):
    arrays = q, k, v, o = list(random_arrays().values())
    c_abi.run(handle, best_plan(handle, chain()), dict(enumerate(arrays)))
    assert_close(o, attention(attention(q, k, v), k, v))


def test_long_chain():
    current, k, v, _ = qkvo()
    nodes, arrays = [], random_arrays()
    expected = arrays[0]
    for uid in range(303, 2, -1):
        output = (tensor if uid == 3 else virtual_tensor)(uid, DIMS)
        nodes.append(sdpa(current, k, v, output))
        current, expected = output, attention(expected, arrays[1], arrays[2])
    execute_on_host(best_plan(Handle(), graph_of(*reversed(nodes))), addresses(arrays))
    np.testing.assert_allclose(arrays[3], expected, atol=1e-4)


def test_workspace_may_have_any_alignment_and_is_not_overrun():
    plan, arrays = best_plan(Handle(), chain()), random_arrays()
    size = workspace_for(plan).size
    memory = np.full(size + 1024, 0xFF, np.uint8)
    start = -memory.ctypes.data % 256 + 257
    c_abi.execute(Handle(), plan, addresses(arrays), memory.ctypes.data + start)
    assert_close(arrays[3], attention(attention(*list(arrays.values())[:3]), arrays[1], arrays[2]))
    assert (memory[:start] == 0xFF).all()
    assert (memory[start + size :] == 0xFF).all()


def test_inputs_may_have_negative_and_zero_strides():
    arrays = q, k, v, o = list(random_arrays().values())
    arrays[0], arrays[1] = q[:, :, ::-1], np.broadcast_to(k[:1], DIMS)
    tensors = [tensor(i, DIMS, strides=[s // 4 for s in a.strides]) for i, a in enumerate(arrays)]
    execute_on_host(
        best_plan(Handle(), graph_of(sdpa(*tensors))), addresses(dict(enumerate(arrays)))
    )
    assert_close(o, attention(arrays[0], arrays[1], v))


def scale_plan(value=None, at_run_time=False):
    scale = open_tensor(4, [1], name="scale")
    scale.set("TENSOR_IS_RUNTIME_PASS_BY_VALUE_EXT", "BOOLEAN", at_run_time)
    if value is not None:
        scale.set("TENSOR_VALUE_EXT", "CHAR", struct.pack("f", value))
    return best_plan(Handle(), graph_of(sdpa(*qkvo(), SCALEDESC=scale.finalize())))


@pytest.mark.parametrize("at_run_time", [False, True])
def test_stored_scalar_needs_no_pointer(at_run_time):
    arrays = random_arrays()
    execute_on_host(scale_plan(0.75, at_run_time), addresses(arrays))
    assert_close(arrays[3], attention(arrays[0], arrays[1], arrays[2], 0.75))


def test_run_time_scalar_is_read_at_each_execution():
    plan, arrays = scale_plan(at_run_time=True), random_arrays()
    for scale in (0.25, 0.5):
        arrays[4] = np.float32([scale])
        execute_on_host(plan, addresses(arrays))
        assert_close(arrays[3], attention(arrays[0], arrays[1], arrays[2], scale))
    with refused("BAD_PARAM", '"scale".*stored value'):
        execute_on_host(scale_plan(0.75, at_run_time=True), addresses(arrays))


def test_soft_cap_through_its_custom_op():
    q, k, v, o = qkvo()
    data = {
        "attributes": {"softcap": 0.5},
        "inputs": ["v", "q", "k"],
        "outputs": ["o"],
        "version": 1,
    }
    graph = graph_of(c_abi.custom_op("hipdnn.sdpa", [v, q, k], [o], json.dumps(data)))
    arrays = random_arrays()
    execute_on_host(best_plan(Handle(), graph), addresses(arrays))
    assert_close(arrays[3], attention(arrays[0], arrays[1], arrays[2], softcap=0.5))


def execute_pointers(handle, plan, pointers, workspace):
    array = (c_void_p * len(pointers))(*pointers)
    arguments = c_size_t(len(pointers)), array, workspace.ctypes, None
    c_abi.call("hipdnnBackendExecutePointers_ext", handle, plan, *arguments)


def test_threads_share_a_handle_and_a_plan():
    handle = Handle()
    plan = best_plan(handle, chain())
    uids = plan.get("EXECUTION_PLAN_TENSOR_UIDS_EXT", "INT64")

    def work(seed):
        arrays = random_arrays(seed)
        execute_pointers(
            handle, plan, [addresses(arrays).get(u) for u in uids], workspace_for(plan)
        )
        q, k, v, o = arrays.values()
        assert_close(o, attention(attention(q, k, v), k, v))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(32)))


@pytest.mark.parametrize(
    ("change", "status", "cause"),
    [
        (lambda pointers: pointers.pop(1), NULL_POINTER, '"K".*missing'),
        (lambda pointers: pointers.update({2: None}), NULL_POINTER, '"V".*null'),
        (lambda pointers: pointers.update({3: pointers[3] + 2}), "BAD_PARAM", '"O".*to 4 bytes'),
    ],
)
def test_bad_pointer_is_named_and_nothing_runs(change, status, cause):
    arrays = random_arrays()
    pointers = addresses(arrays)
    change(pointers)
    with refused(status, cause):
        execute_on_host(best_plan(Handle(), chain()), pointers)
    assert np.isnan(arrays[3]).all()


def test_unreachable_memory_is_refused_by_each_plan_that_uses_it():
    # The process cannot read this mapping, just as it cannot read a GPU's memory.
    libc = ctypes.CDLL(None)
    memory = np.frombuffer(mmap.mmap(-1, mmap.PAGESIZE), np.uint8)
    assert libc.mprotect(memory.ctypes, c_size_t(mmap.PAGESIZE), 0) == 0
    handle, arrays = Handle(), random_arrays()
    plain = best_plan(handle, graph_of(sdpa(*qkvo())))
    scaled = best_plan(handle, graph_of(sdpa(*qkvo(), SCALEDESC=tensor(4, [1], name="scale"))))
    workspace = workspace_for(scaled)
    pack = c_abi.variant_pack({**addresses(arrays), 4: memory.ctypes.data}, workspace.ctypes.data)
    for _ in range(2):
        c_abi.call("hipdnnBackendExecute", handle, plain, pack)
        with refused("BAD_PARAM", '"scale".*not memory that cpu can access'):
            c_abi.call("hipdnnBackendExecute", handle, scaled, pack)


def test_only_an_alignment_above_16_is_enforced():
    def execute(alignment, offset):
        q = open_tensor(0, DIMS, name="Q").set("TENSOR_BYTE_ALIGNMENT", "INT64", alignment)
        plan = best_plan(Handle(), graph_of(sdpa(q.finalize(), *qkvo()[1:])))
        arrays, memory = random_arrays(), np.zeros(4096, np.uint8)
        address = memory.ctypes.data + -memory.ctypes.data % 256 + offset
        execute_on_host(plan, {**addresses(arrays), 0: address})
        assert_close(arrays[3], attention(np.zeros(DIMS), arrays[1], arrays[2]))

    execute(16, 4)
    execute(64, 64)
    with refused("BAD_PARAM", '"Q".*to 64 bytes'):
        execute(64, 32)


@pytest.mark.parametrize("channels_last", [False, True])
def test_batchnorm_runs_with_a_null_workspace_as_upstreams_samples_do(handle, channels_last):
    """Inference, ReLU's gradient and batchnorm's, with virtual tensors between them."""
    rng = np.random.default_rng(0)
    x, dy = rng.standard_normal((2, 4, 6, 5, 7), np.float32)
    if channels_last:
        x, dy = (np.moveaxis(np.moveaxis(each, 1, -1).copy(), -1, 1) for each in (x, dy))
    scale, bias = rng.standard_normal((2, 1, 6, 1, 1), np.float32)
    reduce = {"axis": (0, 2, 3), "keepdims": True}
    mean, inverse = x.mean(**reduce), x.var(**reduce) ** -0.5
    arrays = [x, dy, scale, bias, mean, inverse, *map(np.empty_like, (x, scale, bias))]

    graph = hipdnn.Graph(io_data_type=hipdnn.DataType.FLOAT)
    t = [graph.tensor_like(array).set_uid(uid) for uid, array in enumerate(arrays)]
    y = graph.batchnorm_inference(t[0], t[4], t[5], t[2], t[3])
    masked = graph.pointwise(t[1], y, mode=hipdnn.PointwiseMode.RELU_BWD)
    graph.batchnorm_backward(
        masked, t[0], t[2], mean=t[4], inv_variance=t[5], dx=t[6], dscale=t[7], dbias=t[8]
    )
    plan = best_plan(handle, c_abi.from_binary(graph.to_binary()))
    assert plan.one("EXECUTION_PLAN_WORKSPACE_SIZE", "INT64") > 0
    c_abi.run(handle, plan, dict(enumerate(arrays)), lambda given, _: c_abi.variant_pack(given))

    normal = (x.astype(np.float64) - mean) * inverse
    kept = dy * (normal * scale + bias > 0)
    dx = scale * inverse * (kept - kept.mean(**reduce) - normal * (kept * normal).mean(**reduce))
    expected = dx, (kept * normal).sum(**reduce), kept.sum(**reduce)
    for found, wanted in zip(arrays[6:], expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=2e-5)


def test_execute_checks_its_arguments():
    handle, arrays = Handle(), random_arrays()
    plan, pack = best_plan(handle, chain()), c_abi.variant_pack(addresses(arrays))
    with refused("BAD_PARAM", "plan is not finalized"):
        c_abi.call("hipdnnBackendExecute", handle, c_abi.create("EXECUTION_PLAN"), pack)
    with refused("BAD_PARAM", "pack is not finalized"):
        c_abi.call("hipdnnBackendExecute", handle, plan, c_abi.create("VARIANT_PACK"))
    with refused("BAD_PARAM", "not a HIPDNN_BACKEND_"):
        c_abi.call("hipdnnBackendExecute", handle, pack, plan)
    with refused("BAD_PARAM", "5 tensors.*4 pointers"):
        execute_pointers(handle, plan, list(addresses(arrays).values()), workspace_for(plan))


@pytest.mark.gpu
def test_gpu_plan_refuses_unreadable_memory_and_a_cpu_handle(gpu_device):
    handle, arrays = Handle(gpu_device), random_arrays()
    plan = best_plan(handle, graph_of(sdpa(*qkvo())))
    with refused("BAD_PARAM", f'"Q".*not memory that {gpu_device} can access'):
        # Some GPUs can read the host's memory, but none an address that is not mapped.
        c_abi.execute(handle, plan, dict.fromkeys(addresses(arrays), 4096))
    with refused("BAD_PARAM", f"built for {gpu_device}.*on cpu"):
        execute_on_host(plan, addresses(arrays))


def set_sizes(pack, *sizes):
    array = (ctypes.c_int64 * len(sizes))(*sizes)
    c_abi.call("hipdnnBackendSetBufferSizes_ext", pack, c_size_t(len(sizes)), array)
    return pack


@pytest.mark.parametrize("short", range(4))
def test_a_buffer_that_is_known_to_be_too_small_is_refused(short):
    handle, arrays = Handle("cpu"), random_arrays()
    plan, size = best_plan(handle, graph_of(sdpa(*qkvo()))), arrays[0].nbytes
    workspace = workspace_for(plan)

    def execute(sizes):
        pack = open_pack(addresses(arrays))
        pack.set("VARIANT_PACK_WORKSPACE", "VOID_PTR", workspace.ctypes.data)
        c_abi.call("hipdnnBackendExecute", handle, plan, set_sizes(pack, *sizes).finalize())

    with refused("BAD_PARAM", f'"{"QKVO"[short]}".* needs {size} bytes.* holds {size - 1}'):
        execute([size - (uid == short) for uid in arrays])
    assert np.isnan(arrays[3]).all()
    execute([size] * 4)
    assert_close(arrays[3], attention(arrays[0], arrays[1], arrays[2]))


def test_buffer_sizes_match_the_packs_uids_and_are_not_negative():
    pack = open_pack({0: 64, 1: 128})
    with refused("BAD_PARAM", "negative"):
        set_sizes(pack, 8, -1)
    with refused("BAD_PARAM", "2 uids but 1 sizes"):
        set_sizes(pack, 8).finalize()
    with refused("NOT_INITIALIZED", "already finalized"):
        set_sizes(set_sizes(pack, 8, 8).finalize(), 8, 8)
