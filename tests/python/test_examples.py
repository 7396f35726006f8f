"""The Python examples."""

import re
from pathlib import Path

import pytest

from .support import run_python

ROOT = Path(__file__).resolve().parents[2]


def printed_error(output):
    return float(re.search(r"error.*?(\d\.\d+e-\d+)", output)[1])


def test_attention_graph():
    output = run_python(ROOT / "examples/attention_graph.py")
    assert "CPU_ENGINE" in output
    assert printed_error(output) < 2e-5


def test_demo_on_the_cpu(monkeypatch):
    monkeypatch.setenv("HIPDNN_DEVICE", "cpu")
    output = run_python(ROOT / "examples/demo.py")
    assert "CPU_ENGINE" in output
    assert printed_error(output) < 2e-5


@pytest.mark.gpu
def test_demo_on_the_gpu(monkeypatch, gpu_device):
    monkeypatch.setenv("HIPDNN_DEVICE", gpu_device)
    output = run_python(ROOT / "examples/demo.py")
    assert re.search(rf"engine: +(GPU|HOPPER)_ENGINE on {gpu_device}", output)
    assert printed_error(output) < 3e-3
