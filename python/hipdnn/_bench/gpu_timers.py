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
from collections.abc import Mapping

import torch

from .contest import Call, Timer

ROUND_MILLISECONDS = 10
CYCLES_A_MILLISECOND = 2_000_000
WARM_UP_STEPS = 3


@functools.cache
def _larger_than_l2() -> torch.Tensor:
    size = 3 * torch.cuda.get_device_properties().L2_cache_size
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def _one_round(call: Call, calls: int) -> float:
    # The host queues ahead while the GPU spins, so that no timing includes the host's work.
    head_start = 1.0
    while True:
        events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(calls)]
        torch.cuda._sleep(int(head_start * CYCLES_A_MILLISECOND))
        stayed_ahead = True
        for start, end in events:
            _larger_than_l2().zero_()
            start.record()
            call()
            end.record()
            stayed_ahead = stayed_ahead and not start.query()
        torch.cuda.synchronize()
        if stayed_ahead:
            return float(statistics.median(start.elapsed_time(end) for start, end in events))
        head_start *= 3
        if head_start > 100:
            raise RuntimeError("the call waits for the GPU, so events cannot time it alone")


def time_in_rounds(contenders: Mapping[str, Call], rounds: int = 8) -> dict[str, list[float]]:
    """Each contender's milliseconds a call, in each round."""
    for call in contenders.values():
        call()
    quickest = min(_one_round(call, 1) for call in contenders.values())
    calls = max(2, min(8, int(ROUND_MILLISECONDS / quickest)))
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for number in range(rounds):
        for name in list(contenders)[:: -1 if number % 2 else 1]:
            times[name].append(_one_round(contenders[name], calls))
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


def time_steps(contenders: Mapping[str, Call], rounds: int) -> dict[str, list[float]]:
    """The milliseconds of each step, when the contenders alternate and the GPU never rests.

    Steps this long hold the GPU at its power limit, and a pause between rounds sets its clock
    swinging by more than the contenders differ. Each step's data is many times the size of L2.
    """
    events: dict[str, list[list[torch.cuda.Event]]] = {name: [] for name in contenders}
    for number in range(WARM_UP_STEPS + rounds):
        for name in list(contenders)[:: -1 if number % 2 else 1]:
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            start.record()
            contenders[name]()
            end.record()
            events[name].append([start, end])
    torch.cuda.synchronize()
    return {
        name: [start.elapsed_time(end) for start, end in pairs[WARM_UP_STEPS:]]
        for name, pairs in events.items()
    }


def seconds_to_queue(call: Call) -> float:
    """The host's time for a call. The runs are too short to fill the stream's queue."""
    runs = timeit.repeat(call, setup=torch.cuda.synchronize, number=50, repeat=21)
    return statistics.median(runs) / 50


STEPS = Timer("the median time by GPU events, with no pause", time_steps, 24, best_counts=False)
KERNELS = Timer("the median sum of the kernels' times", time_kernels, 5, best_counts=False)
EVENTS = Timer(
    "the median time by GPU events, with a cold L2", time_in_rounds, 8, best_counts=False
)
