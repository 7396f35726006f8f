"""Small problems for the tests of the frontend. The mathematics is tested in tests/attention."""

import subprocess
import sys
import textwrap

import hipdnn
import numpy as np

DIM = (2, 3, 5, 8)


def random(*dim, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(dim).astype(dtype)


def qkv(dim=DIM, dtype=np.float32):
    return [random(*dim, dtype=dtype, seed=seed) for seed in (1, 2, 3)]


def attention(q, k, v, scale=None, causal=False):
    q, k, v = (np.asarray(x).astype(np.float64) for x in (q, k, v))
    scores = q @ k.swapaxes(-1, -2) * (q.shape[-1] ** -0.5 if scale is None else scale)
    if causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights @ v / weights.sum(-1, keepdims=True)


def assert_close(actual, expected, tolerance=1e-5):
    actual = np.asarray(actual).astype(np.float64)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def attention_graph(arrays=None, **fields):
    """A graph whose tensors are named "q", "k", "v" and "o"."""
    arrays = arrays or qkv()
    inputs = [hipdnn.Graph.tensor_like(x, name) for x, name in zip(arrays, "qkv", strict=True)]
    graph = hipdnn.Graph(name="attention", io_data_type=inputs[0].data_type)
    o, _ = graph.sdpa(*inputs, **fields)
    o.set_name("o").set_output(True)
    return graph


def run_python(*arguments):
    """The output of a new interpreter, which must succeed and print no complaint."""
    command = [sys.executable, *(textwrap.dedent(str(argument)) for argument in arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout
