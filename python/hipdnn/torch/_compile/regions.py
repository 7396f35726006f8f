"""A region while it grows: the nodes that it has taken, and the program that they make."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Node, map_arg
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from .anchors import ANCHORS, Order
from .eligibility import constant_of, have_same_strides, is_pointwise, is_view, is_widening
from .nodes import add, arguments_of, as_list, fake, has_fixed_sizes, pin_strides, results_of
from .pointwise import CAST, PREDICATES
from .private import example_size
from .program import Program, Result, Step
from .region_operator import REGION
from .values import axis_order, can_align, laid_out

# How far back an epilogue follows an operand that other pointwise nodes compute.
_DEEPEST_OPERAND = 10


class Region:
    """Nodes join in the graph's order. They stay in it until `close` puts one call in their place.

    Views, widening casts and the pointwise nodes behind an epilogue's other operands never join.
    The program gets a copy of each, and the original remains if PyTorch's part needs it too.
    """

    def __init__(self, keep_layout: bool) -> None:
        self._keep_layout = (
            keep_layout  # Whether every result must have the strides it was traced with.
        )
        self.float32_family: str | None = None
        self.bytes = 0  # Of the anchors' results.
        self._nodes: list[Node] = []  # The members and the followers, in order.
        self._followers: set[Node] = set()  # The other nodes that depend on a member.
        self._names: dict[Node, str] = {}  # Of the members' results and of the inputs.
        self._inputs: list[Node] = []
        self._kernels: dict[Node, int] = {}  # The kernel that computes each result.
        # The results that take an epilogue, each with the anchor's result in whose dims it runs.
        self._fusible: dict[Node, Node] = {}
        self._copies: dict[tuple[Node, int], dict[str, str]] = {}
        self._steps: list[Step] = []
        self._rounded: set[str] = set()
        self._last_operands: set[Node] = set()

    def __bool__(self) -> bool:
        return bool(self._nodes)

    def __contains__(self, node: Node) -> bool:
        """Whether the region computes a node, or reads it."""
        return self._source(node, True) in self._names

    def pass_over(self, node: Node) -> None:
        if any(each in self._kernels or each in self._followers for each in node.all_input_nodes):
            self._followers.add(node)
            self._nodes.append(node)

    def can_take_anchor(self, node: Node) -> bool:
        return self._followers.isdisjoint(self._anchor_reads(node))

    def is_sibling(self, node: Node) -> bool:
        """Whether an anchor shares an operand with the last, as Q, K and V do."""
        return not self._last_operands.isdisjoint(self._anchor_reads(node))

    def take_anchor(self, node: Node) -> None:
        anchor, given = ANCHORS[node.target], as_list(fake(node))
        self._last_operands = set(self._anchor_reads(node))
        kernel, widens = len(self._nodes), _reads_any_type(node)
        arguments = map_arg(arguments_of(node), lambda each: self._operand(each, kernel, widens))
        orders: list[Order] = anchor.orders(*fake(arguments_of(node)))
        results: list[Result | None] = [None] * len(given)
        holders = results_of(node)
        if node not in holders.values():
            self._nodes.append(node)
        for at, holder in sorted(holders.items()):
            if given[at] is None:
                continue
            order = None
            if at < len(orders):
                order = list((None if self._keep_layout else orders[at]) or axis_order(given[at]))
                if anchor.family != "reduction":
                    self._fusible[holder] = holder
            results[at] = Result(given[at].dtype, order)
            holder.meta["val"] = laid_out(given[at], order, given[at].dtype)
            self.bytes += example_size(given[at].numel()) * given[at].element_size()
            self._add_member(holder, f"{len(self._steps)}.{at}", len(self._nodes))
            if holder not in self._fusible or not given[at].is_floating_point():
                self._rounded.add(self._names[holder])
        self._steps.append(Step(node.target, arguments, results))

    def take_pointwise(self, node: Node) -> bool:
        """Adds a node to the epilogue of the latest result that it reads whole, if it can."""
        sources = {each: self._source(each, True) for each in node.all_input_nodes}
        leads = [
            each
            for each, source in sources.items()
            if source in self._fusible and _is_reordering(each, source, node)
        ]
        if self._keep_layout:
            leads = [each for each in leads if have_same_strides(each, node)]
        if not leads:
            return False
        lead = max(leads, key=lambda each: self._kernels[sources[each]])
        reads = self._pointwise_reads(node, lead, 0)
        if reads is None:
            return False
        kernel = self._kernels[sources[lead]]
        if any(self._kernels.get(each, -1) > kernel for each in reads):
            kernel = len(self._nodes)
        self._add_member(node, self._pointwise_step(node, lead, kernel, 0)["value"], kernel)
        self._fusible[node] = self._fusible[sources[lead]]
        like = fake(lead)
        node.meta["val"] = like.new_empty_strided(like.shape, like.stride(), dtype=fake(node).dtype)
        return True

    def close(self, before: Node) -> list[Node]:
        """Replaces the members by one call before a node, and returns its results."""
        graph, dead = before.graph, set[Node]()
        for node in reversed(self._nodes):
            if node not in self._followers or dead.issuperset(node.users):
                dead.add(node)
        outputs = [each for each in self._kernels if not dead.issuperset(each.users)]
        names = [self._names[each] for each in outputs]
        tensors = [each for each in self._inputs if isinstance(fake(each), torch.Tensor)]
        sizes = [each for each in self._inputs if not isinstance(fake(each), torch.Tensor)]
        program = Program(
            [self._names[each] for each in tensors],
            [self._names[each] for each in sizes],
            self._steps,
            names,
            sorted(self._rounded.union(names)),
            self.float32_family,
            has_fixed_sizes(self._inputs),
        )
        with graph.inserting_before(before):
            call = graph.call_function(REGION, (str(program), tensors, sizes))
            call.meta["val"] = [*fake(outputs)]
            pin_strides(call)
            results = [add(graph, operator.getitem, call, at) for at in range(len(outputs))]
        for output, result in zip(outputs, results, strict=True):
            output.replace_all_uses_with(result)
        for node in reversed(self._nodes):
            if node in dead:
                graph.erase_node(node)
        for node in self._nodes:
            if node not in dead:
                before.prepend(node)
        return results

    # What a node reads

    def _source(self, node: Node, widens: bool) -> Node:
        """The first node behind any views, and behind widening casts if `widens`."""
        while node not in self._kernels and (is_view(node) or (widens and is_widening(node))):
            node = node.args[0]
        return node

    def _reads(self, node: Node, widens: bool) -> Iterator[Node]:
        """An operand's source, and the sizes in its views."""
        source = self._source(node, widens)
        while node is not source:
            node, *sizes = node.all_input_nodes
            yield from sizes
        yield source

    def _anchor_reads(self, node: Node) -> Iterator[Node]:
        for operand in node.all_input_nodes:
            yield from self._reads(operand, _reads_any_type(node))

    def _pointwise_reads(self, node: Node, lead: Node, depth: int) -> set[Node] | None:
        """None if the node cannot be computed beside `lead`."""
        reads, frame = set[Node](), fake((lead, self._fusible[self._source(lead, True)]))
        for operand in node.all_input_nodes:
            if constant_of(operand) is not None:
                continue
            if (inner := self._copy_reads(operand, lead, depth)) is not None:
                reads |= inner
            elif can_align(fake(operand), *frame):
                reads.update(self._reads(operand, True))
            else:
                return None
        return reads if self._followers.isdisjoint(reads) else None

    def _copy_reads(self, operand: Node, lead: Node, depth: int) -> set[Node] | None:
        """None unless the epilogue can compute an operand, which then needs no memory."""
        if (
            depth == _DEEPEST_OPERAND
            or operand in self._kernels
            or is_widening(operand)
            or not all(map(is_pointwise, [operand, *operand.users]))
            or not _same_dims(operand, lead)
        ):
            return None
        return self._pointwise_reads(operand, lead, depth + 1)

    # The program

    def _add_member(self, node: Node, name: str, kernel: int) -> None:
        self._nodes.append(node)
        self._names[node], self._kernels[node] = name, kernel

    def _add_step(self, step: Step) -> dict[str, str]:
        self._steps.append(step)
        return {"value": f"{len(self._steps) - 1}.0"}

    def _operand(self, node: Node, kernel: int, widens: bool) -> dict[str, str]:
        if node is not self._source(node, widens):
            if (node, kernel) not in self._copies:
                arguments = arguments_of(node)
                given = map_arg(arguments, lambda each: self._operand(each, kernel, widens))
                self._copies[node, kernel] = self._add_step(Step(node.target, given, []))
            return self._copies[node, kernel]
        if node not in self._names:
            self._names[node] = f"input{len(self._inputs)}"
            self._inputs.append(node)
        elif self._kernels.get(node, kernel) != kernel:
            self._rounded.add(self._names[node])
        return {"value": self._names[node]}

    def _pointwise_step(self, node: Node, lead: Node, kernel: int, depth: int) -> dict[str, str]:
        def operand(each: Node) -> Any:
            if (number := constant_of(each)) is not None:
                return number
            if self._copy_reads(each, lead, depth) is None:
                return self._operand(each, kernel, True)
            if (each, kernel) not in self._copies:
                self._copies[each, kernel] = self._pointwise_step(each, lead, kernel, depth + 1)
            return self._copies[each, kernel]

        arguments, layout = map_arg(arguments_of(node), operand), self._operand(lead, kernel, True)
        results: list[Result | None] = [Result(fake(node).dtype, None)]
        result = self._add_step(Step(node.target, arguments, results, layout["value"]))
        if node.target is CAST or node.target in PREDICATES:
            self._rounded.add(result["value"])
        return result


def _reads_any_type(anchor: Node) -> bool:
    """A GEMM's operands must have one type to be fast."""
    return ANCHORS[anchor.target].family not in ("matmul", "convolution")


def _same_dims(a: Node, b: Node) -> bool:
    return bool(statically_known_true(sym_eq(fake(a).shape, fake(b).shape)))


def _is_reordering(view: Node, source: Node, reader: Node) -> bool:
    """Whether `reader` takes each element of `source` once, through `view`."""
    has_same_count = bool(statically_known_true(fake(view).numel() == fake(source).numel()))
    return has_same_count and _same_dims(view, reader)
