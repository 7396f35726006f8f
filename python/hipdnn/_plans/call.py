"""Plans that take their arguments by position, for callers that have already checked them."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from .._arrays import ArrayLibrary, Layout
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

    def run(
        self, libraries: Sequence[ArrayLibrary], pointers: list[int], scalars: Mapping[str, Any]
    ) -> list[Any]:
        """The outputs, which belong to the first library. It adds to the arrays' `pointers`."""
        library, cells = libraries[0], []
        if scalars:
            for index, name in enumerate(scalars):
                cell, pointer = host_scalar(scalars[name], self.scalar_types[index], name)
                cells.append(cell)
                pointers.append(pointer)
        results = []
        for layout, fill in self.outputs:
            result, pointer = library.allocate(layout, fill)
            results.append(result)
            pointers.append(pointer)
        if self.launcher is not None:
            pointers.append(0)
            self.launcher.run(libraries, self.in_plan_order(pointers))
        return library.finish(results)
