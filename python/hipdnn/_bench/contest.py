"""One of our calls, timed beside its peers."""

from __future__ import annotations

import dataclasses
import statistics
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .._errors import ExecutionError

Call = Callable[[], Any]

_UNITS = {"TFLOP/s": 1e12, "GFLOP/s": 1e9, "GB/s": 1e9}


class Timer(NamedTuple):
    """A way to time calls."""

    method: str
    # Each contender's milliseconds a call, in each of so many rounds.
    time: Callable[[Mapping[str, Call], int], dict[str, list[float]]]
    rounds: int
    best_counts: bool  # or else the median does


@dataclasses.dataclass
class Result:
    case: str
    unit: str
    work: float
    milliseconds: float
    peer: str = ""  # The fastest, if there is any.
    peer_milliseconds: float = 0
    ratio: float = 0  # Our speed over the peer's.
    ratios: list[float] = dataclasses.field(default_factory=list)  # For each round, ascending.

    @property
    def ours(self) -> float:
        return self._rate(self.milliseconds)

    @property
    def theirs(self) -> float:
        return self._rate(self.peer_milliseconds)

    def _rate(self, milliseconds: float) -> float:
        return self.work / milliseconds * 1e3 / _UNITS[self.unit]


@dataclasses.dataclass
class Contest:
    """Calls whose answers have been checked. `work` counts FLOP or bytes, as `unit` says."""

    name: str
    work: float
    unit: str
    ours: Call
    peers: Mapping[str, Call]

    def run(self, timer: Timer) -> Result:
        """Us against the fastest of the peers."""
        contenders, peer = {"ours": self.ours}, next(iter(self.peers), "")
        if len(self.peers) > 1:
            trial = timer.time(self.peers, 3 if timer.best_counts else 1)
            peer = min(trial, key=lambda name: min(trial[name]))
        if peer:
            contenders["theirs"] = self.peers[peer]
        times = timer.time(contenders, timer.rounds)
        own, *other = (
            min(t) if timer.best_counts else statistics.median(t) for t in times.values()
        )
        if not peer:
            return Result(self.name, self.unit, self.work, own)
        ratios = speedups(times["ours"], times["theirs"])
        ratio = other[0] / own if timer.best_counts else statistics.median(ratios)
        return Result(self.name, self.unit, self.work, own, peer, other[0], ratio, ratios)


def speedups(ours: list[float], theirs: list[float]) -> list[float]:
    """Round by round, in ascending order."""
    return sorted(peer / own for own, peer in zip(ours, theirs, strict=True))


def require_right(name: str, error: float, tolerance: float) -> None:
    if not error <= tolerance:
        raise ExecutionError(f"wrong answer for {name}: the relative error is {error:.2g}")


def largest_error(ours: Any, expected: Any) -> float:
    """Between two PyTorch tensors, as a share of the largest value."""
    if ours.shape != expected.shape:
        return float("inf")
    return float((ours.float() - expected.float()).abs().max() / expected.abs().max())
