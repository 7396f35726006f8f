"""Builds the graph behind one form of call, and remembers which array each tensor stands for."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict

import numpy as np

from .._arrays import Layout
from .._errors import InvalidGraphError, UnsupportedGraphError
from .._graph.graph import Graph
from .._runtime.handle import shared_handle
from ..ops import DataType, PointwiseMode, ReductionMode
from ..ops.inference import packed_strides
from ..ops.tensor import Tensor
from . import calls

Activation = Literal["relu", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh"]

_ACTIVATIONS = {
    "relu": PointwiseMode.RELU_FWD,
    "gelu": PointwiseMode.GELU_FWD,
    "gelu_tanh": PointwiseMode.GELU_APPROX_TANH_FWD,
    "silu": PointwiseMode.SWISH_FWD,
    "sigmoid": PointwiseMode.SIGMOID_FWD,
    "tanh": PointwiseMode.TANH_FWD,
}
_FLOATS = (DataType.FLOAT, DataType.HALF, DataType.BFLOAT16, DataType.DOUBLE)


class PlanOptions(TypedDict, total=False):
    """The keywords that every one-call function takes. None means that one is not given.

    `engine` names the only engine to try, such as "GPU_ENGINE". `deterministic` asks for
    bit-identical results from run to run.
    """

    engine: str | None
    deterministic: bool | None


def run(
    build: Callable[..., None],
    arrays: Mapping[str, Any],
    optional: Mapping[str, Any],
    settings: Sequence[Any],
    options: PlanOptions,
    **scalars: float,
) -> tuple[Any, ...]:
    """The outputs that `build(builder, *settings)` declares. Optional arrays may be None."""
    given = dict(arrays)
    for name, array in optional.items():
        if array is not None:
            given[name] = array
    for name, value in scalars.items():
        if not isinstance(value, calls.NUMBERS) or value < 0:
            raise InvalidGraphError(f"{name} must be a number, at least 0, not {value!r}")
    frozen = tuple(settings)
    try:
        hash(frozen)
    except TypeError:
        frozen = _frozen(frozen)
    return tuple(calls.run(_prepare, given, scalars, build, frozen, tuple(options.items())))


def _frozen(setting: Any) -> Any:
    """The setting with tuples for its lists, so that it can be part of a key."""
    if isinstance(setting, np.ndarray):
        setting = setting.tolist()
    return tuple(map(_frozen, setting)) if isinstance(setting, (list, tuple)) else setting


def _prepare(
    inputs: dict[str, Layout],
    scalars: tuple[str, ...],
    build: Callable[..., None],
    settings: tuple[Any, ...],
    option_items: tuple[tuple[str, Any], ...],
) -> calls.Call:
    name, options = f"hipdnn.{build.__name__.removeprefix('_')}", dict(option_items)
    engine, deterministic = options.pop("engine", None), options.pop("deterministic", None)
    if options:
        raise TypeError(f"{name} has no keyword {next(iter(options))!r}")
    if not isinstance(engine, str | None):
        raise InvalidGraphError(f'engine must be a name such as "GPU_ENGINE", not {engine!r}')
    builder = Builder(name, inputs, scalars)
    build(builder, *settings)
    return builder.finish(engine, flag("deterministic", deterministic or False))


def flag(name: str, value: object) -> bool:
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise InvalidGraphError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def is_integer(value: object) -> bool:
    return isinstance(value, numbers.Integral)


class Builder:
    """A graph over the arrays of a call. Values between its nodes are never rounded below FLOAT."""

    def __init__(self, name: str, inputs: dict[str, Layout], scalars: tuple[str, ...]) -> None:
        self.name, self.inputs = name, inputs
        for label, layout in inputs.items():
            if 0 in layout.dim or not layout.dim:
                raise InvalidGraphError(
                    f"{label} has dims {list(layout.dim)}, but must have axes, and none of size 0"
                )
            if layout.data_type not in _FLOATS and label != "index":
                raise UnsupportedGraphError(
                    f"{label} has type {layout.data_type.name}, but {name} takes FLOAT, HALF, "
                    "BFLOAT16 and DOUBLE: convert it, or build a Graph"
                )
        double = any(layout.data_type is DataType.DOUBLE for layout in inputs.values())
        self.sum_type = DataType.DOUBLE if double else DataType.FLOAT
        self.graph = Graph(compute_data_type=self.sum_type, intermediate_data_type=self.sum_type)
        self._device = next(iter(inputs.values())).device
        self._scalar_count = len(scalars)
        self._names = [*inputs, *scalars]
        self._outputs: list[Layout] = []
        self._positions: dict[Tensor, int] = {}

    def input(self, name: str, rank: int = 0, first_axis: int | None = None) -> Tensor:
        """A tensor for an array, padded with 1s to `rank`. Its axes are last or at `first_axis`."""
        data_type, dim, stride, _ = self.inputs[name]
        padding = max(rank - len(dim), 0)
        before = [1] * (padding if first_axis is None else first_axis)
        after = [1] * (padding - len(before))
        tensor = Tensor(
            name=name,
            data_type=data_type,
            dim=[*before, *dim, *after],
            stride=[*before, *stride, *after],
        )
        self._positions[tensor] = self._names.index(name)
        return tensor

    def per_channel(self, name: str, channels: int, rank: int) -> Tensor:
        """A tensor [1, C, 1, ...] for an array [C]."""
        self.require_dims(name, [channels], "an entry for each channel")
        return self.input(name, rank, first_axis=1)

    def scalar(self, name: str) -> Tensor:
        tensor = Tensor(name=name, data_type=self.sum_type).set_as_runtime_parameter()
        self._positions[tensor] = self._names.index(name)
        return tensor

    def require_rank(self, name: str, least: int, form: str) -> None:
        if len(dim := self.inputs[name].dim) < least:
            raise InvalidGraphError(f"{name} has dims {list(dim)}, but must be {form}")

    def require_dims(self, name: str, dim: Sequence[int], why: str) -> None:
        if (found := list(self.inputs[name].dim)) != list(dim):
            raise InvalidGraphError(f"{name} has dims {found}, but must have {list(dim)}: {why}")

    def dims_of(self, result: Tensor) -> list[int]:
        if not result.dim:
            self.graph.validate()
        return result.dim

    def result_dims(
        self, operation: Callable[..., Tensor], *inputs: Tensor, **fields: Any
    ) -> list[int]:
        """The dims that a `Graph` method would give, once its rules hold. It adds no node."""
        graph = Graph()
        result = operation(graph, *inputs, **fields)
        graph.validate()
        return result.dim

    def epilogue(self, result: Tensor, bias: Tensor | None, activation: str | None) -> Tensor:
        """activation(result + bias + residual), each where it is given."""
        if bias is not None:
            result = self.graph.pointwise(result, bias, mode=PointwiseMode.ADD)
        if "residual" in self.inputs:
            self.require_dims("residual", self.dims_of(result), "the dims of the result")
            result = self.graph.pointwise(result, self.input("residual"), mode=PointwiseMode.ADD)
        if activation is None:
            return result
        if not isinstance(activation, str) or activation not in _ACTIVATIONS:
            known = ", ".join(f'"{name}"' for name in _ACTIVATIONS)
            raise InvalidGraphError(f"activation must be one of {known}, not {activation!r}")
        return self.graph.pointwise(result, mode=_ACTIVATIONS[activation])

    def summed(self, tensor: Tensor, dim: Sequence[int]) -> Tensor:
        """A result that sums `tensor` over the axes on which `dim` is 1."""
        if self.dims_of(tensor) != list(dim):
            return self.graph.reduction(tensor, mode=ReductionMode.ADD).set_dim(dim)
        return (
            tensor
            if tensor.is_virtual
            else self.graph.pointwise(tensor, mode=PointwiseMode.IDENTITY)
        )

    def output(self, result: Tensor, like: Tensor | DataType, axes: slice = slice(None)) -> None:
        """Returns the result's `axes`: of the type and axis order of a tensor, or row-major."""
        dim = tuple(self.dims_of(result))
        if isinstance(like, Tensor):
            layout = Layout(
                like.data_type, tuple(like.dim), tuple(like.stride), self._device
            ).dense(dim)
        else:
            layout = Layout(like, dim, tuple(packed_strides(dim)), self._device)
        self.output_strided(result, layout.data_type, layout.stride, axes)

    def output_strided(
        self, result: Tensor, data_type: DataType, stride: Sequence[int], axes: slice = slice(None)
    ) -> None:
        dim = tuple(self.dims_of(result))
        result.set_output(True).set_data_type(data_type).set_stride(stride)
        self._positions[result] = len(self._names) + len(self._outputs)
        self._outputs.append(Layout(data_type, dim[axes], tuple(stride)[axes], self._device))

    def finish(self, engine: str | None, deterministic: bool) -> calls.Call:
        if not self._outputs:
            raise InvalidGraphError(f"{self.name} is asked for no gradient")
        handle = shared_handle(self._device)
        plan = self.graph._build_launcher(handle, engine=engine, deterministic=deterministic)
        return calls.Call(
            plan=plan,
            scalar_types=[self.sum_type] * self._scalar_count,
            outputs=[(layout, None) for layout in self._outputs],
            in_plan_order=calls.pointer_order(plan, self._positions),
        )
