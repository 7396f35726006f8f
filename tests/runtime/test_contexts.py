"""CUDA contexts that are not ours, or that have been reset. Only the simulated driver is used."""

import os
import subprocess
import sys

import pytest
import simulator

PRELUDE = """
import ctypes, hipdnn, numpy as np
from hipdnn import DeviceArray

driver = ctypes.CDLL("libcuda.so.1")
values = np.arange(64, dtype=np.float32)

def negation(handle):
    graph = hipdnn.Graph(io_data_type=hipdnn.DataType.FLOAT)
    x = graph.tensor(dim=[64], name="x")
    graph.pointwise(x, mode=hipdnn.PointwiseMode.NEG).set_name("y").set_output(True)
    graph.build(handle)
    return graph

def check(graph):
    y = graph.plan({"x": DeviceArray.from_numpy(values, graph.plan.device)})["y"]
    assert np.array_equal(y.numpy(), -values)
"""

# The addresses keep hipdnn from waiting for the device, as it would for a DeviceArray.
STREAM_ORDER = """
handle = hipdnn.Handle("cuda:0")
graph = negation(handle)
source, x, y = (DeviceArray.from_numpy(each) for each in (values, 0 * values, 0 * values))
assert driver.simulator_push_new_context(0) == 0
addresses = (ctypes.c_void_p(each.data_ptr()) for each in (x, source))
assert driver.simulator_queue_copy(*addresses, ctypes.c_size_t(values.nbytes)) == 0
graph.execute(handle, {"x": x.data_ptr(), "y": y.data_ptr()})
assert np.array_equal(y.numpy(), -values)
"""

OTHER_GPU = """
assert driver.simulator_push_new_context(1) == 0
check(negation(hipdnn.Handle("cuda:0")))
assert hipdnn.Handle("cuda").device == "cuda:1"
"""

RESET = """
old = negation(hipdnn.Handle("cuda:1"))
check(old)
assert driver.simulator_reset_gpu(1) == 0
check(old)

primary = ctypes.c_void_p()  # It stays current through a reset, as under the CUDA runtime.
assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(primary), 1) == 0
assert driver.cuCtxPushCurrent_v2(primary) == 0
assert driver.simulator_reset_gpu(1) == 0
handle = hipdnn.Handle("cuda")
assert handle.device == "cuda:1"
handle.synchronize()
check(negation(handle))
"""


@pytest.mark.parametrize(
    "program",
    [
        pytest.param(STREAM_ORDER, id="stream 0 is the current context's"),
        pytest.param(OTHER_GPU, id="another GPU's context is not used"),
        pytest.param(RESET, id="handles and plans work after a reset"),
    ],
)
def test_contexts(program):
    environment = os.environ | simulator.environment("sm_80")
    command = [sys.executable, "-c", PRELUDE + program]
    done = subprocess.run(command, env=environment, text=True, capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr
