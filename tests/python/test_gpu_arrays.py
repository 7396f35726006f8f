"""Arrays, streams and graph capture on a GPU. Nearly every test uses the same one kernel."""

import hipdnn
import ml_dtypes
import numpy as np
import pytest
from hipdnn import DeviceArray, InvalidGraphError

from .support import assert_close, attention, attention_graph, qkv

pytestmark = pytest.mark.gpu

DIM = (2, 4, 200, 64)
TOLERANCE = 3e-3
SLOW_CYCLES = 200_000_000  # Long enough that a kernel on another stream would start first.


@pytest.fixture
def host():
    return qkv(DIM, np.float16)


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch", reason="needs a GPU build of PyTorch")
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU build of PyTorch")
    return torch


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy", reason="needs a GPU array library: pip install cupy")


@pytest.fixture
def tensors(torch, host):
    return [torch.from_numpy(x).cuda() for x in host]


def test_device_arrays(gpu_device, host):
    host = [x.swapaxes(1, 2).copy().swapaxes(1, 2) for x in host]
    o = hipdnn.sdpa(*(DeviceArray.from_numpy(x, gpu_device) for x in host))
    assert (o.device, o.strides) == (gpu_device, host[0].strides)
    assert_close(o.numpy(), attention(*host), TOLERANCE)


def test_nothing_moves_between_devices(gpu_device, host):
    q, k, v = (DeviceArray.from_numpy(x, gpu_device) for x in host)
    with pytest.raises(InvalidGraphError, match=f"k is on device cpu, but q is on {gpu_device}"):
        hipdnn.sdpa(q, host[1], v)
    with pytest.raises(InvalidGraphError, match=f"on device {gpu_device}, but the plan is for cpu"):
        attention_graph(host).build(hipdnn.Handle("cpu"))({"q": q, "k": k, "v": v})


def test_stream_0_of_a_green_context_keeps_its_order(torch, host, tensors):
    green_contexts = pytest.importorskip("torch.cuda.green_contexts")
    if torch.version.hip or not green_contexts.SUPPORTED:
        pytest.skip("needs PyTorch with green contexts")
    q, k, v = tensors
    late = torch.zeros_like(v)
    hipdnn.sdpa(q, k, late)
    context = green_contexts.GreenContext.create(num_sms=16, device_id=0)
    context.set_context()
    try:
        torch.cuda._sleep(SLOW_CYCLES)
        late.copy_(v)
        o = hipdnn.sdpa(q, k, late).cpu()
    finally:
        context.pop_context()
        torch.cuda.synchronize()
    assert_close(o.numpy(), attention(*host), TOLERANCE)


def test_torch_takes_a_device_array_in_place(torch, gpu_device):
    array = DeviceArray.from_numpy(np.arange(4).astype(ml_dtypes.bfloat16), gpu_device)
    tensor = torch.from_dlpack(array)
    assert (tensor.is_cuda, tensor.dtype) == (True, torch.bfloat16)
    assert (tensor.data_ptr(), tensor.tolist()) == (array.data_ptr(), [0, 1, 2, 3])


@pytest.mark.parametrize("through", ["sdpa", "plan", "mixed"])
def test_work_waits_for_torchs_current_stream(torch, gpu_device, host, tensors, through):
    q, k, v = tensors
    plan = attention_graph(host).build(hipdnn.Handle(gpu_device))
    own_v = DeviceArray.from_numpy(host[2], gpu_device)
    call = {
        "sdpa": lambda q: hipdnn.sdpa(q, k, v),
        "plan": lambda q: plan({"q": q, "k": k, "v": v})["o"],
        "mixed": lambda q: hipdnn.sdpa(q, k, own_v),
    }[through]
    late = torch.zeros_like(q)
    call(late)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(SLOW_CYCLES)
        o = call(late.copy_(q))
        assert (o.device, o.dtype) == (q.device, q.dtype)
        assert_close(o.cpu(), attention(*host), TOLERANCE)


@pytest.mark.parametrize("queries", [200, 1])
def test_a_call_can_be_captured_in_a_graph(torch, host, tensors, queries):
    q, k, v = tensors
    static = torch.zeros_like(q[:, :, :queries])
    hipdnn.sdpa(static, k, v)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        o = hipdnn.sdpa(static, k, v)
    static.copy_(q[:, :, :queries])
    hipdnn._functional.cache.cached_call.cache_clear()  # A replay must not need the plan.
    graph.replay()
    assert_close(o.cpu(), attention(host[0][:, :, :queries], *host[1:]), TOLERANCE)


def test_a_replay_reads_a_scale_that_is_on_the_device(torch, host, tensors):
    scale = torch.zeros((), device="cuda")
    hipdnn.sdpa(*tensors, scale=scale)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        o = hipdnn.sdpa(*tensors, scale=scale)
    scale.fill_(0.25)
    graph.replay()
    assert_close(o.cpu(), attention(*host, scale=0.25), TOLERANCE)


def test_execute_uses_the_handles_stream(torch, gpu_device, host, tensors):
    q, k, v = tensors
    graph, handle, stream = attention_graph(host), hipdnn.Handle(gpu_device), torch.cuda.Stream()
    workspace = torch.empty(graph.build(handle).workspace_size, dtype=torch.uint8, device="cuda")
    late, o = torch.zeros_like(q), torch.empty_like(q)
    pack = {"q": late.data_ptr(), "k": k.data_ptr(), "v": v.data_ptr(), "o": o.data_ptr()}
    handle.set_stream(stream.cuda_stream)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(SLOW_CYCLES)
        late.copy_(q)
    graph.execute(handle, pack, workspace.data_ptr())
    stream.synchronize()
    assert_close(o.cpu(), attention(*host), TOLERANCE)


def test_cupy_calls_are_on_its_current_stream_and_so_can_be_captured(cupy, host):
    q, k, v = (cupy.asarray(x.swapaxes(1, 2).copy()).swapaxes(1, 2) for x in host)
    static = cupy.zeros_like(q)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        hipdnn.sdpa(static, k, v)  # Fills the stream's pool, since capture cannot allocate.
        stream.begin_capture()
        o = hipdnn.sdpa(static, k, v)
        graph = stream.end_capture()
        static[...] = q
        graph.launch()
        assert (type(o), o.strides) == (cupy.ndarray, static.strides)
        assert_close(o.get(), attention(*host), TOLERANCE)


def test_cupy_results_that_no_kernel_writes(cupy):
    q = cupy.ones((1, 2, 3, 8), np.float16)
    o, stats = hipdnn.sdpa(q, q[:, :, :0], q[:, :, :0], return_stats=True)
    assert not o.get().any()
    assert (stats.get() == -np.inf).all()


def test_jax(host, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax", reason="needs a GPU build of JAX")
    if jax.default_backend() != "gpu":
        pytest.skip("needs a GPU build of JAX")
    q, k, v = map(jax.numpy.asarray, host)
    o = hipdnn.sdpa(q, k, v)
    assert (o.devices(), o.dtype) == (q.devices(), q.dtype)
    assert_close(o, attention(*host), TOLERANCE)
