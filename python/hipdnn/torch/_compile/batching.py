"""Gathers the tiny operators on a model's weights and buffers into a few launches.

They run at every call. A copy that outlived a call would miss a change made through `.data`.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from . import private
from .anchors import ANCHORS, channels_last
from .nodes import add, as_type, fake, results_of, store
from .pointwise import CAST
from .private import BATCH_NORM, BATCH_NORM_INFERENCE
from .values import VIEWS, laid_out

aten = torch.ops.aten

# The casts of one launch are all in memory at once. Past this, a launch more costs nothing.
_MOST_BYTES_CAST_TOGETHER = 64 << 20


def batch(graph: Graph) -> None:
    _fold_batch_norms(graph)
    _cast_weights(graph)
    _gather_updates(graph)
    graph.eliminate_dead_code()


# Batch norm in inference


def _fold_batch_norms(graph: Graph) -> None:
    """Turns each batch norm of inference into a scale and a shift. One kernel finds them all."""
    groups = defaultdict(list)
    for node in graph.find_nodes(op="call_function", target=BATCH_NORM_INFERENCE):
        x, *vectors, _, eps = node.args
        are_weights = all(isinstance(each, Node) and each.op == "placeholder" for each in vectors)
        if are_weights and results_of(node).keys() == {0} and isinstance(eps, float):
            dtypes, channels = {each.dtype for each in fake(vectors)}, fake(vectors[0]).shape[0]
            if len(dtypes) == 1 and isinstance(channels, int):
                groups[fake(x).device, *dtypes, eps].append(node)
    first = next(node for node in graph.nodes if node.op != "placeholder")
    for (_, dtype, eps), nodes in groups.items():
        with graph.inserting_before(first):
            scales, shifts = _scales_and_shifts(graph, nodes, dtype, eps)
        start = 0
        for node in nodes:
            x, channels = node.args[0], fake(node.args[1]).shape[0]
            dims = [channels, *[1] * (fake(x).dim() - 2)]
            with graph.inserting_before(node):
                scale, shift = (
                    add(graph, aten.reshape.default, _part(graph, each, start, channels), dims)
                    for each in (scales, shifts)
                )
                y = add(graph, aten.add.Tensor, add(graph, aten.mul.Tensor, x, scale), shift)
                results_of(node)[0].replace_all_uses_with(as_type(graph, y, fake(x).dtype))
            start += channels


def _scales_and_shifts(
    graph: Graph, nodes: list[Node], dtype: Any, eps: float
) -> tuple[Node, Node]:
    joined = add(graph, aten.cat.default, [node.args[at] for at in range(1, 5) for node in nodes])
    joined.meta["should_fallback"] = True  # ATen's takes one launch, and Inductor's one for each.
    total, accumulator = fake(joined).shape[0] // 4, torch.promote_types(dtype, torch.float32)
    weight, bias, mean, variance = (
        as_type(graph, _part(graph, joined, at * total, total), accumulator) for at in range(4)
    )
    inverse = add(graph, aten.rsqrt.default, add(graph, aten.add.Tensor, variance, eps))
    scales = add(graph, aten.mul.Tensor, weight, inverse)
    shifts = add(graph, aten.sub.Tensor, bias, add(graph, aten.mul.Tensor, mean, scales))
    store(scales)
    store(shifts)
    return scales, shifts


def _part(graph: Graph, vector: Node, start: int, length: int) -> Node:
    return add(graph, aten.slice.Tensor, vector, 0, start, start + length)


# Autocast's weights


@torch.library.custom_op("hipdnn::cast_each", mutates_args=())  # type: ignore[untyped-decorator]
def _cast_each(tensors: list[Tensor], dtype: torch.dtype) -> list[Tensor]:
    results = _describe_casts(tensors, dtype)
    private.copy_each(results, tensors)
    return results


def _describe_casts(tensors: list[Tensor], dtype: torch.dtype) -> list[Tensor]:
    return [torch.empty_like(each, dtype=dtype) for each in tensors]


_cast_each.register_fake(_describe_casts)


def _cast_weights(graph: Graph) -> None:
    groups: list[list[Node]] = []
    room, kind = 0, None
    for node in graph.find_nodes(op="call_function", target=CAST):
        source, cast = node.args[0], fake(node)
        is_static = isinstance(cast.numel(), int)
        if not (cast.is_cuda and source.op == "placeholder" and is_static and _feeds_gemm(node)):
            continue
        if _is_convolved(node):  # Inductor's cast changes the layout too, at no cost.
            node.meta["val"] = laid_out(cast, channels_last(cast), cast.dtype)
            store(node)
            continue
        if room <= 0 or kind != (cast.device, cast.dtype, fake(source).dtype):
            room, kind = _MOST_BYTES_CAST_TOGETHER, (cast.device, cast.dtype, fake(source).dtype)
            groups.append([])
        groups[-1].append(node)
        room -= cast.numel() * cast.element_size()
    for nodes in (each for each in groups if len(each) > 1):
        with graph.inserting_before(nodes[0]):
            sources = [node.args[0] for node in nodes]
            casts = add(graph, torch.ops.hipdnn.cast_each.default, sources, nodes[0].args[1])
            for at, node in enumerate(nodes):
                node.replace_all_uses_with(add(graph, operator.getitem, casts, at))


def _feeds_gemm(node: Node) -> bool:
    return any(
        _feeds_gemm(user) if user.target in VIEWS else user.target in ANCHORS for user in node.users
    )


def _is_convolved(node: Node) -> bool:
    """Whether a node is a dense convolution's input, or a filter whose layout matters."""
    dims = fake(node).shape
    is_read = any(user.target is aten.convolution.default for user in node.users)
    return is_read and len(dims) > 2 and dims[1] > 1 and dims[2:].numel() > 1


# Batch norm's running statistics, and counters such as its own and a cache's


@torch.library.custom_op("hipdnn::update_buffers", mutates_args=("buffers", "counters"))  # type: ignore[untyped-decorator]
def _update_buffers(buffers: list[Tensor], values: list[Tensor], counters: list[Tensor]) -> None:
    if buffers:
        private.copy_each(buffers, values)
    if counters:
        private.add_to_each(counters, 1)


def _gather_updates(graph: Graph) -> None:
    statistics, counters = [], []
    for copy in graph.find_nodes(op="call_function", target=aten.copy_.default):
        buffer, value = copy.args[:2]
        if buffer.op != "placeholder" or copy.users:
            continue
        if value.target is operator.getitem and value.args[0].target is BATCH_NORM:
            statistics.append(copy)
        elif value.target is aten.add.Tensor and value.args == (buffer, 1) and not value.kwargs:
            counters.append(copy)
    if len(statistics) + len(counters) > 1:
        buffers, values = ([copy.args[at] for copy in statistics] for at in range(2))
        with graph.inserting_before(graph.output_node()):
            update = torch.ops.hipdnn.update_buffers.default
            add(graph, update, buffers, values, [copy.args[0] for copy in counters])
        for copy in statistics + counters:
            graph.erase_node(copy)
