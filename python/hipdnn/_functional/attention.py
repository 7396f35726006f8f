"""`sdpa` and `sdpa_backward`: attention in one call, over a cache of plans."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, TypedDict, Unpack

from .attention_plan import ARRAY_OPTIONS, SCALAR_OPTIONS, prepare
from .calls import NUMBERS, run


class SdpaOptions(TypedDict, total=False):
    """The keywords that `sdpa` and `sdpa_backward` share. None means that one is not given."""

    scale: Any
    bias: Any
    causal: bool | None
    window: tuple[int | None, int | None] | None
    alignment: Literal["top_left", "bottom_right"] | None
    seq_len_q: Any
    seq_len_kv: Any
    alibi: bool | None
    sink: Any
    softcap: float | None
    dropout_p: float | None
    seed: Any
    offset: Any
    page_table: Any
    cu_seqlens_q: Any
    cu_seqlens_kv: Any
    max_seqlen_q: int | None
    max_seqlen_kv: int | None
    deterministic: bool | None
    engine: str | None


def sdpa(
    q: Any, k: Any, v: Any, *, return_stats: bool = False, **options: Unpack[SdpaOptions]
) -> Any:
    """Scaled dot-product attention: softmax(scale * q k^T + bias) v.

    Arrays are from NumPy, PyTorch, CuPy, JAX or any DLPack producer, have any strides, and are all
    on one device. The result is of q's library and type, and its axes nest as q's do.

    Args:
        q: [B, Hq, Sq, D].
        k: [B, Hk, Skv, D], where Hk divides Hq.
        v: [B, Hv, Skv, Dv], where Hv divides Hq.
        return_stats: Return (o, stats), where stats [B, Hq, Sq, 1] is the log of each row's sum of
            exponentials. It is float32, or float64 if q is.
        scale: A number or a one-element array. The default is 1 / sqrt(D).
        bias: Added to the scores or, if boolean, True where a key is kept. Its rank is 1 to 4, and
            it broadcasts to [B, Hq, Sq, Skv].
        causal: Hide the keys after the diagonal.
        window: (left, right), how many keys a query sees before and after the one on the diagonal.
            None leaves a side open.
        alignment: "top_left" or "bottom_right", the corner that the diagonal runs through. A causal
            or windowed call with Sq != Skv must give it.
        seq_len_q, seq_len_kv: int32 [B], the rows of each batch entry that are not padding.
        alibi: Add the ALiBi bias, with its standard slopes.
        sink: [Hq], a logit for each head that joins the softmax's denominator.
        softcap: c, to replace each scaled product s with c * tanh(s / c), before the bias.
        dropout_p: The probability of dropping a weight. It needs `seed`.
        seed, offset: Integers or one-element int64 arrays, which decide the dropout mask. The
            offset defaults to 0.
        page_table: int32 [B, T]; k and v are then pools [pages, H, page_size, D]. Forward only.
        cu_seqlens_q, cu_seqlens_kv: int32 [B + 1], where each sequence of a packed batch begins. q,
            k, v, o and stats are then [tokens, H, D].
        max_seqlen_q, max_seqlen_kv: The length of the longest packed sequence, or more.
        deterministic: Give bit-identical results from run to run.
        engine: The only engine to try, such as "GPU_ENGINE".
    """
    if return_stats:
        return tuple(_run({"q": q, "k": k, "v": v}, ("o", "stats"), options))
    return _run({"q": q, "k": k, "v": v}, ("o",), options)[0]


def sdpa_backward(
    q: Any,
    k: Any,
    v: Any,
    o: Any,
    do: Any,
    stats: Any,
    *,
    dstats: Any = None,
    return_dbias: bool = False,
    return_dsink: bool = False,
    **options: Unpack[SdpaOptions],
) -> tuple[Any, ...]:
    """The gradients of `sdpa`: (dq, dk, dv), then dbias and dsink if they are asked for.

    Each gradient has the dims and type of its input, and its axes nest as that input's do.

    Args:
        q, k, v, options: As they were given to `sdpa`.
        o, stats: What it returned with `return_stats=True`.
        do: The gradient of o.
        dstats: The gradient of stats, if the loss depends on them too.
    """
    arrays = {"q": q, "k": k, "v": v, "o": o, "do": do, "stats": stats}
    if dstats is not None:
        arrays["dstats"] = dstats
    outputs = ("dq", "dk", "dv") + ("dbias",) * bool(return_dbias) + ("dsink",) * bool(return_dsink)
    return tuple(_run(arrays, outputs, options))


def _run(arrays: dict[str, Any], outputs: tuple[str, ...], options: Mapping[str, Any]) -> list[Any]:
    """Sorts the options into what decides the plan and what is only bound to it, and runs it."""
    scalars, settings = {}, []
    for name, value in options.items():
        if name in SCALAR_OPTIONS and isinstance(value, NUMBERS):
            scalars[name] = value
        elif name not in ARRAY_OPTIONS:
            settings.append((name, tuple(value) if isinstance(value, list) else value))
        elif value is not None:
            arrays[name] = value
    return run(prepare, arrays, scalars, tuple(settings), outputs)
