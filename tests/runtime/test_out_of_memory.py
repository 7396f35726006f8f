"""Running out of host or device memory is a status, and the handle works afterwards.

tests/sanitizers/out_of_memory.cpp also makes each of the host's allocations fail in turn.
"""

from ctypes import byref, c_size_t, c_void_p

import c_abi
import numpy as np
import pytest
import simulator
from serialization.graphs import attention

from runtime.test_through_python import python

DOUBLE = """
def double(handle):
    graph = hipdnn.Graph(io_data_type=hipdnn.DataType.FLOAT)
    x = graph.tensor(dim=[4])
    y = graph.pointwise(x, x, mode=hipdnn.PointwiseMode.ADD).set_output(True)
    ones = hipdnn.DeviceArray.from_numpy(np.ones(4, np.float32), handle.device)
    assert (graph.build(handle)({x: ones})[y].numpy() == 2).all()

def status_of(work):
    try:
        work()
    except hipdnn.ExecutionError as error:
        print(hipdnn.backend.Status(error.status).name)
"""


@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_an_allocation_that_is_too_large(on_gpu, request):
    handle = c_abi.Handle(request.getfixturevalue("gpu_device") if on_gpu else "cpu")
    status = f"INTERNAL_ERROR_{'DEVICE' if on_gpu else 'HOST'}_ALLOCATION_FAILED"
    for size in (1 << 50, 2**64 - 1):
        with c_abi.refused(status, f"no room for {size} bytes"):
            c_abi.call("hipdnnAllocate_ext", handle, c_size_t(size), byref(c_void_p()))
    arrays = {uid: np.full((1, 2, 8, 4), uid, np.float32) for uid in range(4)}
    c_abi.run(handle, c_abi.best_plan(handle, attention()), arrays)
    np.testing.assert_allclose(arrays[3], 2, rtol=1e-6)


@pytest.mark.parametrize("target", ["gfx942", "sm_80"])
def test_a_gpu_with_no_room_for_a_kernel_or_a_launch(target):
    script = """
handle = hipdnn.Handle()
for call in ("load", "launch"):
    os.environ["SIMULATOR_NO_ROOM_TO"] = call
    status_of(lambda: double(handle))
del os.environ["SIMULATOR_NO_ROOM_TO"]
double(handle)
"""
    output = python(DOUBLE + script, simulator.environment(target)).stdout
    assert output.split() == ["INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"] * 2


def test_a_host_whose_memory_runs_out_in_small_pieces():
    script = """
import re, resource, threading
handle, text = hipdnn.Handle("cpu"), b"[" + b"{}," * 20_000_000 + b"0]"
lib, graph = hipdnn.backend.lib, hipdnn.backend.ffi.new("hipdnnBackendDescriptor_t*")
def load():
    used = int(re.search(r"VmSize:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
    resource.setrlimit(resource.RLIMIT_AS, (used + (16 << 20), resource.RLIM_INFINITY))
    status = lib.hipdnnBackendCreateAndDeserializeJsonGraph_ext(graph, text, len(text))
    status_of(lambda: hipdnn.backend.check(status))
thread = threading.Thread(target=load)
thread.start()
thread.join()
double(handle)
"""
    assert python(DOUBLE + script, {}).stdout.split() == ["ALLOC_FAILED"]
