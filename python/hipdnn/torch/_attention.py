"""`attention`, and the operators behind every form of attention.

An operator takes its tensors, then the scale as a number, the plan options and the settings. Their
names and types come from `PlanOptions` and `Settings`, so a new option needs no change here.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Unpack, get_type_hints

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from .._errors import UnsupportedGraphError
from .._functional import attention_recipe, cache
from .._functional.attention import SdpaOptions, scalar_value, unknown_option, window_bounds
from .._functional.attention_recipe import DIFFERENTIABLE_OPTIONS, TENSOR_OPTIONS, Settings
from .._functional.builder import PlanOptions
from .._functional.recipe import Recipe
from .._functional.shortcuts import with_shortcuts
from . import _second_order
from ._autocast import autocast_down
from ._nodes import Derivative, Saved, where_wanted
from ._operators import Operator, needs_gradient
from ._tally import TALLY
from ._tensors import (
    INTEGERS,
    accumulator_dtype,
    empty_like,
    plan_options,
    require_dense,
    with_real_rows,
)

_SCHEMA_TYPES = {
    bool | None: "bool?",
    int | None: "SymInt?",
    float | None: "float?",
    str | None: "str?",
    tuple[int, int] | None: "SymInt[]?",
}
_PLAN_OPTIONS = tuple(PlanOptions.__annotations__)
# The arguments that are no tensors. All but the scale and the window are passed on unchanged.
_VALUE_TYPES = {"scale": float | None} | get_type_hints(PlanOptions) | get_type_hints(Settings)
del _VALUE_TYPES["results"]
_UNSET_VALUES = (None,) * len(_VALUE_TYPES)
_WINDOW = list(_VALUE_TYPES).index("window")
_VALUE_POSITIONS = {name: at for at, name in enumerate(_VALUE_TYPES) if at not in (0, _WINDOW)}
_TENSOR_POSITIONS = {name: at for at, name in enumerate(TENSOR_OPTIONS)}
_FIRST_SETTING = 1 + len(_PLAN_OPTIONS)

OPERATORS: set[Any] = set()  # In `torch.ops`.


@with_shortcuts
def attention(
    q: Tensor, k: Tensor, v: Tensor, *, return_stats: bool = False, **options: Unpack[SdpaOptions]
) -> Any:
    """`hipdnn.sdpa` with autograd, on q, k and v of dims [B, H, S, D]. Its options are the same.

    Gradients flow from o and stats to q, k, v, `bias` and `sink`. Dropout with no `seed` draws one
    from PyTorch's generator for q's device.
    """
    # Only a subclass needs this check. The call itself refuses a sparse tensor.
    if not type(q) is type(k) is type(v) is Tensor:
        require_dense(q=q, k=k, v=v)
    q, k, v = autocast_down(q, k, v)
    values: list[Any] = [*_UNSET_VALUES]
    tensors: dict[str, Any] = {}
    for name, value in options.items():
        if name in _VALUE_POSITIONS:
            values[_VALUE_POSITIONS[name]] = value
        elif name == "window":
            values[_WINDOW] = window_bounds(value, INTEGERS)
        elif name not in _TENSOR_POSITIONS:
            raise unknown_option(name)
        elif value is None:
            pass
        elif name == "scale" and not isinstance(value, Tensor):
            values[0] = value
        else:
            tensors[name] = value

    has_dropout = options.get("dropout_p")
    if tensors or has_dropout:
        optional = _optional_tensors(q, tensors, bool(has_dropout))
        with_stats = bool(return_stats) or needs_gradient((q, k, v, *tensors.values()))
        results = _GENERAL(q, k, v, *optional, *values, with_stats)
    else:
        results = _PLAIN(q, k, v, *values, bool(return_stats) or needs_gradient((q, k, v)))
    return tuple(results) if return_stats else results[0]


def _optional_tensors(q: Tensor, tensors: dict[str, Any], has_dropout: bool) -> list[Tensor | None]:
    """The general operator's tensors after q, k and v."""
    if has_dropout and "seed" not in tensors:
        # Drawn on the device, so that each replay of a CUDA graph has a new one.
        tensors["seed"] = torch.randint(2**62, (1,), device=q.device)
    optional: list[Tensor | None] = [None] * len(TENSOR_OPTIONS)
    for name, tensor in tensors.items():
        if name in ("seed", "offset"):
            tensor = _on_device(name, tensor, q) if has_dropout else None
        elif type(tensor) is not Tensor:
            require_dense(**{name: tensor})
        if name not in DIFFERENTIABLE_OPTIONS and needs_gradient([tensor]):
            raise UnsupportedGraphError(
                f"{name} has no gradient: to learn it, make it a factor of q or of the bias"
            )
        optional[_TENSOR_POSITIONS[name]] = tensor
    return optional


def _on_device(name: str, value: Any, q: Tensor) -> Tensor:
    if isinstance(value, Tensor):
        return value
    return q.new_full((1,), scalar_value(name, value), dtype=torch.int64)


def _run(
    recipe: Recipe, arrays: dict[str, Tensor], values: Sequence[Any], results: tuple[str, ...]
) -> list[Tensor]:
    scalars = {} if values[0] is None else {"scale": scalar_value("scale", values[0])}
    options: Any = plan_options()
    if any(given := values[1:_FIRST_SETTING]):
        options.update(itertools.compress(zip(_PLAN_OPTIONS, given, strict=True), given))
    return cache.run(recipe, (results, *values[_FIRST_SETTING:]), arrays, None, scalars, options)


