"""Attention under PyTorch's signature."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from .._errors import InvalidGraphError
from .._functional.shortcuts import with_shortcuts
from ._attention import attention
from ._tensors import require_dense


@with_shortcuts
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`torch.nn.functional.scaled_dot_product_attention`, on tensors [..., H, S, D].

    `attn_mask` may be `causal_upper_left` or `causal_lower_right` from `torch.nn.attention.bias`.
    """
    alignment: Literal["top_left", "bottom_right"] = "top_left"
    if attn_mask is not None and type(attn_mask).__name__ == "CausalBias":
        if is_causal:
            raise InvalidGraphError("attn_mask is a CausalBias, so is_causal must be False")
        alignment = "bottom_right" if attn_mask.variant.name == "LOWER_RIGHT" else "top_left"
        attn_mask, is_causal = None, True
    elif attn_mask is not None and attn_mask.dim() == 0:
        attn_mask = attn_mask.unsqueeze(0)

    try:
        q, k, v = query.shape, key.shape, value.shape
    except RuntimeError:  # A nested tensor may have no shape.
        require_dense(query=query, key=key, value=value)
        raise
    leading = None
    if not (
        len(q) == len(k) == len(v) == 4
        and q[0] == k[0] == v[0]
        and (enable_gqa or q[1] == k[1] == v[1])
    ):
        require_dense(query=query, key=key, value=value, attn_mask=attn_mask)
        leading = _leading_dims(q, k, v, enable_gqa)
        query = _with_one_batch_axis(query.expand(*leading, -1, -1), leading)
        key, value = _with_one_batch_axis(key, leading), _with_one_batch_axis(value, leading)
        if attn_mask is not None and attn_mask.dim() > 3:
            attn_mask = _with_one_batch_axis(attn_mask, leading)
    o = attention(
        query,
        key,
        value,
        bias=attn_mask,
        dropout_p=dropout_p,
        causal=is_causal,
        alignment=alignment,
        scale=scale,
    )
    return o if leading is None else o.reshape(*leading, q[-2], v[-1])


def _leading_dims(q: torch.Size, k: torch.Size, v: torch.Size, enable_gqa: bool) -> list[int]:
    """The dims of the result that come before its rows."""

    def invalid(why: str) -> InvalidGraphError:
        return InvalidGraphError(
            f"query has dims {list(q)}, key {list(k)} and value {list(v)}{why}"
        )

    if min(len(q), len(k), len(v)) < (3 if enable_gqa else 2):
        raise invalid(f", but each must be [..., {'H, ' * enable_gqa}S, D]")
    shapes = [(*each[:-3], q[-3]) if enable_gqa else each[:-2] for each in (q, k, v)]
    try:
        return list(torch.broadcast_shapes(*shapes))
    except RuntimeError:
        hint = "" if enable_gqa else ". Grouped heads need enable_gqa=True"
        raise invalid(f", whose leading axes do not broadcast{hint}") from None


def _with_one_batch_axis(tensor: Tensor, leading: Sequence[int]) -> Tensor:
    """[B, H, S, D], where B covers all of `leading` but its last, and H is the tensor's own."""
    inner = (1, *tensor.shape)[-3:]
    return tensor.expand(*leading[:-1], *inner).reshape(math.prod(leading[:-1]), *inner)
