"""Attention under the signatures of FlashAttention 2."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._errors import InvalidGraphError, UnsupportedGraphError
from ._attention import attention
from ._tensors import sum_dtype


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Attention on tensors [B, S, H, D], whose diagonal runs through the bottom right corner.

    Args:
        window_size: How many keys a query sees before and after the diagonal. -1 is all of them.
        softcap: c, to replace each scaled product s with c * tanh(s / c). 0 is no cap.
        alibi_slopes: [Hq] or [B, Hq], to add -slope * (the key's distance from the diagonal).
        return_attn_probs: Return (out, softmax_lse [B, Hq, Sq], None). Not with dropout.
    """
    _require_rank(4, "[B, S, H, D]", q=q, k=k, v=v)
    bias = None
    if alibi_slopes is not None:
        queries, keys = q.shape[1], k.shape[1]
        bias = _alibi_bias(alibi_slopes, q, queries, keys, keys - queries, causal)
    results = attention(
        q.transpose(1, 2),
        k.transpose(1, 2),
        v.transpose(1, 2),
        bias=bias,
        **_options(
            dropout_p, softmax_scale, causal, window_size, softcap, deterministic, return_attn_probs
        ),
    )
    if return_attn_probs:
        return results[0].transpose(1, 2).contiguous(), results[1].squeeze(-1), None
    return results.transpose(1, 2).contiguous()


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Any:
    """`flash_attn_func` on sequences that lie end to end in tensors [tokens, H, D].

    Args:
        cu_seqlens_q, cu_seqlens_k: int32 [B + 1], where each sequence begins.
        max_seqlen_q, max_seqlen_k: The length of the longest sequence, or more.
        return_attn_probs: Return (out, softmax_lse [Hq, tokens], None). Not with dropout.
        block_table: int32 [B, T]; k and v are then pools [pages, page_size, H, D]. Forward only.
    """
    _require_rank(3, "[tokens, H, D]", q=q)
    options = _options(
        dropout_p, softmax_scale, causal, window_size, softcap, deterministic, return_attn_probs
    )
    queries, keys = _as_size(max_seqlen_q), _as_size(max_seqlen_k)
    if block_table is None:
        options.update(cu_seqlens_kv=cu_seqlens_k, max_seqlen_kv=keys)
    else:
        _require_rank(4, "[pages, page_size, H, D], since block_table is given", k=k, v=v)
        keys = block_table.shape[-1] * k.shape[1]
        k, v = k.transpose(1, 2), v.transpose(1, 2)
        options.update(page_table=block_table, seq_len_kv=cu_seqlens_k.diff())
    if alibi_slopes is not None:
        shift = (cu_seqlens_k - cu_seqlens_q).diff().view(-1, 1, 1, 1)
        options["bias"] = _alibi_bias(alibi_slopes, q, queries, keys, shift, causal)
    results = attention(q, k, v, cu_seqlens_q=cu_seqlens_q, max_seqlen_q=queries, **options)
    if return_attn_probs:
        return results[0].contiguous(), results[1].squeeze(-1).t().contiguous(), None
    return results.contiguous()


def _require_rank(rank: int, form: str, **tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        if tensor.dim() != rank:
            raise InvalidGraphError(f"{name} has dims {list(tensor.shape)}, but must be {form}")


def _as_size(size: int | Tensor) -> int:
    return int(size) if isinstance(size, Tensor) else size


def _options(
    dropout_p: float,
    softmax_scale: float | None,
    causal: bool,
    window_size: tuple[int, int],
    softcap: float,
    deterministic: bool,
    return_attn_probs: bool,
) -> dict[str, Any]:
    if return_attn_probs and dropout_p:
        raise UnsupportedGraphError("return_attn_probs cannot give the weights after dropout")
    return {
        "dropout_p": dropout_p,
        "scale": softmax_scale,
        "causal": causal,
        "window": window_size,
        "alignment": "bottom_right",
        "softcap": softcap or None,
        "deterministic": deterministic,
        "return_stats": return_attn_probs,
    }


def _alibi_bias(
    slopes: Tensor, q: Tensor, queries: int, keys: int, shift: int | Tensor, causal: bool
) -> Tensor:
    """The bias for the caller's own slopes, where query i has key i + shift on its diagonal."""
    if slopes.dim() not in (1, 2) or slopes.shape[-1] != q.shape[-2]:
        raise InvalidGraphError(
            f"alibi_slopes has dims {list(slopes.shape)}, but must be [Hq] or [B, Hq], "
            f"with Hq = {q.shape[-2]}"
        )
    slopes = slopes[..., None, None].to(sum_dtype(slopes))  # 16 bits cannot count the keys.
    key = torch.arange(keys, device=q.device)
    if causal:  # A row's constant leaves its softmax as it is, so one row serves every query.
        return slopes * key
    return -slopes * (key - torch.arange(queries, device=q.device)[:, None] - shift).abs()
