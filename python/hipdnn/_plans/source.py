"""Writes a small function at run time, as `dataclasses` does.

Code with no loop, table or helper runs in half the time, and in less still from a cold cache.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any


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
        lines = [
            f"def bind({listed(self._values)}):",
            f"    def replay({listed(self.parameters)}):",
            *(f"        {line}" for line in self.lines),
            "    return replay",
        ]
        function = _binder("\n".join(lines))(**self._values)
        vars(function).update(self._values)
        return function


def listed(names: Iterable[str]) -> str:
    """In parentheses it is a tuple, however few the names."""
    return "".join(f"{name}, " for name in names)


@functools.lru_cache(maxsize=256)
def _binder(text: str) -> Callable[..., Callable[..., Any]]:
    """Functions that differ only in their values share their code."""
    defined: dict[str, Callable[..., Any]] = {}
    exec(compile(text, "<hipdnn replay>", "exec"), {"__name__": __name__}, defined)
    return defined["bind"]
