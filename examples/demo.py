"""Runs causal attention on the best device present, with no framework: `make demo`.

HIPDNN_DEVICE chooses another device.
"""

import statistics
import sys
import time

import hipdnn
import numpy as np

# For each kind of device: the type, the dims [B, H, S, D], and the error that the type explains.
CPU_PROBLEM = np.float32, (1, 8, 1024, 64), 2e-5
GPU_PROBLEM = np.float16, (4, 16, 4096, 128), 3e-3


def build(device: str) -> tuple[hipdnn.Graph, hipdnn.Plan, list[np.ndarray], float]:
    dtype, dim, tolerance = CPU_PROBLEM if device == "cpu" else GPU_PROBLEM
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(dim, np.float32).astype(dtype) for _ in "qkv"]
    q, k, v = (hipdnn.Graph.tensor_like(x, name) for x, name in zip(arrays, "qkv", strict=True))
    graph = hipdnn.Graph(name="demo", io_data_type=q.data_type)
    o, _ = graph.sdpa(q, k, v, causal_mask=True)
    o.set_name("o").set_output(True)
    return graph, graph.build(hipdnn.Handle(device)), arrays, tolerance


def seconds_per_run(graph: hipdnn.Graph, plan: hipdnn.Plan, pack: dict[str, int]) -> float:
    handle, runs = hipdnn.Handle(plan.device), 10
    workspace = hipdnn.DeviceBuffer(plan.workspace_size, plan.device)
    samples = []
    for _ in range(5):
        start = time.perf_counter()
        for _ in range(runs):
            graph.execute(handle, pack, workspace)
        handle.synchronize()
        samples.append((time.perf_counter() - start) / runs)
    return statistics.median(samples)


def error_of_one_head(q: np.ndarray, k: np.ndarray, v: np.ndarray, o: np.ndarray) -> float:
    q, k, v = (x.astype(np.float64) for x in (q, k, v))
    weights = np.tril(np.exp(q @ k.T / np.sqrt(q.shape[1])))
    expected = weights @ v / weights.sum(axis=1, keepdims=True)
    return float(np.abs(o - expected).max() / np.abs(expected).max())


def main() -> None:
    device = hipdnn.Handle().device
    try:
        graph, plan, inputs, tolerance = build(device)
    except hipdnn.HipdnnError as failure:
        if device == "cpu":
            raise
        print(f"{device} cannot run the demo, so the CPU does: {failure}\n")
        graph, plan, inputs, tolerance = build("cpu")

    hosts = dict(zip("qkvo", [*inputs, np.zeros_like(inputs[0])], strict=True))
    arrays = {name: hipdnn.DeviceArray.from_numpy(x, plan.device) for name, x in hosts.items()}
    seconds = seconds_per_run(graph, plan, {name: x.data_ptr() for name, x in arrays.items()})
    o = arrays["o"].numpy()
    error = np.max([error_of_one_head(*(x[i, i] for x in (*inputs, o))) for i in (0, -1)])

    batch, heads, length, head_dim = o.shape
    flops = 2 * batch * heads * length**2 * head_dim  # Two GEMMs, each half masked.
    print(f"causal attention, {o.dtype}, B={batch} H={heads} S={length} D={head_dim}")
    print(f"engine: {plan.engine} on {plan.device}")
    print(f"time:   {seconds * 1e3:.3f} ms ({flops / seconds / 1e9:,.0f} GFLOP/s)")
    print(f"error:  {error:.1e} of the largest value, against float64 on the first and last head")
    if not error <= tolerance:
        sys.exit(
            f"That is more than the {tolerance:.0e} that {o.dtype} explains. Please report it."
        )


if __name__ == "__main__":
    main()
