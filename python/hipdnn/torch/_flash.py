"""Attention under the signatures of FlashAttention 2."""

from __future__ import annotations

from typing import Any, TypedDict, Unpack

import torch
from torch import Tensor

from .._errors import InvalidGraphError, UnsupportedGraphError
from ._attention import attention
from ._cached_attention import cached_attention
from ._flash_helpers import sequence_of
from ._operators import needs_gradient
from ._tensors import accumulator_dtype, require_dense


class ServerOptions(TypedDict, total=False):
    """The keywords that every function takes beyond FlashAttention 2's.

    Attributes:
        out: The tensor to write the result into.
        return_softmax_lse: Return (out, softmax_lse), the log of each row's sum of exponentials.
        q_descale, k_descale, v_descale: One element, [Hkv] or [B, Hkv], to multiply q, k or v by.
        s_aux: [Hq], a sink: a logit for each head that joins the softmax's denominator.
        num_splits: Unused but for 1, which is `deterministic`: the GPU chooses the splits.
    """

    out: Tensor | None
    return_softmax_lse: bool
    q_descale: Tensor | None
    k_descale: Tensor | None
    v_descale: Tensor | None
    s_aux: Tensor | None
    num_splits: int


_SERVER_OPTIONS = frozenset(ServerOptions.__annotations__)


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
    **keywords: Unpack[ServerOptions],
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
    options = _options(q, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic)
    queries, keys = q.shape[1], k.shape[1]
    if needs_gradient([alibi_slopes]):
        options["bias"] = _gradient_path(alibi_slopes, queries, keys, keys - queries, causal)
    results = _attend(q, k, v, options, keywords, dropout_p, return_attn_probs)
    if not return_attn_probs:
        return results
    out, lse = results
    if causal and alibi_slopes is not None:
        diagonal = torch.arange(keys - queries, keys, device=q.device)
        lse = lse + (options["alibi_slopes"][..., None] * diagonal).to(lse.dtype)
    return out, lse, None


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor | None = None,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] | Tensor = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
    *,
    page_table: Tensor | None = None,
    seqused_q: Tensor | None = None,
    seqused_k: Tensor | None = None,
    out: Tensor | None = None,
    return_softmax_lse: bool = False,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    s_aux: Tensor | None = None,
    num_splits: int = 0,
) -> Any:
    """`flash_attn_func` on sequences that lie end to end in tensors [tokens, H, D].

    The keywords of `ServerOptions` are spelled out, since clients pass only what a signature names.

    Args:
        cu_seqlens_q, cu_seqlens_k: int32 [B + 1], where each sequence begins.
        max_seqlen_q, max_seqlen_k: The length of the longest sequence. They are hints for speed,
            which never change the result.
        return_attn_probs: Return (out, softmax_lse [Hq, tokens], None). Not with dropout.
        block_table, page_table: Two names for int32 [B, T]; k and v are then pools
            [pages, page_size, H, D]. Forward only.
        seqused_q, seqused_k: int32 [B], how many of each sequence's rows take part. `seqused_k` can
            stand in for `cu_seqlens_k` if k and v are pools, or caches [B, S, H, D].
    """
    _require_rank(3, "[tokens, H, D]", q=q)
    _require_rank(1, "[B + 1]", cu_seqlens_q=cu_seqlens_q)
    options = _options(q, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic)
    options.update(cu_seqlens_q=cu_seqlens_q, max_seqlen_q=_as_size(max_seqlen_q))
    options.update(seq_len_q=seqused_q, seq_len_kv=seqused_k)
    table = options["page_table"] = _either(block_table=block_table, page_table=page_table)
    if table is not None:
        _require_rank(4, "[pages, page_size, H, D], since block_table is given", k=k, v=v)
    is_cache = seqused_k is not None and (table is not None or cu_seqlens_k is None)
    if not is_cache:
        _require_rank(1, "[B + 1]", cu_seqlens_k=cu_seqlens_k)
        if table is None:
            options.update(cu_seqlens_kv=cu_seqlens_k, max_seqlen_kv=_as_size(max_seqlen_k))
        else:
            options["seq_len_kv"] = _lengths(cu_seqlens_k, None)
    if needs_gradient([alibi_slopes]):
        queries, keys = _lengths(cu_seqlens_q, seqused_q), _lengths(cu_seqlens_k, seqused_k)
        longest = int(queries.max()), int(keys.max())
        shift = (keys - queries).view(-1, 1, 1, 1)
        options["bias"] = _gradient_path(alibi_slopes, *longest, shift, causal)
    keywords: Any = {"out": out, "return_softmax_lse": return_softmax_lse, "num_splits": num_splits}
    keywords.update(q_descale=q_descale, k_descale=k_descale, v_descale=v_descale, s_aux=s_aux)
    results = _attend(q, k, v, options, keywords, dropout_p, return_attn_probs, is_cache)
    if not return_attn_probs:
        return results
    out, lse = results
    if causal and alibi_slopes is not None and len(cu_seqlens_q) > 1:
        token = torch.arange(q.shape[0], device=q.device)
        sequence = sequence_of(token, cu_seqlens_q)
        shift = _lengths(cu_seqlens_k, seqused_k) - _lengths(cu_seqlens_q, seqused_q)
        diagonal = token + (shift - cu_seqlens_q[:-1])[sequence]
        slopes = options["alibi_slopes"].expand(len(cu_seqlens_q) - 1, -1)[sequence]
        lse = lse + (slopes.t() * diagonal).to(lse.dtype)
    return out, lse, None


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] | Tensor = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
    *,
    page_table: Tensor | None = None,
    seqused_k: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    max_seqlen_q: int | None = None,
    out: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    s_aux: Tensor | None = None,
    deterministic: bool = False,
) -> Any:
    """Attention of q [B, Sq, H, D] over a cache, to which it first appends k and v. Forward only.

    The arguments that are not listed are as in `flash_attn_varlen_func` and `ServerOptions`.

    Args:
        k_cache, v_cache: [entries, S, Hkv, D], or pools [pages, page_size, Hkv, D].
        k, v: [B, new keys, Hkv, D]. A key that does not fit the cache is dropped.
        rotary_cos, rotary_sin: [positions, pairs], to rotate k and q. New key i has the position
            `cache_seqlens + i`. So has query i if the call is causal or windowed, and otherwise
            every query has that of the first new key.
        cache_seqlens, seqused_k: Two names for the rows that the cache holds before the call: an
            integer or int32 [B]. The default is all of them.
        cache_batch_idx: int32 [B], the entry of the cache or row of the table of each sequence.
        cache_leftpad: int32 [B], the row at which each sequence's keys begin.
        rotary_interleaved: A pair's columns are neighbours, and not `pairs` apart.
        cu_seqlens_q: int32 [B + 1]; q, k and v are then [tokens, H, D].
    """
    _require_rank(4, "[entries or pages, rows, H, D]", k_cache=k_cache, v_cache=v_cache)
    form = (4, "[B, S, H, D]") if cu_seqlens_q is None else (3, "[tokens, H, D]")
    _require_rank(*form, q=q, **{name: x for name, x in (("k", k), ("v", v)) if x is not None})
    table = _either(block_table=block_table, page_table=page_table)
    lengths = _either(cache_seqlens=cache_seqlens, seqused_k=seqused_k)
    if lengths is None:
        if k is not None:
            raise InvalidGraphError("k needs cache_seqlens, which says where to append it")
        lengths = k_cache.shape[1] * (1 if table is None else table.shape[-1])
    if not isinstance(lengths, Tensor):
        batch = len(q) if cu_seqlens_q is None else len(cu_seqlens_q) - 1
        lengths = q.new_full((batch,), lengths, dtype=torch.int32)
    options = _options(q, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic)
    options.update(k_new=k, v_new=v, seq_len_kv=lengths, page_table=table)
    options.update(cache_batch_idx=cache_batch_idx, cache_leftpad=cache_leftpad)
    options.update(cu_seqlens_q=cu_seqlens_q, rotary_cos=rotary_cos, rotary_sin=rotary_sin)
    options["max_seqlen_q"] = None if cu_seqlens_q is None else _as_size(max_seqlen_q)
    options["rotary_interleaved"] = rotary_interleaved
    keywords: Any = {"out": out, "return_softmax_lse": return_softmax_lse, "num_splits": num_splits}
    keywords.update(q_descale=q_descale, k_descale=k_descale, v_descale=v_descale, s_aux=s_aux)
    with torch.no_grad():
        return _attend(q, k_cache, v_cache, options, keywords, is_cache=True)


