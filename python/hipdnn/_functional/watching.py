"""Watches a call, and writes the shortcut that gives the result of another of its kind.

Importing this module imports PyTorch.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._arrays import torch_private
from .._plans.replay import Replay, can_launch, distinct_tensors
from .._runtime import threads
from .cache import LOG, Launch

# Takes a call's arguments and keywords. It gives the result, `LONG_WAY`, or None for another kind.
Shortcut = Callable[[Sequence[Any], Mapping[str, Any]], Any]

LONG_WAY = object()  # For a kind of call that is more than one launch.
ORDINARY_TYPES = frozenset({Tensor, torch.nn.Parameter})
CONSTANT_TYPES = frozenset({type(None), bool, int, float, str})


class Recorded(NamedTuple):
    """Autograd's record of an operator, from which a shortcut makes others.

    `attach(*inputs, (results, saved, gradients))` gives the results a new node.
    """

    attach: Callable[..., Any]
    inputs: Sequence[Tensor | None]
    saved: Sequence[Tensor]
    gradients: Callable[..., Any]
    depends_on: tuple[object, str]  # An object, and its attribute that `gradients` remembers.


def can_watch(values: Sequence[Any]) -> bool:
    """A launch's arrays are matched with the tensors by address, so each must have its own."""
    if torch_private.is_intercepted() or not all(_is_plain(x) or _is_constant(x) for x in values):
        return False
    tensors = distinct_tensors(values)
    return 0 < len(tensors) == len({x.data_ptr() for x in tensors} - {0})


def _is_plain(x: Any) -> bool:
    is_dense = type(x) in ORDINARY_TYPES and x.layout is torch.strided and not x.is_nested
    return is_dense and (x.is_cuda or x.is_cpu)


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_constant, value))
    return type(value) in CONSTANT_TYPES and value == value  # NaN would never match.


def watch(
    function: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[Any, Shortcut]:
    """The call's result, and the shortcut for its kind."""
    tensors = distinct_tensors([*arguments, *keywords.values()])

    def versions() -> list[int]:
        return [torch_private.version(x) for x in tensors if not x.is_inference()]

    # The settings are read first, since another thread may change one during the call.
    replay = Replay(arguments, keywords, torch_private.settings_guard(tensors))
    replay.require_unchanged(threads, "chosen")
    log: list[Any] = []
    before, token = versions(), LOG.set(log)
    try:
        result = function(*arguments, **keywords)
    finally:
        LOG.reset(token)
    guards = len(replay.lines)
    if versions() == before and (repeated := _repeat(replay, log, tensors, result)):
        return result, replay.returning(repeated)
    del replay.lines[guards:]
    return result, replay.returning(replay.name(LONG_WAY))


def _repeat(
    replay: Replay, log: Sequence[Any], tensors: Sequence[Tensor], result: Any
) -> str | None:
    """Adds the lines that give `result` again, and names it. None unless the log has all of it."""
    if [*map(type, log)] not in ([Launch], [Launch, Recorded]):
        return None
    (call, addresses, scalars, outputs), *recorded = log
    by_address = {x.data_ptr(): x for x in tensors}
    if set(addresses) != by_address.keys() or not can_launch(call, tensors[0]):
        return None
    is_single = isinstance(result, Tensor)
    if is_single and not result.requires_grad and _is_all_of(result, outputs[0]):
        outputs = [result, *outputs[1:]]  # A view can be allocated in its place.
    returned = [result] if is_single else result
    if not {*map(id, returned)} <= {*map(id, outputs), id(None)}:
        return None
    if recorded:
        replay.require_unchanged(*recorded[0].depends_on)
    replay.launch(call, [by_address[each] for each in addresses], scalars, outputs)
    # Each result that autograd records costs it 4 us, so it gets none that the caller does not.
    attached = [x for x in outputs if x.requires_grad and id(x) in map(id, returned)]
    if attached and not (recorded and _attach(replay, recorded[0], attached, outputs)):
        return None
    if is_single:
        return replay.names[id(result)]
    listed = replay.listed(result)
    return f"[{listed}]" if isinstance(result, list) else f"({listed})"


def _is_all_of(view: Tensor, tensor: Tensor) -> bool:
    return bool(view.data_ptr() == tensor.data_ptr() and view.numel() == tensor.numel())


def _attach(
    replay: Replay, first: Recorded, results: Sequence[Tensor], outputs: Sequence[Tensor]
) -> bool:
    """Adds the node. False unless the operator got the caller's tensors themselves."""
    attach, inputs, saved, gradients, _ = first
    is_prefix = all(map(operator.is_, results, outputs))
    if not (is_prefix and {*map(id, (*inputs, *saved))} <= replay.names.keys()):
        return False
    listed, backward = replay.listed(results), replay.name(gradients)
    state = f"(({listed}), ({replay.listed(saved)}), {backward})"
    replay.lines.append(f"{listed}= {replay.name(attach)}({replay.listed(inputs)}{state})")
    return True
