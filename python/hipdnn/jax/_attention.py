"""`dot_product_attention`: JAX's arguments and conventions, and the gradient."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values

from .._functional.attention import scalar_value
from .._functional.attention_recipe import Settings
from ._primitive import attend

# The logit that JAX gives a hidden key.
_HIDDEN = -0.7 * float(np.finfo(np.float32).max)


def dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    bias: Any = None,
    mask: Any = None,
    *,
    scale: Any = None,
    is_causal: bool = False,
    query_seq_lengths: Any = None,
    key_value_seq_lengths: Any = None,
    local_window_size: int | tuple[int, int] | None = None,
    implementation: Literal["xla", "cudnn"] | None = None,
    return_residual: bool = False,
) -> Any:
    """`jax.nn.dot_product_attention`, computed by hipdnn.

    Args:
        query: [B, T, N, H], or [T, N, H].
        key, value: [B, S, K, H], or [S, K, H], where K divides N.
        bias: Added to the logits. It broadcasts to [B, N, T, S].
        mask: True where a key is kept. It broadcasts likewise.
        scale: The default is 1 / sqrt(H). A traced one multiplies `query`, in that array's type.
        is_causal: Hide the keys after each query's own position.
        query_seq_lengths, key_value_seq_lengths: int32 [B], the rows that are not padding.
        local_window_size: How many keys a query sees on both sides, or (before, after).
        implementation: It has no effect.
        return_residual: Also return the log of each row's sum of exponentials, [B, T, N].
    """
    if implementation not in (None, "xla", "cudnn"):
        raise ValueError(f'implementation must be "xla", "cudnn" or None, not {implementation!r}')
    query = jnp.asarray(query)
    if isinstance(scale, jax.core.Tracer):
        query, scale = (query * scale).astype(query.dtype), 1
    elif scale is None:
        scale = 1 / math.sqrt(max(query.shape[-1], 1))
    settings = Settings(
        ("o", "stats"),
        causal=bool(is_causal),
        window=_window(local_window_size),
        alignment="top_left",
    )
    scores = {"q": query, "k": key, "v": value, "bias": bias, "mask": mask}
    lengths = {"seq_len_q": query_seq_lengths, "seq_len_kv": key_value_seq_lengths}
    arrays = {name: jnp.asarray(x) for name, x in (scores | lengths).items() if x is not None}
    return _attention(arrays, settings, scalar_value("scale", scale), bool(return_residual))


def _window(size: int | tuple[int, int] | None) -> tuple[int, int] | None:
    if size is None:
        return None
    before, after = map(operator.index, np.broadcast_to(size, 2))
    if min(before, after) < 0:
        raise ValueError(f"local_window_size must not be negative, but is {size}")
    return before, after


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def _attention(
    given: dict[str, Any], settings: Settings, scale: float, return_residual: bool
) -> Any:
    arrays = {
        name: x if name.startswith("seq_len") else jnp.array(x, ndmin=4)
        for name, x in given.items()
    }
    _check(arrays)
    q, v = arrays["q"], arrays["v"]
    if q.size == 0 or v.size == 0:
        o, lse = jnp.zeros_like(q), jnp.full(q.shape[:-1], -jnp.inf)
    else:
        o, stats = _differentiable(_with_one_bias(arrays), settings, scale)
        lse = jax.lax.stop_gradient(stats[..., 0].swapaxes(1, 2))
        if {"mask", "seq_len_kv"} & arrays.keys() or (settings.window and q.shape[1] > v.shape[1]):
            o = _average_where_all_hidden(o, lse, v, arrays.get("seq_len_q"))
    o = o.reshape(given["q"].shape)
    if not return_residual:
        return o
    return o, jnp.maximum(lse, _HIDDEN).astype(q.dtype).reshape(o.shape[:-1])


def _check(arrays: dict[str, Any]) -> None:
    """The rules of JAX's function, in its words for the arguments."""

    def require(name: str, label: str, holds: bool, rule: str) -> None:
        if not holds:
            x = arrays[name]
            raise ValueError(f"{label} is {x.dtype}{list(x.shape)}, but must {rule}")

    q, k, v = (arrays[name] for name in "qkv")
    require("k", "key", k.ndim == 4, "be [B, S, K, H] or [S, K, H]")
    require("k", "key", jnp.issubdtype(k.dtype, jnp.floating), "have a floating-point type")
    require("v", "value", (v.shape, v.dtype) == (k.shape, k.dtype), "have key's shape and type")
    fits = q.ndim == 4 and q.shape[::3] == k.shape[::3] and q.dtype == k.dtype
    require("q", "query", fits, "have key's batch, features and type")
    is_grouped = q.shape[2] % max(k.shape[2], 1) == 0
    require("q", "query", is_grouped, f"have a multiple of key's {k.shape[2]} heads")
    logits = [q.shape[0], q.shape[2], q.shape[1], k.shape[1]]
    for name in {"bias", "mask"} & arrays.keys():
        shape = arrays[name].shape
        fits = len(shape) == 4 and all(a in (1, b) for a, b in zip(shape, logits, strict=True))
        require(name, name, fits, f"broadcast to {logits}")
    if "mask" in arrays:
        require("mask", "mask", arrays["mask"].dtype == bool, "be boolean")
    for name, label in (("seq_len_q", "query"), ("seq_len_kv", "key_value")):
        if name in arrays:
            fits = (arrays[name].shape, arrays[name].dtype) == (k.shape[:1], np.int32)
            require(name, f"{label}_seq_lengths", fits, f"be int32[{k.shape[0]}]")