# The packed forms


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] | Tensor = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    **keywords: Unpack[ServerOptions],
) -> Any:
    """`flash_attn_func` on one tensor [B, S, 3, H, D]."""
    q, k, v = _unpacked("qkv", qkv, "[B, S, 3, H, D]", 5, 3)
    return flash_attn_func(
        q,
        k,
        v,
        dropout_p,
        softmax_scale,
        causal,
        window_size,
        softcap,
        alibi_slopes,
        deterministic,
        return_attn_probs,
        **keywords,
    )


def flash_attn_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] | Tensor = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    **keywords: Unpack[ServerOptions],
) -> Any:
    """`flash_attn_func` on q, and k and v in one tensor [B, S, 2, H, D]."""
    k, v = _unpacked("kv", kv, "[B, S, 2, H, D]", 5, 2)
    return flash_attn_func(
        q,
        k,
        v,
        dropout_p,
        softmax_scale,
        causal,
        window_size,
        softcap,
        alibi_slopes,
        deterministic,
        return_attn_probs,
        **keywords,
    )


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] | Tensor = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    **keywords: Unpack[ServerOptions],
) -> Any:
    """`flash_attn_varlen_func` on one tensor [tokens, 3, H, D]."""
    q, k, v = _unpacked("qkv", qkv, "[tokens, 3, H, D]", 4, 3)
    return flash_attn_varlen_func(
        q,
        k,
        v,
        cu_seqlens,
        cu_seqlens,
        max_seqlen,
        max_seqlen,
        dropout_p,
        softmax_scale,
        causal,
        window_size,
        softcap,
        alibi_slopes,
        deterministic,
        return_attn_probs,
        **keywords,
    )


