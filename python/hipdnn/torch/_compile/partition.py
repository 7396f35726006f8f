"""Walks an ATen graph in order, and replaces each run of nodes that hipdnn takes by one call."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, Node

from . import private
from .anchors import ANCHORS
from .eligibility import anchor_refusal, have_same_strides, is_pointwise, is_widening
from .nodes import fake, results_of
from .pointwise import FORMULAS
from .regions import Region
from .values import VIEWS

aten = torch.ops.aten

# A region holds all its inputs and results at once, so a longer one would raise the peak memory.
# By this size, its kernels take longer than another call does.
_MOST_BYTES = 32 << 20

_SLICES = {
    aten.select.int,
    aten.slice.Tensor,
    aten.split.Tensor,
    aten.split_with_sizes.default,
    aten.unbind.int,
    operator.getitem,
}

# These address memory directly, so their graph must keep PyTorch's layouts.
_STRIDE_READERS = {
    aten.as_strided.default,
    aten.as_strided_scatter.default,
    aten.resize.default,
    aten.view.dtype,
    aten.view_as_complex.default,
}


def partition(graph: Graph) -> None:
    _Walk(graph).run()
    graph.eliminate_dead_code()


class _Walk:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._kind: Any = None
        self._keep_layout = any(map(_depends_on_layout, graph.nodes))
        self._region = Region(self._keep_layout)
        self._taken: set[Node] = set()
        self._relaid: set[Node] = set()  # Those whose strides may no longer be PyTorch's.
        # Any other pointwise node ends in one of PyTorch's kernels, which can fuse it for nothing.
        self._worth_fusing = _leading_to(graph, _needs_memory, lambda node: node.target in FORMULAS)
        self._returned = _leading_to(graph, lambda node: node.op == "output", lambda node: False)

    def run(self) -> None:
        for node in [*self._graph.nodes]:
            if node in self._taken:
                continue
            if not self._relaid.isdisjoint(node.all_input_nodes) and _trace_again(node):
                self._relaid.add(node)
            if self._is_needless_copy(node):
                node.replace_all_uses_with(node.args[0])
                self._graph.erase_node(node)
            elif self._take_anchor(node) or self._take_pointwise(node):
                self._taken.update([node, *results_of(node).values()])
                self._relaid.update(results_of(node).values())
            elif node.is_impure(impure_random=False):
                self._close(before=node)
            else:
                self._region.pass_over(node)

    def _close(self, before: Node) -> None:
        if self._region:
            self._relaid.update(self._region.close(before))
            self._region = Region(self._keep_layout)

    def _is_needless_copy(self, node: Node) -> bool:
        if node.target is not aten.clone.default or node in self._returned:
            return False
        return node.args[0] in self._relaid and have_same_strides(node, node.args[0])

    def _take_anchor(self, node: Node) -> bool:
        if node.target not in ANCHORS or anchor_refusal(node):
            return False
        family, first, region = ANCHORS[node.target].family, fake(node.args[0]), self._region
        # A graph has one device, one type of accumulator, and one setting for TF32.
        kind = first.device, first.dtype == torch.float64
        is_gemm = family in ("matmul", "convolution")
        float32_family = family if is_gemm and first.dtype == torch.float32 else None
        fits = (
            kind == self._kind
            and len({float32_family, region.float32_family} - {None}) <= 1
            and (region.bytes <= _MOST_BYTES or not is_gemm or region.is_sibling(node))
            and region.can_take_anchor(node)
        )
        if family == "reduction" and not (fits and node.args[0] in region):
            return False
        if not fits:
            self._close(before=node)
        self._kind = kind
        self._region.float32_family = float32_family or self._region.float32_family
        self._region.take_anchor(node)
        return True

    def _take_pointwise(self, node: Node) -> bool:
        if node not in (self._returned if is_widening(node) else self._worth_fusing):
            return False
        return is_pointwise(node) and self._region.take_pointwise(node)


def _depends_on_layout(node: Node) -> bool:
    if node.op == "output":
        # Backward is told a saved tensor's new strides as numbers, which would fix its sizes.
        returned = node.meta.get("user_visible_output_idxs", ())
        saved = [each for at, each in enumerate(fake(node.args[0])) if at not in returned]
        strides = [each.stride() for each in saved if isinstance(each, torch.Tensor)]
        return any(not isinstance(step, int) for each in strides for step in each)
    if node.target not in _STRIDE_READERS:
        return False
    # Global pooling ends in an `as_strided`, but [N, C, 1, 1] is the same in both formats.
    source = node.args[0]
    is_pooled = all(isinstance(size, int) and size == 1 for size in fake(source).shape[2:])
    return not (source.target is aten.mean.dim and fake(source).dim() > 2 and is_pooled)


def _needs_memory(reader: Node) -> bool:
    """Whether a node's operands must be stored, whoever computes them."""
    if reader.target is aten.mean.dim:
        return len(reader.args[1] or ()) > 1  # Global pooling.
    if reader.target in ANCHORS:
        return reader.target is not aten.sum.dim_IntList
    return reader.op == "output" or getattr(reader.target, "namespace", None) == "hipdnn"


def _leading_to(
    graph: Graph, is_end: Callable[[Node], bool], is_link: Callable[[Node], bool]
) -> set[Node]:
    """The nodes whose values reach an end, through nothing but views and links."""
    found: set[Node] = set()
    for node in reversed(graph.nodes):
        is_view = node.target in VIEWS or node.target in _SLICES
        if is_end(node) or (node in found and (is_view or is_link(node))):
            found.update(node.all_input_nodes)
    return found


def _trace_again(node: Node) -> bool:
    """Brings a node's fake tensors up to date with its operands' strides, if it follows them."""
    is_plain = isinstance(node.target, private.Operator) and not node.is_impure()
    if not (is_plain or node.target is operator.getitem):
        return False
    if "eager_input_vals" in node.meta or node.meta.get("unbacked_bindings"):
        return False
    node.meta["val"] = node.target(*fake(node.args), **fake(node.kwargs))
    return True
