"""The keywords that place the windows of convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._errors import InvalidGraphError
from .builder import is_integer

# One size for every spatial axis, or one for each.
Sizes = int | Sequence[int]
# The same, where an axis may also have a pair: (before, after).
Padding = int | Sequence[int | Sequence[int]]


def per_axis(name: str, sizes: Any, axes: int) -> list[int]:
    listed = list(sizes) if isinstance(sizes, tuple) else [sizes] * axes
    if len(listed) != axes or not all(map(is_integer, listed)):
        raise InvalidGraphError(
            f"{name} must be an integer, or one for each of the {axes} spatial axes, not {sizes!r}"
        )
    return listed


def paddings(padding: Any, axes: int) -> dict[str, list[int]]:
    """The fields `pre_padding` and `post_padding`."""
    listed = padding if isinstance(padding, tuple) else (padding,) * axes
    pairs = [each if isinstance(each, tuple) else (each, each) for each in listed]
    if len(pairs) != axes or not all(
        len(pair) == 2 and all(map(is_integer, pair)) for pair in pairs
    ):
        raise InvalidGraphError(
            f"padding must be an integer, or for each of the {axes} spatial axes an integer or a "
            f"pair (before, after), not {padding!r}"
        )
    return {"pre_padding": [pair[0] for pair in pairs], "post_padding": [pair[1] for pair in pairs]}
