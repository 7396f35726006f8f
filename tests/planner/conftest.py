import pytest
from devices import Engine, SimulatedEngine


@pytest.fixture
def engine(request, simulated):
    """The engine on "cpu", "gpu" or a simulated target."""
    if request.param == "cpu":
        return Engine("CPU_ENGINE", "cpu")
    if request.param == "gpu":
        return Engine("GPU_ENGINE", request.getfixturevalue("gpu_device"))
    return simulated(SimulatedEngine, request.param)
