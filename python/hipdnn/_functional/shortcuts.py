"""Repeats a call with almost none of its Python, when it comes down to one launch.

Checking the arguments and finding the plan take longer than a small kernel does. So a call of a
kind that recurs is watched. If it ran one plan on the caller's own memory and returned that plan's
outputs, a later call of the same kind only allocates and launches. PyTorch's own guards, which
`torch.compile` uses, tell whether a call is of the same kind.

Importing this module imports PyTorch.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

from torch.compiler import is_dynamo_compiling

from .._arrays.torch_private import has_function_mode, hide_from_dynamo
from .cache import LOG, PLAN_CACHE_SIZE
from .watching import CONSTANT_TYPES, LONG_WAY, ORDINARY_TYPES, Shortcut, can_watch, watch

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_MOST_RECENT = 4  # Trying that many takes about as long as making a signature.
_MOST_FOR_A_SIGNATURE = 16
_MOST_SEEN = 8 * PLAN_CACHE_SIZE
_NO_KEYWORDS: Mapping[str, Any] = {}


class _Table:
    """One function's shortcuts. Each checks the whole call, so a key need only narrow the search.

    Threads share a table, so its lists are replaced and never changed.
    """

    written = 0  # Shortcuts of all tables, since they were last forgotten.

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        # The last few that were found, by the first argument's dims, or its value if it has none.
        self.recent: dict[Any, list[Shortcut]] = {}
        self.by_signature: dict[int, list[Shortcut]] = {}
        # Watching costs several calls' time, so a signature must recur.
        self.seen: set[int] = set()

    def search(self, key: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        """What a shortcut gives for a call that no recent one took. It may write that shortcut."""
        values = (*arguments, *keywords.values())
        if (signature := _signature(values)) is None:
            return LONG_WAY
        known = self.by_signature.get(signature, ())
        for shortcut in known:
            if (result := shortcut(arguments, keywords)) is not None:
                break
        else:
            if not (known or self._recurs(signature)) or not can_watch(values):
                return LONG_WAY
            result, shortcut = watch(self.function, arguments, keywords)
            if _Table.written >= PLAN_CACHE_SIZE:
                forget_shortcuts()
            _Table.written += 1
            self.by_signature[signature] = [shortcut, *known][:_MOST_FOR_A_SIGNATURE]
        self.recent[key] = [shortcut, *self.recent.get(key, ())][:_MOST_RECENT]
        return result

    def _recurs(self, signature: int) -> bool:
        if signature in self.seen:
            return True
        if len(self.seen) >= _MOST_SEEN:
            self.seen.clear()
        self.seen.add(signature)
        return False


hide_from_dynamo(_Table.search)
_TABLES: list[_Table] = []


def _signature(values: Sequence[Any]) -> int | None:
    """A hash of the tensors' dims and of the other values. None if no shortcut could take them."""
    parts = []
    try:
        for x in values:
            if type(x) in ORDINARY_TYPES:
                parts.append(x.shape)
            elif type(x) in CONSTANT_TYPES:
                parts.append(x)
            elif isinstance(x, (tuple, list)):
                parts.append(_signature(x))
            else:
                return None
    except RuntimeError:  # A nested tensor has no dims.
        return None
    return hash(tuple(parts))


def with_shortcuts(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """`function` must have no effect but its result, and must read no tensor's values itself."""
    _TABLES.append(table := _Table(function))

    @functools.wraps(function)
    def call(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> Any:
        if is_dynamo_compiling() or LOG.get() is not None or has_function_mode():
            return function(*arguments, **keywords)
        first: Any = arguments[0] if arguments else next(iter(keywords.values()), None)
        try:
            key = first.shape if type(first) in ORDINARY_TYPES else first
            recent = table.recent.get(key, ())
        except (RuntimeError, TypeError):  # A nested tensor has no dims, and a list no hash.
            key, recent = None, ()
        for shortcut in recent:
            if (result := shortcut(arguments, keywords)) is not None:
                break
        else:
            result = table.search(key, arguments, keywords)
        return function(*arguments, **keywords) if result is LONG_WAY else result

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
        known[:] = [shortcut, *known][:_MOST_FOR_A_SIGNATURE]
        return result

    return call


def forget_shortcuts() -> None:
    _Table.written = 0
    for table in _TABLES:
        table.recent.clear()
        table.by_signature.clear()
        table.seen.clear()
