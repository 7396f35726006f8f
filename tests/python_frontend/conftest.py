import pytest


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    """The default device, which is the only one that hipdnn_frontend knows."""
    name = "cpu" if request.param == "cpu" else request.getfixturevalue("gpu_device")
    monkeypatch.setenv("HIPDNN_DEVICE", name)
    return name
