"""hipdnn as an attention implementation of Hugging Face Transformers."""

from __future__ import annotations

import inspect
import warnings
from typing import Any

import torch
from torch import Tensor

from .._errors import UnsupportedGraphError
from ._attention import attention

# What some models pass that changes the result, and that we do not serve.
_REFUSED = ("indices", "block_indices", "head_mask", "sinks")


def register_transformers() -> None:
    """Lets a model of Transformers take `attn_implementation="hipdnn"`."""
    try:
        import transformers
        from transformers import masking_utils
    except ImportError as error:
        raise ImportError("this needs Transformers: pip install transformers") from error
    if "q_length" not in inspect.signature(masking_utils.eager_mask).parameters:
        raise ImportError(
            f"Transformers {transformers.__version__} is too old: pip install -U transformers"
        )
    from ._transformers_masks import make_mask

    transformers.AttentionInterface.register("hipdnn", _attend)
    transformers.AttentionMaskInterface.register("hipdnn", make_mask)


def _attend(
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

    The mask holds a layer's sliding window and its packing, so the arguments for those are unused.
    """
    from ._transformers_masks import Band, BandMask

    _check(module, attention_mask, others)
    band = attention_mask.band if isinstance(attention_mask, BandMask) else attention_mask
    if attention_mask is None:  # As in Transformers' "sdpa", the layer then says if it is causal.
        is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
        is_cut = is_causal and query.shape[2] > 1
        band = Band({"causal": True, "alignment": "top_left"} if is_cut else {})
    elif not isinstance(band, Band):
        band = Band({}, mask=attention_mask)
    is_packed = "cu_seqlens_q" in band.options
    if is_packed and position_bias is not None:
        band, is_packed = Band({}, mask=attention_mask.dense()), False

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


def _check(module: torch.nn.Module, mask: Any, others: dict[str, Any]) -> None:
    refused = [name for name in _REFUSED if others.get(name) is not None]
    if mask is None and others.get("cu_seq_lens_k") is not None:
        refused.append("cu_seq_lens_k with no mask")
    if refused:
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
