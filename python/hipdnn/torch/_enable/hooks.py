"""Replaces parts of PyTorch, each until an `ExitStack` closes."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest import mock

import torch

from ..._arrays import torch_private

Function = Callable[..., Any]


def new_library(hooks: ExitStack) -> Any:
    library = torch.library.Library("aten", "IMPL")
    hooks.callback(torch_private.remove_registrations, library)
    return library


def replace_kernel(hooks: ExitStack, name: str, key: str, kernel: Function) -> None:
    """`kernel` takes the kernel that it replaces, and then the operator's arguments."""
    concrete = "CPU" if key == "CompositeImplicitAutograd" else key
    original = torch.library.get_kernel(f"aten::{name}", concrete)
    keys = torch.DispatchKeySet(getattr(torch.DispatchKey, concrete))
    torch_private.hide_from_dynamo(kernel)
    bound = functools.partial(kernel, functools.partial(original.call_boxed, keys))
    with warnings.catch_warnings(action="ignore"):  # That a kernel is overridden.
        new_library(hooks).impl(name, bound, key)


def replace_function(hooks: ExitStack, owner: Any, name: str, function: Function) -> None:
    """`function` takes the function that it replaces, and then that one's arguments."""
    original = getattr(owner, name)

    def bound(*arguments: Any, **keywords: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():  # The kernels see what it traces.
            return original(*arguments, **keywords)
        return function(original, *arguments, **keywords)

    is_static = isinstance(vars(owner).get(name), staticmethod)
    hooks.enter_context(mock.patch.object(owner, name, staticmethod(bound) if is_static else bound))
