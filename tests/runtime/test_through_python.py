"""The runtime as the package's users meet it, each case in a fresh process."""

import os
import re
import subprocess
import sys
import textwrap

import pytest
import simulator

from runtime import wheel_nvrtc

PRELUDE = """
import os, hipdnn, numpy as np
def attend(device, length=5):
    x = hipdnn.DeviceArray.from_numpy(np.ones((1, 1, length, 32), np.float16), device)
    assert (hipdnn.sdpa(x, x, x).numpy() == 1).all()
"""


def python(script, variables):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    environment = os.environ | variables
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result


def test_the_default_device_follows_the_threads_context():
    script = """
    import ctypes
    driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    print(hipdnn.Handle().device)
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 1)
    driver.cuCtxPushCurrent_v2(context)
    attend("cuda:0")
    print(hipdnn.Handle().device)
    os.environ["HIPDNN_DEVICE"] = "cpu"
    print(hipdnn.Handle().device)
    """
    result = python(script, simulator.environment("sm_80") | {"HIPDNN_DEVICE": ""})
    assert result.stdout.split() == ["cuda:0", "cuda:1", "cpu"]


@pytest.mark.parametrize("target", ["gfx906", "sm_70"])
def test_a_default_gpu_with_no_kernels_says_why_and_names_the_cpu(target):
    script = """
    from hipdnn.cli import app
    try:
        hipdnn.Handle()
    except hipdnn.HipdnnError as error:
        print(error)
    app(["info"])
    """
    variables = simulator.environment(target) | {"HIPDNN_DEVICE": "", "COLUMNS": "400"}
    error, _, info = python(script, variables).stdout.partition("\n")
    assert re.search(f"this GPU is {target}, and the kernels need .*HIPDNN_DEVICE=cpu", error)
    assert re.search(f"A default device +{re.escape(error)}", info)


@pytest.mark.parametrize("target", ["gfx942", "sm_80"])
def test_a_forked_child_raises_and_the_parent_goes_on(target):
    script = """
    attend(None)
    if os.fork() == 0:
        try:
            attend(None)
        except hipdnn.HipdnnError as error:
            print(error, flush=True)
        attend("cpu")
        os._exit(0)
    assert os.wait()[1] == 0
    attend(None)
    """
    assert "spawn" in python(script, simulator.environment(target)).stdout


def test_nvrtc_is_found_in_its_wheel_and_not_loaded_on_a_hit(tmp_path):
    if not wheel_nvrtc():
        pytest.skip("needs NVRTC: pip install nvidia-cuda-nvrtc")
    script = """
    from hipdnn.backend import check, ffi, lib
    graph = hipdnn.Graph(io_data_type=hipdnn.DataType.HALF)
    graph.sdpa(*(graph.tensor(dim=[1, 1, 64, 16]) for _ in range(3)))[0].set_output(True)
    graph.validate()
    descriptor, size = graph.descriptor, ffi.new("size_t*")
    check(lib.hipdnnBackendCompileGraph_ext(descriptor.pointer, b"sm_80", 0, size, ffi.NULL))
    print(open("/proc/self/maps").read())
    """
    variables = {"HIPDNN_CACHE_DIR": str(tmp_path), "HIPDNN_NVRTC_LIBRARY": ""}
    assert re.search("/nvidia/.*/libnvrtc.so", python(script, variables).stdout)
    assert "libnvrtc" not in python(script, variables).stdout
