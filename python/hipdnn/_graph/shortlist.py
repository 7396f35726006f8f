"""A graph that holds several plans to choose from, as a graph of AMD's hipDNN does."""

from __future__ import annotations

import dataclasses
import itertools
import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from .._errors import HipdnnError, InvalidGraphError, UnsupportedGraphError
from .._plans.knobs import KnobSetting, KnobSettings, KnobValue, gather_knobs
from .._plans.plan import Plan
from .._plans.planning import HeuristicMode, config_for, plan_of
from .._plans.trials import (
    AutotuneCacheWriteOutcome,
    AutotuneConfig,
    PrimingFailurePolicy,
    Trial,
    TuneMode,
    ranked,
    store_ranking,
    timed,
)
from .._runtime.handle import Handle, require_handle
from .._runtime.plugins import engine_name_to_id
from ..backend import Attribute, AttributeType, Descriptor
from ..ops.operation import tensors_of
from .engine_rules import AutotuneStorageConfig, write_rule
from .graph import Graph
from .stepwise import Progress

PRIMING_KNOB = "global.benchmarking"
_MOST_IN_A_SWEEP = 10_000


@dataclass
class Candidate:
    """An engine with its knobs, and its plan once that is compiled."""

    engine_id: int
    knobs: Mapping[str, KnobValue]
    estimated_workspace: int = dataclasses.field(default=0, compare=False)
    plan: Plan | None = dataclasses.field(default=None, compare=False)

    @property
    def workspace_size(self) -> int:
        return self.estimated_workspace if self.plan is None else self.plan.workspace_size


