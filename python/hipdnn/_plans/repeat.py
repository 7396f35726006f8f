"""Runs a plan again with few of its checks, for arrays just like some that have passed them all."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .._arrays import ArrayLibrary, Matcher
from .bindings import Binding, Bindings
from .call import Call
from .launcher import Launcher


class Repeat(NamedTuple):
    """A kind of call: one that gives only arrays to read, and has every output allocated."""

    keys: list[Any]
    library: ArrayLibrary
    match: Matcher
    call: Call

    @classmethod
    def of(
        cls,
        arrays: Mapping[Any, Any],
        library: ArrayLibrary,
        launcher: Launcher,
        bindings: Bindings,
        outputs: Sequence[Binding],
    ) -> Repeat | None:
        """The kind of a call that has run, if it has one."""
        inputs = [bindings[key] for key in arrays]
        if any(each.is_written or each.tensor.is_runtime_parameter for each in inputs):
            return None
        if not (inputs and outputs and (match := library.matcher(arrays.values()))):
            return None
        positions = {each.tensor: at for at, each in enumerate([*inputs, *outputs])}
        call = Call(launcher, positions, (), [(each.layout, each.fill) for each in outputs])
        return cls([*arrays], library, match, call)

    def run(self, arrays: Mapping[Any, Any]) -> list[Any] | None:
        """The outputs, or None if the call is of another kind."""
        keys, library, match, call = self
        pointers = [*arrays] == keys and match(arrays.values())
        return call.run((library,), pointers, {}) if pointers else None
