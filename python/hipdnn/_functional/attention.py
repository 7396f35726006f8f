"""`sdpa` and `sdpa_backward`: attention in one call, over a cache of plans."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Unpack

from .._arrays import library_of
from .._errors import InvalidGraphError
from .._scores.block_mask import BlockMask
from .._scores.program import Program, link, trace
from . import attention_recipe, cache, program_recipe
from .attention_recipe import CACHE_OPTIONS, SCALAR_OPTIONS, TENSOR_OPTIONS, Settings
from .builder import PlanOptions
from .recipe import Recipe, is_integer

_SETTING_POSITIONS = {name: at for at, name in enumerate(Settings._fields) if name != "results"}
_UNSET = (None,) * len(_SETTING_POSITIONS)


class SdpaOptions(PlanOptions, total=False):
    """The keywords that `sdpa` and `sdpa_backward` share. None means that one is not given."""

    scale: Any
    bias: Any
    causal: bool | None
    window: tuple[int | None, int | None] | None
    alignment: Literal["top_left", "bottom_right"] | None
    seq_len_q: Any
    seq_len_kv: Any
    alibi: bool | None
    alibi_slopes: Any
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


class ForwardOptions(SdpaOptions, total=False):
    """The keywords of `sdpa`: those that it shares, and those for a server's cache."""

    k_new: Any
    v_new: Any
    rotary_cos: Any
    rotary_sin: Any
    rotary_interleaved: bool | None
    cache_batch_idx: Any
    cache_leftpad: Any
    descale_q: Any
    descale_k: Any
    descale_v: Any


