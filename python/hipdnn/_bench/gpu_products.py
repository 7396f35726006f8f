"""The convolutions that the GPU benchmarks time: bfloat16, with channels last."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import torch

import hipdnn

from .contest import largest_error, require_right

# Channels, filters, image size, filter size and stride: layers of ResNet-50.
CONVOLUTIONS = [
    (3, 64, 224, 7, 2),
    (64, 64, 56, 3, 1),
    (64, 256, 56, 1, 1),
    (128, 128, 28, 3, 1),
    (256, 256, 14, 3, 1),
    (1024, 256, 14, 1, 1),
    (512, 512, 7, 3, 1),
]
BATCH = 128

# Of the largest result. Both answers are rounded to 8 bits, and the peer's sometimes twice.
TOLERANCE = 0.02


@dataclasses.dataclass
class Case:
    table: str
    name: str
    flop: int
    ours: Callable[[], torch.Tensor]
    peer: Callable[[], torch.Tensor]

    def check(self) -> None:
        error = largest_error(self.ours(), self.peer())
        require_right(f"{self.table} {self.name}", error, TOLERANCE)


def normal(device: str, *dims: int) -> torch.Tensor:
    tensor = torch.randn(dims, device=device, dtype=torch.bfloat16)
    return tensor.contiguous(memory_format=torch.channels_last) if len(dims) == 4 else tensor


def convolution_cases(
    device: str, batch: int, channels: int, filters: int, size: int, taps: int, stride: int
) -> list[Case]:
    padding, out = taps // 2, -(-size // stride)
    x, dy = normal(device, batch, channels, size, size), normal(device, batch, filters, out, out)
    w, bias = normal(device, filters, channels, taps, taps), normal(device, filters)

    def our_gradient(of_x: bool) -> torch.Tensor:
        gradient: torch.Tensor = hipdnn.conv_backward(
            x, w, dy, stride=stride, padding=padding, return_dx=of_x, return_dw=not of_x
        )[0]
        return gradient

    def peer_gradient(of_x: bool) -> torch.Tensor:
        geometry = [stride] * 2, [padding] * 2, [1, 1], False, [0, 0], 1
        gradients: list[torch.Tensor] = torch.ops.aten.convolution_backward(
            dy, x, w, None, *geometry, [of_x, not of_x, False]
        )
        return gradients[0 if of_x else 1]

    calls = {
        "forward": (
            lambda: hipdnn.conv(x, w, stride=stride, padding=padding),
            lambda: torch.conv2d(x, w, None, stride, padding),
        ),
        "with_bias_and_relu": (
            lambda: hipdnn.conv(x, w, bias, stride=stride, padding=padding, activation="relu"),
            lambda: torch.conv2d(x, w, bias, stride, padding).relu_(),
        ),
        "data_gradient": (lambda: our_gradient(True), lambda: peer_gradient(True)),
        "filter_gradient": (lambda: our_gradient(False), lambda: peer_gradient(False)),
    }
    name = f"{channels}, {filters}, {size}, {taps}, {stride}"
    flop = 2 * dy.numel() * channels * taps * taps
    return [Case(table, name, flop, *pair) for table, pair in calls.items()]
