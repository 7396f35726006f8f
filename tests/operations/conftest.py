import pytest
from attention.conftest import is_hopper
from devices import Engine, SimulatedEngine


@pytest.fixture
def engine(request, simulated):
    """The engine on the device that `harness.on_devices` chose."""
    if request.param == "cpu":
        return Engine("CPU_ENGINE", "cpu")
    if request.param == "gpu":
        return Engine("GPU_ENGINE", request.getfixturevalue("gpu_device"))
    return simulated(SimulatedEngine, request.param)


@pytest.fixture
def hopper(gpu_device):
    if not is_hopper(gpu_device):
        pytest.skip("needs a GPU of the Hopper generation")
    return Engine("HOPPER_ENGINE", gpu_device)