def sdpa(
    q: Any,
    k: Any,
    v: Any,
    *,
    return_stats: bool = False,
    score_mod: Callable[..., Any] | None = None,
    mask_mod: Callable[..., Any] | None = None,
    block_mask: BlockMask | None = None,
    **options: Unpack[ForwardOptions],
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
        score_mod: `f(score, b, h, i, j)`, which replaces the scaled score of query i and key j. It
            may use operators, NumPy's or PyTorch's functions of single elements, and `captured`.
        mask_mod: `f(b, h, i, j)`, which is True where a key is kept.
        block_mask: What `create_block_mask` made of a `mask_mod`, in its place. Attention then
            skips the blocks that it hides.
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
        alibi_slopes: float32 or float64 [Hq] or [B, Hq], to add the ALiBi bias with these slopes:
            -slope * (the key's distance from the diagonal).
        sink: [Hq], a logit for each head that joins the softmax's denominator.
        softcap: c, to replace each scaled dot product s with c * tanh(s / c), before the bias.
        dropout_p: The probability of dropping a weight. It needs `seed`.
        seed, offset: Integers or one-element int64 arrays, which decide the dropout mask. The
            offset defaults to 0.
        page_table: int32 [B, T]; k and v are then pools [pages, H, page_size, D]. Forward only.
        cu_seqlens_q, cu_seqlens_kv: int32 [B + 1], where each sequence of a packed batch begins. q,
            k, v, o and stats are then [tokens, H, D].
        max_seqlen_q, max_seqlen_kv: The length of the longest packed sequence. They are hints for
            speed, which never change the result.
        k_new, v_new: [B, H, new keys, D], or [tokens, H, D] with `cu_seqlens_q`. They are written
            into k and v, in place, after the `seq_len_kv` keys that those hold, and are attended.
        rotary_cos, rotary_sin: [positions, pairs], to rotate the first 2 * pairs columns of q and
            `k_new` by their positions in the cache.
        rotary_interleaved: A pair's columns are neighbours, and not `pairs` apart.
        cache_batch_idx: int32 [B], the entry of k and v, or of `page_table`, of each sequence.
        cache_leftpad: int32 [B], the row of the cache at which each sequence's keys begin.
        descale_q, descale_k, descale_v: One element, [Hkv] or [B, Hkv], to multiply q, k or v by.
            k and v may be FP8 whatever q is.
        deterministic: Give bit-identical results from run to run. With lengths, a sequence also
            gets the same bits whatever else is in its batch.
        approximate: Let a kernel use a coarser formula, such as FP8's approximate exponentials.
        engine: The only engine to try, such as "GPU_ENGINE".
    """
    arrays = {"q": q, "k": k, "v": v}
    results = ("o", "stats") if return_stats else ("o",)
    if score_mod is mask_mod is None and block_mask is None:
        outputs = run_attention(attention_recipe.sdpa, arrays, results, options)
    else:
        _, program = _add_program(arrays, score_mod, mask_mod, block_mask)
        outputs = run_attention(program_recipe.sdpa, arrays, results, options, program)
    return tuple(outputs) if return_stats else outputs[0]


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
    score_mod: Callable[..., Any] | None = None,
    mask_mod: Callable[..., Any] | None = None,
    block_mask: BlockMask | None = None,
    gradients_of: Sequence[Any] = (),
    **options: Unpack[SdpaOptions],
) -> tuple[Any, ...]:
    """The gradients of `sdpa`: (dq, dk, dv), then dbias, dsink and `gradients_of` if asked for.

    Each gradient has the dims and type of its input, and its axes nest as that input's do.

    Args:
        q, k, v, score_mod, mask_mod, block_mask, options: As they were given to `sdpa`.
        o, stats: What it returned with `return_stats=True`.
        do: The gradient of o.
        dstats: The gradient of stats, if the loss depends on them too.
        gradients_of: Arrays that `score_mod` reads. Their gradients are row-major, and of the type
            of stats.
    """
    arrays = {"q": q, "k": k, "v": v, "o": o, "do": do, "stats": stats}
    if dstats is not None:
        arrays["dstats"] = dstats
    results = ("dq", "dk", "dv") + ("dbias",) * bool(return_dbias) + ("dsink",) * bool(return_dsink)
    if score_mod is mask_mod is None and block_mask is None and not len(gradients_of):
        return tuple(run_attention(attention_recipe.sdpa_backward, arrays, results, options))
    traced, program = _add_program(arrays, score_mod, mask_mod, block_mask, gradients_of)
    order = traced.gradient_order(gradients_of)
    outputs = run_attention(program_recipe.sdpa_backward, arrays, results, options, program)
    return *outputs[: len(results)], *(outputs[len(results) + at] for at in order)


def _add_program(
    arrays: dict[str, Any],
    score_mod: Callable[..., Any] | None,
    mask_mod: Callable[..., Any] | None,
    block_mask: BlockMask | None,
    gradients_of: Sequence[Any] = (),
) -> tuple[Program, tuple[Any, ...]]:
    """Traces the functions, and adds what they read to `arrays`. Gives their settings too."""
    if block_mask is not None:
        if not isinstance(block_mask, BlockMask):
            raise InvalidGraphError("block_mask must be what hipdnn.create_block_mask returns")
        if mask_mod not in (None, block_mask.mask_mod):
            raise InvalidGraphError("block_mask brings its own mask_mod; give only one of the two")
        mask_mod, arrays["block_kinds"] = block_mask.mask_mod, block_mask.kinds
    wanted = set(map(id, gradients_of))
    program = link(trace(score_mod, False), trace(mask_mod, True), lambda x: id(x) in wanted)
    arrays.update(zip(program_recipe.CAPTURES, program.captures, strict=False))
    return program, (program.words, program.differentiated, block_mask and block_mask.lengths)


def run_attention(
    recipe: Recipe,
    arrays: dict[str, Any],
    results: tuple[str, ...],
    options: Mapping[str, Any],
    program: tuple[Any, ...] = (),
) -> list[Any]:
    """Sorts the options into settings, run-time scalars, arrays and plan options, and runs."""
    settings: list[Any] = [results, *_UNSET]
    scalars, plan_options = {}, {}
    for name, value in options.items():
        if name in _SETTING_POSITIONS:
            settings[_SETTING_POSITIONS[name]] = window_bounds(value) if name == "window" else value
        elif name in SCALAR_OPTIONS and isinstance(value, cache.NUMBERS):
            scalars[name] = scalar_value(name, value)
        elif name in TENSOR_OPTIONS or name in CACHE_OPTIONS:
            if value is not None:
                arrays[name] = value
        elif name in PlanOptions.__annotations__:
            plan_options[name] = value
        else:
            raise unknown_option(name, ForwardOptions)
    if "k_new" in arrays:
        _prepare_to_write("k", arrays["k"])
        _prepare_to_write("v", arrays["v"])
    if program:  # The rest of a `ProgramSettings`.
        settings = [tuple(settings), *program]
    return cache.run(recipe, tuple(settings), arrays, None, scalars, plan_options)


def _prepare_to_write(name: str, array: Any) -> None:
    library = library_of(array, name)
    if library.resolve(array) is not array or not library.is_writable(library.view(array, name)):
        raise InvalidGraphError(f"{name} is appended to, but its array is read-only")
    library.mark_written(array)


def scalar_value(name: str, value: Any) -> float:
    """A scale that is finite, or a seed or offset as a signed 64-bit integer."""
    if name == "scale":
        if not math.isfinite(value):
            raise InvalidGraphError(f"scale must be finite, not {value}")
        return float(value)
    if not (type(value) is int or is_integer(value)) or not -(2**63) <= int(value) < 2**64:
        raise InvalidGraphError(f"{name} must be an integer that fits 64 bits, not {value}")
    return int(value) - 2**64 if value >= 2**63 else int(value)


def window_bounds(window: Any, integers: tuple[type, ...] = (int,)) -> tuple[int, int] | None:
    """`Settings.window`, from any pair of integers or Nones. It converts all but `integers`."""
    if window is None:
        return None
    try:
        left, right = window
        if type(left) not in integers:
            left = -1 if left is None else operator.index(left)
        if type(right) not in integers:
            right = -1 if right is None else operator.index(right)
    except (TypeError, ValueError):
        raise InvalidGraphError(
            f"window must be (left, right), each an integer or None, not {window!r}"
        ) from None
    return left, right


def unknown_option(name: str, options: type = SdpaOptions) -> TypeError:
    known = ", ".join(sorted(options.__annotations__))
    return TypeError(f"{name!r} is not an option of attention, which has: {known}")
