"""Attention's gradients by PyTorch's operations, so that they can be differentiated again."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._arrays import torch_private
from ._nodes import where_wanted
from ._tally import TALLY

# Those with which `scaled_dot_product_attention` calls `attention`.
OPTIONS = frozenset({"q", "k", "v", "bias", "seed", "scale", "causal", "alignment", "dropout_p"})


def gradients(
    attention: Callable[..., Tensor],
    do: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None = None,
    **options: Any,
) -> list[Tensor | None]:
    """Of q, k, v, the bias and the sink, which such a call never has."""
    TALLY.left["a backward pass has create_graph=True"] += 1
    # A view of each keeps its gradient apart, if one tensor was passed twice.
    inputs = q, k, v, bias = q[...], k[...], v[...], None if bias is None else bias[...]
    with torch.autocast(q.device.type, enabled=False):
        o = _formula(attention, q, k, v, bias, **options)
    wanted = [x is not None and x.requires_grad for x in inputs]
    leaves = [x for x, is_wanted in zip(inputs, wanted, strict=True) if is_wanted]
    return where_wanted([*wanted, False], torch.autograd.grad(o, leaves, do, create_graph=True))


def _formula(
    attention: Callable[..., Tensor],
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    scale: float | None = None,
    causal: bool = False,
    alignment: str = "top_left",
    dropout_p: float = 0.0,
    seed: Tensor | None = None,
) -> Tensor:
    dtype, wide = q.dtype, torch.promote_types(q.dtype, torch.float32)
    k, v = (x.to(wide).repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q.to(wide) @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if bias is not None:
        scores = (
            scores.masked_fill(~bias, -torch.inf) if bias.dtype is torch.bool else scores + bias
        )
    if causal:
        queries, keys = scores.shape[-2:]
        diagonal = keys - queries if alignment == "bottom_right" else 0
        is_later = scores.new_ones(queries, keys, dtype=torch.bool).triu(diagonal + 1)
        scores = scores.masked_fill(is_later, -torch.inf)
    weights = torch_private.safe_softmax(scores, -1)
    if dropout_p:
        weights = weights * _dropout_factors(attention, scores, dropout_p, seed)
    return (weights @ v).to(dtype)


def _dropout_factors(
    attention: Callable[..., Tensor], scores: Tensor, dropout_p: float, seed: Tensor | None
) -> Tensor:
    """Equal scores, with the identity for V, give each weight's factor over the number of keys."""
    *leading, queries, keys = scores.shape
    q, k = scores.new_zeros(*leading, queries, 1), scores.new_zeros(*leading, keys, 1)
    identity = torch.eye(keys, dtype=scores.dtype, device=scores.device).expand(*leading, -1, -1)
    parts = [attention(q, k, v, dropout_p=dropout_p, seed=seed) for v in identity.split(256, -1)]
    return torch.cat(parts, -1) * keys
