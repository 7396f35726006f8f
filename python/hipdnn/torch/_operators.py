"""Registers an operation with PyTorch, and calls it by the shortest way that gives the same result.

PyTorch's dispatcher costs more host time than one of our calls. So an eager call on ordinary
tensors goes straight to the operation, or to an autograd function made of the same parts. Whatever
could tell the difference, such as a compiler, a mode or a tensor subclass, gets the dispatcher.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from .._arrays import torch_private
from .._errors import UnsupportedGraphError
from .._functional.shortcuts import with_shortcuts
from .._functional.watching import ORDINARY_TYPES
from ._nodes import Derivative, Saved, autograd_function, direct_apply

# Takes the arguments of a schema, in order.
Kernel = Callable[..., list[Tensor]]

KERNELS: dict[Any, Kernel] = {}  # Of our operators in `torch.ops`.

_LIBRARY = torch.library.Library("hipdnn", "DEF")
_TAGS = torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides


class Operator:
    """`torch.ops.hipdnn.<name>`, which takes tensors and then settings, and returns new tensors.

    `describe` gives empty tensors with the dims, strides and types of those that `compute` gives.
    `flops` takes the arguments with dims for tensors, and answers PyTorch's `FlopCounterMode`.
    """

    def __init__(
        self,
        name: str,
        parameters: str,
        compute: Kernel,
        describe: Kernel,
        derivative: Derivative | None = None,
        flops: Callable[..., int] | None = None,
    ) -> None:
        self._tensors = parameters.count("Tensor")
        derivative = derivative or Derivative(self._tensors, lambda *_: None, _refuse_gradients)
        self._inputs = inputs = derivative.inputs
        self._compute = compute
        self._record = direct_apply(autograd_function(name, compute, derivative))
        self._eager = with_shortcuts(self._call_eagerly)

        _LIBRARY.define(f"{name}({parameters}) -> Tensor[]", tags=_TAGS)
        overloads = getattr(torch.ops.hipdnn, name)
        self._dispatch = operator = overloads.default

        def below_autograd(*arguments: Any) -> Any:
            with torch_private.below_autograd():
                return operator(*arguments)

        dispatched = autograd_function(name, below_autograd, derivative)

        # `torch.library.register_autograd` would do, but with a list of results it takes 0.3 ms.
        def autograd(*arguments: Any) -> Any:
            # In forward mode, the function refuses a dual tensor.
            if needs_gradient(arguments[:inputs]) or torch_private.is_forward_mode():
                return dispatched.apply(*arguments[:inputs], _with_tuples(arguments))
            return below_autograd(*arguments)

        kernel = with_shortcuts(compute)
        KERNELS[operator] = lambda *each: kernel(*_with_tuples(each))
        _LIBRARY.impl(name, KERNELS[operator], "CompositeExplicitAutograd")
        _LIBRARY.impl(name, autograd, "Autograd")
        torch.library.register_fake(operator, describe, lib=_LIBRARY)
        if flops is not None:
            register_flop_formula(overloads)(lambda *arguments, out_shape: flops(*arguments))

    def __call__(self, *arguments: Any) -> Any:
        return (self._dispatch if torch.compiler.is_compiling() else self._eager)(*arguments)

    def _call_eagerly(self, *arguments: Any) -> Any:
        requires_grad = False
        for tensor in arguments[: self._tensors]:
            if tensor is not None:
                if type(tensor) not in ORDINARY_TYPES:
                    return self._dispatch(*arguments)
                requires_grad = requires_grad or tensor.requires_grad
        if arguments[0].is_meta or torch_private.is_intercepted():
            return self._dispatch(*arguments)
        if requires_grad and torch.is_grad_enabled():
            return self._record(*arguments[: self._inputs], arguments)
        return self._compute(*arguments)


def _with_tuples(values: Sequence[Any]) -> tuple[Any, ...]:
    """The dispatcher passes lists, which cannot be in a plan's key."""
    return tuple([tuple(each) if type(each) is list else each for each in values])


def _refuse_gradients(given: Sequence[Any], saved: Saved) -> NoReturn:
    raise UnsupportedGraphError("hipdnn.torch has no second derivatives")


def needs_gradient(tensors: Sequence[Tensor | None]) -> bool:
    if torch.is_grad_enabled():
        for tensor in tensors:
            # What is no tensor is left for the dispatcher to refuse by name.
            if tensor is not None and getattr(tensor, "requires_grad", False):
                return True
    return False
