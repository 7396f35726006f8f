"""The changes that tuning a model by hand would make. None keeps a copy of a weight."""

from __future__ import annotations

import operator
from collections import defaultdict
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from .eligibility import FLOATS, tensor_refusal
from .nodes import add, arguments_of, fake, pin_strides, results_of
from .pointwise import CAST
from .private import BATCH_NORM_INFERENCE, RMS_NORM

aten, hipdnn = torch.ops.aten, torch.ops.hipdnn


def loosen_views_of_attention(module: GraphModule) -> None:
    """In Dynamo's graph, a `view` may count on the strides that PyTorch's attention gave."""
    for each in module.modules():
        if not isinstance(each, GraphModule):
            continue
        following: set[Node] = set()
        for node in each.graph.nodes:
            is_attention = node.target is torch.nn.functional.scaled_dot_product_attention
            if is_attention or not following.isdisjoint(node.all_input_nodes):
                following.add(node)
                is_view = node.op == "call_method" and node.target in ("view", "view_as")
                if is_view and not node.kwargs and not isinstance(node.args[-1], torch.dtype):
                    node.target = node.target.replace("view", "reshape")
        each.recompile()


def rewrite(graph: Graph) -> None:
    _fold_batch_norms(graph)
    for node in [*graph.nodes]:
        if node.target is aten.rsqrt.default:
            _join_rms_norm(node)
        elif node.target in (hipdnn.attention.default, hipdnn.general_attention.default):
            _share_heads(node)
        elif node.target is hipdnn.max_pool.default and 1 not in results_of(node):
            node.args, node.meta["val"] = (*node.args[:-1], False), fake(node)[:1]
            pin_strides(node)
        elif node.target is CAST and fake(node).dtype == torch.int32:
            _skip_wider_index(node)
    graph.eliminate_dead_code()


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
                results_of(node)[0].replace_all_uses_with(_as_type(graph, y, fake(x).dtype))
            start += channels


def _scales_and_shifts(
    graph: Graph, nodes: list[Node], dtype: Any, eps: float
) -> tuple[Node, Node]:
    joined = add(graph, aten.cat.default, [node.args[at] for at in range(1, 5) for node in nodes])
    joined.meta["should_fallback"] = True  # ATen's takes one launch, and Inductor's one for each.
    total, accumulator = fake(joined).shape[0] // 4, torch.promote_types(dtype, torch.float32)
    weight, bias, mean, variance = (
        _as_type(graph, _part(graph, joined, at * total, total), accumulator) for at in range(4)
    )
    inverse = add(graph, aten.rsqrt.default, add(graph, aten.add.Tensor, variance, eps))
    scales = add(graph, aten.mul.Tensor, weight, inverse)
    return scales, add(graph, aten.sub.Tensor, bias, add(graph, aten.mul.Tensor, mean, scales))


def _part(graph: Graph, vector: Node, start: int, length: int) -> Node:
    return add(graph, aten.slice.Tensor, vector, 0, start, start + length)


def _as_type(graph: Graph, node: Node, dtype: Any) -> Node:
    return node if fake(node).dtype == dtype else add(graph, CAST, node, dtype)


def _operand(node: Any, target: Any) -> Any:
    """The first argument of a node of this operator that has one reader, or None."""
    if isinstance(node, Node) and node.target is target and len(node.users) == 1:
        return node.args[0]
    return None


def _reader(node: Any, target: Any) -> Any:
    """A node's only reader if that is of this operator, or None."""
    readers = [*node.users] if node else []
    return readers[0] if len(readers) == 1 and readers[0].target is target else None


def _join_rms_norm(rsqrt: Node) -> None:
    """Finds `weight * (x * rsqrt(x.pow(2).mean(-1, True) + eps)).to(dtype)`, as models write it."""
    shifted = _operand(rsqrt, aten.rsqrt.default)
    mean = _operand(shifted, aten.add.Tensor)
    square = _operand(mean, aten.mean.dim)
    x = _operand(square, aten.pow.Tensor_Scalar)
    normalized = _reader(rsqrt, aten.mul.Tensor)
    narrowed = _reader(normalized, CAST) or normalized
    y = _reader(narrowed, aten.mul.Tensor)
    if x is None or y is None or normalized.args != (x, rsqrt) or square.args[1] != 2:
        return
    weight, (_, eps, alpha) = y.args[y.args[0] is narrowed], arguments_of(shifted)
    rows, is_last_axis = (
        fake(x),
        arguments_of(mean)[1:]
        in (
            [[-1], True, None],
            [[fake(x).dim() - 1], True, None],
        ),
    )
    if not (is_last_axis and isinstance(eps, float) and alpha == 1 and isinstance(weight, Node)):
        return
    if tensor_refusal(rows) or rows.dtype not in FLOATS or not isinstance(rows.shape[-1], int):
        return
    scale = fake(weight)
    if not isinstance(scale, torch.Tensor) or scale.shape != rows.shape[-1:] or rows.dim() < 2:
        return
    if not {scale.dtype, fake(narrowed).dtype} <= FLOATS - {torch.float64}:
        return
    graph = y.graph
    with graph.inserting_before(y):
        norm = add(graph, RMS_NORM, x, [rows.shape[-1]], weight, eps)
        y.replace_all_uses_with(
            _as_type(graph, add(graph, operator.getitem, norm, 0), fake(y).dtype)
        )


def _share_heads(attention: Node) -> None:
    """Reads grouped keys and values in place, where the model repeats them for each query head."""
    originals = [*map(_unrepeated, attention.args[1:3])]
    if all(originals) and fake(originals[0]).shape[1] == fake(originals[1]).shape[1]:
        attention.args = attention.args[0], *originals, *attention.args[3:]
        pin_strides(attention)


def _unrepeated(node: Node) -> Any:
    """k, if a node is `k[:, :, None].expand(B, H, n, S, D).reshape(B, H * n, S, D)`."""
    if node.target is not aten.reshape.default or fake(node).dim() != 4:
        return None
    source = node.args[0]
    source = source.args[0] if source.target is aten.clone.default else source
    if source.target is not aten.expand.default or fake(source).dim() != 5:
        return None
    spaced = source.args[0]
    if spaced.target is not aten.unsqueeze.default or spaced.args[1] != 2:
        return None
    original = spaced.args[0]
    (batch, heads, _, *rows), result = fake(source).shape, fake(node).shape
    fits = sym_eq(
        (*fake(original).shape, result[0], *result[2:]), (batch, heads, *rows, batch, *rows)
    )
    return original if statically_known_true(fits) else None


def _skip_wider_index(node: Node) -> None:
    wide = node.args[0]
    if wide.target is CAST and (fake(wide).dtype, fake(wide.args[0]).dtype) == (
        torch.int64,
        torch.int32,
    ):
        node.replace_all_uses_with(wide.args[0])
