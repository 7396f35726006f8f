"""Runs a one-call function: finds the plan for its arrays' layouts, and binds them to it."""

from __future__ import annotations

import ctypes
import functools
import math
import numbers
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .._arrays import Layout, library_of
from .._errors import InvalidGraphError
from .._plans.launcher import Launcher
from ..ops import DataType
from ..ops.tensor import Tensor

# Enough for every shape of a model; a caller whose shapes never repeat holds no more than this.
PLAN_CACHE_SIZE = 512

NUMBERS = (float, int, numbers.Real)  # The last is enough, but the first two are quicker to test.


class Call(NamedTuple):
    """All that one form of call needs. `plan` is None when there is nothing to compute on."""

    plan: Launcher | None
    scalar_types: list[DataType]
    outputs: list[tuple[Layout, float | None]]  # Each with the value that it starts from, if any.
    # Picks from the pointers of the arrays, the scalars and the outputs, and then a null one.
    in_plan_order: Callable[[Sequence[int]], Sequence[int]]


# Takes the arrays' layouts by name, the names of the run-time scalars, and the settings.
Prepare = Callable[..., Call]


def pointer_order(
    plan: Launcher | None, positions: Mapping[Tensor, int]
) -> Callable[[Sequence[int]], Sequence[int]]:
    """`Call.in_plan_order`, from the place of each tensor's pointer."""
    by_uid = {tensor.uid: position for tensor, position in positions.items()}
    order = [0] if plan is None else [by_uid.get(uid, -1) for uid in plan._uids]
    return operator.itemgetter(*order)


# The standard library's cache holds no lock while a plan is built, so it survives a fork.
@functools.lru_cache(maxsize=PLAN_CACHE_SIZE)
def _prepare(
    prepare: Prepare,
    names: tuple[str, ...],
    layouts: tuple[tuple[Any, ...], ...],
    scalars: tuple[str, ...],
    settings: tuple[Any, ...],
) -> Call:
    inputs = {
        name: Layout(data_type, tuple(dim), stride, device)
        for name, (data_type, dim, stride, device) in zip(names, layouts, strict=True)
    }
    first = inputs[names[0]]
    for name, layout in inputs.items():
        if layout.device != first.device:
            raise InvalidGraphError(
                f"{name} is on device {layout.device}, but {names[0]} is on {first.device}: "
                "move it there first"
            )
    return prepare(inputs, scalars, *settings)


def run(
    prepare: Prepare, arrays: Mapping[str, Any], scalars: Mapping[str, Any], *settings: Any
) -> list[Any]:
    """The outputs, of the first array's library. `prepare` is called for each new form of call.

    The settings decide the plan. The scalars are passed at run time, so they need no new one.
    """
    names = tuple(arrays)
    library = library_of(arrays[names[0]], names[0])
    owners, mixed = [], False
    if quick := library.quick_views(arrays.values()):
        layouts, pointers = quick
    else:
        layouts, pointers, array_type = [], [], type(arrays[names[0]])
        for name, array in arrays.items():
            its_library = library if type(array) is array_type else library_of(array, name)
            mixed = mixed or its_library is not library
            layout, pointer, owner = its_library.view(array, name)
            layouts.append(layout)
            pointers.append(pointer)
            owners.append(owner)

    key = prepare, names, tuple(layouts), tuple(scalars), settings
    try:
        call = _prepare(*key)
    except TypeError:
        call = None
    if call is None:  # A setting that cannot be hashed, or of the wrong type: this names it.
        call = _prepare.__wrapped__(*key)
    plan, scalar_types, outputs, in_plan_order = call

    if scalars:
        for index, name in enumerate(scalars):
            cell = _cell(scalars[name], scalar_types[index], name)
            pointers.append(ctypes.addressof(cell))
            owners.append(cell)
    results = []
    for layout, fill in outputs:
        result, pointer = library.allocate(layout, fill)
        results.append(result)
        pointers.append(pointer)
    if plan is not None:
        pointers.append(0)
        plan._run(library, in_plan_order(pointers), mixed)
    return results if quick else list(map(library.finish, results))


def _cell(value: Any, data_type: DataType, name: str) -> Any:
    """A number in host memory, as an INT64, a FLOAT or a DOUBLE."""
    if data_type is DataType.INT64:
        if not isinstance(value, numbers.Integral) or not -(2**63) <= int(value) < 2**64:
            raise InvalidGraphError(f"{name} must be an integer that fits 64 bits, not {value}")
        return ctypes.c_uint64(int(value))
    cell = (ctypes.c_double if data_type is DataType.DOUBLE else ctypes.c_float)(value)
    if not math.isfinite(cell.value):
        raise InvalidGraphError(f"{name} must be finite, not {value}")
    return cell
