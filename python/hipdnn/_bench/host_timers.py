"""Times calls against each other by the host's clock. They take turns, and the best time counts."""

from __future__ import annotations

import time
from collections.abc import Mapping

from .contest import Call, Timer

# Idle OpenMP threads spin for some milliseconds, which would be charged to whoever runs next.
REST_SECONDS = 0.02


def seconds(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def time_in_turns(contenders: Mapping[str, Call], rounds: int) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, call in contenders.items():
            time.sleep(REST_SECONDS)
            times[name].append(1e3 * seconds(call))
    return times


CLOCK = Timer("the best time by the host's clock", time_in_turns, rounds=15, best_counts=True)
