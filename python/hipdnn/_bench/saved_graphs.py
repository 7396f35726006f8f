"""What timing a saved graph takes: a count of its work, and a timer that needs no PyTorch."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any

from .. import ops
from .._arrays.device_array import DeviceBuffer
from .._graph.graph import Graph
from .._plans.plan import Plan
from .._plans.timing import time_in_rounds
from .._runtime.handle import Handle
from .contest import Call, Contest, Timer, flop_unit


def graph_contests(
    graph: Graph,
    plans: Mapping[str, Plan],
    arrays: Mapping[Any, Any],
    size_bytes: int,
    peers: Mapping[str, Call] | None,
) -> Iterator[Contest]:
    """One for each named plan. `peers` is None without PyTorch, for the timer `back_to_back`."""
    flop = sum(map(_flop, graph.nodes))
    for name, plan in plans.items():
        call: Call = functools.partial(plan, arrays)
        if peers is None:  # The workspace lives until the next contest is asked for.
            workspace = DeviceBuffer(plan.workspace_size, plan.device)
            call = plan.prepare(arrays, workspace.ptr())
        unit = flop_unit(plan.device) if flop else "GB/s"
        yield Contest(name, flop or size_bytes, unit, call, peers or {})


def back_to_back(handle: Handle) -> Timer:
    """Times calls that only launch, by the library's own events, where PyTorch is absent."""
    time = functools.partial(time_in_rounds, handle)
    return Timer("the median time of runs back to back", time, rounds=8, best_counts=False)


def _flop(node: Any) -> float:
    """Two for each multiply-add. Causal attention counts half."""
    match node.schema.call:
        case "matmul":
            return float(2 * node.c.get_volume() * node.a.dim[-1])
        case "conv_fprop" | "conv_dgrad" | "conv_wgrad":
            y = getattr(node, "y", None) or node.dy
            w = getattr(node, "w", None) or node.dw
            return float(2 * y.get_volume() * math.prod(w.dim[1:]))
        case "sdpa" | "sdpa_backward" if _visits_all_keys(node):
            scores = math.prod(node.q.dim[:3]) * node.k.dim[2] / (2 if _is_causal(node) else 1)
            gemms = 2 if isinstance(node, ops.SdpaAttributes) else 5
            return float(gemms * scores * (node.q.dim[3] + node.v.dim[3]))
    return 0


def _visits_all_keys(node: Any) -> bool:
    """Whether the dims alone, or half of them, tell its work."""
    ports = {field.name for field, _ in node.ports()}
    limited = any(
        port.startswith(("seq_len", "cu_seqlens", "page_table", "block_mask")) for port in ports
    )
    banded = node.left_bound not in (None, -1) or (node.right_bound or 0) > 0
    return not (limited or banded or (_is_causal(node) and node.q.dim[2] != node.k.dim[2]))


def _is_causal(node: Any) -> bool:
    return bool(node.causal_mask or node.causal_mask_bottom_right or node.right_bound == 0)
