"""Operations that rearrange elements. They copy nothing wherever strides can express the result."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import TYPE_CHECKING, Any, SupportsIndex

from .fields import IN, OUT, Kind, Need, Schema, accessors, extension
from .methods import GraphMethods, configure
from .operation import Operation

if TYPE_CHECKING:
    from .tensor import Tensor

_AxisIndex = SupportsIndex | slice | EllipsisType
Index = _AxisIndex | Sequence[_AxisIndex]

_FAR = 2**63 - 1  # Past the end of any axis.


@dataclass(kw_only=True, eq=False)
class _View(Operation):
    x: Tensor | None = extension(Kind.TENSOR, IN, Need.REQUIRED)
    y: Tensor | None = extension(Kind.TENSOR, OUT, Need.REQUIRED)

    set_x, get_x = accessors(x)
    set_y, get_y = accessors(y)


@dataclass(kw_only=True, eq=False)
class ReshapeAttributes(_View):
    """x's elements, in row-major order, with the dims `shape`. One entry may be -1: what is left.

    With no `shape`, the caller sets y's dims.
    """

    schema = Schema.own("reshape")

    shape: Sequence[int] = extension(Kind.INT64_LIST, need=Need.DEFAULT)

    set_shape, get_shape = accessors(shape)


@dataclass(kw_only=True, eq=False)
class PermuteAttributes(_View):
    """Axis i of y is axis `axes[i]` of x. A negative axis counts from the last."""

    schema = Schema.own("permute")

    axes: Sequence[int] = extension(Kind.INT64_LIST, need=Need.REQUIRED)

    set_axes, get_axes = accessors(axes)


@dataclass(kw_only=True, eq=False)
class SliceAttributes(_View):
    """Takes `start[i]:stop[i]:step[i]` of each axis `axes[i]`, as Python slices a list.

    A step of 0 takes the one position `start[i]`, and drops the axis.
    """

    schema = Schema.own("slice")

    axes: Sequence[int] = extension(Kind.INT64_LIST, need=Need.DEFAULT)
    start: Sequence[int] = extension(Kind.INT64_LIST, need=Need.DEFAULT)
    stop: Sequence[int] = extension(Kind.INT64_LIST, need=Need.DEFAULT)
    step: Sequence[int] = extension(Kind.INT64_LIST, need=Need.DEFAULT)

    set_axes, get_axes = accessors(axes)
    set_start, get_start = accessors(start)
    set_stop, get_stop = accessors(stop)
    set_step, get_step = accessors(step)


@dataclass(kw_only=True, eq=False)
class BroadcastAttributes(_View):
    """x, repeated to the dims `shape` as in NumPy."""

    schema = Schema.own("broadcast")

    shape: Sequence[int] = extension(Kind.INT64_LIST, need=Need.REQUIRED)

    set_shape, get_shape = accessors(shape)


@dataclass(kw_only=True, eq=False)
class AsStridedAttributes(_View):
    """The elements at `offset + sum(index * stride)` from x's first, in the layout that x declares.

    They must lie between x's lowest element and its highest.
    """

    schema = Schema.own("as_strided")

    shape: Sequence[int] = extension(Kind.INT64_LIST, need=Need.REQUIRED)
    stride: Sequence[int] = extension(Kind.INT64_LIST, need=Need.REQUIRED)
    offset: int = extension(Kind.INT64, need=Need.DEFAULT)

    set_shape, get_shape = accessors(shape)
    set_stride, get_stride = accessors(stride)
    set_offset, get_offset = accessors(offset)


@dataclass(kw_only=True, eq=False)
class ConcatenateAttributes(Operation):
    """Joins the inputs along `axis`. Their other dims agree."""

    schema = Schema.own("concatenate")

    inputs: list[Tensor] = extension(Kind.TENSOR_LIST, IN, Need.REQUIRED)
    y: Tensor | None = extension(Kind.TENSOR, OUT, Need.REQUIRED)
    axis: int = extension(Kind.INT64, need=Need.DEFAULT)

    set_inputs, get_inputs = accessors(inputs)
    set_y, get_y = accessors(y)
    set_axis, get_axis = accessors(axis)


def _range_of(index: Any) -> tuple[int, int, int]:
    """The start, stop and step that a node has for the index of one axis."""
    if isinstance(index, bool) or not isinstance(index, slice | SupportsIndex):
        raise TypeError(f"an index must be an integer, a slice or ..., not {index!r}")
    if not isinstance(index, slice):
        return operator.index(index), 0, 0
    step = 1 if index.step is None else operator.index(index.step)
    if step == 0:
        raise ValueError("a slice's step cannot be 0")
    first, beyond = (0, _FAR) if step > 0 else (-1, -_FAR)
    start = first if index.start is None else operator.index(index.start)
    return start, beyond if index.stop is None else operator.index(index.stop), step


def _slice_fields(index: Index) -> dict[str, list[int]]:
    indices = list(index) if isinstance(index, Sequence) else [index]
    fields: dict[str, list[int]] = {"axes": [], "start": [], "stop": [], "step": []}
    shift = 0  # The axes after an ellipsis count from the last.
    for place, each in enumerate(indices):
        if each is ... and not shift:
            shift = len(indices)
            continue
        for values, value in zip(fields.values(), (place - shift, *_range_of(each)), strict=True):
            values.append(value)
    return fields


class ViewMethods(GraphMethods):
    def reshape(
        self,
        x: Tensor,
        shape: Sequence[int] | None = None,
        attributes: ReshapeAttributes | None = None,
        **fields: Any,
    ) -> Tensor:
        """x's elements, in row-major order, with other dims. One of them may be -1."""
        return self._add(configure(ReshapeAttributes, attributes, fields, x=x, shape=shape), "y")[0]

    def permute(
        self,
        x: Tensor,
        axes: Sequence[int] | None = None,
        attributes: PermuteAttributes | None = None,
        **fields: Any,
    ) -> Tensor:
        """x with its axes in the order `axes`."""
        return self._add(configure(PermuteAttributes, attributes, fields, x=x, axes=axes), "y")[0]

    def slice(
        self,
        x: Tensor,
        index: Index | None = None,
        attributes: SliceAttributes | None = None,
        **fields: Any,
    ) -> Tensor:
        """`x[index]` as in NumPy, for slices, integers and `...`. `numpy.s_` writes an index."""
        ranges = {} if index is None else _slice_fields(index)
        return self._add(configure(SliceAttributes, attributes, fields, x=x, **ranges), "y")[0]

    def broadcast(
        self,
        x: Tensor,
        shape: Sequence[int] | None = None,
        attributes: BroadcastAttributes | None = None,
        **fields: Any,
    ) -> Tensor:
        """x, repeated to the dims `shape`."""
        node = configure(BroadcastAttributes, attributes, fields, x=x, shape=shape)
        return self._add(node, "y")[0]

    def as_strided(
        self,
        x: Tensor,
        shape: Sequence[int] | None = None,
        stride: Sequence[int] | None = None,
        offset: int | None = None,
        attributes: AsStridedAttributes | None = None,
        **fields: Any,
    ) -> Tensor:
        """x's memory under other dims and strides, from `offset` elements past its first."""
        node = configure(
            AsStridedAttributes, attributes, fields, x=x, shape=shape, stride=stride, offset=offset
        )
        return self._add(node, "y")[0]

    def concatenate(
        self,
        inputs: Iterable[Tensor],
        axis: int | None = None,
        attributes: ConcatenateAttributes | None = None,
        **fields: Any,
    ) -> Tensor:
        """Joins tensors along an axis, by default the first."""
        node = configure(ConcatenateAttributes, attributes, fields, inputs=list(inputs), axis=axis)
        return self._add(node, "y")[0]
