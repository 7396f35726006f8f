"""The dims and strides that tensors have in one run, in place of the graph's."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Sequence

from ..backend import Attribute, AttributeType, Descriptor, DescriptorType, check, lib
from ..ops.tensor import Tensor
from .bindings import Binding, Bindings, Key, bad_pack, layout_of

Shapes = Sequence[Sequence[int]]


def overridden(
    bindings: Bindings, keys: Sequence[Key], dims: Shapes, strides: Shapes
) -> list[Binding]:
    """The bindings of these tensors, as they would be with those shapes."""
    if not len(keys) == len(dims) == len(strides):
        raise bad_pack(
            f"there are {len(keys)} override uids, {len(dims)} shapes and {len(strides)} strides"
        )
    changed = []
    for binding, dim, stride in zip(map(bindings.__getitem__, keys), dims, strides, strict=True):
        if not len(dim) == len(stride) == len(binding.tensor.dim):
            raise bad_pack(
                f"{binding.label} has rank {len(binding.tensor.dim)}, "
                f"but its override has {len(dim)} dims and {len(stride)} strides"
            )
        tensor = dataclasses.replace(binding.tensor, dim=_integers(dim), stride=_integers(stride))
        layout = layout_of(tensor, binding.layout.device)
        changed.append(binding._replace(tensor=tensor, layout=layout))
    return changed


def _integers(values: Sequence[int]) -> list[int]:
    integers = [operator.index(value) for value in values]
    if not all(-(2**63) <= value < 2**63 for value in integers):
        raise bad_pack(f"the override {integers} does not fit int64")
    return integers


def variant_pack(
    uids: Sequence[int],
    pointers: Sequence[int],
    sizes: Sequence[int] | None,
    workspace: int,
    tensors: Sequence[Tensor],
) -> Descriptor:
    """A pack that overrides the shapes of `tensors`."""
    numbers = {
        Attribute.VARIANT_PACK_UNIQUE_IDS: uids,
        Attribute.VARIANT_PACK_OVERRIDE_UNIQUE_IDS_EXT: [each.uid for each in tensors],
        Attribute.VARIANT_PACK_OVERRIDE_LENGTHS_EXT: [len(each.dim) for each in tensors],
        Attribute.VARIANT_PACK_OVERRIDE_SHAPES_EXT: [n for each in tensors for n in each.dim],
        Attribute.VARIANT_PACK_OVERRIDE_STRIDES_EXT: [n for each in tensors for n in each.stride],
    }
    pack = Descriptor(DescriptorType.VARIANT_PACK_DESCRIPTOR)
    for attribute, values in numbers.items():
        pack.set(attribute, AttributeType.INT64, values)
    pack.set(Attribute.VARIANT_PACK_DATA_POINTERS, AttributeType.VOID_PTR, pointers)
    if sizes:
        check(lib.hipdnnBackendSetBufferSizes_ext(pack.pointer, len(sizes), sizes))
    return pack.set(Attribute.VARIANT_PACK_WORKSPACE, AttributeType.VOID_PTR, workspace).finalize()