def _with_one_bias(arrays: dict[str, Any]) -> dict[str, Any]:
    """The kernels take one array for both, which is a mask if it is boolean."""
    arrays = dict(arrays)
    mask, bias = arrays.pop("mask", None), arrays.get("bias")
    if bias is not None:
        bias = bias if jnp.issubdtype(bias.dtype, jnp.floating) else bias.astype(np.float32)
        arrays["bias"] = bias if mask is None else jnp.where(mask, bias, -jnp.inf)
    elif mask is not None:
        arrays["bias"] = mask
    return arrays


def _average_where_all_hidden(o: Any, lse: Any, v: Any, query_lengths: Any) -> Any:
    """For a query that sees no key our kernels give 0, and JAX the mean of all values."""
    is_blind = lse == -jnp.inf
    if query_lengths is not None:
        is_blind &= jnp.arange(o.shape[1])[:, None] < query_lengths[:, None, None]
    mean = jnp.repeat(v.mean(1, keepdims=True), o.shape[2] // v.shape[2], axis=2)
    return jnp.where(is_blind[..., None], mean, o)


def _forward(primals: dict[str, Any], settings: Settings, scale: float) -> tuple[Any, Any]:
    arrays = custom_vjp_primal_tree_values(primals)
    o, stats = attend(arrays, settings, scale)
    # A dict's keys are static, so they can tell the backward pass which gradients to compute.
    wanted = dict.fromkeys(["dbias"] if "bias" in primals and primals["bias"].perturbed else [])
    return (o, stats), (arrays, o, stats, wanted)


def _backward(settings: Settings, scale: float, saved: Any, cotangents: Any) -> tuple[Any]:
    (arrays, o, stats, wanted), (do, _) = saved, cotangents
    gradients: dict[str, Any] = dict.fromkeys(arrays)
    if not isinstance(do, SymbolicZero):
        settings = settings._replace(results=("dq", "dk", "dv", *wanted))
        results = attend(arrays | {"o": o, "do": do, "stats": stats}, settings, scale)
        gradients |= {name[1:]: x for name, x in zip(settings.results, results, strict=True)}
    return (gradients,)


_differentiable = jax.custom_vjp(lambda *given: tuple(attend(*given)), nondiff_argnums=(1, 2))
_differentiable.defvjp(_forward, _backward, symbolic_zeros=True)
