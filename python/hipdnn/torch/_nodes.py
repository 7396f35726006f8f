"""An operator's nodes in autograd's graph."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Function

from .._arrays import torch_private
from .._functional.cache import LOG
from .._functional.shortcuts import with_few_shortcuts
from .._functional.watching import Recorded
from ._tally import TALLY

backward_calls = 0  # Of all operators. Weights may have been updated since it last changed.


class Saved(NamedTuple):
    """What a backward pass has of its forward pass."""

    tensors: Sequence[Any]
    settings: Any  # A constant, or a tuple of them.
    needs_gradient: tuple[bool, ...]  # Of each input.


class Derivative(NamedTuple):
    """The gradients of an operator's first `inputs` arguments.

    `save(ctx, arguments, results)` saves tensors, and returns the settings. A shortcut repeats what
    it did, so it may read only what a shortcut compares, and whether `enable()` is in force. In
    `gradients(given, saved)`, each result has its gradient, or None if the loss does not use it.
    `given` may leave out the last results.
    """

    inputs: int
    save: Callable[[Any, Sequence[Any], Sequence[Tensor]], Any]
    gradients: Callable[[Sequence[Any], Saved], Sequence[Tensor | None]]


def autograd_function(name: str, compute: Callable[..., Any], derivative: Derivative) -> Any:
    """Takes the inputs that have gradients, and then all the arguments as one tuple."""
    name = "Hipdnn" + name.title().replace("_", "")
    attach = direct_apply(_function(name, _attach))

    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, ...]:
        results = compute(*inputs[-1])
        ctx.set_materialize_grads(False)
        settings = derivative.save(ctx, inputs[-1], results)
        saved = torch_private.tensors_to_save(ctx)
        is_saved = [x is not None for x in saved]
        ctx.save_for_backward(*(saved := only_wanted(is_saved, saved)))
        ctx.gradients = functools.partial(gradients, settings, ctx.needs_input_grad, is_saved)
        if (log := LOG.get()) is not None:
            ctx.gradients = shared = with_few_shortcuts(ctx.gradients)
            log.append(Recorded(attach, inputs[:-1], saved, shared, (TALLY, "is_enabled")))
        return tuple(results)

    def gradients(settings: Any, needs: Any, is_saved: Any, tensors: Sequence[Any]) -> Any:
        count = len(tensors) - sum(is_saved)
        given = tensors[:count]
        if not given:
            return (None,) * len(needs)
        saved = Saved(where_wanted(is_saved, tensors[count:]), settings, needs)
        return *derivative.gradients([*map(_in_memory, given)], saved), None

    return _function(name, forward)


def direct_apply(function: Any) -> Any:
    """`Function.apply` only adds work for functorch, which gets the dispatcher."""
    direct: Any = super(Function, function)
    return direct.apply


def _function(name: str, forward: Callable[..., Any]) -> Any:
    methods = {"forward": staticmethod(forward), "backward": staticmethod(_backward)}
    function = type(name, (Function,), methods)
    torch_private.call_backward_directly(function)
    return function


def _attach(ctx: Any, *inputs: Any) -> Any:
    """A shortcut's forward pass, for results that are already launched."""
    results, saved, ctx.gradients = inputs[-1]
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*saved)
    return results


def _backward(ctx: Any, *given: Tensor | None) -> Any:
    global backward_calls
    backward_calls += 1
    while given and given[-1] is None:  # A watched node then needs no shortcut of its own.
        given = given[:-1]
    return ctx.gradients(given + ctx.saved_tensors)


def _in_memory(gradient: Tensor | None) -> Tensor | None:
    """Some of PyTorch's derivatives, such as that of `sgn`, are zeros that have no memory."""
    is_lazy = gradient is not None and torch_private.is_zero_tensor(gradient)
    return torch.zeros_like(gradient) if is_lazy else gradient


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
