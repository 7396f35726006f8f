"""Registers an operation with PyTorch, and calls it by the shortest way that gives the same result.

PyTorch's dispatcher costs more host time than one of our calls. So an eager call on ordinary
tensors goes straight to the operation, or to an autograd function made of the same parts. Whatever
could tell the difference, such as a compiler, a mode or a tensor subclass, gets the dispatcher.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor
from torch.autograd import Function
from torch.utils.flop_counter import register_flop_formula

from .._arrays import torch_private
from .._errors import UnsupportedGraphError
from .._functional.cache import LOG
from ._shortcuts import ORDINARY_TYPES, Recorded, with_shortcuts, with_tuples

# Takes the arguments of a schema, in order.
Kernel = Callable[..., list[Tensor]]

KERNELS: dict[Any, Kernel] = {}  # Of our operators in `torch.ops`.

_LIBRARY = torch.library.Library("hipdnn", "DEF")
_TAGS = torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides


class Saved(NamedTuple):
    """What a backward pass has of its forward pass."""

    tensors: Sequence[Any]
    settings: Any  # A constant, or a tuple of them.
    needs_gradient: tuple[bool, ...]  # Of each input.


class Derivative(NamedTuple):
    """The gradients of an operator's first `inputs` arguments.

    `save(ctx, arguments, results)` saves tensors, and returns the settings. In
    `gradients(given, saved)`, each result has its gradient, or None if the loss does not use it.
    """

    inputs: int
    save: Callable[[Any, Sequence[Any], Sequence[Tensor]], Any]
    gradients: Callable[[Sequence[Any], Saved], Sequence[Tensor | None]]


class Operator:
    """`torch.ops.hipdnn.<name>`, which takes tensors and then settings, and returns new tensors.

    `describe` gives empty tensors with the dims, strides and types of those that `compute` gives.
    `flops` takes the arguments with dims for tensors, and answers PyTorch's `FlopCounterMode`.
    """

    backward_calls = 0  # Of all operators. Weights may have been updated since it last changed.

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
        self._compute = compute = with_shortcuts(compute)
        # `Function.apply` only adds work for functorch, which gets the dispatcher.
        direct: Any = super(Function, _autograd_function(name, compute, derivative))
        self._record = direct.apply

        _LIBRARY.define(f"{name}({parameters}) -> Tensor[]", tags=_TAGS)
        overloads = getattr(torch.ops.hipdnn, name)
        self._dispatch = operator = overloads.default

        def below_autograd(*arguments: Any) -> Any:
            with torch_private.below_autograd():
                return operator(*arguments)

        dispatched = _autograd_function(name, below_autograd, derivative)

        # `torch.library.register_autograd` would do, but with a list of results it takes 0.3 ms.
        def autograd(*arguments: Any) -> Any:
            # In forward mode, the function refuses a dual tensor.
            if needs_gradient(arguments[:inputs]) or torch_private.is_forward_mode():
                return dispatched.apply(*arguments[:inputs], (with_tuples(arguments), None, None))
            return below_autograd(*arguments)

        KERNELS[operator] = lambda *each: compute(*with_tuples(each))
        _LIBRARY.impl(name, KERNELS[operator], "CompositeExplicitAutograd")
        _LIBRARY.impl(name, autograd, "Autograd")
        torch.library.register_fake(operator, describe, lib=_LIBRARY)
        if flops is not None:
            register_flop_formula(overloads)(lambda *arguments, out_shape: flops(*arguments))

    def __call__(self, *arguments: Any) -> Any:
        if torch.compiler.is_compiling():
            return self._dispatch(*arguments)
        requires_grad = False
        for tensor in arguments[: self._tensors]:
            if tensor is not None:
                if type(tensor) not in ORDINARY_TYPES:
                    return self._dispatch(*arguments)
                requires_grad = requires_grad or tensor.requires_grad
        if arguments[0].is_meta or torch_private.is_intercepted():
            return self._dispatch(*arguments)
        if requires_grad and torch.is_grad_enabled():
            results = self._attach(arguments, None, None)
            if (log := LOG.get()) is not None:
                log.append(Recorded(self._attach, arguments))
            return results
        return self._compute(*arguments)

    def _attach(
        self, arguments: Sequence[Any], results: Sequence[Tensor] | None, count: int | None
    ) -> Any:
        """The first `count` results in autograd's graph. If none are given, it computes them."""
        return self._record(*arguments[: self._inputs], (arguments, results, count))


def _autograd_function(name: str, compute: Kernel, derivative: Derivative) -> Any:
    """Takes the inputs that have gradients, and then the arguments of `_attach` as one tuple."""

    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, ...]:
        arguments, results, count = inputs[-1]
        results = results or compute(*arguments)
        ctx.set_materialize_grads(False)
        ctx.settings = derivative.save(ctx, arguments, results)
        return tuple(results[:count])

    @with_shortcuts
    def gradients(settings: Any, needs: tuple[bool, ...], count: int, *tensors: Any) -> Any:
        given, saved = tensors[:count], Saved(tensors[count:], settings, needs)
        if all(each is None for each in given):
            return (None,) * len(needs)
        return *derivative.gradients([*map(_in_memory, given)], saved), None

    def backward(ctx: Any, *given: Tensor | None) -> Any:
        Operator.backward_calls += 1
        return gradients(ctx.settings, ctx.needs_input_grad, len(given), *given, *ctx.saved_tensors)

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Hipdnn" + name.title().replace("_", ""), (Function,), methods)


def _in_memory(gradient: Tensor | None) -> Tensor | None:
    """Some of PyTorch's derivatives, such as that of `sgn`, are zeros that have no memory."""
    is_lazy = gradient is not None and torch_private.is_zero_tensor(gradient)
    return torch.zeros_like(gradient) if is_lazy else gradient


def _refuse_gradients(given: Sequence[Any], saved: Saved) -> NoReturn:
    raise UnsupportedGraphError("hipdnn.torch has no second derivatives")


def needs_gradient(tensors: Sequence[Tensor | None]) -> bool:
    if torch.is_grad_enabled():
        for tensor in tensors:
            # What is no tensor is left for the dispatcher to refuse by name.
            if tensor is not None and getattr(tensor, "requires_grad", False):
                return True
    return False


def save_operands(ctx: Any, x: Tensor, w: Tensor) -> tuple[torch.Size, torch.Size]:
    """Saves each operand of a GEMM or convolution only if the other needs a gradient.

    Returns their dims.
    """
    needs = ctx.needs_input_grad
    ctx.save_for_backward(x if needs[1] else None, w if needs[0] else None)
    return x.shape, w.shape


def saved_operands(saved: Saved, dims: Sequence[torch.Size], dy: Tensor) -> list[Tensor]:
    """x and w. One that was not saved is never read, so it has its dims and only one element.

    That is one of dy's, since a shortcut needs the call to be on the caller's memory.
    """

    def stand_in(sizes: torch.Size) -> Tensor:
        return (dy[(0,) * dy.dim()] if dy.numel() else dy.new_empty(())).expand(sizes)

    pairs = zip(saved.tensors, dims, strict=True)
    return [stand_in(sizes) if each is None else each for each, sizes in pairs]


def only_wanted(wanted: Sequence[bool], results: Sequence[Tensor]) -> list[Tensor]:
    return list(itertools.compress(results, wanted))


def where_wanted(wanted: Sequence[bool], results: Sequence[Tensor]) -> list[Tensor | None]:
    """The results in the places that `wanted` marks, and None in the others."""
    remaining = iter(results)
    return [next(remaining) if each else None for each in wanted]
