"""The time to build and plan graphs of more and more nodes, up to the limit of 65,536.

If planning is linear, the time for one node is the same at every size.

- "add" is the calls that add the nodes, and "build" is all of `Graph.build`.
- "library" is ranking the engines and planning with the best, for a graph that is already lowered.
- "collector" is the part of "build" that Python's garbage collector takes. It visits all objects
  whenever their number has grown by a quarter, which only a large graph causes.
"""

from __future__ import annotations

import functools
import gc
import time
from collections.abc import Callable, Iterator

import hipdnn
from hipdnn import PointwiseMode as Mode

from .._plans.planning import first_plan, rank
from .contest import Entry, Figure, Options

SIZES = (65, 655, 6553, 65536)


def chain(graph: hipdnn.Graph, nodes: int) -> None:
    """Each node reads the one before."""
    x = graph.tensor(dim=[64, 64])
    for _ in range(nodes):
        x = graph.pointwise(x, mode=Mode.TANH_FWD)
    x.set_output(True)


def mirror(graph: hipdnn.Graph, nodes: int) -> None:
    """The second half reads the first in reverse, as a backward pass does, so all is alive."""
    results = [graph.tensor(dim=[64, 64])]
    for _ in range(nodes // 2):
        results.append(graph.pointwise(results[-1], mode=Mode.TANH_FWD))
    x = results[-1]
    while len(graph.nodes) < nodes:
        x = graph.pointwise(x, results.pop(), mode=Mode.TANH_BWD)
    x.set_output(True)


def layers(graph: hipdnn.Graph, nodes: int) -> None:
    """Residual layers, each a matmul, a bias, a ReLU and a sum."""
    x = graph.tensor(dim=[64, 64])
    for _ in range(nodes // 4):
        y = graph.matmul(x, graph.tensor(dim=[64, 64]))
        y = graph.pointwise(y, graph.tensor(dim=[64]), mode=Mode.ADD)
        x = graph.pointwise(x, graph.pointwise(y, mode=Mode.RELU_FWD), mode=Mode.ADD)
    x.set_output(True)


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def measure(
    handle: hipdnn.Handle, add: Callable[[hipdnn.Graph, int], None], nodes: int
) -> list[float]:
    graph = hipdnn.Graph(io_data_type=hipdnn.DataType.FLOAT)
    adding = cpu_seconds(lambda: add(graph, nodes))
    marks: list[float] = []  # the start and the end of each collection
    gc.callbacks.append(lambda *_: marks.append(time.process_time()))
    building = cpu_seconds(lambda: graph.build(handle))
    gc.callbacks.pop()
    collecting = sum(marks[1::2]) - sum(marks[::2])
    graph.build_operation_graph(handle)
    lowered = graph.descriptor
    planning = cpu_seconds(lambda: first_plan(handle, lowered, rank(handle, lowered), {}))
    return [planning, building, collecting, adding]


def figures(device: str, add: Callable[[hipdnn.Graph, int], None], nodes: int) -> Iterator[Figure]:
    runs = [measure(hipdnn.Handle(device), add, nodes) for _ in range(3 if nodes < 1000 else 1)]
    for part, *times in zip(("library", "build", "collector", "add"), *runs, strict=True):
        yield Figure(f"{add.__name__}, {nodes} nodes, {part}", min(times) / nodes * 1e6, "us/node")


def planning(options: Options) -> list[Entry]:
    return [
        Entry(f"{add.__name__}, {n} nodes", functools.partial(figures, options.device, add, n))
        for add in (chain, mirror, layers)
        for n in SIZES
    ]
