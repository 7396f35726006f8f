"""The GPU timer, for scripts in this folder."""

from hipdnn._bench.contest import Call, speedups
from hipdnn._bench.event_timing import EVENTS, time_in_rounds

__all__ = ["EVENTS", "Call", "speedups", "time_in_rounds"]
