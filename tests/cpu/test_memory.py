"""Attention's memory does not grow with the square of the length, nor without bound with cores."""

import subprocess
import sys

import hipdnn
import numpy as np
import pytest

LENGTH = 32768
LIMIT_BYTES = 50e6

# Prints how far one call raises the peak of resident memory, beyond its result.
PROGRAM = f"""
import re, numpy as np, hipdnn
def status(field):
    return 1024 * int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
q, k, v = np.random.default_rng(0).standard_normal((3, 1, 1, {LENGTH}, 64), np.float32)
before = status("VmRSS")
o = hipdnn.sdpa(q, k, v, causal=True)
print(status("VmHWM") - before - o.nbytes)
weights = np.exp(k[0, 0] @ q[0, 0, -1].astype(float) / 8)
np.testing.assert_allclose(o[0, 0, -1], weights @ v[0, 0] / weights.sum(), atol=1e-6)
"""


def workspace_size(head_dim, backward):
    graph = hipdnn.Graph(io_data_type=hipdnn.DataType.FLOAT)

    def tensor(columns=head_dim):
        return graph.tensor_like(np.empty((1, 1, LENGTH, columns), np.float32))

    if backward:
        outputs = graph.sdpa_backward(*(tensor() for _ in range(5)), tensor(1))
    else:
        outputs = graph.sdpa(tensor(), tensor(), tensor())[:1]
    for output in outputs:
        output.set_output(True)
    return graph.build(hipdnn.Handle("cpu")).workspace_size


def test_one_head_of_32k_keys_needs_under_50_mb_beyond_its_arrays():
    assert int(subprocess.check_output([sys.executable, "-c", PROGRAM])) < LIMIT_BYTES


@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
@pytest.mark.parametrize("head_dim", [64, 128, 512])
def test_the_workspace_is_bounded_on_any_number_of_cores(head_dim, backward, monkeypatch):
    for threads in (1, 16, 64, 192, 400, 1024):
        monkeypatch.setenv("HIPDNN_NUM_THREADS", str(threads))
        assert workspace_size(head_dim, backward) < LIMIT_BYTES, f"with {threads} threads"
