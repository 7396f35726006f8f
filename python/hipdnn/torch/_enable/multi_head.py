"""Intercepts the inference fast path of `nn.MultiheadAttention` and `nn.TransformerEncoderLayer`.

Each is one operator of PyTorch's. The layer's kernel calls the attention's, so running needs only
that one replaced. A tracer sees neither kernel, so for it both operators are written out.
"""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..._arrays import torch_private
from .._attention import attention
from .._tally import TALLY
from .hooks import Function, new_library, replace_function, replace_kernel

_ATTENTION, _LAYER = torch_private.MULTI_HEAD_ATTENTION, torch_private.ENCODER_LAYER
_KEY_PADDING = 1  # A `mask_type`. The others broadcast to [B, H, S, S] as they are.


def intercept(hooks: ExitStack) -> None:
    for device in ("CPU", "CUDA") if torch.backends.cuda.is_built() else ("CPU",):
        replace_kernel(hooks, _ATTENTION, device, _run_multi_head)
        replace_kernel(hooks, _ATTENTION, f"NestedTensor{device}", _run_multi_head)
    replace_function(hooks, torch.nn.MultiheadAttention, "__call__", _call_module)
    library = new_library(hooks)
    mode = torch_private.FunctionalTensorMode
    for name, rule in (_ATTENTION, _trace_multi_head), (_LAYER, _trace_layer):
        torch.library.register_torch_dispatch(f"aten::{name}", mode, rule, lib=library)


def _call_module(_: Function, module: Any, *arguments: Any, **keywords: Any) -> Any:
    """With `need_weights`, which is its default, the module computes attention by itself."""
    results = torch.nn.Module.__call__(module, *arguments, **keywords)
    if isinstance(results, tuple) and results[-1] is not None:
        TALLY.left["nn.MultiheadAttention returns its weights: pass need_weights=False"] += 1
    return results


def _run_multi_head(pytorchs: Function, *arguments: Any) -> Any:
    return _multi_head(*arguments) or pytorchs(*arguments)


def _trace_multi_head(mode: Any, operator: Any, types: Any, arguments: Any, keywords: Any) -> Any:
    with mode:
        results = _multi_head(*arguments)
    return results or mode.__torch_dispatch__(operator, types, arguments, keywords)


def _trace_layer(mode: Any, operator: Any, types: Any, arguments: Any, keywords: Any) -> Tensor:
    with mode:
        return _layer(*arguments)


def _multi_head(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    weight: Tensor,
    bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, None] | None:
    """None for a call that needs the weights. The modules ask only for self-attention."""
    if need_weights or not query is key is value:
        return None
    query = query.contiguous() if query.is_nested else query
    tokens = query.values().view(-1, width) if query.is_nested else query
    q, k, v = (
        functional.linear(tokens, qkv_weight, qkv_bias).unflatten(-1, (3, heads, -1)).unbind(-3)
    )
    if query.is_nested:
        o = _packed(q, k, v, torch_private.nested_lengths(query))
    else:
        if mask is not None:
            mask = (mask[:, None, None] if mask_type == _KEY_PADDING else mask) == 0
        q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
        o = functional.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2)
    y = functional.linear(o.flatten(-2), weight, bias)
    return torch_private.nested_like(query, y) if query.is_nested else y, None


def _packed(q: Tensor, k: Tensor, v: Tensor, lengths: Tensor) -> Tensor:
    """`nn.TransformerEncoder` drops the padding of its batch, which leaves sequences end to end."""
    starts = functional.pad(lengths.cumsum(0, dtype=torch.int32), (1, 0))
    starts, longest = starts.to(q.device, non_blocking=True), int(lengths.max())
    TALLY.served += 1
    return attention(
        q,
        k,
        v,
        cu_seqlens_q=starts,
        cu_seqlens_kv=starts,
        max_seqlen_q=longest,
        max_seqlen_kv=longest,
    )


def _layer(x: Tensor, width: int, heads: int, *arguments: Any) -> Tensor:
    projections, (use_gelu, norm_first, eps) = arguments[:4], arguments[4:7]
    first_norm, second_norm, up, down = (arguments[at : at + 2] for at in range(7, 15, 2))
    mask, mask_type = (*arguments[15:], None, None)[:2]

    def attend(x: Tensor) -> Tensor:
        operator = getattr(torch.ops.aten, _ATTENTION)
        return operator(x, x, x, width, heads, *projections, mask, False, True, mask_type)[0]

    def feed_forward(x: Tensor) -> Tensor:
        activation = functional.gelu if use_gelu else functional.relu
        return functional.linear(activation(functional.linear(x, *up)), *down)

    for block, norm in (attend, first_norm), (feed_forward, second_norm):
        if norm_first:
            x = x + block(functional.layer_norm(x, (width,), *norm, eps))
        else:
            x = functional.layer_norm(x + block(x), (width,), *norm, eps)
    return x