class ShortlistGraph(Graph):
    """Ranking or `add_engine` lists candidates. Building or timing makes one of them `plan`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._barred_engines: set[int] = set()
        self._most_workspace = math.inf
        self._list([])

    def _list(self, candidates: list[Candidate]) -> None:
        self._candidates, self._active = candidates, 0

    def _load(self, handle: Handle | None, descriptor: Descriptor) -> Self:
        super()._load(handle, descriptor)
        self._list([])
        return self

    def _take_plan(self, plan: Descriptor) -> None:
        super()._take_plan(plan)
        self._list([Candidate(self.plan.engine_id, {}, plan=self.plan)])

    def build_operation_graph(self, handle: Handle) -> None:
        super().build_operation_graph(handle)
        self._list([])

    def _finalize(self, handle: Handle) -> Progress:
        progress = super()._finalize(handle)
        given = [x for x in tensors_of(self.nodes) if not x.is_virtual and x.value is None]
        self._pack_keys = {*given, *(tensor.uid for tensor in given)}
        return progress

    # Listing

    def candidate(self, engine_id: int, knob_settings: KnobSettings = ()) -> Candidate:
        """Raises unless the engine takes the graph with those knobs."""
        knobs = gather_knobs(knob_settings)
        config = config_for(self._finalized().graph.descriptor, engine_id, knobs)
        (size,) = config.get(Attribute.ENGINECFG_WORKSPACE_SIZE, AttributeType.INT64, count=1)
        return Candidate(engine_id, knobs, size)

    def create_execution_plans(
        self, modes: Sequence[HeuristicMode] = (HeuristicMode.FALLBACK,)
    ) -> None:
        super().create_execution_plans(modes)
        self._list([*map(self.candidate, self._ranked().engine_ids)])

    def create_execution_plan_ext(self, engine_id: int, knob_settings: KnobSettings = ()) -> None:
        """A knob that the engine lacks is left out, with a warning."""
        knobs = gather_knobs(knob_settings)
        for name in knobs.keys() - self.get_knob_lookup_for_engine(engine_id).keys():
            warnings.warn(f"the engine has no knob {name!r}, which is ignored", stacklevel=2)
            del knobs[name]
        super().create_execution_plan_ext(engine_id, knobs)
        self._list([self.candidate(engine_id, knobs)])

    def add_engines(self, variants: Iterable[tuple[int, KnobSettings]]) -> None:
        """Adds all of these engines with their knobs, or none."""
        added = [self.candidate(*variant) for variant in variants]
        if not added:
            raise InvalidGraphError("there is no engine to add")
        for candidate in added:
            if candidate not in self._candidates:
                self._candidates.append(candidate)

    def deselect_engines(self, engines: Iterable[int | str]) -> None:
        self._barred_engines |= {engine_name_to_id(x) if isinstance(x, str) else x for x in engines}

    def deselect_workspace_greater_than(self, workspace: int) -> None:
        self._most_workspace = workspace

    @property
    def candidates(self) -> Sequence[Candidate]:
        return self._candidates

    def candidate_at(self, index: int | None = None) -> Candidate:
        """By default, the one that `execute` runs or that would be built."""
        index = self._active if index is None else index
        if not 0 <= index < len(self._candidates):
            raise InvalidGraphError(
                f"plan {index} is out of bounds: the graph has {len(self._candidates)} plans"
            )
        return self._candidates[index]

    def engine_name(self, engine_id: int) -> str:
        return self._finalized().graph.handle.engine_id_to_name(engine_id)

    def _why_barred(self, candidate: Candidate, room: float = math.inf) -> str:
        """Empty unless the caller has ruled it out. `room` is the size of their workspace."""
        if candidate.engine_id in self._barred_engines:
            return "the engine is deselected"
        if (needed := candidate.workspace_size) > self._most_workspace:
            return f"its workspace of {needed} bytes is deselected"
        return f"it needs a workspace of {needed} bytes, and has {room}" if needed > room else ""

    def most_workspace_needed(self) -> int:
        allowed = (each for each in self._candidates if not self._why_barred(each))
        return max((each.workspace_size for each in allowed), default=0)

    # Building and running

    def _compile(self, engine_id: int, knobs: Mapping[str, KnobValue]) -> Plan:
        graph = self._finalized().graph
        return Plan(graph, plan_of(config_for(graph.descriptor, engine_id, knobs)))

    def _plan_of(self, candidate: Candidate) -> Plan:
        if candidate.plan is None and not self._why_barred(candidate):
            candidate.plan = self._compile(candidate.engine_id, candidate.knobs)
        if (reason := self._why_barred(candidate)) or candidate.plan is None:
            raise UnsupportedGraphError(reason)
        return candidate.plan

    def build_plan_at_index(self, plan_index: int) -> None:
        """Compiles that candidate, and makes it `plan`."""
        plan = self._plan_of(self.candidate_at(plan_index))
        self._progress, self._active = self._finalized()._replace(plan=plan), plan_index

    def check_support(self) -> None:
        if not self._candidates:
            raise InvalidGraphError("call create_execution_plans first")

    def build_candidates(self, *, every: bool) -> None:
        """The first that compiles becomes `plan`. With `every`, the others are compiled too."""
        self.check_support()
        built, failures = [], []
        for index, candidate in enumerate(self._candidates):
            try:
                self._plan_of(candidate)
            except HipdnnError as error:
                failures.append(f"  {self.engine_name(candidate.engine_id)}: {error}")
                continue
            built.append(index)
            if not every:
                break
        if not built:
            raise UnsupportedGraphError("no plan can be built:", details=failures)
        self.build_plan_at_index(built[0])

    def _pack(self, variant_pack: Mapping[Any, Any]) -> dict[Any, Any]:
        """Without the entries that no plan reads, which the C ABI ignores too."""
        return {key: value for key, value in variant_pack.items() if key in self._pack_keys}

    def run(
        self,
        handle: Handle,
        variant_pack: Mapping[Any, Any],
        workspace: Any,
        plan_index: int | None = None,
    ) -> None:
        """As `execute`, with any candidate. A workspace of 0 is none."""
        plan = self.plan if plan_index is None else self._plan_of(self.candidate_at(plan_index))
        pack = self._pack(variant_pack)
        plan.execute(require_handle(handle), pack, workspace or None, ((), (), ()))

    # Timing

    def tune(
        self,
        handle: Handle,
        variant_pack: Mapping[Any, Any],
        workspace: int,
        workspace_size: int | None,
        config: AutotuneConfig,
        storage: AutotuneStorageConfig,
    ) -> list[Trial]:
        """Times every candidate, and makes the fastest `plan`."""
        config.check()
        self.check_support()
        require_handle(handle).synchronize()  # The plans run on the stream of the graph's handle.
        pack, indices = self._pack(variant_pack), range(len(self._candidates))
        room = self.most_workspace_needed() if workspace_size is None else workspace_size
        trials = ranked([self._try(index, pack, workspace, room, config) for index in indices])
        if not trials[0].succeeded:
            reasons = [f"  {trial.engine_name}: {trial.error_message}" for trial in trials]
            raise UnsupportedGraphError("no plan can be timed:", details=reasons)
        self.build_plan_at_index(trials[0].compiled_plan_index)
        if storage.file_path:
            write_rule(storage, self.nodes, trials[0])
        return trials

    def store_ranking(self, trials: Sequence[Trial]) -> AutotuneCacheWriteOutcome:
        """A ranking is for every later caller, so it must have measured each engine."""
        tried = {trial.engine_id for trial in trials if not trial.excluded_by_caller}
        if not tried.issuperset(self.get_ranked_engine_ids()):
            return AutotuneCacheWriteOutcome.NOT_ATTEMPTED_PARTIAL_SWEEP
        handle, descriptor, _ = self._finalized().graph
        return store_ranking(handle, descriptor, trials)

    def _try(
        self,
        index: int,
        pack: Mapping[Any, Any],
        workspace: int,
        room: int,
        config: AutotuneConfig,
    ) -> Trial:
        candidate = self._candidates[index]
        trial = Trial(
            engine_id=candidate.engine_id,
            engine_name=self.engine_name(candidate.engine_id),
            knob_settings=[KnobSetting(*each) for each in candidate.knobs.items()],
            compiled_plan_index=index,
            estimated_workspace_size=candidate.estimated_workspace,
            mode_used=config.mode,
            strategy_used=config.strategy,
            supports_exhaustive=PRIMING_KNOB
            in self.get_knob_lookup_for_engine(candidate.engine_id),
        )
        reason = self._why_barred(candidate, room)
        if config.engine_id_filter and candidate.engine_id not in config.engine_id_filter:
            reason = "engine_id_filter leaves it out"
        if reason:
            return dataclasses.replace(trial, excluded_by_caller=True, error_message=reason)
        if config.mode is TuneMode.EXHAUSTIVE and trial.supports_exhaustive:
            trial = self._primed(trial, pack, config)
        try:
            plan = self._plan_of(candidate)
            if reason := self._why_barred(candidate, room):  # It may have outgrown its estimate.
                return dataclasses.replace(trial, excluded_by_caller=True, error_message=reason)
            trial = dataclasses.replace(trial, benchmarked=True, workspace_size=plan.workspace_size)
            run = plan.prepare(pack, workspace, is_pack=True)
            return timed(trial, self._finalized().graph.handle, run, config)
        except HipdnnError as error:
            return dataclasses.replace(trial, error_message=str(error))

    def _primed(self, trial: Trial, pack: Mapping[Any, Any], config: AutotuneConfig) -> Trial:
        """Lets the engine search for its own best kernels first."""
        try:
            plan = self._compile(trial.engine_id, {**dict(trial.knob_settings), PRIMING_KNOB: 1})
            plan.execute(self._finalized().graph.handle, pack, None, ((), (), ()))
        except HipdnnError as error:
            if config.priming_failure_policy is PrimingFailurePolicy.ABORT_ON_PRIMING_FAILURE:
                raise
            return dataclasses.replace(trial, exhaustive_not_run_reason=str(error))
        return dataclasses.replace(trial, ran_exhaustive=True)


def sweep(axes: Mapping[str, Sequence[KnobValue]]) -> list[dict[str, KnobValue]]:
    """Each combination of the knobs' values."""
    if (count := math.prod(map(len, axes.values()))) > _MOST_IN_A_SWEEP:
        raise InvalidGraphError(
            f"the sweep has {count} plans, over the limit of {_MOST_IN_A_SWEEP}"
        )
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
