"""Operations whose elements each pick their inputs by position: gathering and rotary embedding."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .fields import IN, OUT, Kind, Need, Schema, accessors, extension
from .methods import GraphMethods, configure
from .operation import Operation

if TYPE_CHECKING:
    from .tensor import Tensor


@dataclass(kw_only=True, eq=False)
class GatherAttributes(Operation):
    """The entries of x along `axis` that `index` names: `numpy.take(x, index, axis, mode="clip")`.

    y has x's dims, with index's in place of that axis. `index` is INT32, by default, or INT64.
    """

    schema = Schema.own("gather")

    x: Tensor | None = extension(Kind.TENSOR, IN, Need.REQUIRED)
    index: Tensor | None = extension(Kind.TENSOR, IN, Need.REQUIRED)
    y: Tensor | None = extension(Kind.TENSOR, OUT, Need.REQUIRED)
    axis: int = extension(Kind.INT64, need=Need.DEFAULT)

    set_x, get_x = accessors(x)
    set_index, get_index = accessors(index)
    set_y, get_y = accessors(y)
    set_axis, get_axis = accessors(axis)


@dataclass(kw_only=True, eq=False)
class RotaryAttributes(Operation):
    """Turns each pair (a, b) of x's last axis into (a cos - b sin, b cos + a sin).

    Only the first `rotary_dim` features turn. Pair i is the features i and i + rotary_dim / 2, or
    2i and 2i + 1 if `interleaved`. `cos` and `sin` broadcast to x on all axes but the last. There
    they have an entry for each pair, or else for each feature that turns. `rotary_dim` defaults to
    twice their entries, or to x's features if those are fewer.
    """

    schema = Schema.own("rotary")

    x: Tensor | None = extension(Kind.TENSOR, IN, Need.REQUIRED)
    cos: Tensor | None = extension(Kind.TENSOR, IN, Need.REQUIRED)
    sin: Tensor | None = extension(Kind.TENSOR, IN, Need.REQUIRED)
    y: Tensor | None = extension(Kind.TENSOR, OUT, Need.REQUIRED)
    interleaved: bool = extension(Kind.BOOL, need=Need.DEFAULT)
    rotary_dim: int | None = extension(Kind.INT64)

    set_x, get_x = accessors(x)
    set_cos, get_cos = accessors(cos)
    set_sin, get_sin = accessors(sin)
    set_y, get_y = accessors(y)
    set_interleaved, get_interleaved = accessors(interleaved)
    set_rotary_dim, get_rotary_dim = accessors(rotary_dim)


class IndexingMethods(GraphMethods):
    def gather(
        self,
        x: Tensor,
        index: Tensor,
        axis: int | None = None,
        attributes: GatherAttributes | None = None,
        **fields: Any,
    ) -> Tensor:
        """The entries of x that `index` names along an axis, by default the first: an embedding."""
        node = configure(GatherAttributes, attributes, fields, x=x, index=index, axis=axis)
        return self._add(node, "y")[0]

    def rotary(
        self,
        x: Tensor,
        cos: Tensor,
        sin: Tensor,
        attributes: RotaryAttributes | None = None,
        **fields: Any,
    ) -> Tensor:
        """Rotary position embedding of x's last axis."""
        node = configure(RotaryAttributes, attributes, fields, x=x, cos=cos, sin=sin)
        return self._add(node, "y")[0]
