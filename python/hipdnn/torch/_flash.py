"""Attention under the signatures of FlashAttention 2."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._errors import InvalidGraphError, UnsupportedGraphError
from ._attention import attention
from ._operators import needs_gradient
from ._tensors import accumulator_dtype, require_dense


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] | Tensor = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Attention on tensors [B, S, H, D], whose diagonal runs through the bottom right corner.

    Args:
        window_size: How many keys a query sees before and after the diagonal. -1 is all of them.
        softcap: c, to replace each scaled dot product s with c * tanh(s / c). 0 is no cap.
        alibi_slopes: [Hq] or [B, Hq], to add -slope * (the key's distance from the diagonal).
        return_attn_probs: Return (out, softmax_lse [B, Hq, Sq], None). Not with dropout. As in
            FlashAttention, a causal call's softmax_lse counts ALiBi as slope * (the key's index).
    """
    _require_rank(4, "[B, S, H, D]", q=q, k=k, v=v)
    options = _options(
        dropout_p, softmax_scale, causal, window_size, softcap, deterministic, return_attn_probs
    )
    queries, keys = q.shape[1], k.shape[1]
    if alibi_slopes is not None:
        options["alibi_slopes"] = slopes = _slopes(alibi_slopes, q)
        if needs_gradient([alibi_slopes]):
            options["bias"] = _gradient_path(alibi_slopes, queries, keys, keys - queries, causal)
    results = attention(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), **options)
    if not return_attn_probs:
        return results.transpose(1, 2).contiguous()
    lse = results[1].squeeze(-1)
    if causal and alibi_slopes is not None:
        diagonal = torch.arange(keys - queries, keys, device=q.device)
        lse = lse + (slopes[..., None] * diagonal).to(lse.dtype)
    return results[0].transpose(1, 2).contiguous(), lse, None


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
    window_size: tuple[int, int] | Tensor = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Any:
    """`flash_attn_func` on sequences that lie end to end in tensors [tokens, H, D].

    Args:
        cu_seqlens_q, cu_seqlens_k: int32 [B + 1], where each sequence begins.
        max_seqlen_q, max_seqlen_k: The length of the longest sequence. They are hints for speed,
            which never change the result.
        return_attn_probs: Return (out, softmax_lse [Hq, tokens], None). Not with dropout.
        block_table: int32 [B, T]; k and v are then pools [pages, page_size, H, D]. Forward only.
    """
    _require_rank(3, "[tokens, H, D]", q=q)
    _require_rank(1, "[B + 1]", cu_seqlens_q=cu_seqlens_q, cu_seqlens_k=cu_seqlens_k)
    options = _options(
        dropout_p, softmax_scale, causal, window_size, softcap, deterministic, return_attn_probs
    )
    options.update(cu_seqlens_q=cu_seqlens_q, max_seqlen_q=_as_size(max_seqlen_q))
    if block_table is None:
        options.update(cu_seqlens_kv=cu_seqlens_k, max_seqlen_kv=_as_size(max_seqlen_k))
    else:
        _require_rank(4, "[pages, page_size, H, D], since block_table is given", k=k, v=v)
        k, v = k.transpose(1, 2), v.transpose(1, 2)
        options.update(page_table=block_table, seq_len_kv=cu_seqlens_k.diff())
    if alibi_slopes is not None:
        options["alibi_slopes"] = slopes = _slopes(alibi_slopes, q)
        if needs_gradient([alibi_slopes]):
            queries, keys = cu_seqlens_q.diff(), cu_seqlens_k.diff()
            shift = (keys - queries).view(-1, 1, 1, 1)
            longest = int(queries.max()), int(keys.max())
            options["bias"] = _gradient_path(alibi_slopes, *longest, shift, causal)
    results = attention(q, k, v, **options)
    if not return_attn_probs:
        return results.contiguous()
    lse = results[1].squeeze(-1)
    if causal and alibi_slopes is not None and len(cu_seqlens_q) > 1:
        token = torch.arange(q.shape[0], device=q.device)
        sequence = torch.searchsorted(cu_seqlens_q[1:-1].contiguous(), token, right=True)
        diagonal = token + (cu_seqlens_k.diff() - cu_seqlens_q[1:])[sequence]
        slopes = slopes.expand(len(cu_seqlens_q) - 1, -1)[sequence]
        lse = lse + (slopes * diagonal[:, None]).to(lse.dtype)
    return results[0].contiguous(), lse.t().contiguous(), None


def _require_rank(rank: int, form: str, **tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            raise InvalidGraphError(f"{name} must be a tensor {form}, not {type(tensor).__name__}")
        if tensor.is_nested or tensor.dim() != rank:
            require_dense(**tensors)
            raise InvalidGraphError(f"{name} has dims {list(tensor.shape)}, but must be {form}")


def _as_size(size: int | Tensor) -> int:
    return int(size) if isinstance(size, Tensor) else size


def _options(
    dropout_p: float,
    softmax_scale: float | None,
    causal: bool,
    window_size: tuple[int, int] | Tensor,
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


def _slopes(slopes: Tensor, q: Tensor) -> Tensor:
    """The slopes as `attention` takes them: with no gradient, and in float32 or float64."""
    require_dense(alibi_slopes=slopes)
    if slopes.dim() not in (1, 2) or slopes.shape[-1] != q.shape[-2] or slopes.is_complex():
        raise InvalidGraphError(
            f"alibi_slopes is {slopes.dtype} {list(slopes.shape)}, but must be real and [Hq] or "
            f"[B, Hq], with Hq = {q.shape[-2]}"
        )
    return slopes.detach().to(accumulator_dtype(slopes))


def _gradient_path(
    slopes: Tensor, queries: int, keys: int, shift: int | Tensor, causal: bool
) -> Tensor:
    """A bias of zeros through which learned slopes get their gradient, since no kernel gives one.

    Query i has key i + shift on its diagonal.
    """
    zeros = (slopes - slopes.detach())[..., None, None].to(accumulator_dtype(slopes))
    key = torch.arange(keys, device=slopes.device)
    if causal:  # A constant in a row does not change its softmax, so one row serves every query.
        return zeros * key
    return -zeros * (key - torch.arange(queries, device=slopes.device)[:, None] - shift).abs()
