"""Which blocks of 128 queries by 128 keys a mask hides, leaves whole, or cuts through."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._errors import InvalidGraphError

BLOCK = 128
EMPTY, PARTIAL, FULL = range(3)

_STRIP_SCORES = 2**24  # A mask is found in strips of about this many.
_COLOURS = {PARTIAL: "#9cc3e6", FULL: "#1f5f9e"}


@dataclass(frozen=True, eq=False)
class BlockMask:
    """A `mask_mod`, and what it makes of each block. A notebook shows it as a picture.

    `kinds` is uint8 [B, H, ceil(Sq / 128), ceil(Skv / 128)], where B and H may be 1. Attention
    skips a block of kind 0, applies `mask_mod` in one of kind 1, and keeps all of one of kind 2.
    `lengths` are the most queries and keys that the kinds hold for, if those are known.
    """

    __module__ = "hipdnn"

    kinds: Any
    mask_mod: Callable[..., Any] | None = None
    lengths: tuple[int, int] | None = None

    def to_svg(self, batch: int = 0, head: int = 0) -> str:
        """Queries run down and keys across. Full blocks are dark, and partial ones light."""
        rows = np.array(self.kinds[batch, head].tolist())
        height, width = rows.shape
        scale = 256 / max(height, width)
        shapes = [f'<rect width="{width}" height="{height}" fill="#f0f0f0"/>']
        for y, row in enumerate(rows):
            edges = [0, *(np.flatnonzero(np.diff(row)) + 1), width]
            shapes += [
                f'<rect x="{x}" y="{y}" width="{end - x}" height="1" fill="{_COLOURS[row[x]]}"/>'
                for x, end in itertools.pairwise(edges)
                if row[x] in _COLOURS
            ]
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width * scale:g}" '
            f'height="{height * scale:g}" viewBox="0 0 {width} {height}" '
            f'shape-rendering="crispEdges">{"".join(shapes)}</svg>\n'
        )

    def _repr_svg_(self) -> str:
        return self.to_svg()


def create_block_mask(
    mask_mod: Callable[..., Any],
    batch: int | None,
    heads: int | None,
    seq_len_q: int,
    seq_len_kv: int,
    *,
    like: Any = None,
) -> BlockMask:
    """Calls `mask_mod(b, h, i, j)` on arrays of indices, a strip at a time, to sort the blocks.

    `batch` or `heads` is None if the mask does not depend on it. The arrays are of the library and
    device of `like`, by default NumPy's. Make a new block mask when a captured array changes.
    """
    xp = np if like is None else sys.modules[type(like).__module__.partition(".")[0]]
    xp = like.__array_namespace__() if not hasattr(xp, "arange") else xp
    where = {"device": like.device} if xp.__name__ == "torch" else {}
    sizes = batch or 1, heads or 1, seq_len_q, seq_len_kv

    def strip(first: int, rows: int) -> Any:
        shape = *sizes[:2], rows, seq_len_kv
        b, h, i, j = (
            xp.arange(size, **where).reshape(-1, *[1] * (3 - axis))
            for axis, size in enumerate(shape)
        )
        return xp.broadcast_to(xp.asarray(mask_mod(b, h, i + first, j), **where) != 0, shape)

    return BlockMask(find_kinds(xp, strip, sizes), mask_mod, (seq_len_q, seq_len_kv))


def find_kinds(
    xp: Any,
    strip: Callable[[int, int], Any],
    sizes: tuple[int, int, int, int],
    block: tuple[int, int] = (BLOCK, BLOCK),
) -> Any:
    """`strip(first, rows)` gives that many rows of the dense mask, as an array of `xp`."""
    if min(*sizes, *block) < 1:
        raise InvalidGraphError(f"the sizes {sizes} and the block {block} must be positive")
    batch, heads, queries, keys = sizes
    step = max(1, _STRIP_SCORES // (batch * heads * block[0] * keys)) * block[0]

    def by_blocks(reduce: Any, mask: Any) -> Any:
        for size in block:  # Each turn reduces the rows, and then exchanges them with the columns.
            whole = mask.shape[2] // size * size
            blocks = mask[:, :, :whole].reshape(batch, heads, whole // size, size, mask.shape[3])
            parts = [reduce(blocks, axis=3)]
            if whole < mask.shape[2]:
                parts.append(reduce(mask[:, :, whole:], axis=2, keepdims=True))
            mask = xp.concatenate(parts, axis=2).swapaxes(2, 3)
        return xp.asarray(mask, dtype=xp.uint8)

    kinds = []
    for first in range(0, queries, step):
        mask = strip(first, min(step, queries - first))
        kinds.append(by_blocks(xp.any, mask) + by_blocks(xp.all, mask))
    joined = xp.concatenate(kinds, axis=2)
    return joined.reshape(-1).reshape(joined.shape)  # Row-major.
