"""`attention`, and the two operators behind every form of attention."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from .. import _attention_plan, _calls
from .._arrays import Layout
from .._errors import InvalidGraphError, UnsupportedGraphError
from ._operators import Derivative, Operator, needs_gradient, where_wanted
from ._tensors import autocast_down, empty_like, sum_dtype, with_real_rows

# Both operators take the inputs' tensors and then the settings, in these orders.
_INPUTS = (
    *("q", "k", "v", "bias", "sink", "scale", "seq_len_q", "seq_len_kv", "page_table"),
    *("cu_seqlens_q", "cu_seqlens_kv", "seed", "offset"),
)
_SETTINGS = {
    "scale_value": "float?",
    "causal": "bool?",
    "left": "SymInt?",
    "right": "SymInt?",
    "alignment": "str?",
    "alibi": "bool?",
    "softcap": "float?",
    "dropout_p": "float?",
    "max_seqlen_q": "SymInt?",
    "max_seqlen_kv": "SymInt?",
    "deterministic": "bool?",
    "engine": "str?",
}
_BACKWARD_INPUTS = ("o", "do", "stats", "dstats", *_INPUTS)
_SHARED_PARAMETERS = ", ".join(
    [f"Tensor {name}" for name in _INPUTS[:3]]
    + [f"Tensor? {name}" for name in _INPUTS[3:]]
    + [f"{kind} {name}" for name, kind in _SETTINGS.items()]
)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    return_stats: bool = False,
    scale: float | Tensor | None = None,
    bias: Tensor | None = None,
    causal: bool | None = None,
    window: tuple[int | None, int | None] | None = None,
    alignment: Literal["top_left", "bottom_right"] | None = None,
    seq_len_q: Tensor | None = None,
    seq_len_kv: Tensor | None = None,
    alibi: bool | None = None,
    sink: Tensor | None = None,
    softcap: float | None = None,
    dropout_p: float | None = None,
    seed: int | Tensor | None = None,
    offset: int | Tensor | None = None,
    page_table: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_kv: Tensor | None = None,
    max_seqlen_q: int | None = None,
    max_seqlen_kv: int | None = None,
    deterministic: bool | None = None,
    engine: str | None = None,
) -> Any:
    """`hipdnn.sdpa` with autograd, on q, k and v of dims [B, H, S, D]. Its options are the same.

    Gradients flow from o and stats to q, k, v, `bias` and `sink`. Dropout with no `seed` draws one
    from PyTorch's generator for q's device.
    """
    q, k, v = autocast_down(q, k, v)
    scale_tensor = None
    if scale is not None and isinstance(scale, Tensor):
        scale_tensor, scale = scale, None
        if needs_gradient([scale_tensor]):
            raise UnsupportedGraphError("scale has no gradient: to learn it, multiply q by it")
    left = right = None
    if window is not None:
        if not isinstance(window, (tuple, list)) or len(window) != 2:
            raise InvalidGraphError(f"window must be (left, right), not {window!r}")
        left, right = window
    if dropout_p:
        # Drawn on the device, so that each replay of a CUDA graph has a new one.
        seed = torch.randint(2**62, (1,), device=q.device) if seed is None else seed
        seed, offset = _on_device("seed", seed, q), _on_device("offset", offset, q)
    else:
        seed = offset = None
    with_stats = bool(return_stats) or needs_gradient((q, k, v, bias, sink))
    results = _FORWARD(
        q, k, v, bias, sink, scale_tensor, seq_len_q, seq_len_kv, page_table,
        cu_seqlens_q, cu_seqlens_kv, seed, offset,
        scale, causal, left, right, alignment, alibi, softcap, dropout_p,
        max_seqlen_q, max_seqlen_kv, deterministic, engine, with_stats,
    )  # fmt: skip
    return tuple(results) if return_stats else results[0]


def _on_device(name: str, value: int | Tensor | None, q: Tensor) -> Tensor | None:
    if value is None or isinstance(value, Tensor):
        return value
    if isinstance(value, float) or not -(2**63) <= value < 2**64:
        raise InvalidGraphError(f"{name} must be an integer that fits 64 bits, not {value}")
    return q.new_full((1,), value - 2**64 if value >= 2**63 else value, dtype=torch.int64)


def _run(names: tuple[str, ...], arguments: Sequence[Any], outputs: tuple[str, ...]) -> list[Any]:
    """`arguments` begins with a tensor or None for each name, and then the settings."""
    count = len(names)
    arrays = {name: each for name, each in zip(names, arguments) if each is not None}  # noqa: B905
    scalars = {} if arguments[count] is None else {"scale": arguments[count]}
    settings = arguments[count + 1 : count + len(_SETTINGS)]
    always_deterministic = torch.are_deterministic_algorithms_enabled()
    return _calls.run(_prepare, arrays, scalars, settings, always_deterministic, outputs)


def _prepare(
    inputs: dict[str, Layout],
    scalars: tuple[str, ...],
    settings: tuple[Any, ...],
    always_deterministic: bool,
    outputs: tuple[str, ...],
) -> _calls.Call:
    options = dict(zip(list(_SETTINGS)[1:], settings, strict=True))
    options["window"] = options.pop("left"), options.pop("right")
    if always_deterministic:
        options["deterministic"] = True
    return _attention_plan.prepare(inputs, scalars, tuple(options.items()), outputs)


def _forward(*arguments: Any) -> list[Tensor]:
    return _run(_INPUTS, arguments, ("o", "stats") if arguments[-1] else ("o",))


def _describe_forward(q: Tensor, k: Tensor, v: Tensor, *others: Any) -> list[Tensor]:
    o = empty_like(q, (*q.shape[:-1], v.shape[-1]))
    return [o, q.new_empty((*q.shape[:-1], 1), dtype=sum_dtype(q))] if others[-1] else [o]


def _backward(o: Tensor, do: Tensor, *others: Any) -> list[Tensor]:
    outputs = ("dq", "dk", "dv") + ("dbias",) * others[-2] + ("dsink",) * others[-1]
    return _run(_BACKWARD_INPUTS, (o, with_real_rows(do), *others), outputs)


def _describe_backward(*arguments: Any) -> list[Tensor]:
    tensors = dict(zip(_BACKWARD_INPUTS, arguments, strict=False))
    names = ("q", "k", "v") + ("bias",) * arguments[-2] + ("sink",) * arguments[-1]
    return [empty_like(tensors[name]) for name in names]


def _save(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    if not inputs[-1]:  # The call was traced when nothing required grad.
        output = _FORWARD(*inputs[:-1], True)
    ctx.save_for_backward(*output, *inputs[: len(_INPUTS)])
    ctx.settings = inputs[len(_INPUTS) : -1]


def _gradients(ctx: Any, given: Sequence[Any]) -> Sequence[Tensor | None]:
    o, stats, *inputs = ctx.saved_tensors
    do = torch.zeros_like(o) if given[0] is None else given[0]
    dstats = given[1] if len(given) > 1 else None
    wanted = ctx.needs_input_grad[3:5]
    results = _BACKWARD(o, do, stats, dstats, *inputs, *ctx.settings, *wanted)
    return where_wanted((True, True, True, *wanted), results)


_FORWARD = Operator(
    "attention",
    f"{_SHARED_PARAMETERS}, bool with_stats",
    _forward,
    _describe_forward,
    Derivative(5, _save, _gradients),
)
_BACKWARD = Operator(
    "attention_backward",
    f"Tensor o, Tensor d_o, Tensor stats, Tensor? dstats, {_SHARED_PARAMETERS}, "
    "bool with_dbias, bool with_dsink",
    _backward,
    _describe_backward,
)
