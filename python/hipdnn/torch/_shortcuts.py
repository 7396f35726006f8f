"""Repeats a call with almost none of its Python, when it comes down to one launch.

Checking the arguments and finding the plan take longer than a small kernel does. So the first call
of each kind is watched. If it ran one plan on the caller's own memory and returned that plan's
outputs, a later call of the same kind only allocates and launches. PyTorch's own guards, which
`torch.compile` uses, tell whether a call is of the same kind.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._arrays import torch_private
from .._arrays.torch_private import has_function_mode
from .._functional.cache import LOG, PLAN_CACHE_SIZE, Launch
from .._plans.replay import Replay, can_launch, distinct_tensors
from .._runtime import threads
from ._tally import TALLY

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_Tensors = Sequence[Tensor | None]
# Takes a call's arguments and keywords. It gives the result, `_LONG_WAY`, or None for another kind.
_Shortcut = Callable[[Sequence[Any], Mapping[str, Any]], Any]

ORDINARY_TYPES = frozenset({Tensor, torch.nn.Parameter})
_CONSTANT_TYPES = frozenset({type(None), bool, int, float, str})
_MOST_FOR_A_KEY = 32
_NO_KEYWORDS: Mapping[str, Any] = {}
_LONG_WAY = object()  # For a kind of call that is more than one launch.

# Each function's shortcuts, by its first argument's dims, or its value if that is no tensor.
_TABLES: list[dict[Any, list[_Shortcut]]] = []


class Recorded(NamedTuple):
    """Autograd's record of an operator, from which a shortcut makes others.

    `attach(*inputs, (results, saved, gradients))` gives the results a new node, whose backward pass
    is `gradients((*given, *saved))`.
    """

    attach: Callable[..., Any]
    inputs: _Tensors
    saved: Sequence[Tensor]
    gradients: Callable[[_Tensors], Any]


def with_shortcuts(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """`function` must have no effect but its result, and must read no tensor's values itself."""
    table: dict[Any, list[_Shortcut]] = {}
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
                return function(*arguments, **keywords) if result is _LONG_WAY else result
        if not _can_watch([*arguments, *keywords.values()]):
            return function(*arguments, **keywords)
        result, shortcut = _watch(function, arguments, keywords)
        if sum(map(len, _TABLES)) >= PLAN_CACHE_SIZE:
            forget_shortcuts()
        table[key] = [shortcut, *known][:_MOST_FOR_A_KEY]
        return result

    # `torch.compile` limits how often it compiles one code object, so each function has its own.
    call.__code__ = call.__code__.replace(co_name=function.__name__)  # type: ignore[attr-defined]
    return call


def _gradients_with_shortcuts(gradients: Callable[..., Any]) -> Callable[[_Tensors], Any]:
    """As `with_shortcuts`, for the nodes that one shortcut makes. They need no table."""
    known: list[_Shortcut] = []

    def call(tensors: _Tensors) -> Any:
        if is_dynamo_compiling() or LOG.get() is not None or has_function_mode():
            return gradients(tensors)
        for shortcut in known:
            if (result := shortcut(tensors, _NO_KEYWORDS)) is not None:
                return gradients(tensors) if result is _LONG_WAY else result
        if not _can_watch(tensors):
            return gradients(tensors)
        result, shortcut = _watch(lambda *each: gradients(each), tensors, _NO_KEYWORDS)
        known[:] = [shortcut, *known][:_MOST_FOR_A_KEY]
        return result

    return call


def forget_shortcuts() -> None:
    for table in _TABLES:
        table.clear()


def _can_watch(values: Sequence[Any]) -> bool:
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
    return type(value) in _CONSTANT_TYPES and value == value  # NaN would never match.


def _watch(
    function: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[Any, _Shortcut]:
    """The call's result, and the shortcut for its kind."""
    tensors = distinct_tensors([*arguments, *keywords.values()])

    def versions() -> list[int]:
        return [torch_private.version(x) for x in tensors if not x.is_inference()]

    log: list[Any] = []
    before, token = versions(), LOG.set(log)
    try:
        result = function(*arguments, **keywords)
    finally:
        LOG.reset(token)

    def start() -> Replay:
        replay = Replay(arguments, keywords, torch_private.settings_guard(tensors))
        replay.require_unchanged(threads, "chosen")
        replay.require_unchanged(TALLY, "is_enabled")  # Attention's nodes remember it.
        return replay

    if versions() == before and (shortcut := _shortcut(start(), log, tensors, result)):
        return result, shortcut
    replay = start()
    return result, replay.returning(replay.name(_LONG_WAY))


def _shortcut(
    replay: Replay, log: Sequence[Any], tensors: Sequence[Tensor], result: Any
) -> _Shortcut | None:
    """What gives `result` again, if the log accounts for all of it."""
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
    replay.launch(call, [by_address[each] for each in addresses], scalars, outputs)
    # Each result that autograd records costs it 4 us, so it gets none that the caller does not.
    attached = [x for x in outputs if x.requires_grad and id(x) in map(id, returned)]
    if attached and not (recorded and _attach(replay, recorded[0], attached, outputs)):
        return None
    if is_single:
        return replay.returning(replay.names[id(result)])
    listed = replay.listed(result)
    return replay.returning(f"[{listed}]" if isinstance(result, list) else f"({listed})")


def _is_all_of(view: Tensor, tensor: Tensor) -> bool:
    return bool(view.data_ptr() == tensor.data_ptr() and view.numel() == tensor.numel())


def _attach(
    replay: Replay, first: Recorded, results: Sequence[Tensor], outputs: Sequence[Tensor]
) -> bool:
    """Adds the node. False unless the operator got the caller's tensors themselves."""
    attach, inputs, saved, gradients = first
    is_prefix = all(map(operator.is_, results, outputs))
    if not (is_prefix and {*map(id, (*inputs, *saved))} <= replay.names.keys()):
        return False
    listed, backward = replay.listed(results), replay.name(_gradients_with_shortcuts(gradients))
    state = f"(({listed}), ({replay.listed(saved)}), {backward})"
    replay.lines.append(f"{listed}= {replay.name(attach)}({replay.listed(inputs)}{state})")
    return True
