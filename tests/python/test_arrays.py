"""Arrays of each library on the CPU."""

import gc
import sys
import weakref

import hipdnn
import ml_dtypes
import numpy as np
import pytest
from hipdnn import DeviceArray, InvalidGraphError
from hipdnn._arrays import library_of

from .support import DIM, assert_close, attention, attention_graph, qkv, random, run_python

TOLERANCES = {"float16": 2e-3, "bfloat16": 1.6e-2, "float32": 1e-5, "float64": 1e-13}

LAYOUTS = {
    "BSHD": lambda x: x.swapaxes(1, 2).copy().swapaxes(1, 2),
    "column-major": np.asfortranarray,
    "gaps": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "reversed": lambda x: x[:, ::-1, ::-1],
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape),
}


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="needs PyTorch: pip install torch")


class Producer:
    """An array of a library that hipdnn has never heard of."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **keywords):
        return self.array.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class LegacyProducer(Producer):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


@pytest.mark.parametrize("name", TOLERANCES)
def test_numpy_results_keep_the_type(name):
    arrays = qkv(dtype=name)
    o, stats = hipdnn.sdpa(*arrays, return_stats=True)
    assert (type(o), o.dtype) == (np.ndarray, name)
    assert (stats.shape, stats.dtype) == ((2, 3, 5, 1), name if name == "float64" else "float32")
    assert_close(o, attention(*arrays), TOLERANCES[name])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("wrap", [np.asarray, Producer, lambda x: DeviceArray.from_numpy(x, "cpu")])
def test_any_strides(layout, wrap):
    arrays = [LAYOUTS[layout](x) for x in qkv()]
    o = hipdnn.sdpa(*map(wrap, arrays))
    assert isinstance(o, np.ndarray if wrap is np.asarray else DeviceArray)
    assert_close(np.from_dlpack(o), attention(*arrays))


@pytest.mark.parametrize("wrap", [np.asarray, Producer, LegacyProducer])
def test_arrays_are_neither_copied_nor_kept(wrap):
    arrays, o = qkv(), np.zeros(DIM, np.float32)
    references = sys.getrefcount(o)
    given = {name: wrap(x) for name, x in zip("qkvo", [*arrays, o], strict=True)}
    attention_graph().build(hipdnn.Handle("cpu"))(given)
    assert_close(o, attention(*arrays))
    del given
    assert sys.getrefcount(o) == references


class CopyingProducer(Producer):
    def __dlpack__(self, **keywords):
        return self.array.__dlpack__(**keywords | {"copy": True})


@pytest.mark.parametrize(
    "o", [Producer(np.frombuffer(bytes(960), "f4").reshape(DIM)), CopyingProducer(random(*DIM))]
)
def test_a_dlpack_array_that_cannot_be_written_is_no_output(o):
    given = dict(zip("qkvo", [*qkv(), o], strict=True))
    with pytest.raises(InvalidGraphError, match="read-only"):
        attention_graph().build(hipdnn.Handle("cpu"))(given)


@pytest.mark.parametrize(
    ("k", "error", "message"),
    [
        (np.zeros(DIM).tolist(), TypeError, "k must be a NumPy.*not list"),
        (np.zeros(DIM, np.complex64), InvalidGraphError, "k has type complex64"),
        (Producer(np.zeros(DIM, np.int16)), InvalidGraphError, "k has type"),
        (np.zeros(DIM, ">f4"), InvalidGraphError, "k has type >f4"),
        (np.zeros(DIM, "f4,u1")["f0"], InvalidGraphError, "k has byte strides"),
        (np.zeros(961, np.uint8)[1:].view("f4").reshape(DIM), InvalidGraphError, "not aligned"),
        (np.ma.masked_less(random(*DIM), 0), TypeError, "k is a masked array"),
    ],
)
def test_what_cannot_be_read_in_place_is_refused(k, error, message):
    q, _, v = qkv()
    with pytest.raises(error, match=message):
        hipdnn.sdpa(q, k, v)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, bool])
def test_device_arrays_keep_strides_and_type(layout, dtype):
    source = LAYOUTS[layout](random(*DIM, dtype=dtype))
    array = DeviceArray.from_numpy(source, "cpu")
    back = array.numpy()
    assert (array.shape, array.dtype, array.device) == (DIM, dtype, "cpu")
    assert array.strides == back.strides == source.strides
    assert back.tobytes() == np.asarray(array).tobytes() == source.tobytes()


def test_a_consumer_shares_a_device_arrays_memory_and_keeps_it_alive():
    array = DeviceArray.from_numpy(np.arange(6.0), "cpu")
    memory, consumer = weakref.ref(array._buffer), np.from_dlpack(array)
    assert consumer.ctypes.data == array.data_ptr()
    with pytest.raises(BufferError, match="never copied"):
        array.__dlpack__(copy=True)
    array.__dlpack__()  # A capsule that nobody consumes must let go too.
    del array
    gc.collect()
    assert memory() is not None
    assert consumer.tolist() == list(range(6))
    del consumer
    gc.collect()
    assert memory() is None


@pytest.mark.parametrize("name", TOLERANCES)
def test_torch_results_are_tensors_in_the_inputs_layout(torch, name):
    dtype = getattr(torch, name)
    tensors = [torch.from_numpy(LAYOUTS["BSHD"](x)).to(dtype) for x in qkv()]
    o = hipdnn.sdpa(*tensors, seq_len_kv=np.array([5, 5], np.int32))
    assert (o.dtype, o.stride()) == (dtype, (120, 8, 24, 1))
    assert_close(o.double(), attention(*(x.double() for x in tensors)), TOLERANCES[name])


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2fnuz", "bool", "int64"])
def test_dlpack_types_agree_with_torch(torch, name):
    source = np.arange(4).astype(name)
    tensor = torch.from_dlpack(DeviceArray.from_numpy(source, "cpu"))
    assert tensor.dtype == getattr(torch, name)
    assert tensor.float().tolist() == source.astype(np.float32).tolist()
    for array in (tensor, Producer(tensor)):
        assert (
            hipdnn.Graph.tensor_like(array).data_type is hipdnn.Graph.tensor_like(source).data_type
        )


def test_a_gradient_is_never_dropped_silently(torch):
    q, k, v = map(torch.from_numpy, qkv())
    k = torch.nn.Parameter(k)
    plan = attention_graph([q, k, v]).build(hipdnn.Handle("cpu"))
    for call in (lambda: hipdnn.sdpa(q, k, v), lambda: plan({"q": q, "k": k, "v": v})["o"]):
        with pytest.raises(InvalidGraphError, match=r"requires grad.*no_grad"):
            call()
        with torch.no_grad():
            assert_close(call(), attention(*qkv()))


def test_autograd_sees_that_a_given_output_changed(torch):
    given = {
        name: torch.from_numpy(x) for name, x in zip("qkvo", [*qkv(), random(*DIM)], strict=True)
    }
    loss = (torch.ones(1, requires_grad=True) * given["o"]).sum()
    attention_graph().build(hipdnn.Handle("cpu"))(given)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_torch_tensors_with_no_plain_memory_are_refused(torch):
    q, k, v = map(torch.from_numpy, qkv())
    with pytest.raises(hipdnn.UnsupportedGraphError, match="k is on meta"):
        hipdnn.sdpa(q, k.to("meta"), v)
    with pytest.raises(InvalidGraphError, match="k is not a dense tensor"):
        hipdnn.sdpa(q, k.to_sparse(), v)
    jagged = torch.nested.nested_tensor([k[0, 0], k[1, 0, :2]], layout=torch.jagged)
    with pytest.raises(InvalidGraphError, match="k is not a dense tensor"):
        hipdnn.sdpa(q, jagged, v)


def test_a_lazily_negated_tensor_is_resolved_by_a_function_and_refused_by_a_plan(torch):
    host = qkv()
    q, k, v = map(torch.from_numpy, host)
    negated = torch.complex(k, k).conj().imag
    assert_close(hipdnn.sdpa(q, negated, v), attention(host[0], -host[1], host[2]))
    with pytest.raises(InvalidGraphError, match="resolve_neg"):
        attention_graph().build(hipdnn.Handle("cpu"))({"q": q, "k": negated, "v": v})


@pytest.mark.parametrize(("hip_version", "name"), [(None, "cuda:7"), ("6.3", "hip:7")])
def test_a_rocm_build_of_torch_means_hip_by_cuda(torch, monkeypatch, hip_version, name):
    monkeypatch.setattr(torch.version, "hip", hip_version)
    library = type(library_of(torch.zeros(1), "x"))()
    assert library._name_device(torch.device("cuda", 7), "x") == name


def test_jax():
    jax = pytest.importorskip("jax", reason="needs JAX: pip install jax")
    host = qkv(dtype=ml_dtypes.bfloat16)
    arrays = [jax.device_put(x, jax.devices("cpu")[0]) for x in host]
    o = hipdnn.sdpa(*arrays)
    assert isinstance(o, jax.Array)
    assert o.dtype == "bfloat16"
    assert_close(o, attention(*host), TOLERANCES["bfloat16"])
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(hipdnn.sdpa)(*arrays)
    with pytest.raises(InvalidGraphError, match="read-only"):
        attention_graph(host).build(hipdnn.Handle("cpu"))(
            dict(zip("qkvo", [*arrays, o], strict=True))
        )


def test_no_framework_is_imported_and_exit_is_clean_with_arrays_on_loan():
    script = """
        import sys, numpy as np, hipdnn
        x = hipdnn.DeviceArray.from_numpy(np.ones((1, 1, 2, 2), np.float32), "cpu")
        loan, capsule = np.from_dlpack(hipdnn.sdpa(x, x, x)), x.__dlpack__()
        print(loan.sum(), {"torch", "cupy", "jax"} & set(sys.modules))
    """
    assert run_python("-c", script) == "4.0 set()\n"


def test_memory_outlives_its_handle_in_any_order_of_collection():
    script = """
        import gc, hipdnn
        buffer = hipdnn.DeviceBuffer(8, "cpu")
        buffer.cycle, pointer = buffer, hipdnn._runtime.handle.shared_handle("cpu").pointer
        hipdnn.backend.ffi.release(pointer)  # What the last collection may do first, at exit.
        buffer.copy_from_host(bytes(8))
        del buffer
        gc.collect()
    """
    run_python("-c", script)
