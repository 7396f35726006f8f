"""Compiles and profiles a model, and reports what became of each of its operators."""

from __future__ import annotations

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text
from torch.fx import Graph, Node
from torch.profiler import ProfilerActivity, profile

from . import private
from .anchors import ANCHORS
from .backend import RegionPass, compile_with
from .eligibility import anchor_refusal
from .nodes import fake
from .pointwise import FORMULAS
from .program import REGION_LABEL

# The profiler's names for our calls and for PyTorch's kernels.
_OURS = re.compile(rf"{REGION_LABEL}|hipdnn::(?!region)")
_PYTORCHS = re.compile(r"aten::|triton_|(graph_\d+_)?cpp_")


class Timing(NamedTuple):
    calls: int
    milliseconds: float


@dataclass
class Explanation:
    ours: dict[str, Timing] = field(default_factory=dict)  # By what a call fuses.
    pytorchs: dict[str, Timing] = field(default_factory=dict)  # By kernel.
    left: Counter[tuple[str, str]] = field(default_factory=Counter)  # By operator and reason.

    def print(self) -> None:
        console = Console(highlight=False)
        for title, timings in (("hipdnn runs", self.ours), ("PyTorch runs", self.pytorchs)):
            rows = sorted(timings.items(), key=lambda row: -row[1].milliseconds)
            cells = [(name, calls, f"{time:.3f}") for name, (calls, time) in rows]
            console.print(_table((title, "calls", "ms"), cells))
        rows_left = [(*key, count) for key, count in self.left.most_common()]
        console.print(_table(("left to PyTorch", "why", "count"), rows_left))


def _table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> Table:
    table = Table(*headings, box=box.SIMPLE_HEAD)
    table.columns[0].overflow = "fold"
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    return table


class _NotingPass(RegionPass):
    def __init__(self, left: Counter[tuple[str, str]]) -> None:
        self._left = left

    def leave(self, node: Node) -> None:
        self._left[_name(node), _reason(node)] += 1
        super().leave(node)

    def __call__(self, graph: Graph) -> None:
        super().__call__(graph)
        self._left.update((_name(node), _reason(node)) for node in graph.nodes if _is_left(node))

    def uuid(self) -> None:
        """Without one, Inductor's caches cannot skip the pass."""


def _is_left(node: Node) -> bool:
    if isinstance(node.target, private.HigherOrderOperator):
        return True
    if not isinstance(node.target, private.Operator) or node.target.is_view:
        return False
    return node.target.namespace != "hipdnn" and not isinstance(fake(node), torch.SymInt | int)


def _name(node: Node) -> str:
    return str(getattr(node.target, "overloadpacket", node.target))


def _reason(node: Node) -> str:
    if node.target in ANCHORS:
        return anchor_refusal(node) or "no kernel of ours reads or writes its operand"
    if node.target in FORMULAS:
        return "it fits no epilogue of ours"
    return "the backend does not lower it"


def explanation_of(
    model: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> Explanation:
    explanation = Explanation()
    options = {"cpp.enable_kernel_profile": True}
    backend = functools.partial(compile_with, _NotingPass(explanation.left), options=options)
    compiled = torch.compile(model, backend=backend)
    given = private.tree_leaves((arguments, keywords))
    given += model.parameters() if isinstance(model, torch.nn.Module) else []

    def step() -> None:
        if results := _differentiable(private.tree_leaves(compiled(*arguments, **keywords))):
            tangents = [*map(torch.ones_like, results)]
            torch.autograd.grad(results, _differentiable(given), tangents, allow_unused=True)

    step()
    on_gpu = any(isinstance(each, torch.Tensor) and each.is_cuda for each in given)
    with profile(
        activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA][: 1 + on_gpu]
    ) as profiler:
        step()
    explanation.ours = _timings(profiler.events(), _OURS, on_gpu)
    explanation.pytorchs = _timings(profiler.events(), _PYTORCHS, on_gpu)
    return explanation


def _differentiable(values: Sequence[Any]) -> list[torch.Tensor]:
    return [each for each in values if isinstance(each, torch.Tensor) and each.requires_grad]


def _timings(events: Sequence[Any], names: re.Pattern[str], on_gpu: bool) -> dict[str, Timing]:
    times = defaultdict(list)
    for event in events:
        is_call = event.device_type == torch.autograd.DeviceType.CPU
        if is_call and names.match(event.name) and not _is_nested(event):
            # The profiler gives a kernel to the operator that launched it, not to a label.
            operator = event.cpu_parent if event.name.startswith(REGION_LABEL) else event
            time = operator.device_time_total if on_gpu else operator.cpu_time_total
            times[event.name.removeprefix(REGION_LABEL)].append(time / 1e3)
    return {name: Timing(len(each), sum(each)) for name, each in times.items() if any(each)}


def _is_nested(event: Any) -> bool:
    while event := event.cpu_parent:
        if _OURS.match(event.name) or _PYTORCHS.match(event.name):
            return True
    return False