def _register(name: str, optional: tuple[str, ...]) -> Operator:
    """The forward operator that takes q, k, v and these tensors. It has a backward one."""
    count, differentiable = 3 + len(optional), 3 + len(optional[: len(DIFFERENTIABLE_OPTIONS)])
    parameters = ", ".join(
        [
            "Tensor q, Tensor k, Tensor v",
            *(f"Tensor? {each}_tensor" for each in optional),
            *(f"{_SCHEMA_TYPES[kind]} {each}" for each, kind in _VALUE_TYPES.items()),
        ]
    )

    def named(arguments: Sequence[Any]) -> dict[str, Tensor]:
        arrays = {"q": arguments[0], "k": arguments[1], "v": arguments[2]}
        for at, each in enumerate(optional, 3):
            if arguments[at] is not None:
                arrays[each] = arguments[at]
        return arrays

    def forward(*arguments: Any) -> list[Tensor]:
        results = ("o", "stats") if arguments[-1] else ("o",)
        return _run(attention_recipe.sdpa, named(arguments), arguments[count:-1], results)

    def backward(
        o: Tensor, do: Tensor, stats: Tensor, dstats: Tensor | None, *arguments: Any
    ) -> list[Tensor]:
        arrays = named(arguments) | {"o": o, "do": with_real_rows(do), "stats": stats}
        if dstats is not None:
            arrays["dstats"] = dstats
        results = tuple(f"d{each}" for each in _differentiated(arguments[-1]))
        return _run(attention_recipe.sdpa_backward, arrays, arguments[count:-1], results)

    def describe_backward(*arguments: Any) -> list[Tensor]:
        arrays = named(arguments[4:])
        return [empty_like(arrays[each]) for each in _differentiated(arguments[-1])]

    def save(ctx: Any, arguments: Sequence[Any], results: Sequence[Tensor]) -> Any:
        if not arguments[-1]:  # The call was traced when nothing required grad.
            results = operator(*arguments[:-1], True)
        ctx.save_for_backward(*results, *arguments[:count])
        return arguments[count:-1], TALLY.is_enabled

    def gradients(given: Sequence[Any], saved: Saved) -> Sequence[Tensor | None]:
        (o, stats, *tensors), (values, is_intercepted) = saved.tensors, saved.settings
        do = torch.zeros_like(o) if given[0] is None else given[0]
        dstats = given[1] if len(given) > 1 else None
        wanted = (True, True, True, *saved.needs_gradient[3:differentiable])
        if is_intercepted and torch.is_grad_enabled() and dstats is None:
            options = _given_options(values) | named(tensors)
            if options.keys() <= _second_order.OPTIONS:
                return _second_order.gradients(attention, do, **options)[:differentiable]
        results = backward_operator(o, do, stats, dstats, *tensors, *values, wanted)
        return where_wanted(wanted, results)

    backward_operator = Operator(
        f"{name}_backward",
        f"Tensor o, Tensor d_o, Tensor stats, Tensor? dstats, {parameters}, bool[] wanted",
        backward,
        describe_backward,
    )
    derivative = Derivative(differentiable, save, gradients)
    operator = Operator(name, f"{parameters}, bool with_stats", forward, _describe, derivative)

    forward_overloads, backward_overloads = (
        getattr(torch.ops.hipdnn, each) for each in (name, f"{name}_backward")
    )
    OPERATORS.update({forward_overloads.default, backward_overloads.default})
    # Forward has one GEMM of q's head dim and one of v's. Backward has three and two.
    register_flop_formula(forward_overloads, get_raw=True)(
        lambda *arguments, **_: _flops(named(arguments), 1, 1)
    )
    register_flop_formula(backward_overloads, get_raw=True)(
        lambda *arguments, **_: _flops(named(arguments[4:]), 3, 2)
    )
    return operator


def _given_options(values: Sequence[Any]) -> dict[str, Any]:
    return {name: x for name, x in zip(_VALUE_TYPES, values, strict=True) if x is not None}


def _describe(q: Tensor, k: Tensor, v: Tensor, *others: Any) -> list[Tensor]:
    o = empty_like(q, (*q.shape[:-1], v.shape[-1]))
    return [o, q.new_empty((*q.shape[:-1], 1), dtype=accumulator_dtype(q))] if others[-1] else [o]


def _differentiated(wanted: Sequence[bool]) -> Iterator[str]:
    return itertools.compress(("q", "k", "v", *DIFFERENTIABLE_OPTIONS), wanted)


def _flops(tensors: dict[str, Tensor], qk_gemms: int, v_gemms: int) -> int:
    """Counts as PyTorch does for its own attention: a score that a mask hides is counted too."""
    q, k, v = tensors["q"], tensors["k"], tensors["v"]
    rows, starts = math.prod(q.shape[:-1]), tensors.get("cu_seqlens_kv")
    if "page_table" in tensors:
        scores = rows * math.prod(tensors["page_table"].shape[1:]) * k.shape[2]
    elif starts is None:
        scores = rows * k.shape[2]
    elif type(starts) is not Tensor or starts.is_meta:  # With no data, take equal lengths.
        scores = rows * k.shape[0] // max(len(starts) - 1, 1)
    else:
        queries, keys = (each.flatten().diff().long() for each in (tensors["cu_seqlens_q"], starts))
        scores = q.shape[1] * int((queries * keys).sum())
    return 2 * scores * (qk_gemms * q.shape[-1] + v_gemms * v.shape[-1])  # type: ignore[no-any-return]


# Most calls have no optional tensor, and passing None for each would cost them 3 us.
_PLAIN = _register("attention", ())
_GENERAL = _register("general_attention", TENSOR_OPTIONS)
