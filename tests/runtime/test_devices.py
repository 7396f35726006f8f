"""The CUDA and HIP devices, on simulated GPUs and on a real one."""

import pytest
import simulator

from runtime import buffer_of, kernel, probe, wheel_nvrtc

VENDORS = ["gfx942", "sm_80"]
COUNT = kernel("shared[thread] = thread; buffer[block * 64 + thread] = shared[thread];")

REAL_COUNT = """
struct Argument { float* buffer; };
extern "C" __global__ void probe(Argument argument) {
  extern __shared__ float shared[];
  shared[16383 - threadIdx.x] = threadIdx.x;
  __syncthreads();
  argument.buffer[blockIdx.x * 64 + threadIdx.x] = shared[16383 - threadIdx.x];
}"""
COUNTED = 2 * list(range(64)) + 872 * [0]


@pytest.mark.parametrize("target", VENDORS)
def test_a_kernel_runs_on_a_gpu_that_is_not_current(target):
    first = simulator.device(target)
    arguments = ("run", first.replace("0", "1"), 2, 64, 64 << 10)
    result = probe(*arguments, kernel=COUNT, variables=simulator.environment(target))
    assert buffer_of(result) == COUNTED
    assert result.stderr == first


@pytest.mark.parametrize("target", VENDORS)
@pytest.mark.parametrize("readable", ["", "peer", "pageable"])
def test_other_memory_is_taken_where_the_gpu_can_read_it(target, readable):
    variables = simulator.environment(target) | {"SIMULATOR_READS": readable}
    result = probe("access", simulator.device(target), variables=variables)
    assert result.stdout.split() == ["own", *readable.split()], result.stderr


@pytest.mark.gpu
def test_a_kernel_runs_on_the_real_gpu(gpu_device):
    # The probe is no Python process, so it has to be told where a wheel's NVRTC is.
    variables = {"HIPDNN_NVRTC_LIBRARY": wheel_nvrtc()}
    result = probe("run", gpu_device, 2, 64, 64 << 10, kernel=REAL_COUNT, variables=variables)
    assert buffer_of(result) == COUNTED


@pytest.mark.parametrize("target", VENDORS)
def test_a_forked_child_gets_an_error_and_keeps_the_cpu(target):
    result = probe("fork", simulator.device(target), variables=simulator.environment(target))
    assert result.stdout == "cpu"
    assert "forked" in result.stderr
    assert "spawn" in result.stderr


def test_a_tensor_map_is_encoded_on_a_thread_with_no_context():
    result = probe("tensor-map", "cuda:0", variables=simulator.environment("sm_80"))
    assert result.stdout == "holds its address", result.stderr


@pytest.mark.parametrize(
    ("target", "advice"), [("gfx906", "need CDNA 1 to 4"), ("sm_70", "sm_75 or later")]
)
def test_an_unknown_gpu_is_refused_before_the_compiler_sees_it(target, advice):
    variables = simulator.environment(target) | {"SIMULATOR_COMPILE": "false"}
    result = probe("run", simulator.device(target), 1, 64, 0, kernel=COUNT, variables=variables)
    assert f"this GPU is {target}" in result.stderr
    assert advice in result.stderr


@pytest.mark.parametrize("target", VENDORS)
def test_a_gpu_past_the_last_is_named(target):
    name = simulator.device(target).replace("0", "2")
    result = probe("fork", name, variables=simulator.environment(target))
    assert f"there is no device {name}" in result.stderr


@pytest.mark.parametrize(
    "name", ["", "gpu", "cpu:0", "cuda:", "cuda:-1", "hip:1x", "hip:99999999999"]
)
def test_a_misspelled_device_lists_the_spellings(name):
    assert f'unknown device "{name}": use "cpu", "cuda:N" or "hip:N"' in probe("fork", name).stderr


def test_a_missing_hip_runtime_says_what_to_install(tmp_path):
    result = probe("fork", "hip:0", variables={"HIPDNN_HIP_LIBRARY": str(tmp_path / "absent.so")})
    assert "absent.so" in result.stderr
    assert "install ROCm" in result.stderr


def test_an_unusable_cuda_driver_says_what_to_install(tmp_path):
    (tmp_path / "libcuda.so.1").touch()  # it hides a real driver, if there is one
    result = probe("fork", "cuda:0", variables={"LD_LIBRARY_PATH": str(tmp_path)})
    assert "libcuda.so.1" in result.stderr
    assert "NVIDIA's driver: install" in result.stderr


def test_a_missing_nvrtc_says_what_to_install(tmp_path):
    variables = simulator.environment("sm_80") | {"HIPDNN_NVRTC_LIBRARY": str(tmp_path / "absent")}
    result = probe("run", "cuda:0", 1, 64, 256, kernel=COUNT, variables=variables)
    assert 'pip install "hipdnn[cuda]"' in result.stderr
