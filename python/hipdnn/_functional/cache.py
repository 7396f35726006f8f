"""Runs a recipe on arrays: finds the plan for their layouts, and binds them to it."""

from __future__ import annotations

import contextlib
import functools
import math
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple, get_type_hints

from .._arrays import Arguments, Layout, library_of
from .._errors import InvalidGraphError
from .._plans.call import Call
from .._runtime import threads
from .builder import build
from .recipe import Recipe

# Enough for every shape of a model; a caller whose shapes never repeat holds no more than this.
PLAN_CACHE_SIZE = 512

NUMBERS = (float, int, numbers.Real)  # The last is enough, but the first two are quicker to test.

_NOTHING: Mapping[str, Any] = {}


class Launch(NamedTuple):
    call: Call
    addresses: list[int]  # Of the arrays.
    scalars: Mapping[str, Any]
    outputs: list[Any]


# While this holds a list, each launch is added to it, and no call takes a shortcut.
LOG: ContextVar[list[Any] | None] = ContextVar("launches", default=None)
_DIVERSION: ContextVar[Callable[..., None] | None] = ContextVar("diversion", default=None)


@contextlib.contextmanager
def diverted(divert: Callable[..., None]) -> Iterator[None]:
    """Meanwhile `run` hands its arguments to `divert` in place of running, and gives nothing."""
    diversion, log = _DIVERSION.set(divert), LOG.set([])
    try:
        yield
    finally:
        LOG.reset(log)
        _DIVERSION.reset(diversion)


# The standard library's cache holds no lock while a plan is built, so it survives a fork.
# Each setting is an argument of its own, so that `typed` keeps 2, 2.0 and True apart.
@functools.lru_cache(maxsize=PLAN_CACHE_SIZE, typed=True)
def cached_call(
    recipe: Recipe,
    names: tuple[str, ...],
    layouts: tuple[tuple[Any, ...], ...],
    scalars: tuple[str, ...],
    default_threads: int,  # Only for the key: a plan keeps the threads that it was built with.
    /,
    *settings: Any,
    **options: Any,
) -> Call:
    named = {
        name: Layout(data_type, tuple(dim), stride, device)
        for name, (data_type, dim, stride, device) in zip(names, layouts, strict=True)
    }
    return build(recipe, _settings_type(recipe)(*settings), named, scalars, options)


@functools.cache
def _settings_type(recipe: Recipe) -> Any:
    return get_type_hints(recipe)["settings"]


def run(
    recipe: Recipe,
    settings: tuple[Any, ...],
    arrays: dict[str, Any],
    optional: Mapping[str, Any] | None = None,
    scalars: Mapping[str, Any] = _NOTHING,
    options: Mapping[str, Any] = _NOTHING,
) -> list[Any]:
    """The recipe's results, as arrays of the first array's library.

    Args:
        settings: The recipe's NamedTuple, or a plain tuple of its first fields, which is quicker to
            make. A tuple in it holds only integers: see `integers`.
        optional: More arrays, or None for each that is absent. They are added to `arrays`.
        scalars: Numbers that are passed at run time, so that a new value needs no new plan.
        options: `PlanOptions`.
    """
    if optional:
        for name, array in optional.items():
            if array is not None:
                arrays[name] = array
    if divert := _DIVERSION.get():
        divert(recipe, settings, arrays, scalars, options)
        return []
    names = tuple(arrays)
    library = library_of(arrays[names[0]], names[0])
    if quick := library.quick_views(arrays.values()):
        libraries, (layouts, pointers) = [library], quick
    else:
        arguments = Arguments()
        for name, array in arrays.items():
            library = library_of(array, name)
            arguments.add_array(library, library.resolve(array), name)
        libraries, layouts, pointers = arguments.libraries, arguments.layouts, arguments.pointers
    call = plan_for(recipe, settings, names, layouts, scalars, options)
    outputs = call.run(libraries, pointers, scalars)
    if (log := LOG.get()) is not None:
        log.append(Launch(call, pointers[: len(names)], scalars, outputs))
    return outputs


def plan_for(
    recipe: Recipe,
    settings: tuple[Any, ...],
    names: tuple[str, ...],
    layouts: Iterable[tuple[Any, ...]],
    scalars: Iterable[str],
    options: Mapping[str, Any],
) -> Call:
    key: Any = (recipe, names, tuple(layouts), tuple(scalars), threads.chosen, *settings)
    try:
        return cached_call(*key, **options) if options else cached_call(*key)
    except TypeError:
        pass  # A setting cannot be hashed, or has the wrong type. The recipe names it.
    return cached_call.__wrapped__(*key, **options)


def non_negative(name: str, value: Any) -> float:
    """A run-time scalar such as epsilon."""
    if not isinstance(value, NUMBERS) or value < 0:
        raise InvalidGraphError(f"{name} must be a number, at least 0, not {value!r}")
    if not value < math.inf:
        raise InvalidGraphError(f"{name} must be finite, not {value}")
    return float(value)
