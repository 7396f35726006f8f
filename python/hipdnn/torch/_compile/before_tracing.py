"""Rewrites of Dynamo's graph, which come before autograd and so serve both directions."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node, symbolic_trace
from torch.fx.passes.utils.matcher_utils import SubgraphMatcher
from torch.nn import functional

from .flex import is_flex_attention, lower_flex_attention


def prepare(module: GraphModule) -> None:
    for each in module.modules():
        if isinstance(each, GraphModule):
            _loosen_views_of_attention(each.graph)
            lower_flex_attention(each)
            _join_gelu(each.graph)
            each.recompile()


def _loosen_views_of_attention(graph: Graph) -> None:
    """A `view` may count on the strides that PyTorch's attention gave."""
    following: set[Node] = set()
    for node in graph.nodes:
        is_attention = node.target is functional.scaled_dot_product_attention
        if (
            is_attention
            or is_flex_attention(node)
            or not following.isdisjoint(node.all_input_nodes)
        ):
            following.add(node)
            is_view = node.op == "call_method" and node.target in ("view", "view_as")
            if is_view and not node.kwargs and not isinstance(node.args[-1], torch.dtype):
                node.target = node.target.replace("view", "reshape")


def _written_out_gelu(x: Any) -> Any:
    """As GPT-2 and its descendants have it."""
    return (
        0.5 * x * (1.0 + torch.tanh(math.sqrt(2.0 / math.pi) * (x + 0.044715 * torch.pow(x, 3.0))))
    )


_GELU = symbolic_trace(_written_out_gelu).graph


def _join_gelu(graph: Graph) -> None:
    for match in reversed(SubgraphMatcher(_GELU).match(graph)):
        (x,), (y,) = match.placeholder_nodes, match.returning_nodes
        given, result = (each.meta.get("example_value") for each in (x, y))
        if not (isinstance(given, torch.Tensor) and given.is_floating_point()):
            continue
        with graph.inserting_before(y):
            # Autocast may widen the power, and with it the result.
            wide = graph.call_method("to", (x, result.dtype))
            gelu = graph.call_function(functional.gelu, (wide,), {"approximate": "tanh"})
        # Without it, Inductor's caches refuse a graph that calls a method of the result.
        gelu.meta["example_value"] = result
        y.replace_all_uses_with(gelu)
        for node in sorted(set(match.nodes_map.values()) - {x}, reverse=True):
            graph.erase_node(node)