def flash_attn_varlen_kvpacked_func(
    q: Tensor,
    kv: Tensor,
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
    **keywords: Unpack[ServerOptions],
) -> Any:
    """`flash_attn_varlen_func` on q, and k and v in one tensor [tokens, 2, H, D]."""
    k, v = _unpacked("kv", kv, "[tokens, 2, H, D]", 4, 2)
    return flash_attn_varlen_func(
        q,
        k,
        v,
        cu_seqlens_q,
        cu_seqlens_k,
        max_seqlen_q,
        max_seqlen_k,
        dropout_p,
        softmax_scale,
        causal,
        window_size,
        softcap,
        alibi_slopes,
        deterministic,
        return_attn_probs,
        **keywords,
    )


def _unpacked(name: str, tensor: Tensor, form: str, rank: int, count: int) -> tuple[Tensor, ...]:
    _require_rank(rank, form, **{name: tensor})
    if tensor.shape[-3] != count:
        raise InvalidGraphError(f"{name} has dims {list(tensor.shape)}, but must be {form}")
    return tuple(tensor.unbind(-3))


# What the functions share


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    options: dict[str, Any],
    keywords: ServerOptions,
    dropout_p: float = 0.0,
    return_attn_probs: bool = False,
    is_cache: bool = False,
) -> Any:
    """out, or (out, softmax_lse) if either flag asks for that."""
    if return_attn_probs and dropout_p:
        raise UnsupportedGraphError("return_attn_probs cannot give the weights after dropout")
    returns_lse = return_attn_probs or keywords.get("return_softmax_lse", False)
    out = keywords.get("out")
    if keywords:
        is_cache |= _add_server_options(options, keywords)
    if q.dtype.itemsize == 1 and q.is_floating_point():
        q = q.bfloat16()
    dims = (*q.shape[:-1], v.shape[-1])
    if out is not None and (out.shape != dims or out.dtype != q.dtype):
        raise InvalidGraphError(
            f"out is {out.dtype} {list(out.shape)}, but must be {q.dtype} {list(dims)}"
        )

    if is_cache:
        if dropout_p or "bias" in options or needs_gradient((q, k, v, options.get("sink"))):
            raise UnsupportedGraphError(
                "a call on a cache, or with a descale, has no dropout and no gradients: "
                "use torch.no_grad()"
            )
        out = q.new_empty(dims) if out is None else out
        stats = cached_attention(out, q, k, v, options)
    else:
        inputs = [x.transpose(1, 2) if x.dim() == 4 else x for x in (q, k, v)]
        results = attention(*inputs, dropout_p=dropout_p, return_stats=returns_lse, **options)
        o, stats = results if returns_lse else (results, None)
        o = o.transpose(1, 2) if o.dim() == 4 else o
        out = o.contiguous() if out is None else out.copy_(o)
    if not returns_lse:
        return out
    return out, stats.squeeze(-1) if q.dim() == 4 else stats.squeeze(-1).t().contiguous()


