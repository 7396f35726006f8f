"""Times one plan as the autotuning of AMD's hipDNN does, with its settings and its results."""

from __future__ import annotations

import dataclasses
import enum
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from .._errors import InvalidGraphError
from .._runtime.handle import Handle
from ..backend import Descriptor, check, ffi, lib
from .knobs import KnobSetting
from .timing import time_runs

TuneMode = enum.Enum("TuneMode", ["STANDARD", "EXHAUSTIVE"])
AutotuneStrategy = enum.Enum("AutotuneStrategy", ["FIXED_AVERAGE", "RUN_UNTIL_STABLE"])
PrimingFailurePolicy = enum.Enum(
    "PrimingFailurePolicy", ["ABORT_ON_PRIMING_FAILURE", "BENCHMARK_UNPRIMED"]
)


class AutotuneCacheWriteOutcome(enum.Enum):
    """Whether a measured order of engines was stored, or why not."""

    WRITTEN = lib.HIPDNN_AUTOTUNE_CACHE_WRITE_WRITTEN
    UNCHANGED = lib.HIPDNN_AUTOTUNE_CACHE_WRITE_UNCHANGED
    DECLINED_DISABLED = lib.HIPDNN_AUTOTUNE_CACHE_WRITE_DECLINED_DISABLED
    DECLINED_UNKEYABLE = lib.HIPDNN_AUTOTUNE_CACHE_WRITE_DECLINED_UNKEYABLE_OR_UNFINALIZED
    NOT_ATTEMPTED_NO_SUCCESSFUL_ENGINE = lib.HIPDNN_AUTOTUNE_CACHE_WRITE_DECLINED_NO_ENGINES
    NOT_ATTEMPTED_PARTIAL_SWEEP = -1


@dataclass(slots=True)
class AutotuneConfig:
    """FIXED_AVERAGE takes `timed_iterations` times of each plan. RUN_UNTIL_STABLE stops when the
    last `window_size` vary by under `stability_threshold` of their mean, or at `max_iterations`.

    EXHAUSTIVE first runs an engine once with its knob `global.benchmarking`, if it has that.
    """

    mode: TuneMode = TuneMode.STANDARD
    strategy: AutotuneStrategy = AutotuneStrategy.RUN_UNTIL_STABLE
    warmup_iterations: int = 1
    timed_iterations: int = 10
    max_iterations: int = 100
    window_size: int = 3
    stability_threshold: float = 0.05
    engine_id_filter: list[int] = field(default_factory=list)
    priming_failure_policy: PrimingFailurePolicy = PrimingFailurePolicy.ABORT_ON_PRIMING_FAILURE

    def check(self) -> None:
        least = {"warmup_iterations": 0, "timed_iterations": 1}
        if self.strategy is AutotuneStrategy.RUN_UNTIL_STABLE:
            least = {"warmup_iterations": 0, "window_size": 2, "max_iterations": self.window_size}
            if not self.stability_threshold > 0:
                raise InvalidGraphError("stability_threshold must be positive")
        for name, bound in least.items():
            if (value := getattr(self, name)) < bound:
                raise InvalidGraphError(f"{name} is {value}, and must be at least {bound}")


@dataclass(frozen=True)
class Trial:
    """One plan's times, or why it has none. `robust_time_ms` is the median, and decides `rank`."""

    engine_id: int = -1
    engine_name: str = ""
    knob_settings: list[KnobSetting] = field(default_factory=list)
    compiled_plan_index: int = -1
    workspace_size: int = 0
    estimated_workspace_size: int = 0
    mode_used: TuneMode = TuneMode.STANDARD
    strategy_used: AutotuneStrategy = AutotuneStrategy.RUN_UNTIL_STABLE
    supports_exhaustive: bool = False
    ran_exhaustive: bool = False
    exhaustive_not_run_reason: str = ""
    excluded_by_caller: bool = False
    benchmarked: bool = False
    succeeded: bool = False
    error_message: str = ""
    rank: int = -1
    iterations_run: int = 0
    converged: bool = False
    min_time_ms: float = 0.0
    avg_time_ms: float = 0.0
    robust_time_ms: float = 0.0
    stddev_ms: float = 0.0


def timed(trial: Trial, handle: Handle, run: Callable[[], object], config: AutotuneConfig) -> Trial:
    """The trial, with the times of `run`."""
    for _ in range(config.warmup_iterations):
        run()
    is_fixed = config.strategy is AutotuneStrategy.FIXED_AVERAGE
    times: list[float] = []
    is_stable = False
    while not is_stable and len(times) < (
        config.timed_iterations if is_fixed else config.max_iterations
    ):
        times.append(time_runs(handle, run, 1))
        if not is_fixed and len(last := times[-config.window_size :]) == config.window_size:
            is_stable = statistics.pstdev(last) < config.stability_threshold * statistics.mean(last)
    return dataclasses.replace(
        trial,
        succeeded=True,
        iterations_run=len(times),
        converged=is_fixed or is_stable,
        min_time_ms=min(times),
        avg_time_ms=statistics.mean(times),
        robust_time_ms=statistics.median(times),
        stddev_ms=statistics.pstdev(times),
    )


def ranked(trials: Sequence[Trial]) -> list[Trial]:
    """Those that succeeded, fastest first, and then the others."""
    good = sorted((each for each in trials if each.succeeded), key=lambda x: x.robust_time_ms)
    numbered = [dataclasses.replace(trial, rank=rank) for rank, trial in enumerate(good)]
    return numbered + [each for each in trials if not each.succeeded]


def store_ranking(
    handle: Handle, graph: Descriptor, trials: Sequence[Trial]
) -> AutotuneCacheWriteOutcome:
    """Keeps the order of the trials' engines, which then ranks every equal graph."""
    ids = list(dict.fromkeys(trial.engine_id for trial in trials))
    outcome = ffi.new("hipdnnAutotuneCacheWriteOutcome_ext_t*")
    write = lib.hipdnnBackendWriteEngineRankingResults_ext
    check(write(handle.pointer, graph.pointer, ids, len(ids), outcome))
    return AutotuneCacheWriteOutcome(outcome[0])
