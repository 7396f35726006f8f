"""`attention`, and the operators behind every form of attention."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from .._arrays import Layout
from .._errors import InvalidGraphError, UnsupportedGraphError
from .._functional import attention_plan, calls
from ._operators import Derivative, Operator, needs_gradient, where_wanted
from ._tensors import autocast_down, empty_like, sum_dtype, with_real_rows

# The operators take their tensors and then the settings, in these orders.
_OPTIONAL_TENSORS = (
    *("bias", "sink", "scale", "seq_len_q", "seq_len_kv", "page_table"),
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
    settings = (
        scale, causal, left, right, alignment, alibi, softcap, dropout_p,
        max_seqlen_q, max_seqlen_kv, deterministic, engine, with_stats,
    )  # fmt: skip
    optional = (
        bias, sink, scale_tensor, seq_len_q, seq_len_kv, page_table,
        cu_seqlens_q, cu_seqlens_kv, seed, offset,
    )  # fmt: skip
    for tensor in optional:
        if tensor is not None:
            results = _GENERAL(q, k, v, *optional, *settings)
            break
    else:
        results = _PLAIN(q, k, v, *settings)
    return tuple(results) if return_stats else results[0]


def _on_device(name: str, value: int | Tensor | None, q: Tensor) -> Tensor | None:
    if value is None or isinstance(value, Tensor):
        return value
    if isinstance(value, float) or not -(2**63) <= value < 2**64:
        raise InvalidGraphError(f"{name} must be an integer that fits 64 bits, not {value}")
    return q.new_full((1,), value - 2**64 if value >= 2**63 else value, dtype=torch.int64)


def _run(arrays: dict[str, Tensor], settings: Sequence[Any], outputs: tuple[str, ...]) -> list[Any]:
    scalars = {} if settings[0] is None else {"scale": settings[0]}
    always_deterministic = torch.are_deterministic_algorithms_enabled()
    return calls.run(_prepare, arrays, scalars, settings[1:], always_deterministic, outputs)


def _prepare(
    inputs: dict[str, Layout],
    scalars: tuple[str, ...],
    settings: tuple[Any, ...],
    always_deterministic: bool,
    outputs: tuple[str, ...],
) -> calls.Call:
    options = dict(zip(list(_SETTINGS)[1:], settings, strict=True))
    options["window"] = options.pop("left"), options.pop("right")
    if always_deterministic:
        options["deterministic"] = True
    return attention_plan.prepare(inputs, scalars, tuple(options.items()), outputs)


def _register(name: str, optional: tuple[str, ...]) -> Operator:
    """The forward operator that takes q, k, v and these tensors. It has a backward one."""
    count, with_gradients = 3 + len(optional), 3 + len(optional[:2])
    parameters = ", ".join(
        [
            "Tensor q, Tensor k, Tensor v",
            *(f"Tensor? {each}" for each in optional),
            *(f"{kind} {each}" for each, kind in _SETTINGS.items()),
        ]
    )

    def named(arguments: Sequence[Any]) -> dict[str, Tensor]:
        arrays = {"q": arguments[0], "k": arguments[1], "v": arguments[2]}
        for at, each in enumerate(optional, 3):
            if arguments[at] is not None:
                arrays[each] = arguments[at]
        return arrays

    def forward(*arguments: Any) -> list[Tensor]:
        outputs = ("o", "stats") if arguments[-1] else ("o",)
        return _run(named(arguments), arguments[count:-1], outputs)

    def backward(
        o: Tensor, do: Tensor, stats: Tensor, dstats: Tensor | None, *arguments: Any
    ) -> list[Tensor]:
        arrays = named(arguments) | {"o": o, "do": with_real_rows(do), "stats": stats}
        if dstats is not None:
            arrays["dstats"] = dstats
        outputs = tuple(f"d{each}" for each in _differentiated(arguments[-1]))
        return _run(arrays, arguments[count:-1], outputs)

    def describe_backward(*arguments: Any) -> list[Tensor]:
        arrays = named(arguments[4:])
        return [empty_like(arrays[each]) for each in _differentiated(arguments[-1])]

    def save(ctx: Any, arguments: Sequence[Any], results: Sequence[Tensor]) -> None:
        if not arguments[-1]:  # The call was traced when nothing required grad.
            results = operator(*arguments[:-1], True)
        ctx.save_for_backward(*results, *arguments[:count])
        ctx.settings = arguments[count:-1]

    def gradients(ctx: Any, given: Sequence[Any]) -> Sequence[Tensor | None]:
        o, stats, *tensors = ctx.saved_tensors
        do = torch.zeros_like(o) if given[0] is None else given[0]
        dstats = given[1] if len(given) > 1 else None
        wanted = (True, True, True, *ctx.needs_input_grad[3:with_gradients])
        results = backward_operator(o, do, stats, dstats, *tensors, *ctx.settings, wanted)
        return where_wanted(wanted, results)

    backward_operator = Operator(
        f"{name}_backward",
        f"Tensor o, Tensor d_o, Tensor stats, Tensor? dstats, {parameters}, bool[] wanted",
        backward,
        describe_backward,
    )
    derivative = Derivative(with_gradients, save, gradients)
    operator = Operator(name, f"{parameters}, bool with_stats", forward, _describe, derivative)
    return operator


def _describe(q: Tensor, k: Tensor, v: Tensor, *others: Any) -> list[Tensor]:
    o = empty_like(q, (*q.shape[:-1], v.shape[-1]))
    return [o, q.new_empty((*q.shape[:-1], 1), dtype=sum_dtype(q))] if others[-1] else [o]


def _differentiated(wanted: Sequence[bool]) -> Iterator[str]:
    return itertools.compress(("q", "k", "v", "bias", "sink"), wanted)


# Most calls have no optional tensor, and passing None for each would cost them 3 us.
_PLAIN = _register("attention", ())
_GENERAL = _register("general_attention", _OPTIONAL_TENSORS)
