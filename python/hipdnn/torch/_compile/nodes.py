"""Reads and edits the nodes of an ATen graph, each of which carries a fake tensor."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph, Node, map_arg
from torch.fx.experimental.symbolic_shapes import has_free_symbols

from . import private
from .pointwise import CAST


def fake(argument: Any) -> Any:
    """An argument, with each node in it replaced by the fake tensor or size that it gives."""
    return map_arg(argument, lambda node: node.meta.get("val"))


def arguments_of(node: Node) -> list[Any]:
    """A value for each parameter of the operator's schema, in order."""
    rest = private.schema(node.target).arguments[len(node.args) :]
    return [*node.args, *(node.kwargs.get(each.name, each.default_value) for each in rest)]


def call(target: Any, arguments: Sequence[Any]) -> Any:
    """Calls an operator on what `arguments_of` lists."""
    pairs = list(zip(private.schema(target).arguments, arguments, strict=True))
    keywords = {parameter.name: value for parameter, value in pairs if parameter.kwarg_only}
    return target(*arguments[: len(pairs) - len(keywords)], **keywords)


def as_list(results: Any) -> list[Any]:
    return list(results) if isinstance(results, list | tuple) else [results]


def add(graph: Graph, target: Any, *arguments: Any) -> Node:
    """A new node at the graph's insertion point."""
    node = graph.call_function(target, arguments)
    node.meta["val"] = target(*fake(arguments))
    return node


def as_type(graph: Graph, node: Node, dtype: Any) -> Node:
    return node if fake(node).dtype == dtype else add(graph, CAST, node, dtype)


def results_of(node: Node) -> dict[int, Node]:
    """The nodes that hold an operator's results, by position. One that nothing reads is absent."""
    if isinstance(fake(node), torch.Tensor):
        return {0: node}
    return {user.args[1]: user for user in node.users if user.target is operator.getitem}


def has_fixed_sizes(nodes: Sequence[Node]) -> bool:
    return not has_free_symbols(fake(nodes))


def pin_strides(node: Node) -> None:
    """Makes Inductor lay out a custom operator's tensors as their fake tensors are."""
    node.meta["eager_input_vals"] = fake(node.args), fake(node.kwargs)


def store(node: Node) -> None:
    """Makes Inductor compute a node once, and not again inside each of its readers."""
    node.meta["inductor_realize_to_strides"] = True


def decompose(node: Node) -> None:
    """Replaces an operator by the simpler ones that Inductor has for it."""
    inputs = node.all_input_nodes

    def function(*given: Any) -> list[Any]:
        arguments = map_arg(arguments_of(node), dict(zip(inputs, given, strict=True)).get)
        return as_list(call(node.target, arguments))

    traced = private.decomposed(function, fake(inputs)).graph
    replacements = dict(zip(traced.find_nodes(op="placeholder"), inputs, strict=True))
    with node.graph.inserting_before(node):
        results = node.graph.graph_copy(traced, replacements)
    for at, holder in results_of(node).items():
        holder.replace_all_uses_with(results[at])
        if holder is not node:
            node.graph.erase_node(holder)
    node.graph.erase_node(node)
