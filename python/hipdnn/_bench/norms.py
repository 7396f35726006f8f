"""The norms, reductions, pooling and pointwise chains that the benchmarks time, on any device.

Work is the bytes that a call cannot avoid: each input read once, and each output written once.
Batch norm has to read x twice in training and in backward, so there it cannot match a copy.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.nn import functional

import hipdnn

from .contest import Call, Contest, Entry, Options, entries
from .tensors import planned, require_close

aten, Mode = torch.ops.aten, hipdnn.PointwiseMode

EPSILON = 1e-5
# Of the largest result. In 16 bits both answers are rounded, and the peer's sometimes twice.
TOLERANCES = {torch.bfloat16: 0.02, torch.float32: 1e-4}


@dataclasses.dataclass(frozen=True)
class Shape:
    dims: tuple[int, ...]
    channels_last: bool = False
    dtype: torch.dtype = torch.bfloat16
    device: str = "cuda"

    def __str__(self) -> str:
        words = [*map(str, self.dims), *["channels last"] * self.channels_last]
        return ", ".join(words + [str(self.dtype).removeprefix("torch.")] * (self.device == "cpu"))

    def normal(self) -> torch.Tensor:
        layout = torch.channels_last if self.channels_last else torch.contiguous_format
        tensor = torch.empty(self.dims, dtype=self.dtype, device=self.device, memory_format=layout)
        return tensor.normal_()

    def per_column(self) -> torch.Tensor:
        return torch.randn(self.dims[-1], dtype=self.dtype, device=self.device)

    def per_channel(self) -> torch.Tensor:
        return torch.rand(self.dims[1], device=self.device) + 0.5


def _tensors(results: Any) -> list[torch.Tensor]:
    return [results] if isinstance(results, torch.Tensor) else list(results)


def _contest(
    shape: Shape, inputs: Iterable[torch.Tensor], ours: Call, peer: Call, exact: Call | None = None
) -> Contest:
    """The results that we have in common with `exact`, or else with the peer, must agree."""
    results = _tensors(ours())
    for own, expected in zip(results, _tensors((exact or peer)()), strict=False):
        require_close(str(shape), own, expected, TOLERANCES[shape.dtype])
    work = sum(tensor.nbytes for tensor in (*inputs, *results))
    return Contest(str(shape), work, "GB/s", ours, {"PyTorch": peer})


def layer_norm(shape: Shape) -> Contest:
    x, scale, bias = shape.normal(), shape.per_column(), shape.per_column()
    return _contest(
        shape,
        [x],
        lambda: hipdnn.layer_norm(x, scale, bias),
        lambda: functional.layer_norm(x, scale.shape, scale, bias),
    )


def rms_norm(shape: Shape) -> Contest:
    x, scale = shape.normal(), shape.per_column()
    return _contest(
        shape,
        [x],
        lambda: hipdnn.rms_norm(x, scale),
        lambda: functional.rms_norm(x, scale.shape, scale, EPSILON),
    )


def residual_then_rms_norm(shape: Shape) -> Contest:
    x, residual, scale = shape.normal(), shape.normal(), shape.per_column()

    def build(graph: hipdnn.Graph, x: Any, residual: Any, scale: Any) -> list[hipdnn.Tensor]:
        total = graph.pointwise(x, residual, mode=Mode.ADD)
        epsilon, phase = hipdnn.Tensor().set_value(EPSILON), hipdnn.NormFwdPhase.INFERENCE
        return [total, graph.rmsnorm(total, scale, epsilon=epsilon, forward_phase=phase)[0]]

    def peer() -> list[torch.Tensor]:
        total = x + residual
        return [total, functional.rms_norm(total, scale.shape, scale, EPSILON)]

    return _contest(shape, [x, residual], planned(build, x, residual, scale[None]), peer)


def layer_norm_backward(shape: Shape) -> Contest:
    x, dy, scale, bias = shape.normal(), shape.normal(), shape.per_column(), shape.per_column()

    def pytorchs(x: Any, dy: Any, scale: Any, bias: Any) -> Call:
        _, *statistics = aten.native_layer_norm(x, scale.shape, scale, bias, EPSILON)
        arguments = dy, x, scale.shape, *statistics, scale, bias, [True] * 3
        return lambda: aten.native_layer_norm_backward(*arguments)

    # On a CPU, PyTorch rounds the statistics and the partial sums to 16 bits.
    wide = [each.float() for each in (x, dy, scale, bias)]
    _, mean, inv_variance = aten.native_layer_norm(wide[0], scale.shape, *wide[2:], EPSILON)
    return _contest(
        shape,
        [x, dy],
        lambda: hipdnn.layer_norm_backward(x, scale, dy, mean, inv_variance, return_dbias=True),
        pytorchs(x, dy, scale, bias),
        pytorchs(*wide),
    )


def rms_norm_backward(shape: Shape) -> Contest:
    x, dy, scale = shape.normal(), shape.normal(), shape.per_column()
    inv_rms = (x.float().square().mean(-1, keepdim=True) + EPSILON).rsqrt()
    leaves = x.detach().requires_grad_(), scale.detach().requires_grad_()
    y = functional.rms_norm(leaves[0], scale.shape, leaves[1], EPSILON)
    return _contest(
        shape,
        [x, dy],
        lambda: hipdnn.rms_norm_backward(x, scale, dy, inv_rms),
        lambda: torch.autograd.grad(y, leaves, dy, retain_graph=True),
    )


def batch_norm(shape: Shape) -> Contest:
    x, (scale, bias, mean, variance) = shape.normal(), (shape.per_channel() for _ in range(4))
    return _contest(
        shape,
        [x],
        lambda: hipdnn.batch_norm(x, scale, bias, mean, variance),
        lambda: functional.batch_norm(x, mean, variance, scale, bias),
    )


def batch_norm_with_residual_and_relu(shape: Shape) -> Contest:
    x, residual = shape.normal(), shape.normal()
    scale, bias, mean, variance = (shape.per_channel() for _ in range(4))
    return _contest(
        shape,
        [x, residual],
        lambda: hipdnn.batch_norm(
            x, scale, bias, mean, variance, residual=residual, activation="relu"
        ),
        lambda: functional.batch_norm(x, mean, variance, scale, bias).add_(residual).relu_(),
    )


def batch_norm_training(shape: Shape) -> Contest:
    x, (scale, bias, mean, variance) = shape.normal(), (shape.per_channel() for _ in range(4))
    return _contest(
        shape,
        [x],
        lambda: hipdnn.batch_norm_training(x, scale, bias, mean, variance),
        lambda: functional.batch_norm(x, mean, variance, scale, bias, training=True),
    )


def batch_norm_backward(shape: Shape) -> Contest:
    x, dy, scale, bias = shape.normal(), shape.normal(), shape.per_channel(), shape.per_channel()
    _, mean, inv_variance = aten.native_batch_norm(x, scale, bias, None, None, True, 0, EPSILON)
    leaves = [tensor.detach().requires_grad_() for tensor in (x, scale, bias)]
    y = functional.batch_norm(leaves[0], None, None, leaves[1], leaves[2], training=True)
    return _contest(
        shape,
        [x, dy],
        lambda: hipdnn.batch_norm_backward(x, scale, dy, mean, inv_variance),
        lambda: torch.autograd.grad(y, leaves, dy, retain_graph=True),
    )


def max_pool(shape: Shape) -> Contest:
    x = shape.normal()
    return _contest(
        shape,
        [x],
        lambda: hipdnn.max_pool(x, 3, stride=2, padding=1),
        lambda: functional.max_pool2d(x, 3, 2, 1),
    )


def max_pool_backward(shape: Shape) -> Contest:
    x = shape.normal()
    y, wide_index = aten.max_pool2d_with_indices(x, 3, 2, 1)
    dy, index = torch.randn_like(y), wide_index.int()
    return _contest(
        shape,
        [dy, index],
        lambda: hipdnn.max_pool_backward(x, dy, index, 3, stride=2, padding=1),
        lambda: aten.max_pool2d_with_indices_backward(dy, x, 3, 2, 1, 1, False, wide_index),
    )


def average_pool(shape: Shape) -> Contest:
    x = shape.normal()
    return _contest(shape, [x], lambda: hipdnn.avg_pool(x, 2), lambda: functional.avg_pool2d(x, 2))


def average_pool_backward(shape: Shape) -> Contest:
    x = shape.normal()
    dy = torch.randn_like(functional.avg_pool2d(x, 2))
    return _contest(
        shape,
        [dy],
        lambda: hipdnn.avg_pool_backward(x, dy, 2),
        lambda: aten.avg_pool2d_backward(dy, x, 2, 2, 0, False, True, None),
    )


def _sum(shape: Shape, *axes: int) -> Contest:
    x = shape.normal()
    dims = [1 if axis in axes else size for axis, size in enumerate(shape.dims)]
    ours = planned(
        lambda graph, x: [graph.reduction(x, mode=hipdnn.ReductionMode.ADD).set_dim(dims)], x
    )
    return _contest(shape, [x], ours, lambda: x.sum(axes, keepdim=True))


def sum_of_rows(shape: Shape) -> Contest:
    return _sum(shape, 1)


def sum_of_columns(shape: Shape) -> Contest:
    return _sum(shape, 0)


def sum_of_planes(shape: Shape) -> Contest:
    return _sum(shape, 2, 3)


def add(shape: Shape) -> Contest:
    a, b = shape.normal(), shape.normal()
    ours = planned(lambda graph, a, b: [graph.pointwise(a, b, mode=Mode.ADD)], a, b)
    return _contest(shape, [a, b], ours, lambda: a + b)


def _bias_then(mode: hipdnn.PointwiseMode, x: torch.Tensor, bias: torch.Tensor) -> Call:
    def build(graph: hipdnn.Graph, x: Any, bias: Any) -> list[hipdnn.Tensor]:
        return [graph.pointwise(graph.pointwise(x, bias, mode=Mode.ADD), mode=mode)]

    return planned(build, x, bias)


def bias_then_gelu(shape: Shape) -> Contest:
    x, bias = shape.normal(), shape.per_column()[None]
    return _contest(
        shape, [x], _bias_then(Mode.GELU_FWD, x, bias), lambda: functional.gelu(x + bias)
    )


def bias_then_relu(shape: Shape) -> Contest:
    x, bias = shape.normal(), shape.per_channel().to(shape.dtype).view(1, -1, 1, 1)
    return _contest(shape, [x], _bias_then(Mode.RELU_FWD, x, bias), lambda: (x + bias).relu_())


def gated_silu(shape: Shape) -> Contest:
    gate, x = shape.normal(), shape.normal()

    def build(graph: hipdnn.Graph, gate: Any, x: Any) -> list[hipdnn.Tensor]:
        return [graph.pointwise(graph.pointwise(gate, mode=Mode.SWISH_FWD), x, mode=Mode.MUL)]

    return _contest(
        shape, [gate, x], planned(build, gate, x), lambda: functional.silu(gate).mul_(x)
    )


@dataclasses.dataclass(frozen=True)
class Case:
    make: Callable[[Shape], Contest]
    shape: Shape

    def __str__(self) -> str:
        return f"{self.make.__name__.replace('_', ' ')}, {self.shape}"

    def contest(self) -> Contest:
        return dataclasses.replace(self.make(self.shape), name=str(self))


def _cases(rows: list[Shape], images: list[Shape], stems: list[Shape]) -> list[Case]:
    row_norms = layer_norm, rms_norm, residual_then_rms_norm, layer_norm_backward, rms_norm_backward
    batch_norms = (
        batch_norm,
        batch_norm_with_residual_and_relu,
        batch_norm_training,
        batch_norm_backward,
    )
    pools = max_pool, max_pool_backward, average_pool, average_pool_backward
    others = sum_of_rows, sum_of_columns, add, bias_then_gelu, gated_silu
    return [
        *(Case(make, shape) for make in row_norms for shape in rows),
        *(Case(make, shape) for make in batch_norms for shape in images),
        *(Case(make, shape) for make in pools for shape in stems),
        *(Case(make, shape) for make in (sum_of_planes, bias_then_relu) for shape in images[:2]),
        *(Case(make, rows[0]) for make in others),
    ]


def _images(*sizes: tuple[int, int, int], **options: Any) -> list[Shape]:
    return [
        Shape((batch, channels, side, side), channels_last, **options)
        for batch, channels, side in sizes
        for channels_last in (True, False)
    ]


GPU_CASES = _cases(
    [Shape(dims) for dims in [(32768, 4096), (65536, 768), (12001, 5120), (524288, 128)]],
    _images((128, 256, 56), (128, 64, 56), (128, 1024, 14), (128, 2048, 7)),
    _images((128, 64, 112)),
)
CPU_CASES = [
    case
    for dtype in (torch.float32, torch.bfloat16)
    for case in _cases(
        [Shape(dims, dtype=dtype, device="cpu") for dims in [(1024, 768), (501, 5000)]],
        _images((8, 64, 56), (8, 256, 14), dtype=dtype, device="cpu"),
        _images((8, 64, 112), dtype=dtype, device="cpu"),
    )
]


def _suite(options: Options, contest: Callable[[Case], Contest]) -> list[Entry]:
    cases = CPU_CASES if options.on_cpu else GPU_CASES
    return entries(cases, lambda case: [contest(case)], Case.contest)


def beside_pytorch(options: Options) -> list[Entry]:
    return _suite(options, Case.contest)


def beside_a_copy(options: Options) -> list[Entry]:
    """The peer copies as many bytes, so a ratio is the share of the memory's speed."""

    def contest(case: Case) -> Contest:
        checked = case.contest()
        source = torch.randn(int(checked.work) // 8, device=case.shape.device)
        target = torch.empty_like(source)
        return dataclasses.replace(checked, peers={"copy": lambda: target.copy_(source)})

    return _suite(options, contest)
