"""`flex_attention`, and its operators, which take a score program as a list of integers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import AuxOutput, AuxRequest, BlockMask

from .._errors import InvalidGraphError
from .._functional import cache, program_recipe
from .._functional.attention import scalar_value
from .._functional.program_recipe import CAPTURES
from .._functional.recipe import Recipe
from .._scores.program import kind_of, link, trace
from .._scores.tracing import Trace
from ._autocast import autocast_down
from ._block_masks import Blocks, kinds_and_mask
from ._nodes import Derivative, Saved
from ._operators import Operator, needs_gradient
from ._tensors import accumulator_dtype, empty_like, plan_options, require_dense, with_real_rows

_TENSORS = ("q", "k", "v", *CAPTURES, "block_kinds")
_PARAMETERS = ", ".join(
    [
        *(f"Tensor{'?' * (at >= 3)} {name}" for at, name in enumerate(_TENSORS)),
        "float? scale, int[] words, int[] differentiated",
    ]
)
_RESULTS = ("o", "stats", "max")


def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Callable[..., Any] | None = None,
    block_mask: BlockMask | None = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: Any = None,
    *,
    return_aux: AuxRequest | None = None,
) -> Any:
    """`torch.nn.attention.flex_attention.flex_attention`, with no need for `torch.compile`.

    Gradients flow to the query, key and value, and to the tensors that `score_mod` reads.
    `kernel_options` are Triton's, and are ignored.
    """
    if torch.compiler.is_dynamo_compiling():  # Dynamo cannot follow our tracing.
        return torch.compiler.disable(flex_attention)(
            query,
            key,
            value,
            score_mod,
            block_mask,
            scale,
            enable_gqa,
            return_lse,
            return_aux=return_aux,
        )
    require_dense(query=query, key=key, value=value)
    if not query.dim() == key.dim() == value.dim() == 4:
        raise InvalidGraphError("query, key and value must have rank 4, [B, H, S, D]")
    if not enable_gqa and query.shape[1] != key.shape[1]:
        raise InvalidGraphError(
            f"query has {query.shape[1]} heads and key has {key.shape[1]}: set enable_gqa=True"
        )
    if return_lse and return_aux is not None:
        raise InvalidGraphError("return_lse and return_aux are both given; give only one")
    wanted = return_aux or AuxRequest(lse=return_lse)
    blocks = Blocks.of(block_mask, query.shape[2], key.shape[2])
    q, k, v = autocast_down(query, key, value)
    o, *aux = attend(q, k, v, score_mod, blocks, scale, wanted.lse, wanted.max_scores)
    if return_aux is not None:
        return o, AuxOutput(*aux)
    return (o, aux[0]) if return_lse else o


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    score_mod: Callable[..., Any] | None,
    blocks: Blocks | None,
    scale: float | None,
    with_lse: bool,
    with_max: bool,
) -> tuple[Tensor, Any, Any]:
    """o, and each row's log-sum-exp and largest score where they are asked for."""
    if k.shape[0] == v.shape[0] == 1 != q.shape[0]:
        k, v = (each.expand(q.shape[0], -1, -1, -1) for each in (k, v))
    kinds, mask_mod = kinds_and_mask(blocks, q.shape[2], k.shape[2]) if blocks else (None, None)
    describe = functools.partial(_describe_symbol, q)
    program = link(
        trace(score_mod, False, describe),
        trace(mask_mod, True, describe),
        lambda each: needs_gradient([each]),
    )
    captures: list[Any] = [None] * len(CAPTURES)
    for number, each in enumerate(program.captures):
        each = torch.as_tensor(each)
        each = each.int() if each.dtype is torch.int16 else each
        captures[number] = each if each.dim() else each.to(q.device)
    has_stats = with_lse or bool(program.differentiated) or needs_gradient((q, k, v))
    count = 3 if with_max else 1 + has_stats
    o, *aux = _FORWARD(
        q, k, v, *captures, kinds, scale, program.words, program.differentiated, count
    )
    return o, aux[0][..., 0] if with_lse else None, aux[1][..., 0].detach() if with_max else None


def _describe_symbol(q: Tensor, trace: Trace, number: int, name: str) -> Any:
    if name == "device":
        return q.device
    kind = kind_of(tuple(trace.steps[: number + 1]))
    return accumulator_dtype(q) if kind is float else torch.int64 if kind is int else torch.bool


def _run(
    recipe: Recipe, results: tuple[str, ...], arguments: Sequence[Any], **more: Any
) -> list[Tensor]:
    *tensors, scale, words, differentiated = arguments
    scalars = {} if scale is None else {"scale": scalar_value("scale", scale)}
    arrays = dict(zip(_TENSORS, tensors, strict=True), **more)
    settings = (results,), tuple(words), tuple(differentiated)
    return cache.run(recipe, settings, {}, arrays, scalars, plan_options())


def _forward(*arguments: Any) -> list[Tensor]:
    return _run(program_recipe.sdpa, _RESULTS[: arguments[-1]], arguments[:-1])


def _describe(q: Tensor, k: Tensor, v: Tensor, *others: Any) -> list[Tensor]:
    rows = (
        q.new_empty((*q.shape[:-1], 1), dtype=accumulator_dtype(q)) for _ in range(1, others[-1])
    )
    return [empty_like(q, (*q.shape[:-1], v.shape[-1])), *rows]


def _backward(o: Tensor, do: Tensor, stats: Tensor, dstats: Any, *arguments: Any) -> list[Tensor]:
    more = {"o": o, "do": with_real_rows(do), "stats": stats, "dstats": dstats}
    return _run(program_recipe.sdpa_backward, ("dq", "dk", "dv"), arguments, **more)


def _describe_backward(*arguments: Any) -> list[Tensor]:
    q, k, v, *captures = arguments[4:]
    shapes = [captures[number].shape for number in arguments[-1]]
    return [
        *map(empty_like, (q, k, v)),
        *(q.new_empty(x, dtype=accumulator_dtype(q)) for x in shapes),
    ]


def _save(ctx: Any, arguments: Sequence[Any], results: Sequence[Tensor]) -> Any:
    if arguments[-1] == 1:  # The call was traced when nothing required grad.
        results = _FORWARD(*arguments[:-1], 2)
    ctx.save_for_backward(*results[:2], *arguments[: len(_TENSORS)])
    return arguments[len(_TENSORS) : -1]


def _gradients(given: Sequence[Any], saved: Saved) -> Sequence[Tensor | None]:
    (o, stats, *tensors), values = saved.tensors, saved.settings
    do = torch.zeros_like(o) if given[0] is None else given[0]
    results = _BACKWARD(o, do, stats, given[1] if len(given) > 1 else None, *tensors, *values)
    of_captures = dict(zip(values[-1], results[3:], strict=True))
    return *results[:3], *map(of_captures.get, range(len(CAPTURES)))


_BACKWARD = Operator(
    "flex_attention_backward",
    f"Tensor o, Tensor d_o, Tensor stats, Tensor? dstats, {_PARAMETERS}",
    _backward,
    _describe_backward,
)
_FORWARD = Operator(
    "flex_attention",
    f"{_PARAMETERS}, int results",
    _forward,
    _describe,
    Derivative(3 + len(CAPTURES), _save, _gradients),
)