def _add_server_options(options: dict[str, Any], keywords: ServerOptions) -> bool:
    """Whether there is a descale among them."""
    for name in keywords:
        if name not in _SERVER_OPTIONS:
            raise TypeError(f"got an unexpected keyword argument {name!r}")
    options["sink"] = keywords.get("s_aux")
    options["deterministic"] = options["deterministic"] or keywords.get("num_splits") == 1
    descales = {
        "descale_q": keywords.get("q_descale"),
        "descale_k": keywords.get("k_descale"),
        "descale_v": keywords.get("v_descale"),
    }
    given = {name: descale for name, descale in descales.items() if descale is not None}
    options.update(given)
    return len(given) > 0  # PyTorch 2.11 cannot trace `bool` of a dict.


def _options(
    q: Tensor,
    softmax_scale: float | None,
    causal: bool,
    window_size: tuple[int, int] | Tensor,
    softcap: float,
    alibi_slopes: Tensor | None,
    deterministic: bool,
) -> dict[str, Any]:
    return {
        "scale": softmax_scale,
        "causal": causal,
        "window": window_size,
        "alignment": "bottom_right",
        "softcap": softcap or None,
        "alibi_slopes": None if alibi_slopes is None else _slopes(alibi_slopes, q),
        "deterministic": deterministic,
    }


def _either(**names: Any) -> Any:
    """The value of an argument that has two names."""
    first, second = names.values()
    if first is not None and second is not None:
        raise InvalidGraphError(f"{' and '.join(names)} are one argument: give only one")
    return second if first is None else first


def _lengths(starts: Any, used: Tensor | None) -> Tensor:
    return starts.diff() if used is None else used


def _require_rank(rank: int, form: str, **tensors: Any) -> None:
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            raise InvalidGraphError(f"{name} must be a tensor {form}, not {type(tensor).__name__}")
        if tensor.is_nested or tensor.dim() != rank:
            require_dense(**tensors)
            raise InvalidGraphError(f"{name} has dims {list(tensor.shape)}, but must be {form}")


def _as_size(size: int | Tensor | None) -> int | None:
    return int(size) if isinstance(size, Tensor) else size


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
    slopes: Any, queries: int, keys: int, shift: int | Tensor, causal: bool
) -> Tensor:
    """A bias of zeros through which learned slopes get their gradient, since no kernel gives one.

    Query i has key i + shift on its diagonal.
    """
    zeros = (slopes - slopes.detach())[..., None, None].to(accumulator_dtype(slopes))
    key = torch.arange(keys, device=slopes.device)
    if causal:  # A constant in a row does not change its softmax, so one row serves every query.
        return zeros * key
    return -zeros * (key - torch.arange(queries, device=slopes.device)[:, None] - shift).abs()
