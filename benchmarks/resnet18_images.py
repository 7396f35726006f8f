"""ResNet-18's images a second as one graph, beside PyTorch, on the CPU or an NVIDIA GPU.

The graph is that of examples/resnet18.py, with random weights. Both sides have channels last and
each batch normalization folded into its convolution. The GPU runs bfloat16, and the CPU float32.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
import torch
from hipdnn._bench.clock_timing import CLOCK
from hipdnn._bench.contest import largest_error, require_right
from hipdnn._bench.event_timing import EVENTS
from resnet18_weights import save_random_weights

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from resnet18 import ResNet18

IMAGE = (3, 224, 224)


def in_pytorch(images: torch.Tensor, constants: list[torch.Tensor]) -> torch.Tensor:
    """`constants` are each layer's filters and bias, in the order that the example adds them."""
    remaining = iter(constants)

    def layer(x: torch.Tensor, stride: int = 1) -> torch.Tensor:
        w, bias = next(remaining), next(remaining)
        return torch.conv2d(x, w, bias.flatten(), stride, w.shape[-1] // 2)

    x = torch.max_pool2d(layer(images, 2).relu_(), 3, 2, 1)
    for stride in (1, 1, 2, 1, 2, 1, 2, 1):
        y = layer(x, stride).relu_()
        x = layer(x, stride) if stride > 1 else x
        x = layer(y).add_(x).relu_()
    return layer(x.mean((2, 3), keepdim=True))


def print_row(weights_file: Path, batch: int, device: str, compiled: bool) -> None:
    on_gpu = device != "cpu"
    model = ResNet18(
        weights_file, (batch, *IMAGE), device, ml_dtypes.bfloat16 if on_gpu else np.float32
    )
    weights = {tensor: torch.from_dlpack(array) for tensor, array in model.weights.items()}
    constants = list(weights.values())
    images = torch.randn(batch, *IMAGE, device=device, dtype=constants[0].dtype)
    images = images.contiguous(memory_format=torch.channels_last)
    inputs = {**weights, "images": images}
    calls = {
        "ours": lambda: model.plan(inputs)["logits"],
        "PyTorch": lambda: in_pytorch(images, constants),
    }
    if compiled:
        optimised = torch.compile(in_pytorch, dynamic=False)
        calls["torch.compile"] = lambda: optimised(images, constants)
    error = largest_error(calls["ours"](), calls["PyTorch"]())
    require_right(f"a batch of {batch}", error, 0.05 if on_gpu else 1e-4)

    timer = EVENTS if on_gpu else CLOCK
    typical = min if timer.best_counts else statistics.median
    own, *peers = (1e3 * batch / typical(t) for t in timer.time(calls, timer.rounds).values())
    cells = "".join(f" {peer:,.0f} | {own / peer:.2f} |" for peer in peers)
    print(f"| {batch} | {own:,.0f} |{cells}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda:0" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8, 128])
    parser.add_argument("--compile", action="store_true", help="time torch.compile too")
    arguments = parser.parse_args()

    columns = ["Batch", "Ours, images/s", "PyTorch", "Ratio"]
    columns += ["torch.compile", "Ratio"] * arguments.compile
    print(f"| {' | '.join(columns)} |\n{'| --- ' * len(columns)}|")
    with tempfile.TemporaryDirectory() as folder:
        save_random_weights(weights_file := Path(folder, "model.safetensors"))
        for batch in arguments.batches:
            print_row(weights_file, batch, arguments.device, arguments.compile)


if __name__ == "__main__":
    main()
