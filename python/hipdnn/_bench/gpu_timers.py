"""Times GPU calls against each other.

A GPU's clock sags under load, so whatever is timed second looks slower. The contenders therefore
alternate in short rounds, and a ratio is the median over the rounds. Each call is timed by events,
after the L2 cache has been flushed.
"""

# mypy: allow-untyped-calls
from __future__ import annotations

import functools
import statistics
import timeit
from collections.abc import Callable, Mapping

import torch

from .contest import Call, Timer

ROUND_MILLISECONDS = 10
CYCLES_A_MILLISECOND = 2_000_000


@functools.cache
def _larger_than_l2() -> torch.Tensor:
    size = 3 * torch.cuda.get_device_properties().L2_cache_size
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def _queue(call: Call, calls: int) -> tuple[float, bool]:
    """The median milliseconds, and whether each call was queued before the GPU got to it."""
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(calls)]
    stayed_ahead = True
    for start, end in events:
        _larger_than_l2().zero_()
        start.record()
        call()
        end.record()
        stayed_ahead = stayed_ahead and not start.query()
    torch.cuda.synchronize()
    return statistics.median(start.elapsed_time(end) for start, end in events), stayed_ahead


def _eager_round(call: Call, calls: int) -> float:
    return _queue(call, calls)[0]


def _one_round(call: Call, calls: int) -> float:
    # The host queues ahead while the GPU spins, so that no timing includes the host's work.
    head_start = 1.0
    while True:
        torch.cuda._sleep(int(head_start * CYCLES_A_MILLISECOND))
        milliseconds, stayed_ahead = _queue(call, calls)
        if stayed_ahead:
            return milliseconds
        head_start *= 3
        if head_start > 100:
            raise RuntimeError("the call waits for the GPU, so events cannot time it alone")


def time_in_rounds(
    contenders: Mapping[str, Call],
    rounds: int = 8,
    one_round: Callable[[Call, int], float] = _one_round,
) -> dict[str, list[float]]:
    """Each contender's milliseconds a call, in each round."""
    for call in contenders.values():
        call()
    quickest = min(one_round(call, 1) for call in contenders.values())
    calls = max(2, min(8, int(ROUND_MILLISECONDS / quickest)))
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for number in range(rounds):
        for name in list(contenders)[:: -1 if number % 2 else 1]:
            times[name].append(one_round(contenders[name], calls))
    return times


def _kernel_milliseconds(call: Call) -> float:
    _larger_than_l2().zero_()
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call()
        torch.cuda.synchronize()
    return float(sum(event.device_time for event in profile.events())) / 1e3


def time_kernels(contenders: Mapping[str, Call], rounds: int) -> dict[str, list[float]]:
    """For calls that make the host wait for the GPU. The gaps between kernels do not count."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, call in contenders.items():
            call()
            times[name].append(_kernel_milliseconds(call))
    return times


def replayed(call: Call) -> Call:
    """The same work as a CUDA graph, which costs the host next to nothing."""
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return lambda: (graph.replay(), call)  # The call keeps its operands alive.


def seconds_to_queue(call: Call) -> float:
    """The host's time for a call. The runs are too short to fill the stream's queue."""
    runs = timeit.repeat(call, setup=torch.cuda.synchronize, number=50, repeat=21)
    return statistics.median(runs) / 50


KERNELS = Timer("the median sum of the kernels' times", time_kernels, 5, best_counts=False)
EVENTS = Timer(
    "the median time by GPU events, with a cold L2", time_in_rounds, 8, best_counts=False
)
# With no head start, the host's time counts wherever the GPU has to wait for it.
EAGER = EVENTS._replace(time=functools.partial(time_in_rounds, one_round=_eager_round))
