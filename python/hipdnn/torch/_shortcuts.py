"""Repeats a call with almost none of its Python, when it comes down to one launch.

Checking the arguments and finding the plan take longer than a small kernel does. So the first call
of each kind is watched. If it ran one plan on the caller's own memory and returned that plan's
outputs, a later call of the same kind only allocates and launches. PyTorch's own guards, which
`torch.compile` uses, tell whether a call is of the same kind.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from itertools import starmap
from typing import Any, NamedTuple, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._arrays import torch_private
from .._arrays.arguments import host_scalar
from .._arrays.torch_private import has_function_mode
from .._functional.cache import LOG, PLAN_CACHE_SIZE, Launch
from .._runtime import threads
from ..backend import ffi

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_Replay = Callable[[Sequence[Tensor]], Any]

ORDINARY_TYPES = frozenset({Tensor, torch.nn.Parameter})
_CONSTANT_TYPES = frozenset({type(None), bool, int, float, str})
_MOST_FOR_A_KEY = 16
_NO_SIZES = ffi.NULL
_address, _is_nested = Tensor.data_ptr, operator.attrgetter("is_nested")


class Recorded(NamedTuple):
    """Autograd's record of an operator. `attach(arguments, results, count)` makes another."""

    attach: Callable[[Sequence[Any], Sequence[Tensor], int | None], Sequence[Tensor]]
    arguments: Sequence[Any]


class _Shortcut(NamedTuple):
    tensors_match: Callable[..., bool]
    settings_hold: Callable[[], bool]
    replay: _Replay | None  # None for a kind of call that is more than one launch.


# By the types of the arguments, the values of those that are no tensors, and the first's dims.
_SHORTCUTS: dict[Any, tuple[_Shortcut, ...]] = {}


