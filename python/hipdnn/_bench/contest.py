"""What a benchmark is made of: cases, timers and results."""

from __future__ import annotations

import dataclasses
import functools
import statistics
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from .._errors import ExecutionError

Call = Callable[[], Any]
_Case = TypeVar("_Case")

_UNITS = {"TFLOP/s": 1e12, "GFLOP/s": 1e9, "GB/s": 1e9, "tokens/s": 1, "images/s": 1}


class Options(NamedTuple):
    """What the command line tells a suite."""

    device: str = "cpu"
    engine: str | None = None
    peers: Collection[str] = ()  # The only ones to time. Empty means all.
    seed: int = 0
    rounds: int | None = None  # In place of each timer's own.
    sides: Collection[str] = ()  # The only ways to run a whole model. Empty means all.
    limit: float = 900  # The seconds that a whole model may take to compile.

    @property
    def on_cpu(self) -> bool:
        return self.device == "cpu"

    def wants(self, peer: str) -> bool:
        return not self.peers or peer in self.peers


class Timer(NamedTuple):
    """A way to time calls."""

    method: str
    # Returns each contender's milliseconds a call, for each of the given number of rounds.
    time: Callable[[Mapping[str, Call], int], dict[str, list[float]]]
    rounds: int
    best_counts: bool  # Otherwise the median counts.


class Figure(NamedTuple):
    """A measurement that has no peer and no rate, such as a compile time."""

    case: str
    value: float
    unit: str
    column: str = ""  # Figures that have one form a table for each unit, with a row for each case.


@dataclasses.dataclass
class Result:
    case: str
    group: str
    unit: str
    work: float
    milliseconds: float
    peer: str = ""  # The fastest, if there is any.
    peer_milliseconds: float = 0
    ratio: float = 0  # Our speed over the peer's.
    ratios: list[float] = dataclasses.field(default_factory=list)  # For each round, ascending.

    @classmethod
    def of(
        cls,
        name: str,
        group: str,
        unit: str,
        work: float,
        ours: Sequence[float],
        peer: str,
        theirs: Sequence[float],
        best_counts: bool,
    ) -> Result:
        """From our milliseconds in each round, and the peer's if there is one."""
        typical: Callable[[Sequence[float]], float] = min if best_counts else statistics.median
        result = cls(f"{name}, {group}" if group else name, group, unit, work, typical(ours))
        if peer:
            result.peer, result.peer_milliseconds = peer, typical(theirs)
            result.ratios = sorted(b / a for a, b in zip(ours, theirs, strict=True))
            of_bests = result.peer_milliseconds / result.milliseconds
            result.ratio = of_bests if best_counts else statistics.median(result.ratios)
        return result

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
    """Calls whose answers have been checked. `work` counts FLOP, bytes or items, as `unit` says."""

    name: str
    work: float
    unit: str
    ours: Call
    peers: Mapping[str, Call]
    group: str = ""  # Such as "forward". Each group of a suite has its own summary.
    timer: Timer | None = None  # For calls that the device's usual timer does not suit.

    def run(self, timer: Timer) -> Result:
        """Times our call against the fastest of the peers."""
        contenders, peer = {"ours": self.ours}, next(iter(self.peers), "")
        if len(self.peers) > 1:
            trial = timer.time(self.peers, 3 if timer.best_counts else 1)
            peer = min(trial, key=lambda name: min(trial[name]))
        if peer:
            contenders["theirs"] = self.peers[peer]
        times = timer.time(contenders, timer.rounds)
        case = self.name, self.group, self.unit, self.work
        return Result.of(*case, times["ours"], peer, times.get("theirs", ()), timer.best_counts)


class Entry(NamedTuple):
    """A case whose arrays are yet to be made."""

    name: str
    contests: Callable[[], Iterable[Contest | Result | Figure]]
    compile: Call | None = None  # Fills the kernel cache. Several of these run at once.


def entries(
    cases: Iterable[_Case],
    contests: Callable[[_Case], Iterable[Contest | Figure]],
    compile: Callable[[_Case], object] | None = None,
) -> list[Entry]:
    partial = functools.partial
    return [Entry(str(x), partial(contests, x), compile and partial(compile, x)) for x in cases]


def flop_unit(device: str) -> str:
    return "GFLOP/s" if device == "cpu" else "TFLOP/s"


def require_right(name: str, error: float, tolerance: float) -> None:
    if not error <= tolerance:
        raise ExecutionError(f"wrong answer for {name}: the relative error is {error:.2g}")
