"""Plans that take their arguments by position, for callers that have already checked them."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from itertools import starmap
from typing import Any

from .._arrays import Allocator, ArrayLibrary, Layout
from .._arrays.arguments import host_scalar
from ..ops import DataType
from ..ops.tensor import Tensor
from .launcher import Launcher


class Call:
    """A plan for arrays of fixed layouts, which allocates all its outputs. Threads may share it.

    `positions` gives each tensor's place among the arrays, then the scalars, then the outputs. Each
    output has the value that it starts from, if any. With no launcher, the outputs only get that.
    """

    def __init__(
        self,
        launcher: Launcher | None,
        positions: Mapping[Tensor, int],
        scalar_types: Sequence[DataType],
        outputs: Sequence[tuple[Layout, float | None]],
    ) -> None:
        self.launcher, self.scalar_types, self.outputs = launcher, scalar_types, outputs
        by_uid = {tensor.uid: position for tensor, position in positions.items()}
        # A tensor that takes no pointer gets the null one that `run` adds last.
        order = [by_uid.get(uid, -1) for uid in launcher.uids] if launcher else [-1]
        self.in_plan_order = operator.itemgetter(*order)
        self._allocators: dict[ArrayLibrary, list[Allocator]] = {}
        # The number that each scalar last had, host memory that holds it, and the address.
        self._cells: list[tuple[Any, object, int]] = [(object(), None, 0)] * len(scalar_types)

    def run(
        self, libraries: Sequence[ArrayLibrary], pointers: list[int], scalars: Mapping[str, Any]
    ) -> list[Any]:
        """The outputs, which belong to the first library. It adds to the arrays' `pointers`."""
        library, cells = libraries[0], self._cells
        if scalars:
            cells = cells[:]  # Another thread may replace one while this run reads it.
            for index, name in enumerate(scalars):
                if (value := scalars[name]) is not cells[index][0]:
                    cells[index] = value, *host_scalar(value, self.scalar_types[index], name)
                    if type(value) is float:  # Unlike an array, it cannot change.
                        self._cells[index] = cells[index]
                pointers.append(cells[index][2])
        if library not in self._allocators:
            self._allocators[library] = [*starmap(library.allocator, self.outputs)]
        results = []
        for allocate in self._allocators[library]:
            result, pointer = allocate()
            results.append(result)
            pointers.append(pointer)
        if self.launcher is not None:
            pointers.append(0)
            self.launcher.run(libraries, self.in_plan_order(pointers))
        return library.finish(results)
