"""The matmuls and convolutions that the CPU benchmarks time, in float32.

Both sides allocate their result. PyTorch adds a bias inside its call, and applies ReLU in place.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

import torch

import hipdnn

from .contest import Call


@dataclasses.dataclass(frozen=True)
class Matmul:
    m: int
    n: int
    k: int
    transposed: bool = False  # b lies as [N, K], like the weights of a linear layer

    def __str__(self) -> str:
        return f"{self.m}, {self.n}, {self.k}{', b transposed' * self.transposed}"

    @property
    def flop(self) -> int:
        return 2 * self.m * self.n * self.k


@dataclasses.dataclass(frozen=True)
class Convolution:
    channels: int
    filters: int
    size: int
    window: int
    stride: int = 1
    groups: int = 1
    dilation: int = 1
    axes: int = 2
    batch: int = 8
    channels_first: bool = False

    def __str__(self) -> str:
        fields = dataclasses.fields(self)
        parts = [str(getattr(self, field.name)) for field in fields[:5]]
        for field in fields[5:-1]:
            if (value := getattr(self, field.name)) != field.default:
                parts.append(f"{field.name} {value}")
        return ", ".join(parts + ["channels first"] * self.channels_first)

    @property
    def padding(self) -> int:
        return self.window // 2 * self.dilation

    @property
    def flop(self) -> int:
        output = (self.size - 1) // self.stride + 1
        terms = self.channels // self.groups * self.window**self.axes
        return int(2 * self.batch * output**self.axes * self.filters * terms)


MATMULS = [
    Matmul(1024, 1024, 1024),
    Matmul(2048, 2048, 2048),
    Matmul(2048, 3072, 768, transposed=True),
    Matmul(1031, 509, 773),
    Matmul(128, 3072, 768),
    Matmul(64, 64, 65536),
]
THIN_MATMULS = [
    Matmul(16, 14336, 4096, transposed=True),
    Matmul(16, 14336, 4096),
    Matmul(1, 14336, 4096, transposed=True),
    Matmul(1, 14336, 4096),
    Matmul(1, 50257, 768, transposed=True),
    Matmul(4, 3072, 768),
]
RESNET = [
    Convolution(3, 64, 224, 7, 2),
    Convolution(64, 64, 56, 3),
    Convolution(64, 256, 56, 1),
    Convolution(128, 128, 28, 3),
    Convolution(256, 256, 14, 3),
    Convolution(1024, 256, 14, 1),
    Convolution(512, 512, 7, 3),
]
CHANNELS_FIRST = [dataclasses.replace(layer, channels_first=True) for layer in RESNET]
OTHER = [
    Convolution(128, 256, 28, 3, 2),
    Convolution(128, 256, 28, 3, 2, channels_first=True),
    Convolution(144, 144, 56, 3, groups=144),
    Convolution(144, 144, 56, 3, groups=144, channels_first=True),
    Convolution(384, 384, 14, 7, groups=384),
    Convolution(96, 96, 56, 3, 2, groups=96),
    Convolution(128, 128, 56, 3, groups=32),
    Convolution(512, 512, 14, 3, groups=32),
    Convolution(96, 80, 33, 3, dilation=4),
    Convolution(32, 48, 24, 3, axes=3, batch=2),
    Convolution(256, 256, 2000, 5, axes=1, batch=2, channels_first=True),
    Convolution(512, 512, 7, 3, batch=1),
]

Pair = tuple[Call, Call]  # ours, and PyTorch's

# What each pair of a case computes.
MATMUL_KINDS = ["Plain", "With bias and ReLU"]
CONVOLUTION_KINDS = ["Forward", "With bias and ReLU", "Data gradient", "Filter gradient"]


def _planned(call: str, *arrays: Any, bias: Any = None, like: Any = None, **options: Any) -> Call:
    """One operation on the arrays, then perhaps a bias and ReLU. `like` shapes the result."""
    graph = hipdnn.Graph(io_data_type=hipdnn.DataType.FLOAT)
    inputs = {graph.tensor_like(array): array for array in arrays}
    result = getattr(graph, call)(*inputs, **options)
    if bias is not None:
        inputs[term := graph.tensor_like(bias)] = bias
        result = graph.pointwise(result, term, mode=hipdnn.PointwiseMode.ADD)
        result = graph.pointwise(result, mode=hipdnn.PointwiseMode.RELU_FWD)
    if like is not None:
        result.set_dim(list(like.shape)).set_stride(list(like.stride()))
    result.set_output(True)
    plan = graph.build(hipdnn.Handle("cpu"))
    return lambda: plan(inputs)[result]


def matmul_pairs(case: Matmul) -> Iterable[Pair]:
    a, bias = torch.randn(case.m, case.k), torch.randn(1, case.n)
    b = torch.randn(case.n, case.k).T if case.transposed else torch.randn(case.k, case.n)
    yield _planned("matmul", a, b), lambda: a @ b
    yield _planned("matmul", a, b, bias=bias), lambda: torch.addmm(bias, a, b).relu_()


def convolution_pairs(case: Convolution) -> Iterable[Pair]:
    axes = case.axes

    def random(outer: int, channels: int, side: int) -> Any:
        if case.channels_first:
            return torch.randn(outer, channels, *[side] * axes)
        return torch.randn(outer, *[side] * axes, channels).movedim(-1, 1)

    x = random(case.batch, case.channels, case.size)
    w = random(case.filters, case.channels // case.groups, case.window)
    dy = random(case.batch, case.filters, math.ceil(case.size / case.stride))
    bias = torch.randn(case.filters)
    stride, padding, dilation = ([n] * axes for n in (case.stride, case.padding, case.dilation))
    ours = {
        "stride": stride,
        "pre_padding": padding,
        "post_padding": padding,
        "dilation": dilation,
    }
    theirs = stride, padding, dilation, False, [0] * axes, case.groups

    def gradient(index: int) -> Call:
        wanted = [index == 0, index == 1, False]
        backward = torch.ops.aten.convolution_backward
        return lambda: backward(dy, x, w, None, *theirs, wanted)[index]

    forward = torch.convolution
    yield _planned("conv_fprop", x, w, **ours), lambda: forward(x, w, None, *theirs)
    yield (
        _planned("conv_fprop", x, w, bias=bias.view(1, -1, *[1] * axes), **ours),
        lambda: forward(x, w, bias, *theirs).relu_(),
    )
    yield _planned("conv_dgrad", dy, w, like=x, **ours), gradient(0)
    yield _planned("conv_wgrad", dy, x, like=w, **ours), gradient(1)
