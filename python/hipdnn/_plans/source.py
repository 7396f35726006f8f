"""Writes a small function at run time, as `dataclasses` does.

Code with no loop, table or helper runs in half the time, and in less still from a cold cache.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from types import CodeType, FunctionType
from typing import Any

_GLOBALS = {"__name__": __name__, "__builtins__": __builtins__}


class Source:
    """The `lines` of a function's body. A value gets into them by `name`, and never as text."""

    def __init__(self, parameters: Sequence[str]) -> None:
        self.parameters = parameters
        self.lines: list[str] = []
        self._values: dict[str, Any] = {}

    def name(self, value: Any) -> str:
        """What the lines may call `value`. It lives as long as the function, even if none does."""
        self._values[name := f"c{len(self._values)}"] = value
        return name

    def function(self) -> Callable[..., Any]:
        """The values are the defaults of further parameters, which are as quick to read as any."""
        head = f"def replay({', '.join([*self.parameters, *self._values])}):"
        code = _compiled("\n    ".join([head, *self.lines]))
        return FunctionType(code, _GLOBALS, argdefs=tuple(self._values.values()))


def listed(names: Iterable[str]) -> str:
    """In parentheses it is a tuple, however few the names."""
    return "".join(f"{name}, " for name in names)


@functools.lru_cache(maxsize=256)
def _compiled(text: str) -> CodeType:
    """Functions that differ only in their values share their code."""
    defined: dict[str, FunctionType] = {}
    exec(compile(text, "<hipdnn replay>", "exec"), _GLOBALS, defined)
    return defined["replay"].__code__
