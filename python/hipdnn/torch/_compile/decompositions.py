"""What AOTAutograd decomposes as it traces: the same as for Inductor, less what we run whole."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._pooling import place_windows
from .anchors import ANCHORS
from .eligibility import FLOATS, tensor_refusal
from .private import BATCH_NORM_INFERENCE, select_decomp_table

aten = torch.ops.aten

# Inductor has no lowering of these, so one that no region takes is decomposed after all.
DECOMPOSED_IF_LEFT = {
    *(target for target, anchor in ANCHORS.items() if anchor.family == "norm"),
    BATCH_NORM_INFERENCE,
    aten.gelu.default,
    aten.gelu_backward.default,
    aten.silu.default,
    aten.silu_backward.default,
    aten.threshold_backward.default,
}


class _Table(dict[Any, Callable[..., Any]]):
    def __reduce__(self) -> tuple[Any, ...]:
        """Inductor pickles the table for its caches' keys, and uses no cache if it cannot."""
        return decompositions, ()


def decompositions() -> _Table:
    table = _Table(
        (target, function)
        for target, function in select_decomp_table().items()
        if target not in ANCHORS and target not in DECOMPOSED_IF_LEFT
    )
    for forward, backward in (
        (aten.max_pool2d_with_indices.default, aten.max_pool2d_with_indices_backward.default),
        (aten.max_pool3d_with_indices.default, aten.max_pool3d_with_indices_backward.default),
    ):
        rank = 4 if forward is aten.max_pool2d_with_indices.default else 5
        table[forward] = functools.partial(_max_pool, rank)
        table[backward] = functools.partial(_max_pool_backward, rank)
    return table


# Max pooling becomes our operators at once, so that training saves indices of 32 bits, not 64.


def _max_pool(rank: int, x: Tensor, *geometry: Any) -> Any:
    if x.dim() != rank or tensor_refusal(x) or x.dtype not in FLOATS:
        return NotImplemented
    y, index = torch.ops.hipdnn.max_pool(x, *_fields(x, *geometry))
    return y, index.long()


def _max_pool_backward(rank: int, dy: Tensor, x: Tensor, *others: Any) -> Any:
    if x.dim() != rank or tensor_refusal(x) or x.dtype not in FLOATS:
        return NotImplemented
    *geometry, index = others
    return torch.ops.hipdnn.max_pool_backward(dy, x, index.int(), *_fields(x, *geometry))[0]


def _fields(
    x: Tensor, size: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil: bool = False
) -> tuple[Any, ...]:
    """Those of `PoolSettings`."""
    return *place_windows(x, size, stride, padding, dilation, ceil), False, None, True
