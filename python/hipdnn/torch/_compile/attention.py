"""Rewrites around our attention operators, which are never part of a region."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node, map_arg
from torch.fx.experimental.symbolic_shapes import has_free_symbols, statically_known_true, sym_eq

from . import private
from .nodes import arguments_of, fake, pin_strides

aten, hipdnn = torch.ops.aten, torch.ops.hipdnn

_FORWARD = hipdnn.attention.default, hipdnn.general_attention.default
_WITH_BIAS = hipdnn.general_attention.default, hipdnn.general_attention_backward.default
# With one of these, a key that a finite bias hides could be the only one left.
_OTHER_MASKS = (
    "causal",
    "window",
    "seq_len_q_tensor",
    "seq_len_kv_tensor",
    "cu_seqlens_q_tensor",
    "page_table_tensor",
)


# Masks


def replace_constant_masks(graph: Graph) -> None:
    """Drops a mask that hides nothing, and turns a causal one into the option, which skips work.

    Transformers makes such masks from `arange` when it is compiled, since it cannot look at them.
    This takes the joint graph, in which backward still shows where its mask comes from.
    """
    form_of = functools.cache(_form_of)
    for node in [*graph.nodes]:
        if node.target not in _WITH_BIAS:
            continue
        names = [each.name for each in private.schema(node.target).arguments]
        given = dict(zip(names, arguments_of(node), strict=True))
        mask = given["bias_tensor"]
        if mask is None or any(given[name] for name in _OTHER_MASKS):
            continue
        scores = [fake(given[name]).shape[2] for name in "qk"]
        is_whole = statically_known_true(sym_eq([*fake(mask).shape[-2:]], scores))
        if form_of(mask) == "open":
            given["bias_tensor"] = None
        elif form_of(mask) == "causal" and is_whole and given["alignment"] != "bottom_right":
            given |= {"bias_tensor": None, "causal": True, "alignment": "top_left"}
        node.args, node.kwargs = tuple(given.values()), {}
        pin_strides(node)
    graph.eliminate_dead_code()


def _form_of(mask: Node) -> str | None:
    """Either "open" or "causal". None for any other mask, and for one that may vary."""
    nodes = _constant_ancestors(mask)
    if nodes is None or fake(mask).dim() < 2:
        return None
    values: dict[Node, Any] = {}
    with private.real_tensors():
        for node in sorted(nodes):
            values[node] = node.target(
                *map_arg(node.args, values.get), **map_arg(node.kwargs, values.get)
            )
        value = values[mask]
        visible = value if value.dtype == torch.bool else value == 0
        # The least finite bias leaves a key no weight, beside one that has none added.
        hidden = ~value if value.dtype == torch.bool else value <= _least_bias(value.dtype)
        if visible.all():
            return "open"
        triangle = visible.new_ones(value.shape[-2:]).tril()
        return "causal" if torch.where(triangle, visible, hidden).all() else None


def _least_bias(dtype: torch.dtype) -> float:
    """float16's is so small that a large score could outweigh it."""
    return -math.inf if dtype == torch.float16 else torch.finfo(dtype).min


def _constant_ancestors(node: Node) -> set[Node] | None:
    """A node and all that it is computed from, if those are the same at every call."""
    found, waiting = set[Node](), [node]
    while waiting:
        node = waiting.pop()
        if node in found:
            continue
        if not _is_repeatable(node):
            return None
        found.add(node)
        waiting += node.all_input_nodes
    return found


def _is_repeatable(node: Node) -> bool:
    target, value = node.target, fake(node)
    if not isinstance(target, private.Operator) or target.namespace not in ("aten", "prims"):
        return False
    is_random = torch.Tag.nondeterministic_seeded in target.tags or "inductor" in str(target)
    is_static = isinstance(value, Tensor) and not has_free_symbols(value)
    return is_static and not is_random and "empty" not in str(target)


# Grouped heads


def share_heads(graph: Graph) -> None:
    """Reads grouped keys and values in place, where the model repeats them for each query head."""
    for node in graph.nodes:
        if node.target in _FORWARD and all(originals := [*map(_unrepeated, node.args[1:3])]):
            k, v = fake(originals)
            if statically_known_true(k.shape[1] == v.shape[1]):
                node.args = node.args[0], *originals, *node.args[3:]
                pin_strides(node)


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
    batch, heads, repeats, *rows = fake(source).shape
    found = *fake(original).shape, *fake(node).shape
    expected = batch, heads, *rows, batch, heads * repeats, *rows
    return original if statically_known_true(sym_eq(found, expected)) else None
