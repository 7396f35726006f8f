"""The operator behind a server's attention, which writes into `out` and may append to the cache.

It takes FlashAttention's layouts and transposes inside, so that `torch.compile` sees a write to the
caller's own tensors and needs no copy of the cache.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._arrays import torch_private
from .._functional import attention_recipe
from .._functional.attention import run_attention, window_bounds
from .._functional.attention_recipe import CACHE_OPTIONS
from .._functional.watching import ORDINARY_TYPES
from ._tensors import INTEGERS, accumulator_dtype, plan_options

_TENSORS = (
    *CACHE_OPTIONS,
    *("alibi_slopes", "sink", "seq_len_q", "seq_len_kv", "page_table"),
    *("cu_seqlens_q", "cu_seqlens_kv"),
)
_VALUES = {
    "scale": "float?",
    "causal": "bool?",
    "window": "SymInt[]?",
    "alignment": "str?",
    "softcap": "float?",
    "max_seqlen_q": "SymInt?",
    "max_seqlen_kv": "SymInt?",
    "rotary_interleaved": "bool?",
    "deterministic": "bool?",
}


def cached_attention(
    out: Tensor, q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]
) -> Tensor:
    """`hipdnn.sdpa` into `out`, on tensors [B, S, H, D] or [tokens, H, D]. Returns the stats."""
    tensors = out, q, k, v, options.get("k_new")
    if (
        torch.compiler.is_compiling()
        or not all(each is None or type(each) in ORDINARY_TYPES for each in tensors)
        or q.is_meta
        or torch_private.is_intercepted()
    ):
        operator = _READING if options.get("k_new") is None else _APPENDING
        options = options | {"window": window_bounds(options.get("window"), INTEGERS)}
        return operator(out, q, k, v, *[options.get(name) for name in (*_TENSORS, *_VALUES)])
    torch.autograd.graph.increment_version(out)
    return _run(out, q, k, v, options)


def _heads_first(tensor: Tensor) -> Tensor:
    return tensor.transpose(1, 2) if tensor.dim() == 4 else tensor


def _run(out: Tensor, q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]) -> Tensor:
    given: dict[str, Any] = {**plan_options()}
    for name, value in options.items():
        if value is not None and value is not False:
            given[name] = _heads_first(value) if name in ("k_new", "v_new") else value
    arrays = {"q": _heads_first(q), "k": _heads_first(k), "v": _heads_first(v)}
    if q.numel() and k.numel() and v.numel():
        arrays["out"] = _heads_first(out)
        return run_attention(attention_recipe.sdpa, arrays, ("stats",), given)[0]
    o, stats = run_attention(attention_recipe.sdpa, arrays, ("o", "stats"), given)
    _heads_first(out).copy_(o)
    return stats


def _register(name: str, written: tuple[str, ...]) -> Any:
    def compute(out: Tensor, q: Tensor, k: Tensor, v: Tensor, *others: Any) -> Tensor:
        return _run(out, q, k, v, dict(zip((*_TENSORS, *_VALUES), others, strict=True)))

    def describe(out: Tensor, q: Tensor, *_: Any) -> Tensor:
        return q.new_empty((*_heads_first(q).shape[:-1], 1), dtype=accumulator_dtype(q))

    parameters = [
        *(f"Tensor({x}!) {x}" if x in written else f"Tensor {x}" for x in ("out", "q", "k", "v")),
        *(f"Tensor? {each}" for each in _TENSORS),
        *(f"{kind} {each}" for each, kind in _VALUES.items()),
    ]
    schema = f"({', '.join(parameters)}) -> Tensor"
    operator = torch.library.custom_op(
        f"hipdnn::{name}", compute, mutates_args=written, schema=schema
    )
    operator.register_fake(describe)
    return getattr(torch.ops.hipdnn, name).default


_READING = _register("cached_attention", ("out",))
_APPENDING = _register("appending_attention", ("out", "k", "v"))
