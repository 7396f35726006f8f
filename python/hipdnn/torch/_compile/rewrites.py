"""Small rewrites that let a region take more, or store less."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from .eligibility import FLOATS, is_widening, tensor_refusal
from .nodes import add, arguments_of, as_type, fake, pin_strides, results_of, store
from .pointwise import CAST
from .private import RMS_NORM

aten, hipdnn = torch.ops.aten, torch.ops.hipdnn


def rewrite(graph: Graph) -> None:
    for node in [*graph.nodes]:
        if node.target is aten.rsqrt.default:
            _join_rms_norm(node)
        elif node.target is hipdnn.max_pool.default and 1 not in results_of(node):
            node.args, node.meta["val"] = (*node.args[:-1], False), fake(node)[:1]
            pin_strides(node)
        elif node.target is CAST and fake(node).dtype == torch.int32:
            _skip_wider_index(node)
        elif node.target is aten.sum.dim_IntList:
            _widen_sum(node)
        elif node.target in (aten.cos.default, aten.sin.default):
            _store_rotary_table(node)
    graph.eliminate_dead_code()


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
    (_, axes, *options), rows, scale = arguments_of(mean), fake(x), fake(weight)
    is_norm = (
        axes in ([-1], [rows.dim() - 1])
        and options == [True, None]
        and isinstance(eps, float)
        and alpha == 1
        and isinstance(scale, torch.Tensor)
        and statically_known_true(sym_eq(scale.shape, rows.shape[-1:]))
        and {rows.dtype, scale.dtype, fake(narrowed).dtype} <= FLOATS - {torch.float64}
    )
    if is_norm and rows.dim() > 1 and isinstance(rows.shape[-1], int) and not tensor_refusal(rows):
        graph = y.graph
        with graph.inserting_before(y):
            norm = add(graph, RMS_NORM, x, [rows.shape[-1]], weight, eps)
            result = add(graph, operator.getitem, norm, 0)
            y.replace_all_uses_with(as_type(graph, result, fake(y).dtype))


def _widen_sum(node: Node) -> None:
    """Under autocast, the gradient of a bias is a 16-bit sum, reshaped and cast to float32."""
    view = _reader(node, aten.reshape.default)
    cast = _reader(view, CAST)
    if cast and is_widening(cast) and not node.kwargs:
        node.kwargs = {"dtype": torch.float32}
        node.meta["val"] = fake(node).float()
        view.meta["val"] = fake(node).view(fake(view).shape)
        cast.replace_all_uses_with(view)


def _store_rotary_table(node: Node) -> None:
    """Inductor would take each cosine again for every head of every layer."""
    while reader := _reader(node, aten.mul.Tensor) or _reader(node, CAST):
        node = reader
    if all(reader.target is aten.unsqueeze.default for reader in node.users):
        store(node)


def _skip_wider_index(node: Node) -> None:
    """Max pooling's index is INT32 for us, and INT64 between PyTorch's forward and backward."""
    wide = node.args[0]
    if wide.target is CAST and fake(wide).dtype == torch.int64:
        original = wide.args[0]
        if fake(original).dtype == torch.int32:
            node.replace_all_uses_with(original)
