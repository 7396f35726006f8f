"""Matches the caller's arrays to the tensors of a plan."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .._arrays import ArrayLibrary, Layout, View
from .._errors import ErrorCode, InvalidGraphError
from ..ops import DataType, Operation, SdpaAttributes
from ..ops.dtypes import SUB_BYTE_BITS
from ..ops.fields import Role
from ..ops.shapes import packed_strides
from ..ops.tensor import Tensor

Key = Tensor | int | str


def bad_pack(message: str) -> InvalidGraphError:
    return InvalidGraphError(message, ErrorCode.INVALID_VARIANT_PACK)


def layout_of(tensor: Tensor, device: str) -> Layout:
    """The array that holds a tensor. For a sub-byte type, that is its packed bytes."""
    dim, stride = tuple(tensor.dim), tuple(tensor.stride)
    bits = SUB_BYTE_BITS.get(tensor.data_type)
    # A negative stride may put the first element inside a byte, so only a pointer will do.
    if bits is None or any(size > 1 and step < 0 for size, step in zip(dim, stride, strict=True)):
        return Layout(tensor.data_type, dim, stride, device)
    _, elements = Layout(DataType.UINT8, dim, stride, device).extent_bytes()
    return Layout(DataType.UINT8, (-(-elements * bits // 8),), (1,), device)


def _runs(dim: Sequence[int], stride: Sequence[int]) -> list[tuple[int, int]]:
    """The step and length of each axis, innermost first, once axes that join up are merged."""
    runs: list[tuple[int, int]] = []
    for step, size in sorted(zip(stride, dim, strict=False)) if 0 not in dim else ():
        if runs and step == math.prod(runs[-1]):
            runs[-1] = runs[-1][0], runs[-1][1] * size
        elif size > 1:
            runs.append((step, size))
    return runs


class Binding(NamedTuple):
    """What a plan needs for one tensor."""

    key: Tensor  # The caller's object, which may change later.
    tensor: Tensor  # A copy from when the graph was lowered.
    layout: Layout
    label: str
    is_output: bool
    is_written: bool  # An output, or a cache that attention appends to.
    is_partly_written: bool  # Rows may belong to no sequence, and bits to no element.

    @property
    def is_given(self) -> bool:
        """Whether the plan takes a pointer for it."""
        return not self.tensor.is_virtual and self.tensor.value is None

    @property
    def is_ragged(self) -> bool:
        """Whether offsets say where its rows are, so that its array may have any shape."""
        return self.tensor.ragged_offset is not None

    @property
    def fill(self) -> int | None:
        """What a new array for it starts from, if anything."""
        return 0 if self.is_partly_written else None

    def check(self, library: ArrayLibrary, view: View) -> None:
        """Raises unless the array can hold the tensor."""
        if self.is_written and not library.is_writable(view):
            role = "an output" if self.is_output else "appended to"
            raise bad_pack(f"{self.label} is {role}, but its array is read-only")
        given, wanted = view[0], self.layout
        if given == wanted:
            return
        if given.device != wanted.device:
            raise bad_pack(
                f"{self.label}: the array is on device {given.device}, "
                f"but the plan is for {wanted.device}"
            )
        if self.tensor.data_type in SUB_BYTE_BITS:
            self._check_packed(given)
        elif given.data_type is not wanted.data_type:
            raise bad_pack(
                f"{self.label} has data type {wanted.data_type.name}, "
                f"but its array has {given.data_type.name}"
            )
        elif self.is_ragged:
            self._check_ragged(given)
        else:
            if (given.dim or (1,)) != wanted.dim:
                raise bad_pack(
                    f"{self.label} has dims {list(wanted.dim)}, but its array has {list(given.dim)}"
                )
            axes = zip(given.dim, given.stride, wanted.stride, strict=False)
            if any(size > 1 and step != wanted_step for size, step, wanted_step in axes):
                raise bad_pack(
                    f"{self.label} has strides {list(wanted.stride)}, "
                    f"but its array has {list(given.stride)} (both in elements)"
                )

    def _check_ragged(self, given: Layout) -> None:
        """Offsets may put a row anywhere in the array, so it may have only the tensor's gaps."""
        _, dim, stride, _ = self.layout
        runs = _runs(given.dim, given.stride)
        is_dense = [step for step, _ in runs] in ([], [1])
        if is_dense or (given.dim[1:], given.stride[1:]) == (dim[1:], stride[1:]):
            return
        row_dim, row_stride = dim[1:2] + dim[3:], stride[1:2] + stride[3:]
        rows = math.prod(given.dim) // math.prod(row_dim)
        if runs != _runs((*row_dim, rows), row_stride + stride[2:3]):
            raise bad_pack(
                f"{self.label} is ragged, so its array must be contiguous or have rows with the "
                f"strides in {list(stride)}, but it has dims {list(given.dim)} and strides "
                f"{list(given.stride)} (both in elements)"
            )

    def _check_packed(self, given: Layout) -> None:
        _, size = self.layout.extent_bytes()
        steps = zip(given.dim, given.stride, packed_strides(given.dim), strict=True)
        is_contiguous = all(length == 1 or step == packed for length, step, packed in steps)
        if (
            given.data_type is not DataType.UINT8
            or math.prod(given.dim) != size
            or not is_contiguous
        ):
            raise bad_pack(
                f"{self.label} has data type {self.tensor.data_type.name}, so it takes {size} "
                f"packed bytes in a contiguous UINT8 array, but its array has "
                f"{given.data_type.name}, dims {list(given.dim)} and strides {list(given.stride)}"
            )


