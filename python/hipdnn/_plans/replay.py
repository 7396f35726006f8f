"""Writes the function that repeats one launch, for a call on PyTorch's tensors like a first one.

A linear layer's is much like this:

    def replay(values, named):
        if len(values) != 2 or len(named) != 1: return None
        v0, v1 = values
        v2 = named.get("bias", missing)
        if not (type(v0) is Tensor and ... and v2 is None and match(v0, v1) and hold()): return None
        r0 = empty((8, 16), (16, 1), torch.float32)
        status = launch(..., pack(v0.data_ptr(), v1.data_ptr(), r0.data_ptr()), NULL, 0, stream(0))
        if status: fail(status)
        return r0

Importing this module imports PyTorch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import starmap
from typing import Any

import torch
from torch import Tensor

from .._arrays import torch_private
from .._arrays.arguments import host_scalar
from .call import Call
from .source import Source, listed

_MISSING = object()


class Replay(Source):
    """A function of a sequence and a mapping. It returns None unless they are like these.

    Tensors must pass `tensor_guard`, and be the same object where these are. Other values must be
    equal and of the same type, as must their items. `hold()` must be true.
    """

    def __init__(
        self, values: Sequence[Any], named: Mapping[Any, Any], hold: Callable[[], bool]
    ) -> None:
        super().__init__(["values", "named"])
        self.names = {id(None): "None"}  # Of the first call's tensors, and then of its outputs.
        given = {f"v{at}": value for at, value in enumerate([*values, *named.values()])}
        by_position, by_key = [*given][: len(values)], [*given][len(values) :]
        self.lines += [
            f"if len(values) != {len(values)} or len(named) != {len(named)}: return None",
            f"[{listed(by_position)}] = values",
            *(
                f"{name} = named.get({self.name(key)}, {self.name(_MISSING)})"
                for name, key in zip(by_key, named, strict=True)
            ),
        ]
        tests = [*starmap(self._is_like, given.items())]
        tensors = distinct_tensors(given.values())
        match = self.name(torch_private.tensor_guard(tensors))
        self._require(*tests, f"{match}({self.listed(tensors)})", f"{self.name(hold)}()")

    def require_unchanged(self, owner: Any, attribute: str) -> None:
        self._require(f"{self.name(owner)}.{attribute} == {self.name(getattr(owner, attribute))}")

    def _require(self, *tests: str) -> None:
        self.lines.append(f"if not ({' and '.join(tests)}): return None")

    def _is_like(self, name: str, value: Any) -> str:
        if id(value) in self.names:
            return f"{name} is {self.names[id(value)]}"
        if isinstance(value, bool):
            return f"{name} is {value}"
        same_type = f"type({name}) is {self.name(type(value))}"
        if isinstance(value, tuple | list):  # Item by item, since (2.0,) == (2,).
            items = [self._is_like(f"{name}[{at}]", item) for at, item in enumerate(value)]
            return " and ".join([same_type, f"len({name}) == {len(value)}", *items])
        if not isinstance(value, Tensor):
            constant = self.name(value)
            return f"({name} is {constant} or {same_type} and {name} == {constant})"
        self.names[id(value)] = name
        return f"{same_type} and not {name}.is_nested"  # The guard would abort the process.

    def listed(self, tensors: Iterable[Tensor | None]) -> str:
        """What stands in a later call for these of the first."""
        return listed(self.names[id(x)] for x in tensors)

    def launch(
        self,
        call: Call,
        inputs: Sequence[Tensor],
        scalars: Mapping[str, Any],
        outputs: Sequence[Tensor],
    ) -> None:
        """Allocates tensors like `outputs` and runs the plan, which `can_launch` must allow."""
        launcher, index = call.launcher, inputs[0].device.index
        assert launcher is not None
        for at, (x, (_, fill)) in enumerate(zip(outputs, call.outputs, strict=True)):
            self.names[id(x)] = name = f"r{at}"
            self._allocate(name, index, x.nbytes, tuple(x.shape), x.stride(), x.dtype)
            if fill is not None:
                self.lines.append(f"{name}.fill_({self.name(fill)})")
        workspace = "0"
        if size := launcher.workspace_size:
            self._allocate("workspace", index, size, (size,), (1,), torch.uint8)
            workspace = "workspace.data_ptr()"

        addresses = [f"{self.names[id(x)]}.data_ptr()" for x in (*inputs, *outputs)]
        addresses[len(inputs) : len(inputs)] = map(self._scalar, scalars.items(), call.scalar_types)
        pointers = listed(call.in_plan_order([*addresses, "0"]))
        if index is None:
            launcher.write(self, pointers, workspace, "0", torch_private.OPENMP_LIBRARY)
        else:
            stream = f"{self.name(torch_private.raw_stream)}({self.name(index)})"
            launcher.write(self, pointers, workspace, stream, None)

    def returning(self, result: str) -> Callable[..., Any]:
        self.lines.append(f"return {result}")
        function = self.function()
        torch_private.hide_from_dynamo(function)
        return function

    def _allocate(self, name: str, index: int | None, size: int, *layout: Any) -> None:
        on_cpu = index is None
        empty = torch_private.cpu_allocator(size) if on_cpu else torch_private.empty_strided_gpu
        self.lines.append(f"{name} = {self.name(empty)}(*{self.name(layout)})")

    def _scalar(self, named: tuple[str, Any], data_type: Any) -> str:
        cell, address = host_scalar(named[1], data_type, named[0])
        self.name(cell)
        return self.name(address)


def distinct_tensors(values: Iterable[Any]) -> list[Tensor]:
    return [*{id(x): x for x in values if isinstance(x, Tensor)}.values()]


def can_launch(call: Call, tensor: Tensor) -> bool:
    """A replay allocates on the current GPU. Its `hold` must see that this stays the same."""
    is_here = tensor.is_cpu or tensor.device.index == torch_private.current_device()
    return bool(is_here and call.launcher is not None)
