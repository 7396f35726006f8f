"""Runs each test that takes `engine` on every engine."""

import collections
import ctypes
import os
import zlib
from pathlib import Path

import pytest
from devices import SIMULATED

from attention.engines import Engine, SimulatedEngine

AMD = [target for target in SIMULATED if target.startswith("gfx")]
ON_A_GPU = {"portable": "GPU_ENGINE", "hopper": "HOPPER_ENGINE"}


def is_hopper(device):
    if device != "cuda:0":
        return False
    major, compute_capability_major = ctypes.c_int(), 75
    driver = ctypes.CDLL("libcuda.so.1")
    assert driver.cuDeviceGetAttribute(ctypes.byref(major), compute_capability_major, 0) == 0
    return major.value == 9


@pytest.fixture(
    params=["cpu", *(pytest.param(name, marks=pytest.mark.gpu) for name in ON_A_GPU), *SIMULATED]
)
def engine(request, simulated):
    name = request.param
    if name == "cpu":
        return Engine("CPU_ENGINE", "cpu")
    if name in ON_A_GPU:
        device = request.getfixturevalue("gpu_device")
        if name == "hopper" and not is_hopper(device):
            pytest.skip("needs a GPU of the Hopper generation")
        return Engine(ON_A_GPU[name], device)
    return simulated(SimulatedEngine, name)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Each distinct kernel takes time to compile, so the simulated GPUs take turns.

    A test that is marked `simulated` runs on one of them in `make test`, and on the rest in
    `make test-full`. There any other test runs on one AMD GPU, or with SIMULATE_ALL=1 on each.
    """
    dropped, turns = set(), collections.Counter()
    for item in items:
        if item.path.parent != Path(__file__).parent or not hasattr(item, "callspec"):
            continue
        name, is_marked = item.callspec.params.get("engine"), item.get_closest_marker("simulated")
        if name in ON_A_GPU and item.get_closest_marker("more_kernels"):
            item.add_marker(pytest.mark.full)
        elif name in SIMULATED:
            turn = zlib.crc32(item.originalname.encode()) + turns[name, item.originalname]
            turns[name, item.originalname] += 1
            if not is_marked or name != SIMULATED[turn % len(SIMULATED)]:
                item.add_marker(pytest.mark.full)
            takers = AMD if os.environ.get("SIMULATE_ALL") else [AMD[turn % len(AMD)]]
            if not is_marked and name not in takers:
                dropped.add(item)
    config.hook.pytest_deselected(items=list(dropped))
    items[:] = [item for item in items if item not in dropped]