def with_shortcuts(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """`function` must have no effect but its result, and must read no tensor's values itself."""
    forms: dict[tuple[Any, ...], Any] = {}

    @functools.wraps(function)
    def call(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> Any:
        if is_dynamo_compiling() or LOG.get() is not None:
            return function(*arguments, **keywords)
        values = (*arguments, *keywords.values()) if keywords else arguments
        types = (*map(type, values), *keywords)
        get_tensors, get_others = forms.get(types) or forms.setdefault(types, _getters(values))
        tensors = get_tensors(values)
        # The guards would abort the process on a nested tensor.
        if not tensors or has_function_mode() or any(map(_is_nested, tensors)):
            return function(*arguments, **keywords)
        key = get_tensors, get_others(values), tensors[0].shape, threads.chosen
        try:
            known = _SHORTCUTS.get(key, ())
        except TypeError:  # A value has no hash.
            known = ()
        for tensors_match, settings_hold, replay in known:
            if tensors_match(*tensors) and settings_hold():
                return replay(tensors) if replay else function(*arguments, **keywords)
        return _unmatched(functools.partial(function, *arguments, **keywords), tensors, key)

    # `torch.compile` limits how often it compiles one code object, so each function has its own.
    call.__code__ = call.__code__.replace(co_name=function.__name__)  # type: ignore[attr-defined]
    return call


def _getters(values: Sequence[Any]) -> tuple[Any, Any]:
    """Each gives a tuple: the tensors, or none if one is of a subclass; and the other values."""
    tensors = [at for at, value in enumerate(values) if isinstance(value, Tensor)]
    get_others = _picker([at for at in range(len(values)) if at not in tensors])
    is_ordinary = all(type(values[at]) in ORDINARY_TYPES for at in tensors)
    get_tensors = _picker(tensors if is_ordinary else [])
    if list in map(type, values):
        return get_tensors, lambda values: with_tuples(get_others(values))
    return get_tensors, get_others


def _picker(places: Sequence[int]) -> Any:
    if len(places) > 1:
        return operator.itemgetter(*places)
    return operator.itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


def with_tuples(values: Sequence[Any]) -> tuple[Any, ...]:
    """A list cannot be in a key."""
    return tuple([tuple(each) if type(each) is list else each for each in values])


def _unmatched(call: Callable[[], Any], tensors: Sequence[Tensor], key: Any) -> Any:
    """A call of a new kind, or one that has a tensor twice, which the guards never pass."""
    if torch_private.is_intercepted() or not _is_constant(key[1]):
        return call()
    identities = [*map(id, tensors)]
    if len(set(identities)) < len(identities):
        tensors = [*dict(zip(identities, tensors, strict=True)).values()]
        key = key, *map(identities.index, identities)
        for tensors_match, settings_hold, replay in _SHORTCUTS.get(key, ()):
            if tensors_match(*tensors) and settings_hold():
                return replay(tensors) if replay else call()
    # A launch's arrays are matched with the tensors by address, so each must have its own.
    are_dense = all(x.layout is torch.strided and (x.is_cuda or x.is_cpu) for x in tensors)
    if are_dense and len({*map(_address, tensors)} - {0}) == len(tensors):
        return _watch(call, tensors, key)
    return call()


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return type(value) in _CONSTANT_TYPES


def _watch(call: Callable[[], Any], tensors: Sequence[Tensor], key: Any) -> Any:
    def versions() -> list[int]:
        return [torch_private.version(x) for x in tensors if not x.is_inference()]

    log: list[Any] = []
    before, token = versions(), LOG.set(log)
    try:
        result = call()
    finally:
        LOG.reset(token)
    replay = _replay_of(log, tensors, result) if versions() == before else None
    shortcut = _Shortcut(*torch_private.guards(tensors), replay)
    if len(_SHORTCUTS) >= PLAN_CACHE_SIZE:
        _SHORTCUTS.clear()
    _SHORTCUTS[key] = (shortcut, *_SHORTCUTS.get(key, ()))[:_MOST_FOR_A_KEY]
    return result


def _replay_of(log: Sequence[Any], tensors: Sequence[Tensor], result: Any) -> _Replay | None:
    """What gives `result` again, if the log accounts for all of it."""
    kinds = [type(each) for each in log]
    if kinds not in ([Launch], [Launch, Recorded]):
        return None
    outputs = log[0].outputs
    if isinstance(result, list | tuple):
        pack: Any = _packer(result, outputs)
        if pack is None:
            return None
    else:
        pack = operator.itemgetter(0)
        if result is not outputs[0]:  # A view of all of it can be allocated in its place.
            is_view = _address(result) == _address(outputs[0])
            if not is_view or result.numel() != outputs[0].numel() or result.requires_grad:
                return None
            outputs = [result, *outputs[1:]]
    if Recorded not in kinds:
        is_detached = not any(x.requires_grad for x in outputs)
        return _launching(log[0], tensors, outputs, pack) if is_detached else None
    launch = _launching(log[0], tensors, outputs, tuple)
    # Each result that autograd records costs it 4 us, so it gets none that the caller does not.
    count = 1 if isinstance(result, Tensor) else None
    return launch and _recording(log[1], tensors, launch, pack, count)


def _packer(result: Sequence[Any], outputs: Sequence[Tensor]) -> Any:
    """What puts new outputs in the form of `result`, if that holds only outputs and None."""
    known, found = [*map(id, outputs), id(None)], [*map(id, result)]
    if found == known[:-1]:
        return type(result)
    if type(result) is not tuple or not set(found) <= set(known):
        return None
    pick = _picker([*map(known.index, found)])
    return lambda outputs: pick((*outputs, None))


def _launching(
    first: Launch, tensors: Sequence[Tensor], outputs: Sequence[Tensor], pack: Any
) -> _Replay | None:
    call, addresses, launcher = first.call, [*map(_address, tensors)], first.call.launcher
    needs_fill = any(fill is not None for _, fill in call.outputs)
    if launcher is None or needs_fill or set(first.addresses) != set(addresses):
        return None
    index = tensors[0].device.index
    if index is not None and index != torch_private.current_device():
        return None
    layouts = [(tuple(x.shape), x.stride(), x.dtype) for x in outputs]
    scalars = zip(first.scalars.items(), call.scalar_types, strict=True)
    cells = [host_scalar(value, data_type, name) for (name, value), data_type in scalars]
    constants = (*(address for _, address in cells), 0)

    # The addresses come as those of the tensors, of the outputs, and then the constants.
    after_tensors, after_outputs = len(tensors), len(tensors) + len(outputs)
    places = [
        *map(addresses.index, first.addresses),
        *range(after_outputs, after_outputs + len(cells)),
        *range(after_tensors, after_outputs),
        -1,
    ]
    in_plan_order = operator.itemgetter(*call.in_plan_order(places))
    empty = torch_private.empty_strided_cpu if index is None else torch_private.empty_strided_gpu
    launch, stream_of = launcher.direct(), torch_private.raw_stream
    if index is None and torch_private.OPENMP_LIBRARY:
        launch = functools.partial(threads.on_openmp_threads, torch_private.OPENMP_LIBRARY, launch)
    scratch = launcher.workspace_size and ((launcher.workspace_size,), (1,), torch.uint8)

    def replay(tensors: Sequence[Tensor], cells: Any = cells) -> Any:  # It keeps the cells alive.
        results = [*starmap(empty, layouts)]
        workspace = empty(*scratch) if scratch else None
        pointers = in_plan_order((*map(_address, (*tensors, *results)), *constants))
        stream = 0 if index is None else stream_of(index)
        if status := launch(pointers, _NO_SIZES, _address(workspace) if scratch else 0, stream):
            launcher.fail(status)
        return pack(results)

    return replay


def _recording(
    first: Recorded, tensors: Sequence[Tensor], launch: _Replay, pack: Any, count: int | None
) -> _Replay | None:
    """None unless the operator got the caller's tensors themselves."""
    identities, attach = [*map(id, tensors)], first.attach
    if any(isinstance(x, Tensor) and id(x) not in identities for x in first.arguments):
        return None
    others = tuple(None if isinstance(x, Tensor) else x for x in first.arguments)
    pick = _picker(
        [
            identities.index(id(x)) if isinstance(x, Tensor) else len(tensors) + at
            for at, x in enumerate(first.arguments)
        ]
    )
    return lambda tensors: pack(attach(pick((*tensors, *others)), launch(tensors), count))
