"""A saved graph on each engine that runs it, beside the same graph in PyTorch."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any

from .. import ops
from .._arrays.device_array import DeviceBuffer
from .._bench.contest import Call, Contest, Timer, require_right
from .._bench.suites import Entry
from .._errors import UnsupportedGraphError
from .._graph.graph import Graph
from .._graph.wording import plain
from .._plans.autotune import _runs_in_a_round, _time
from .._runtime.handle import Handle
from ._array_files import read_bundle
from ._cases import Case
from ._common import report
from ._compare import error_of, tolerances
from ._memory import Arrays, Memory, on_device
from ._random_inputs import complete


def graph_entry(case: Case, handle: Handle, engine: str | None, with_pytorch: bool) -> Entry:
    return Entry(case.name, functools.partial(_contests, case, handle, engine, with_pytorch))


def _contests(
    case: Case, handle: Handle, engine: str | None, with_pytorch: bool
) -> Iterator[Contest]:
    graph = case.load()
    plans = [graph.build(handle, engine=engine)]
    if engine is None:
        others = [
            a.engine for a in graph.explain(handle) if a.supported and a.engine != plans[0].engine
        ]
        plans += [graph.build(handle, engine=name) for name in others]
    memory = Memory(graph.nodes)
    inputs = complete(graph, memory, read_bundle(case, memory, memory.inputs), 0, handle)
    arrays = on_device(inputs | {x: memory.zeros(x) for x in memory.outputs}, handle.device)
    peers: dict[str, Call] = {}
    if with_pytorch:
        from .._bench import pytorch_graph

        try:
            if handle.device != "cpu":  # Events on PyTorch's stream time them, peer or no peer.
                arrays = pytorch_graph.as_tensors(arrays)
            tensors = pytorch_graph.as_tensors({x: arrays[x] for x in memory.inputs})
            peers["PyTorch"] = pytorch_graph.translate(graph, tensors, handle.device)
        except UnsupportedGraphError as error:
            report(f"there is no peer: {error}", case.name)
        else:
            expected = pytorch_graph.as_numpy(peers["PyTorch"]())
            for plan in plans:
                _check(graph, memory.run(plan, inputs), expected, plan.engine)
            arrays = tensors  # Both sides then allocate their results.

    flop = sum(map(_flop, graph.nodes))
    unit = "GB/s" if not flop else "GFLOP/s" if handle.device == "cpu" else "TFLOP/s"
    for plan in plans:
        name = plain(", ".join(filter(None, (graph.name or case.name, case.id, plan.engine))))
        call: Call = functools.partial(plan, arrays)
        if not with_pytorch:  # The workspace lives until the next contest is asked for.
            workspace = DeviceBuffer(plan.workspace_size, plan.device)
            call = plan._prepared(arrays, workspace.ptr())
        yield Contest(name, flop or memory.size, unit, call, peers)


def back_to_back(handle: Handle) -> Timer:
    """Times calls that only launch, by the library's own events, where PyTorch is absent."""

    def time(calls: Mapping[str, Call], rounds: int) -> dict[str, list[float]]:
        counts = {name: _runs_in_a_round(handle, call) for name, call in calls.items()}
        return {
            name: [_time(handle, call, counts[name]) for _ in range(rounds)]
            for name, call in calls.items()
        }

    return Timer("the median time of runs back to back", time, rounds=8, best_counts=False)


def _check(graph: Graph, outputs: Arrays, expected: Arrays, engine: str) -> None:
    limits = tolerances(graph, engine, in_operand_types=True)
    for tensor, array in expected.items():
        error = error_of(outputs[tensor].astype(array.dtype), array)
        require_right(f"{tensor._label()} from {engine}, or from PyTorch", error, limits[tensor])


def _flop(node: Any) -> float:
    """Two for each term of each product. Causal attention counts half."""
    match node.schema.call:
        case "matmul":
            return float(2 * node.c.get_volume() * node.a.dim[-1])
        case "conv_fprop" | "conv_dgrad" | "conv_wgrad":
            y = getattr(node, "y", None) or node.dy
            w = getattr(node, "w", None) or node.dw
            return float(2 * y.get_volume() * math.prod(w.dim[1:]))
        case "sdpa" | "sdpa_backward" if _visits_all_keys(node):
            scores = math.prod(node.q.dim[:3]) * node.k.dim[2] / (2 if _is_causal(node) else 1)
            products = 2 if isinstance(node, ops.SdpaAttributes) else 5
            return float(products * scores * (node.q.dim[3] + node.v.dim[3]))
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
