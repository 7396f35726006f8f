"""Times launches with the library's own clock: events on a GPU."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from .._runtime.events import Event
from .._runtime.handle import Handle

_Key = TypeVar("_Key")

_ROUND_MILLISECONDS = 2.0
_MOST_RUNS_IN_A_ROUND = 50


def time_in_rounds(
    handle: Handle,
    runs: Mapping[_Key, Callable[[], object]],
    rounds: int,
    track: Callable[[list[_Key]], Iterable[_Key]] = iter,
) -> dict[_Key, list[float]]:
    """The milliseconds of each run in each round. `track` may show the progress.

    A device's clock drifts under load, so the runs take turns, forwards and then backwards.
    """
    once = {key: max(_time(handle, run, 1), 1e-6) for key, run in runs.items()}
    times: dict[_Key, list[float]] = {key: [] for key in runs}
    for key in track([key for turn in range(rounds) for key in [*runs][:: -1 if turn % 2 else 1]]):
        count = max(1, min(_MOST_RUNS_IN_A_ROUND, int(_ROUND_MILLISECONDS / once[key])))
        times[key].append(_time(handle, runs[key], count))
    return times


def _time(handle: Handle, run: Callable[[], object], count: int) -> float:
    run()  # Warms the caches, and keeps a GPU busy while the timed runs are queued.
    return time_runs(handle, run, count)


def time_runs(handle: Handle, run: Callable[[], object], count: int) -> float:
    """The milliseconds that each of `count` runs takes, back to back on the handle's stream."""
    stream = handle.get_stream()
    start = Event(handle, stream)
    for _ in range(count):
        run()
    return Event(handle, stream).milliseconds_since(start) / count
