"""From PyTorch's `BlockMask`, which lists each row's blocks, to our kinds of blocks, and back."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, create_mask

from .._arrays import torch_private
from .._errors import InvalidGraphError
from .._scores import block_mask as ours
from .._scores.block_mask import BLOCK, EMPTY, FULL, PARTIAL, find_kinds
from .._scores.tracing import captured

MaskMod = Callable[..., Any]

_UNLIMITED = 2**30  # The block size of PyTorch's mask that hides nothing.

# For each mask: its lists, their versions, and the kinds that those gave.
_KINDS: weakref.WeakKeyDictionary[BlockMask, tuple[Any, Any, Tensor]] = weakref.WeakKeyDictionary()


class Blocks(NamedTuple):
    """What attention needs of a `BlockMask`."""

    lists: tuple[Any, ...]  # kv_num_blocks, kv_indices, and the same for the full blocks.
    size: tuple[int, int]
    mask_mod: MaskMod | None
    owner: BlockMask | None = None

    @staticmethod
    def of(mask: BlockMask | None, queries: int, keys: int) -> Blocks | None:
        if mask is None:
            return None
        if not isinstance(mask, BlockMask):
            raise InvalidGraphError(f"block_mask must be PyTorch's BlockMask, not {type(mask)}")
        if min(mask.BLOCK_SIZE) < _UNLIMITED and tuple(mask.seq_lengths) != (queries, keys):
            raise InvalidGraphError(
                f"block_mask was made for the lengths {mask.seq_lengths}, not {(queries, keys)}"
            )
        lists = mask.kv_num_blocks, mask.kv_indices, mask.full_kv_num_blocks, mask.full_kv_indices
        return Blocks(lists, mask.BLOCK_SIZE, mask.mask_mod, mask)


def kinds_and_mask(blocks: Blocks, queries: int, keys: int) -> tuple[Any, MaskMod | None]:
    """Blocks that are no multiple of ours become part of the mask_mod."""
    rows, columns = blocks.size
    if min(rows, columns) >= _UNLIMITED:
        return None, blocks.mask_mod
    own, kinds = _cached(blocks, lambda: _tables(blocks, queries, keys))
    if rows % BLOCK == columns % BLOCK == 0:
        return kinds, blocks.mask_mod

    def mask_mod(b: Any, h: Any, i: Any, j: Any) -> Any:
        kind = captured(own)[b, h, i // rows, j // columns]
        inside = blocks.mask_mod(b, h, i, j) if blocks.mask_mod else True
        return (kind == FULL) | ((kind == PARTIAL) & inside)

    return kinds, mask_mod


def _cached(blocks: Blocks, find: Callable[[], Any]) -> Any:
    lists = [each for each in blocks.lists if each is not None]
    # A replayed graph must follow lists that are changed in place.
    is_capturing = lists[0].is_cuda and torch.cuda.is_current_stream_capturing()
    if blocks.owner is None or is_capturing or any(map(torch.is_inference, lists)):
        return find()
    key = [(id(each), torch_private.version(each)) for each in lists]
    known = _KINDS.get(blocks.owner)
    if known is None or known[1] != key:
        with torch.inference_mode(False):
            known = _KINDS[blocks.owner] = lists, key, find()
    return known[2]


def _tables(blocks: Blocks, queries: int, keys: int) -> tuple[Tensor, Tensor]:
    """The kinds of the mask's own blocks, and of ours."""
    rows, columns = blocks.size
    width, device = (keys + columns - 1) // columns, blocks.lists[0].device
    # The last column takes the unused entries of the lists.
    own = torch.zeros(*blocks.lists[0].shape, width + 1, dtype=torch.uint8, device=device)
    for kind, (counts, indices) in ((PARTIAL, blocks.lists[:2]), (FULL, blocks.lists[2:])):
        if counts is not None:
            is_used = torch.arange(indices.shape[-1], device=device) < counts[..., None]
            places = torch.where(is_used & (indices >= 0), indices, width).clamp(max=width)
            own = own.scatter(-1, places.long(), kind)
    own = own[(None,) * (4 - own.dim())][..., :width]
    if rows == columns == BLOCK:
        return own, own

    # A block of ours takes the lowest and the highest kind among those that it overlaps.
    lowest = highest = own
    for axis, size, length in ((2, rows, queries), (3, columns, keys)):
        starts = torch.arange(0, length, BLOCK, device=device)[:, None]
        offsets = (torch.arange(0, BLOCK + size - 1, size, device=device)).clamp(max=BLOCK - 1)
        overlapped = ((starts + offsets).clamp(max=length - 1) // size).clamp(
            max=own.shape[axis] - 1
        )
        index = (slice(None),) * axis + (overlapped,)
        lowest, highest = lowest[index].amin(axis + 1), highest[index].amax(axis + 1)
    return own, (highest != EMPTY).byte() + (lowest == FULL).byte()


def create_block_mask(
    mask_mod: MaskMod,
    B: int | None,
    H: int | None,
    Q_LEN: int,
    KV_LEN: int,
    device: Any = None,
    BLOCK_SIZE: int | tuple[int, int] = BLOCK,
) -> BlockMask:
    """PyTorch's function of this name, but it holds only a strip of the dense mask at a time."""
    device = device or torch.accelerator.current_accelerator(check_available=True) or "cpu"
    size = (BLOCK_SIZE, BLOCK_SIZE) if isinstance(BLOCK_SIZE, int) else BLOCK_SIZE

    def strip(first: int, rows: int) -> Tensor:
        return create_mask(
            lambda b, h, i, j: mask_mod(b, h, i + first, j), B, H, rows, KV_LEN, device
        )

    kinds = find_kinds(torch, strip, (B or 1, H or 1, Q_LEN, KV_LEN), size)
    lists = []
    for kind in (PARTIAL, FULL):
        is_other = (kinds != kind).byte()
        counts = (kinds == kind).sum(-1, dtype=torch.int32)
        lists += [counts.contiguous(), is_other.argsort(dim=-1, stable=True).int().contiguous()]
    return BlockMask.from_kv_blocks(
        *lists, BLOCK_SIZE=size, mask_mod=mask_mod, seq_lengths=(Q_LEN, KV_LEN)
    )


def draw_block_mask(block_mask: BlockMask, batch: int = 0, head: int = 0) -> str:
    """An SVG picture of the blocks that attention visits: see `hipdnn.BlockMask.to_svg`."""
    blocks = Blocks.of(block_mask, *block_mask.seq_lengths)
    assert blocks is not None
    return ours.BlockMask(_tables(blocks, *block_mask.seq_lengths)[1]).to_svg(batch, head)
