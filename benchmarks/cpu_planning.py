"""Times building and planning graphs of more and more nodes, up to the limit of 65,536.

Usage: python benchmarks/cpu_planning.py

"library" is ranking the engines and planning with the best, for a graph that is already lowered.
"build" is all of Graph.build, and "add" is the calls that add the nodes. If planning is linear,
each column's time for one node stays the same from row to row.

"collector" is the part of "build" that Python's garbage collector takes. It looks at all objects
each time their number has grown by a quarter, which a small graph beside Python's own never causes.
"""

import gc
import time
from collections.abc import Callable

import hipdnn
from hipdnn import PointwiseMode as Mode
from hipdnn._plans import engines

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


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def measure(
    handle: hipdnn.Handle, add: Callable[[hipdnn.Graph, int], None], nodes: int
) -> list[float]:
    graph = hipdnn.Graph(io_data_type=hipdnn.DataType.FLOAT)
    adding = seconds(lambda: add(graph, nodes))
    marks: list[float] = []  # the start and the end of each collection
    gc.callbacks.append(lambda *_: marks.append(time.process_time()))
    building = seconds(lambda: graph.build(handle))
    gc.callbacks.pop()
    collecting = sum(marks[1::2]) - sum(marks[::2])
    graph.build_operation_graph(handle)
    lowered = graph.descriptor
    planning = seconds(
        lambda: engines.plan(handle, lowered, engines.rank(handle, lowered, None), {})
    )
    return [planning, building, collecting, adding]


def main() -> None:
    handle = hipdnn.Handle("cpu")
    headings = "".join(f"{name:>10}" for name in ("library", "build", "collector", "add"))
    print(f"{'us for one node':16}{'nodes':>8}{headings}")
    for add in (chain, mirror, layers):
        for nodes in SIZES:
            runs = [measure(handle, add, nodes) for _ in range(3 if nodes < 1000 else 1)]
            columns = "".join(
                f"{min(each) / nodes * 1e6:10.1f}" for each in zip(*runs, strict=True)
            )
            print(f"{add.__name__:16}{nodes:8}{columns}", flush=True)


if __name__ == "__main__":
    main()
