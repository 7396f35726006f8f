"""Times calls against each other by the host's clock. They take turns, and the best time counts."""

from __future__ import annotations

import time
from collections.abc import Mapping

from .contest import Call, Timer, largest_error, require_right

FLOAT32_TOLERANCE = 2e-5

# Idle OpenMP threads spin for some milliseconds, which would be charged to whoever runs next.
REST_SECONDS = 0.02


def check(ours: object, expected: object, name: str = "a float32 result") -> None:
    require_right(name, largest_error(ours, expected), FLOAT32_TOLERANCE)


def time_in_turns(contenders: Mapping[str, Call], rounds: int) -> dict[str, list[float]]:
    """Each contender's milliseconds a call, in each round."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, call in contenders.items():
            time.sleep(REST_SECONDS)
            start = time.perf_counter()
            call()
            times[name].append((time.perf_counter() - start) * 1e3)
    return times


CLOCK = Timer("the best time by the host's clock", time_in_turns, rounds=15, best_counts=True)
