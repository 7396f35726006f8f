import pytest
from devices import Engine, SimulatedEngine


@pytest.fixture
def engine(request, simulated):
    """The engine on the device that `harness.on_devices` chose."""
    if request.param == "cpu":
        return Engine("CPU_ENGINE", "cpu")
    if request.param == "gpu":
        return Engine("GPU_ENGINE", request.getfixturevalue("gpu_device"))
    return simulated(SimulatedEngine, request.param)
