"""The convolutions that the GPU benchmarks time, in bfloat16, with PyTorch as the peer."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import torch

import hipdnn

from .contest import largest_error, require_right

PASSES = ["forward", "with_bias_and_relu", "data_gradient", "filter_gradient"]

# Of the largest result. Both answers are rounded to 8 bits, and the peer's sometimes twice.
TOLERANCE = 0.02


@dataclasses.dataclass(frozen=True)
class Layer:
    """A convolution that is padded to keep its size, but for the stride."""

    batch: int
    channels: int
    filters: int
    size: tuple[int, ...]
    taps: int
    stride: int = 1
    dilation: int = 1
    groups: int = 1
    channels_last: bool = True

    @property
    def padding(self) -> int:
        return (self.taps - 1) * self.dilation // 2

    @property
    def x_dims(self) -> list[int]:
        return [self.batch, self.channels, *self.size]

    @property
    def w_dims(self) -> list[int]:
        return [self.filters, self.channels // self.groups, *[self.taps] * len(self.size)]

    @property
    def y_dims(self) -> list[int]:
        lost = (self.taps - 1) * self.dilation + 1 - 2 * self.padding
        return [self.batch, self.filters, *((n - lost) // self.stride + 1 for n in self.size)]

    @property
    def flop(self) -> int:
        return 2 * math.prod(self.y_dims) * math.prod(self.w_dims[1:])

    def __str__(self) -> str:
        words = ["x".join(map(str, self.x_dims)) + f" to {self.filters}", f"filter {self.taps}"]
        for name in ("stride", "dilation", "groups"):
            words += [f"{name} {getattr(self, name)}"] * (getattr(self, name) > 1)
        return ", ".join(words + ["channels first"] * (not self.channels_last))


RESNET_50 = [
    Layer(128, 3, 64, (224, 224), 7, stride=2),
    Layer(128, 64, 64, (56, 56), 3),
    Layer(128, 64, 256, (56, 56), 1),
    Layer(128, 128, 128, (28, 28), 3),
    Layer(128, 256, 256, (14, 14), 3),
    Layer(128, 1024, 256, (14, 14), 1),
    Layer(128, 512, 512, (7, 7), 3),
]


class Case:
    """One of PASSES over a layer, on random data. `options` go to our call."""

    def __init__(self, layer: Layer, table: str, device: str = "cuda", **options: Any) -> None:
        self.layer, self.table, self.name, self.flop = layer, table, str(layer), layer.flop
        self.x, self.w, self.dy = (
            self._normal(dims, device) for dims in (layer.x_dims, layer.w_dims, layer.y_dims)
        )
        self.bias = torch.randn(layer.filters, device=device, dtype=torch.bfloat16)
        self.options = {
            name: getattr(layer, name) for name in ("stride", "padding", "dilation", "groups")
        } | options

    def _normal(self, dims: list[int], device: str) -> torch.Tensor:
        if not self.layer.channels_last:
            return torch.randn(dims, device=device, dtype=torch.bfloat16)
        stored = [dims[0], *dims[2:], dims[1]]
        return torch.randn(stored, device=device, dtype=torch.bfloat16).movedim(-1, 1)

    def ours(self) -> Any:
        if self.table == "forward":
            return hipdnn.conv(self.x, self.w, **self.options)
        if self.table == "with_bias_and_relu":
            return hipdnn.conv(self.x, self.w, self.bias, activation="relu", **self.options)
        of_x = self.table == "data_gradient"
        return hipdnn.conv_backward(
            self.x, self.w, self.dy, return_dx=of_x, return_dw=not of_x, **self.options
        )[0]

    def peer(self) -> Any:
        layer, axes = self.layer, len(self.layer.size)
        steps = [[step] * axes for step in (layer.stride, layer.padding, layer.dilation)]
        geometry = *steps, False, [0] * axes, layer.groups
        if self.table == "forward":
            return torch.convolution(self.x, self.w, None, *geometry)
        if self.table == "with_bias_and_relu":
            return torch.convolution(self.x, self.w, self.bias, *geometry).relu_()
        of_x = self.table == "data_gradient"
        return torch.ops.aten.convolution_backward(
            self.dy, self.x, self.w, None, *geometry, [of_x, not of_x, False]
        )[0 if of_x else 1]

    def check(self) -> None:
        error = largest_error(self.ours(), self.peer())
        require_right(f"{self.table} {self.name}", error, TOLERANCE)

    def workspace_share(self) -> float:
        """What our call allocates besides its result, over the size of x, w and y."""
        torch.cuda.reset_peak_memory_stats()
        result = self.ours()
        workspace = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
        del result
        return float(workspace / (self.x.nbytes + self.w.nbytes + self.dy.nbytes))
