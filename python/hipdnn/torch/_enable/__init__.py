"""`enable()` and `disable()`, which bring PyTorch's own attention calls to our operators."""

from __future__ import annotations

import contextlib
import threading
from collections import Counter
from typing import Self

import torch
from torch.nn.attention import register_flash_attention_impl

from .._tally import TALLY
from . import multi_head, sdpa

_LOCK = threading.Lock()
_HOOKS = contextlib.ExitStack()
_OPEN: list[Interception] = []


class Interception:
    """What `enable()` returns: a context manager, and a report of the calls since then."""

    def __init__(self) -> None:
        self._start, self._end = TALLY.copy(), TALLY

    @property
    def served(self) -> int:
        """How many attention calls ran on hipdnn."""
        return self._end.served - self._start.served

    @property
    def left(self) -> Counter[str]:
        """How many ran on PyTorch, for each reason."""
        return self._end.left - self._start.left

    def __str__(self) -> str:
        left = self.left
        lines = [f"attention calls: {self.served} on hipdnn, {left.total()} on PyTorch"]
        return "\n".join(lines + [f"  {count}: {why}" for why, count in left.most_common()])

    def remove(self) -> None:
        """Undoes this one call of `enable()`."""
        with _LOCK:
            if self in _OPEN:
                _OPEN.remove(self)
                self._end = TALLY.copy()
                if not _OPEN:
                    _HOOKS.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def enable() -> Interception:
    """Runs every attention call of this process on hipdnn, until `disable()`.

    As a context manager, it holds until the block ends. A call that hipdnn does not serve runs on
    PyTorch. The result counts both kinds: print it to see the reasons.
    """
    with _LOCK, contextlib.ExitStack() as hooks:
        if not _OPEN:
            sdpa.intercept(hooks)
            multi_head.intercept(hooks)
            # `torch.compile` must not mix up what it stored with our operators and without them.
            config = torch.compiler.config
            hooks.enter_context(config.patch(cache_key_tag=f"{config.cache_key_tag}+hipdnn"))
            hooks.callback(setattr, TALLY, "is_enabled", False)
            TALLY.is_enabled = True
            _HOOKS.push(hooks.pop_all())
        _OPEN.append(Interception())
        return _OPEN[-1]


def disable() -> None:
    """Gives attention back to PyTorch, however often `enable()` was called."""
    for interception in _OPEN.copy():
        interception.remove()


register_flash_attention_impl("hipdnn", register_fn=enable)
