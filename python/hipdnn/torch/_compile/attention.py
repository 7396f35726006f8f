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
        others = [
            each
            for name, each in given.items()
            if name.endswith("_tensor") and name not in ("bias_tensor", "seed_tensor")
        ]
        if given["bias_tensor"] is None or any(others) or given["causal"] or given["window"]:
            continue
        queries, keys = (fake(given[name]).shape[2] for name in "qk")
        form = form_of(given["bias_tensor"])
        if form == "causal" and given["alignment"] in (None, "top_left") and not given["alibi"]:
            if statically_known_true(
                sym_eq(fake(given["bias_tensor"]).shape[-2:], (queries, keys))
            ):
                given |= {"bias_tensor": None, "causal": True, "alignment": "top_left"}
        elif form == "open":
            given["bias_tensor"] = None
        node.args, node.kwargs = tuple(given.values()), {}
        pin_strides(node)
    graph.eliminate_dead_code()


def _form_of(mask: Node) -> str | None:
    """ "open", "causal", or None for any other mask and for one that may vary."""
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
        target = node.target
        if not isinstance(target, private.Operator) or target.namespace not in ("aten", "prims"):
            return None
        is_random = torch.Tag.nondeterministic_seeded in target.tags or "inductor" in str(target)
        if (
            is_random
            or "empty" in str(target)
            or not isinstance(fake(node), Tensor)
            or has_free_symbols(fake(node))
        ):
            return None
        found.add(node)
        waiting += node.all_input_nodes
    return found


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
    (batch, heads, _, *rows), result = fake(source).shape, fake(node).shape
    fits = sym_eq(
        (*fake(original).shape, result[0], *result[2:]), (batch, heads, *rows, batch, *rows)
    )
    return original if statically_known_true(fits) else None
