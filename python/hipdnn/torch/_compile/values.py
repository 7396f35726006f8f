"""PyTorch's tensors inside a hipdnn graph: a tensor of the graph, seen through some views."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch

from ..._functional.recipe import strided
from ..._graph.graph import Graph
from ...ops.shapes import packed_strides
from ...ops.tensor import Tensor
from .private import example_size

aten = torch.ops.aten

# The views that keep every element. A slice stays outside a region, where it costs nothing either.
VIEWS = {
    aten.alias.default,
    aten.expand.default,
    aten.permute.default,
    aten.reshape.default,
    aten.squeeze.dim,
    aten.squeeze.dims,
    aten.unsqueeze.default,
    aten.view.default,
}


class Value(NamedTuple):
    """`shadow` is a meta tensor, whose dims and strides say how the value views `root`'s memory.

    A view enters the graph only when an anchor reads it. A pointwise operator instead computes in
    the root's dims, so that it can fuse into the root's kernel.
    """

    root: Tensor
    shadow: torch.Tensor

    @staticmethod
    def of(root: Tensor) -> Value:
        return Value(root, torch.empty_strided(root.dim, root.stride, device="meta"))

    def tensor(self, graph: Graph) -> Tensor:
        return _view(graph, self.root, self.shadow.shape, self.shadow.stride())

    def beside(self, lead: Value, graph: Graph) -> Tensor:
        """The tensor that lines up with `lead.root`, as this value does with `lead`."""
        aligned = _aligned(self.shadow, lead.shadow, Value.of(lead.root).shadow)
        assert shares_memory(aligned, self.shadow), "`can_align` was asked when compiling"
        dim, stride = aligned.shape, aligned.stride()
        if self.shadow.numel() < aligned.numel():
            dim = [size if step else 1 for size, step in zip(dim, stride, strict=True)]
        return _view(graph, self.root, dim, stride)


def _view(graph: Graph, root: Tensor, dim: Sequence[int], stride: Sequence[int]) -> Tensor:
    steps = zip(dim, stride, root.stride, strict=False)
    if root.dim == list(dim) and all(size == 1 or new == old for size, new, old in steps):
        return root
    return strided(graph, root, dim, stride)


def _aligned(other: torch.Tensor, view: torch.Tensor, root: torch.Tensor) -> torch.Tensor:
    """Does to `other` what turns `view`, a reordering of the dense `root`, back into `root`."""
    order = axis_order(root)
    in_memory_order = other.expand(view.shape).permute(axis_order(view))
    reshaped = in_memory_order.reshape([root.shape[axis] for axis in order])
    return reshaped.permute([order.index(axis) for axis in range(len(order))])


def can_align(other: torch.Tensor, view: torch.Tensor, root: torch.Tensor) -> bool:
    """Whether `Value.beside` needs no copy of `other`."""
    return view is root or shares_memory(_aligned(other, view, root), other)


def axis_order(tensor: torch.Tensor) -> list[int]:
    """The axes, from the outermost in memory."""
    strides = [*map(example_size, tensor.stride())]
    return sorted(range(len(strides)), key=lambda axis: -strides[axis])


def shares_memory(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.untyped_storage() is b.untyped_storage()


def laid_out(like: torch.Tensor, order: Sequence[int] | None, dtype: torch.dtype) -> torch.Tensor:
    """An empty tensor with no gaps, whose axes nest in `order` from the outermost."""
    return like.new_empty_strided(like.shape, packed_strides(like.shape, order), dtype=dtype)