def _appended_to(nodes: Sequence[Operation]) -> Iterator[Tensor | None]:
    for node in nodes:
        if isinstance(node, SdpaAttributes):
            pairs = (node.k, node.k_new), (node.v, node.v_new)
            yield from (cache for cache, new in pairs if new is not None)


_FIELDS = [field.name for field in dataclasses.fields(Tensor)]
_read_fields = operator.attrgetter(*_FIELDS)


def _from_fields(values: Sequence[Any]) -> Tensor:
    tensor = Tensor.__new__(Tensor)
    vars(tensor).update(zip(_FIELDS, values, strict=True))
    tensor.dim, tensor.stride = list(tensor.dim), list(tensor.stride)
    return tensor


_NO_TENSOR = Tensor(is_virtual=True)
_VIRTUAL = Binding(_NO_TENSOR, _NO_TENSOR, layout_of(_NO_TENSOR, ""), "", False, False, False)


class Bindings:
    """The tensors of a lowered graph, by object, uid and name."""

    def __init__(self, nodes: Sequence[Operation], tensors: Sequence[Tensor], device: str) -> None:
        self._device = device
        # Most tensors of a large graph are virtual, and are hardly ever asked for.
        self._virtual = {each: _read_fields(each) for each in tensors if each.is_virtual}
        self._by_uid = {each.uid: each for each in tensors}
        self._by_key: dict[Key | None, Binding] = {}
        self._names = [each.name for each in tensors]
        writers = {tensor: node for node in nodes for tensor in node.tensors(Role.OUTPUT)}
        caches = set(_appended_to(nodes))
        # An operation of our own may be a view of what another leaves unwritten.
        has_gaps = not all(node.fills_outputs() for node in nodes)
        for tensor in tensors:
            if tensor.is_virtual:
                continue
            writer = writers.get(tensor)
            self._by_key[tensor] = self._by_key[tensor.uid] = Binding(
                key=tensor,
                tensor=_from_fields(_read_fields(tensor)),
                layout=layout_of(tensor, device),
                label=tensor.label,
                is_output=writer is not None,
                is_written=writer is not None or tensor in caches,
                is_partly_written=writer is not None
                and (
                    tensor.ragged_offset is not None
                    or tensor.data_type in SUB_BYTE_BITS
                    or (has_gaps and (writer.schema.is_own or not writer.fills_outputs()))
                ),
            )

    def in_order(self, uids: Sequence[int]) -> list[Binding]:
        """One placeholder stands for every virtual tensor."""
        return [self._by_key.get(uid, _VIRTUAL) for uid in uids]

    def __getitem__(self, key: Key) -> Binding:
        if (binding := self._by_key.get(key)) is None:
            binding = self._by_key[key] = self._find(key)
        return binding

    @functools.cached_property
    def _by_name(self) -> dict[str, list[Tensor]]:
        by_name: dict[str, list[Tensor]] = {}
        for name, tensor in zip(self._names, self._by_uid.values(), strict=True):
            by_name.setdefault(name, []).append(tensor)
        return by_name

    def _find(self, key: Any) -> Binding:
        found = self._by_name.get(key) or [self._by_uid.get(key, key)]
        if len(found) > 1:
            raise bad_pack(f"{len(found)} tensors are named {key!r}: use the tensor or its uid")
        if found[0] in self._by_key:
            return self._by_key[found[0]]
        if found[0] not in self._virtual:
            shown = key.label if isinstance(key, Tensor) else f"tensor {key!r}"
            raise bad_pack(f"{shown} is not in the graph")
        tensor = _from_fields(self._virtual[found[0]])
        layout = layout_of(tensor, self._device)
        return _VIRTUAL._replace(key=found[0], tensor=tensor, layout=layout, label=tensor.label)

    def match(self, arrays: Mapping[Any, Any]) -> dict[Tensor, Any]:
        """The caller's values by tensor, whichever keys it used."""
        matched: dict[Tensor, Any] = {}
        for key, array in arrays.items():
            binding = self[key]
            if binding.key in matched:
                raise bad_pack(f"{binding.label} is given twice")
            if binding.tensor.is_virtual:
                raise bad_pack(f"{binding.label} is virtual: call set_output(True) before building")
            if not binding.is_given:
                raise bad_pack(f"{binding.label} has its value in the graph, and takes no other")
            matched[binding.key] = array
        return matched


class Results(Mapping[Any, Any]):
    """The outputs of one run. Keys are tensors, and a uid or a name finds the same array."""

    def __init__(self, bindings: Bindings, places: Mapping[Any, int], arrays: list[Any]) -> None:
        self._bindings, self._places, self._arrays = bindings, places, arrays

    def __getitem__(self, key: Key) -> Any:
        if key not in self._places:
            try:
                binding = self._bindings[key]
            except InvalidGraphError as error:
                raise KeyError(str(error)) from None
            if (key := binding.key) not in self._places:
                raise KeyError(f"{binding.label} is not an output: see Tensor.set_output")
        return self._arrays[self._places[key]]

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def __repr__(self) -> str:
        return repr({tensor.name: array for tensor, array in self.items()})
