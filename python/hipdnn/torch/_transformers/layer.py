"""The function that each attention layer of a model calls."""

from __future__ import annotations

import warnings
from typing import Any

import torch
from torch import Tensor

from ..._errors import UnsupportedGraphError
from .._attention import attention
from .masks import Band, BandMask
from .packing import check_starts

# Arguments of some models that change the result, and that we do not support.
_REFUSED = ("indices", "block_indices", "head_mask", "sinks")


def attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Any = None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    position_bias: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """Transformers' attention interface: from [B, H, S, D] to [B, S, H, D], with no weights.

    The mask holds a layer's sliding window, so the argument for that is unused.
    """
    _check(module, others)
    band = attention_mask.band if isinstance(attention_mask, BandMask) else attention_mask
    if attention_mask is None:  # As in Transformers' "sdpa", the layer then says if it is causal.
        is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
        hides_keys = is_causal and query.shape[2] > 1
        band = Band({"causal": True, "alignment": "top_left"} if hides_keys else {})
    if not isinstance(band, Band):
        band = Band({}, mask=attention_mask)
    elif "cu_seqlens_q" not in band.options:
        band = _with_samples(band, query, key, position_bias, others.get("cu_seq_lens_q"))
    elif position_bias is not None:
        band = Band({}, mask=attention_mask.dense())
    is_packed = "cu_seqlens_q" in band.options

    if band.keys is not None:
        key, value = key[:, :, band.keys], value[:, :, band.keys]
        position_bias = None if position_bias is None else position_bias[..., band.keys]
    inputs = [query, key, value]
    if is_packed:
        inputs = [x.transpose(1, 2).flatten(0, 1) for x in inputs]
    o = attention(
        *inputs,
        scale=scaling,
        bias=_combined(position_bias, band.mask),
        softcap=softcap,
        sink=s_aux,
        dropout_p=dropout or None,
        **band.options,
    )
    o = o.unflatten(0, (query.shape[0], -1)) if is_packed else o.transpose(1, 2)
    return o.contiguous(), None


def _with_samples(
    band: Band, query: Tensor, key: Tensor, bias: Tensor | None, starts: Tensor | None
) -> Band:
    """Adds the packed samples to a band that was made without a record of the model's call."""
    batch, _, length, _ = query.shape
    if starts is None or len(starts) <= batch + 1:
        return band
    check_starts(starts, batch * length, may_end_early=False)
    is_padded = band.mask is not None or "seq_len_kv" in band.options
    if is_padded or bias is not None or key.shape[2] != length:
        raise UnsupportedGraphError(
            "this layer cannot combine cu_seq_lens_q with padding, cached keys or a position bias"
        )
    return band.packed(starts.to(query.device, torch.int32), length)


def _check(module: torch.nn.Module, others: dict[str, Any]) -> None:
    if refused := [name for name in _REFUSED if others.get(name) is not None]:
        raise UnsupportedGraphError(
            f"{type(module).__name__} passes {refused[0]}, which hipdnn's attention does not take: "
            'use attn_implementation="eager"'
        )
    if others.get("output_attentions"):
        warnings.warn('only attn_implementation="eager" returns attention weights', stacklevel=2)


def _combined(bias: Tensor | None, mask: Tensor | None) -> Tensor | None:
    if bias is None or mask is None:
        return mask if bias is None else bias
    return torch.where(mask, bias, -torch.inf) if mask.dtype == torch.bool else bias + mask
