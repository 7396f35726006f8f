"""Gives a one-call function its shortcuts, and imports PyTorch only for its own tensors."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def with_shortcuts_for_tensors(
    function: Callable[_Arguments, _Result],
) -> Callable[_Arguments, _Result]:
    """`with_shortcuts`, for the calls whose first argument is a PyTorch tensor."""
    for_tensors = None

    @functools.wraps(function)
    def call(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        nonlocal for_tensors
        tensor = getattr(sys.modules.get("torch"), "Tensor", ())
        if not (arguments and isinstance(arguments[0], tensor)):
            return function(*arguments, **keywords)
        if for_tensors is None:
            from .shortcuts import with_shortcuts

            for_tensors = with_shortcuts(function)
        return for_tensors(*arguments, **keywords)

    return call
