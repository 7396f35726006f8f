"""Describes causal attention as a graph, saves it, loads it again and runs it on the CPU."""

import tempfile
from pathlib import Path

import hipdnn
import numpy as np


def main() -> None:
    # Dims are always [batch, heads, sequence, features]. These strides keep the heads interleaved.
    rng = np.random.default_rng(0)
    q, k, v = (rng.standard_normal((2, 300, 4, 64), np.float32).swapaxes(1, 2) for _ in range(3))

    graph = hipdnn.Graph(name="attention", io_data_type=hipdnn.DataType.FLOAT)
    inputs = graph.tensor_like(q, "q"), graph.tensor_like(k, "k"), graph.tensor_like(v, "v")
    output, _ = graph.sdpa(*inputs, causal_mask=True)
    output.set_name("o").set_output(True)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "attention.json"
        path.write_text(graph.to_json())
        loaded = hipdnn.Graph.from_json(path.read_text())

    handle = hipdnn.Handle("cpu")
    for answer in loaded.explain(handle):
        print(answer)
    plan = loaded.build(handle)
    o = plan({"q": q, "k": k, "v": v})["o"]

    scores = q.astype(np.float64) @ k.swapaxes(2, 3) / np.sqrt(64)
    weights = np.tril(np.exp(scores))
    expected = weights @ v / weights.sum(axis=-1, keepdims=True)
    print(f"{plan.engine} ran it; the largest error is {np.abs(o - expected).max():.1e}")


if __name__ == "__main__":
    main()
