"""The sliding windows of convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._errors import InvalidGraphError
from ..ops.tensor import Tensor
from .recipe import is_integer

# One size for every spatial axis, or one for each.
Sizes = int | Sequence[int]


def spatial_axes(x: Tensor) -> int:
    if len(x.dim) < 3 or 0 in x.dim[1:]:
        raise InvalidGraphError(
            f"{x.name} has dims {x.dim}, but must be [N, C, ...], with one or more spatial axes, "
            "and only N may be 0"
        )
    return len(x.dim) - 2


def per_axis(name: str, sizes: Any, axes: int, least: int) -> list[int]:
    listed = list(sizes) if isinstance(sizes, (tuple, list)) else [sizes] * axes
    if len(listed) != axes or not all(map(is_integer, listed)):
        raise InvalidGraphError(
            f"{name} must be an integer, or one for each of the {axes} spatial axes, not {sizes!r}"
        )
    if min(listed) < least:
        raise InvalidGraphError(f"{name} is {listed}, and must be at least {least}")
    return list(map(int, listed))


def geometry(settings: Any, axes: int) -> dict[str, Any]:
    """The fields that convolution and pooling nodes share, from settings of the same names."""
    return {
        "stride": per_axis("stride", settings.stride, axes, 1),
        "pre_padding": per_axis("padding", settings.pre_padding, axes, 0),
        "post_padding": per_axis("padding", settings.post_padding, axes, 0),
        "dilation": per_axis("dilation", settings.dilation, axes, 1),
    }
