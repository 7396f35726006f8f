"""ResNet-18's images a second as one graph, beside PyTorch, on the CPU or an NVIDIA GPU.

The graph is that of examples/resnet18.py, with random weights. Both sides have channels last and
each batch normalization folded into its convolution. The GPU runs bfloat16, and the CPU float32.
"""

from __future__ import annotations

import argparse
import functools
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import hipdnn
import ml_dtypes
import numpy as np
import torch
from hipdnn._bench.contest import Contest, Options, entries
from hipdnn._bench.runner import Runner
from hipdnn._bench.tensors import require_close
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


def contests(weights_file: Path, device: str, compiled: bool, batch: int) -> Iterator[Contest]:
    on_gpu = device != "cpu"
    model = ResNet18(
        weights_file, (batch, *IMAGE), device, ml_dtypes.bfloat16 if on_gpu else np.float32
    )
    weights = {tensor: torch.from_dlpack(array) for tensor, array in model.weights.items()}
    constants = list(weights.values())
    images = torch.randn(batch, *IMAGE, device=constants[0].device, dtype=constants[0].dtype)
    images = images.contiguous(memory_format=torch.channels_last)
    inputs = {**weights, "images": images}

    def ours() -> torch.Tensor:
        return model.plan(inputs)["logits"]

    name = f"batch {batch}"
    require_close(name, ours(), in_pytorch(images, constants), 0.05 if on_gpu else 1e-4)
    peer = torch.compile(in_pytorch, dynamic=False) if compiled else in_pytorch
    peers = {"torch.compile" if compiled else "PyTorch": lambda: peer(images, constants)}
    yield Contest(name, batch, "images/s", ours, peers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="by default, the best")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8, 128])
    parser.add_argument("--compile", action="store_true", help="make torch.compile the peer")
    arguments = parser.parse_args()

    device = hipdnn.Handle(arguments.device).device
    runner = Runner(Options(device))
    print(runner.heading())
    with tempfile.TemporaryDirectory() as folder:
        save_random_weights(weights_file := Path(folder, "model.safetensors"))
        of_batch = functools.partial(contests, weights_file, device, arguments.compile)
        report = runner.measure("ResNet-18", entries(arguments.batches, of_batch))
    report.print()
    sys.exit("\n".join(report.failures) or None)


if __name__ == "__main__":
    main()
