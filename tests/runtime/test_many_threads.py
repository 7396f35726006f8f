"""Eight threads, each with its own handle, plan and run at once on a cold cache.

It runs this file as a program, since a process keeps the kernels that it has loaded.
"""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import hipdnn
import numpy as np
import pytest
import simulator

THREADS = 8


def attention(graph):
    return graph.sdpa(*(graph.tensor(dim=[2, 2, 70, 64]) for _ in "qkv"), causal_mask=True)[0]


def dense_layer(graph):
    y = graph.matmul(graph.tensor(dim=[72, 64]), graph.tensor(dim=[64, 128]))
    return graph.pointwise(y, mode=hipdnn.PointwiseMode.RELU_FWD)


def norm(graph):
    x, scale = graph.tensor(dim=[9, 256]), graph.tensor(dim=[1, 256])
    return graph.rmsnorm(x, scale, epsilon=1e-5, forward_phase=hipdnn.NormFwdPhase.INFERENCE)[0]


def plan_and_run(device, seed, makers):
    """Threads start at different graphs, so they race for one kernel and compile others at once."""
    handle, rng, results = hipdnn.Handle(device), np.random.default_rng(seed), []
    for turn in range(len(makers)):
        graph = hipdnn.Graph(io_data_type=hipdnn.DataType.HALF)
        output = makers[(seed + turn) % len(makers)](graph).set_output(True)
        plan = graph.build(handle)
        inputs = {
            x: hipdnn.DeviceArray.from_numpy(rng.normal(size=x.dim).astype(np.float16), device)
            for x in graph.get_tensors_by_uid().values()
            if x is not output and not x.is_virtual and x.value is None
        }
        results.append(plan(inputs)[output].numpy())
    return results


def main(device, *names):
    makers, start = [globals()[name] for name in names], threading.Barrier(THREADS)

    def race(seed):
        start.wait()
        return plan_and_run(device, seed, makers)

    with ThreadPoolExecutor(THREADS) as pool:
        together = list(pool.map(race, range(THREADS)))
    for seed, results in enumerate(together):
        for result, serial in zip(results, plan_and_run(device, seed, makers), strict=True):
            assert np.isfinite(serial).all()
            assert serial.any()
            assert result.tobytes() == serial.tobytes()


@pytest.mark.parametrize("where", ["cpu", "simulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_results_equal_serial_ones_and_each_kernel_compiles_once(where, request, tmp_path):
    device, variables, names = where, {}, ["attention", "dense_layer", "norm"]
    if where == "gpu":
        device = request.getfixturevalue("gpu_device")
    elif where == "simulated":
        device, variables, names = "hip:0", simulator.environment("gfx942"), names[1:]
    variables |= {
        "HIPDNN_CACHE_DIR": str(tmp_path),
        "HIPDNN_LOG_LEVEL": "info",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    command = [sys.executable, __file__, device, *names]
    result = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr[-4000:]
    compiles = result.stderr.count("compiling ")
    assert compiles == len(list(tmp_path.iterdir()))
    assert compiles >= len(names) or where == "cpu"


if __name__ == "__main__":
    main(*sys.argv[1:])
