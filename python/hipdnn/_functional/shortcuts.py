"""Repeats a call with almost none of its Python, when it comes down to one launch.

Checking the arguments and finding the plan take longer than a small kernel does. So the first call
of each kind is watched. If it ran one plan on the caller's own memory and returned that plan's
outputs, a later call of the same kind only allocates and launches. PyTorch's own guards, which
`torch.compile` uses, tell whether a call is of the same kind.

Importing this module imports PyTorch.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

from torch.compiler import is_dynamo_compiling

from .._arrays.torch_private import has_function_mode
from .cache import LOG, PLAN_CACHE_SIZE
from .watching import LONG_WAY, ORDINARY_TYPES, Shortcut, can_watch, watch

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_MOST_FOR_A_KEY = 32
# A key with that many may get a new kind at each call, and watching one costs several calls' time.
_SKIPS_WHEN_FULL = itertools.cycle([True] * 7 + [False])
_NO_KEYWORDS: Mapping[str, Any] = {}

# Each function's shortcuts, by its first argument's dims, or its value if that is no tensor.
_TABLES: list[dict[Any, list[Shortcut]]] = []


def with_shortcuts(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """`function` must have no effect but its result, and must read no tensor's values itself."""
    table: dict[Any, list[Shortcut]] = {}
    _TABLES.append(table)

    @functools.wraps(function)
    def call(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> Any:
        if is_dynamo_compiling() or LOG.get() is not None or has_function_mode():
            return function(*arguments, **keywords)
        first: Any = arguments[0] if arguments else next(iter(keywords.values()), None)
        try:
            key = first.shape if type(first) in ORDINARY_TYPES else first
            known = table.get(key, ())
        except (RuntimeError, TypeError):  # A nested tensor has no dims, and a list no hash.
            key, known = None, ()
        for shortcut in known:
            if (result := shortcut(arguments, keywords)) is not None:
                return function(*arguments, **keywords) if result is LONG_WAY else result
        skips = len(known) == _MOST_FOR_A_KEY and next(_SKIPS_WHEN_FULL)
        if skips or not can_watch([*arguments, *keywords.values()]):
            return function(*arguments, **keywords)
        result, shortcut = watch(function, arguments, keywords)
        if sum(map(len, _TABLES)) >= PLAN_CACHE_SIZE:
            forget_shortcuts()
        table[key] = [shortcut, *known][:_MOST_FOR_A_KEY]
        return result

    # `torch.compile` limits how often it compiles one code object, so each function has its own.
    call.__code__ = call.__code__.replace(co_name=function.__name__)  # type: ignore[attr-defined]
    return call


def with_few_shortcuts(function: Callable[[Sequence[Any]], Any]) -> Callable[[Sequence[Any]], Any]:
    """A quicker `with_shortcuts`, for a function of a tuple of tensors whose dims never change."""
    known: list[Shortcut] = []

    def call(tensors: Sequence[Any]) -> Any:
        if is_dynamo_compiling() or LOG.get() is not None or has_function_mode():
            return function(tensors)
        for shortcut in known:
            if (result := shortcut(tensors, _NO_KEYWORDS)) is not None:
                return function(tensors) if result is LONG_WAY else result
        if not can_watch(tensors):
            return function(tensors)
        result, shortcut = watch(lambda *each: function(each), tensors, _NO_KEYWORDS)
        known[:] = [shortcut, *known][:_MOST_FOR_A_KEY]
        return result

    return call


def forget_shortcuts() -> None:
    for table in _TABLES:
        table.clear()
