"""Hands out a replay's gradients without copying them, to a caller who frees them after each step.

They lie where the next forward pass keeps its activations. So that pass is replayed only once the
caller has let go of them all, and once any other stream has finished reading them.
"""

from __future__ import annotations

import functools
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from .._enable.hooks import replace_kernel
from . import private

_LOANS: weakref.WeakSet[Loan] = weakref.WeakSet()


class Loan:
    """Lends each gradient that shares its memory with no other, nor with any of `others`."""

    def __init__(self, gradients: Sequence[Tensor | None], others: Sequence[Any]) -> None:
        tensors = [each for each in (*gradients, *others) if isinstance(each, Tensor)]
        owners = Counter(map(_address, tensors))
        self.tensors = {
            at: each
            for at, each in enumerate(gradients)
            if each is not None and owners[_address(each)] == 1
        }
        self._storages = {_address(each): each.untyped_storage() for each in self.tensors.values()}
        self._own_references = self._references()
        self._readers: set[Any] = set()
        _watch_streams()
        _LOANS.add(self)

    def _references(self) -> int:
        return sum(map(private.use_count, self._storages.values()))

    def is_out(self) -> bool:
        return self._references() > self._own_references

    def note_reader(self, tensor: Tensor, stream: Any) -> None:
        if _address(tensor) in self._storages:
            self._readers.add(stream)

    def wait_for_readers(self) -> None:
        while self._readers:
            reader = self._readers.pop()
            torch.accelerator.current_stream(reader.device_index).wait_stream(reader)


def _address(tensor: Tensor) -> int:
    return int(tensor.untyped_storage().data_ptr())


@functools.cache
def _watch_streams() -> ExitStack:
    """`record_stream` only delays the allocator, which never gets a loan's memory back."""

    def record_stream(pytorchs: Callable[..., None], tensor: Tensor, stream: Any) -> None:
        pytorchs(tensor, stream)
        for loan in [*_LOANS]:
            loan.note_reader(tensor, stream)

    hooks = ExitStack()
    replace_kernel(hooks, "record_stream", "CUDA", record_stream)
    return hooks
