"""Convolution and its gradients, in bfloat16 on a GPU and in float32 on the CPU.

These are fixed layers, one pass at a time; `wide` draws others. Each multiply-add counts as two
FLOP, padding included.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

import hipdnn

from .contest import Contest, Entry, Figure, Options, entries, flop_unit
from .tensors import require_close, usual_dtype

FORWARD, FUSED, DATA_GRADIENT, FILTER_GRADIENT = PASSES = (
    "forward",
    "with bias and relu",
    "data gradient",
    "filter gradient",
)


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
_RESNET_50_ON_CPU = [dataclasses.replace(layer, batch=8) for layer in RESNET_50]
CPU_LAYERS = [
    *_RESNET_50_ON_CPU,
    *(dataclasses.replace(layer, channels_last=False) for layer in _RESNET_50_ON_CPU),
    Layer(8, 128, 256, (28, 28), 3, stride=2),
    Layer(8, 128, 256, (28, 28), 3, stride=2, channels_last=False),
    Layer(8, 144, 144, (56, 56), 3, groups=144),
    Layer(8, 144, 144, (56, 56), 3, groups=144, channels_last=False),
    Layer(8, 384, 384, (14, 14), 7, groups=384),
    Layer(8, 96, 96, (56, 56), 3, stride=2, groups=96),
    Layer(8, 128, 128, (56, 56), 3, groups=32),
    Layer(8, 512, 512, (14, 14), 3, groups=32),
    Layer(8, 96, 80, (33, 33), 3, dilation=4),
    Layer(2, 32, 48, (24, 24, 24), 3),
    Layer(2, 256, 256, (2000,), 5, channels_last=False),
    Layer(1, 512, 512, (7, 7), 3),
]


class Case(NamedTuple):
    layer: Layer
    kind: str  # One of PASSES.
    device: str

    def __str__(self) -> str:
        return f"{self.layer}, {self.kind}"


class Problem:
    """A case on random data."""

    def __init__(self, case: Case) -> None:
        self.layer, self.kind, self.device = layer, _, device = case
        self.x, self.w, self.dy = map(self._normal, (layer.x_dims, layer.w_dims, layer.y_dims))
        self.bias = torch.randn(layer.filters, device=device, dtype=self.x.dtype)
        self.options = {
            name: getattr(layer, name) for name in ("stride", "padding", "dilation", "groups")
        }

    def _normal(self, dims: list[int]) -> torch.Tensor:
        place: dict[str, Any] = {"device": self.device, "dtype": usual_dtype(self.device)}
        if not self.layer.channels_last:
            return torch.randn(dims, **place)
        return torch.randn([dims[0], *dims[2:], dims[1]], **place).movedim(-1, 1)

    def ours(self) -> Any:
        if self.kind == FORWARD:
            return hipdnn.conv(self.x, self.w, **self.options)
        if self.kind == FUSED:
            return hipdnn.conv(self.x, self.w, self.bias, activation="relu", **self.options)
        of_x = self.kind == DATA_GRADIENT
        return hipdnn.conv_backward(
            self.x, self.w, self.dy, return_dx=of_x, return_dw=not of_x, **self.options
        )[0]

    def peer(self) -> Any:
        layer, axes = self.layer, len(self.layer.size)
        steps = [[step] * axes for step in (layer.stride, layer.padding, layer.dilation)]
        geometry = *steps, False, [0] * axes, layer.groups
        if self.kind == FORWARD:
            return torch.convolution(self.x, self.w, None, *geometry)
        if self.kind == FUSED:
            return torch.convolution(self.x, self.w, self.bias, *geometry).relu_()
        of_x = self.kind == DATA_GRADIENT
        return torch.ops.aten.convolution_backward(
            self.dy, self.x, self.w, None, *geometry, [of_x, not of_x, False]
        )[0 if of_x else 1]

    def contest(self) -> Contest:
        name, unit = str(self.layer), flop_unit(self.device)
        require_close(f"{name}, {self.kind}", self.ours(), self.peer())
        return Contest(name, self.layer.flop, unit, self.ours, {"PyTorch": self.peer}, self.kind)

    def workspace_share(self) -> float:
        """What our call allocates besides its result, over the size of x, w and y."""
        torch.cuda.reset_peak_memory_stats()
        result = self.ours()
        workspace = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
        del result
        return float(workspace / (self.x.nbytes + self.w.nbytes + self.dy.nbytes))


def _cases(options: Options) -> list[Case]:
    if options.on_cpu:
        return [Case(layer, kind, "cpu") for kind in PASSES for layer in CPU_LAYERS]
    return [Case(layer, kind, "cuda") for kind in PASSES for layer in RESNET_50]


def _compile(case: Case) -> None:
    Problem(case).ours()


def beside_pytorch(options: Options) -> list[Entry]:
    return entries(_cases(options), lambda case: [Problem(case).contest()], _compile)


def beside_torch_compile(options: Options) -> list[Entry]:
    def contests(case: Case) -> Iterator[Contest]:
        problem = Problem(case)
        torch.compiler.reset()  # Otherwise it would stop compiling after eight shapes.
        peers = {"torch.compile": torch.compile(problem.peer, dynamic=False)}
        yield dataclasses.replace(problem.contest(), peers=peers)

    return entries([case for case in _cases(options) if case.kind == FUSED], contests, _compile)


def workspace(options: Options) -> list[Entry]:
    def figures(case: Case) -> Iterator[Figure]:
        yield Figure(str(case), Problem(case).workspace_share(), "times the tensors' size")

    return entries(_cases(options), figures, _compile)
