"""What programs use around FlashAttention's functions, under its signatures."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from .._errors import InvalidGraphError
from ._tensors import accumulator_dtype


def unpad_input(
    hidden_states: Tensor, attention_mask: Tensor, unused_mask: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor, int, Tensor]:
    """Packs the tokens of [B, S, ...] whose `attention_mask` [B, S] is not 0.

    Those that `unused_mask` marks are packed too, but do not count as used.

    Returns:
        The tokens [tokens, ...], their indices among B * S, cu_seqlens, max_seqlen and seqused.
    """
    if hidden_states.shape[:2] != attention_mask.shape:
        raise InvalidGraphError(
            f"attention_mask has dims {list(attention_mask.shape)}, but must have the first two of "
            f"hidden_states, {list(hidden_states.shape)}"
        )
    used = attention_mask.bool()
    kept = used if unused_mask is None else used | unused_mask.bool()
    lengths = kept.sum(-1, dtype=torch.int32)
    indices = kept.flatten().nonzero().flatten()
    starts = torch.nn.functional.pad(lengths.cumsum(0, dtype=torch.int32), (1, 0))
    longest = int(lengths.max()) if len(lengths) else 0
    tokens = hidden_states.flatten(0, 1).index_select(0, indices)
    return tokens, indices, starts, longest, used.sum(-1, dtype=torch.int32)


def pad_input(hidden_states: Tensor, indices: Tensor, batch: int, seqlen: int) -> Tensor:
    """Undoes `unpad_input`: [batch, seqlen, ...], with zeros for padding."""
    padded = hidden_states.new_zeros((batch * seqlen, *hidden_states.shape[1:]))
    return padded.index_copy_(0, indices, hidden_states).unflatten(0, (batch, seqlen))


def apply_rotary_emb(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool = False,
    inplace: bool = False,
    seqlen_offsets: int | Tensor = 0,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
) -> Tensor:
    """Rotates the first 2 * pairs columns of x [B, S, H, D] by each token's position.

    Args:
        cos, sin: [positions, pairs]. A position past their end counts as the last.
        interleaved: A pair's columns are neighbours, and not `pairs` apart.
        seqlen_offsets: The position of each sequence's first token: an integer, or [B].
        cu_seqlens: [B + 1], where each sequence begins in x [tokens, H, D].
        max_seqlen: Unused.
    """
    if x.dim() != (4 if cu_seqlens is None else 3):
        raise InvalidGraphError(
            f"x has dims {list(x.shape)}, but must be [B, S, H, D], "
            "or [tokens, H, D] with cu_seqlens"
        )
    if cos.dim() != 2 or cos.shape != sin.shape or 2 * cos.shape[1] > x.shape[-1]:
        raise InvalidGraphError(
            f"cos and sin have dims {list(cos.shape)} and {list(sin.shape)}, but must both be "
            f"[positions, pairs], with at most {x.shape[-1] // 2} pairs"
        )
    positions = _positions(x, seqlen_offsets, cu_seqlens).clamp(0, len(cos) - 1)
    cos, sin = (table[positions].unsqueeze(-2).to(accumulator_dtype(x)) for table in (cos, sin))
    pairs, axis = cos.shape[-1], -1 if interleaved else -2
    turned = x[..., : 2 * pairs].to(cos.dtype)
    first, second = turned.unflatten(-1, (pairs, 2) if interleaved else (2, pairs)).unbind(axis)
    turned = torch.stack([first * cos - second * sin, first * sin + second * cos], axis)
    result = x if inplace else x.clone()
    result[..., : 2 * pairs] = turned.flatten(-2)
    return result


def _positions(x: Tensor, offsets: int | Tensor, starts: Tensor | None) -> Tensor:
    token = torch.arange(x.shape[-3], device=x.device)
    if starts is None:
        return token + (offsets[:, None] if isinstance(offsets, Tensor) else offsets)
    sequence = sequence_of(token, starts)
    return (
        token - starts[sequence] + (offsets[sequence] if isinstance(offsets, Tensor) else offsets)
    )


def sequence_of(token: Tensor, starts: Tensor) -> Tensor:
    """The sequence of each token of a packed batch."""
    return torch.searchsorted(starts[1:-1].contiguous(), token, right=True)


def merge_attention(
    outs: Sequence[Tensor] | Tensor, lses: Sequence[Tensor] | Tensor
) -> tuple[Tensor, Tensor]:
    """Attention over all keys, from attention over separate ranges of them.

    Args:
        outs: Each range's result, [B, S, H, D] or [tokens, H, D]. A tensor has them along axis 0.
        lses: Their softmax_lse, [B, H, S] or [H, tokens]. -inf marks a row that saw no key.

    Returns:
        (out, softmax_lse), which can be merged again.
    """
    parts, stats = (x if isinstance(x, Tensor) else torch.stack(list(x)) for x in (outs, lses))
    if stats.dim() < 3 or parts.shape[:-1] != stats.mT.shape:
        raise InvalidGraphError(
            f"outs and lses have dims {list(parts.shape)} and {list(stats.shape)}, but must be "
            "[ranges, B, S, H, D] and [ranges, B, H, S], or both without B"
        )
    is_empty = stats.isneginf().all(0)
    stats = stats.masked_fill(is_empty, 0)
    weights = stats.softmax(0).masked_fill(is_empty, 0).mT.unsqueeze(-1)
    out = (parts.masked_fill(weights == 0, 0) * weights).sum(0).to(parts.dtype)
    return out, stats.logsumexp(0).masked_fill(is_empty, -torch.inf)
