"""Intercepts `scaled_dot_product_attention`.

Python, C++ and PyTorch's tracers all reach one composite kernel in the dispatcher, after autocast
and before autograd. That kernel is replaced. Three kinds of call turn off before it: those under
`vmap`, those on jagged tensors, and those with a `CausalBias`.
"""

from __future__ import annotations

import importlib
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from ..._arrays import torch_private
from ..._errors import InvalidGraphError, UnsupportedGraphError
from ..._functional.shortcuts import with_shortcuts
from ..._functional.watching import ORDINARY_TYPES
from .._sdpa import scaled_dot_product_attention
from .._tally import TALLY
from .hooks import Function, replace_function, replace_kernel

_TYPES = ORDINARY_TYPES | torch_private.TRACED_TYPES
_FLOATS = torch.float16, torch.bfloat16, torch.float32, torch.float64
_NESTED, _TRANSFORMED = (
    "a tensor is nested",
    "the call is under vmap or another torch.func transform",
)


def intercept(hooks: ExitStack) -> None:
    name = "scaled_dot_product_attention"
    replace_kernel(hooks, name, "CompositeImplicitAutograd", _attention)
    replace_kernel(hooks, name, "FuncTorchVmapMode", _leaving(_TRANSFORMED))
    replace_function(hooks, *torch_private.jagged_attention(), _leaving(_NESTED))
    causal_bias = importlib.import_module("torch.nn.attention.bias").CausalBias
    replace_function(hooks, causal_bias, torch_private.CAUSAL_BIAS_ATTENTION, _with_causal_bias)


def _attention(pytorchs: Function, *arguments: Any, **keywords: Any) -> Tensor:
    try:
        o = _serve(*arguments, **keywords)
    except (InvalidGraphError, UnsupportedGraphError) as error:
        TALLY.left[str(error)] += 1
    else:
        TALLY.served += 1
        return o
    return pytorchs(*arguments, **keywords)


@with_shortcuts
def _serve(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    *others: Any,
    **keywords: Any,
) -> Tensor:
    if why := _obstacle(query, key, value, attn_mask):
        raise UnsupportedGraphError(why)
    return scaled_dot_product_attention(query, key, value, attn_mask, *others, **keywords)


def _obstacle(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> str:
    """Why the call is PyTorch's to run or to refuse, or an empty string."""
    if torch_private.is_transformed():
        return _TRANSFORMED
    if torch_private.is_forward_mode():
        return "the call is under forward-mode differentiation"
    for tensor in (query, key, value) if mask is None else (query, key, value, mask):
        if tensor.is_nested:
            return _NESTED
        if type(tensor) not in _TYPES:
            return f"a tensor is a {type(tensor).__name__}"
        if tensor.layout is not torch.strided:
            return f"a tensor is {tensor.layout}"
        if not (tensor.is_cuda or tensor.is_cpu):
            return f"a tensor is on {tensor.device.type}"
    if query.dtype not in _FLOATS or not query.dtype is key.dtype is value.dtype:
        return f"query is {query.dtype}, key {key.dtype} and value {value.dtype}"
    if mask is not None and mask.dtype not in (torch.bool, torch.float32, query.dtype):
        return f"attn_mask is {mask.dtype}"
    return ""


def _with_causal_bias(
    pytorchs: Function,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Any,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """On a GPU, PyTorch would call one of its kernels by name."""
    arguments = query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa
    fits = (attn_mask.seq_len_q, attn_mask.seq_len_kv) == (query.size(-2), key.size(-2))
    if is_causal or not fits or _obstacle(query, key, value, None):
        return pytorchs(*arguments)
    TALLY.served += 1
    return scaled_dot_product_attention(*arguments)


def _leaving(why: str) -> Function:
    def leave(pytorchs: Function, *arguments: Any, **keywords: Any) -> Any:
        TALLY.left[why] += 1
        return pytorchs(*arguments, **keywords)

    return leave
