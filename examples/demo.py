"""Runs causal attention on the best device present, and prints the engine, time and error."""

import time

import hipdnn
import numpy as np

handle = hipdnn.Handle()
on_cpu = handle.device == "cpu"
dtype, shape = (np.float32, (1, 8, 2048, 64)) if on_cpu else (np.float16, (4, 16, 4096, 128))
batch, heads, length, head_dim = shape

rng = np.random.default_rng(0)
q, k, v = (rng.standard_normal(shape, np.float32).astype(dtype) for _ in range(3))
arrays = [x if on_cpu else hipdnn.DeviceArray.from_numpy(x, handle.device) for x in (q, k, v)]

graph = hipdnn.Graph(name="attention")
inputs = [graph.tensor_like(x) for x in arrays]
output, _ = graph.sdpa(*inputs, causal_mask=True)
output.set_output(True).set_data_type(inputs[0].get_data_type())
plan = graph.build(handle)

bindings = dict(zip(inputs, arrays, strict=True))
bindings[output] = plan(bindings)[output]
runs = 20
handle.synchronize()
start = time.perf_counter()
for _ in range(runs):
    plan(bindings)
handle.synchronize()
seconds = (time.perf_counter() - start) / runs

# The last head, in float64.
q64, k64, v64 = (x[-1, -1].astype(np.float64) for x in (q, k, v))
scores = np.where(np.tri(length, dtype=bool), q64 @ k64.T / np.sqrt(head_dim), -np.inf)
weights = np.exp(scores - scores.max(axis=1, keepdims=True))
expected = weights @ v64 / weights.sum(axis=1, keepdims=True)
o = bindings[output] if on_cpu else bindings[output].numpy()
error = np.abs(o[-1, -1] - expected).max() / np.abs(expected).max()

flops = 2 * batch * heads * length**2 * head_dim  # two products, over half of the scores
print(f"causal attention, {np.dtype(dtype)} {list(shape)}")
print(f"engine  {plan.engine} on {handle.device}")
print(f"time    {seconds * 1e3:.2f} ms ({flops / seconds / 1e9:,.0f} GFLOP/s)")
print(f"error   {error:.1e} of the largest value, against float64")
