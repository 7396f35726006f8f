"""The stepwise calls of AMD's hipDNN. Each does one part of `Graph.build`, and keeps the result."""

from __future__ import annotations

import abc
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .._errors import InvalidGraphError
from .._plans.knobs import (
    BehaviorNote,
    Knob,
    KnobSettings,
    KnobValue,
    gather_knobs,
    knobs_of,
    notes_of,
)
from .._plans.overrides import Shapes
from .._plans.plan import FinalizedGraph, Plan
from .._plans.planning import HeuristicMode, config_for, engine_for, first_plan, rank
from .._runtime.handle import Handle, require_handle


class Progress(NamedTuple):
    """How far planning has come. It is only ever replaced whole, so threads never see a mix."""

    state: object  # Of the graph, when it was finalized.
    graph: FinalizedGraph
    engine_ids: Sequence[int] = ()
    knobs: Mapping[str, KnobValue] = {}
    plan: Plan | None = None


class StepwiseCalls(abc.ABC):
    """The part of `Graph` that remembers the last plan, and the steps towards the next."""

    preferred_engine_id: int | None
    _progress: Progress | None

    @abc.abstractmethod
    def _finalize(self, handle: Handle) -> Progress:
        """Lowers the graph for a handle, and keeps nothing."""

    def build_operation_graph(self, handle: Handle) -> None:
        """Assigns the missing uids and finalizes a new `descriptor`. Earlier plans are dropped."""
        self._progress = self._finalize(handle)

    def create_execution_plans(
        self, modes: Sequence[HeuristicMode] = (HeuristicMode.FALLBACK,)
    ) -> None:
        """Ranks the engines that accept the graph, and raises if none does."""
        _check_modes(modes)
        state, graph, *_ = self._finalized()
        ranked = rank(graph.handle, graph.descriptor, self.preferred_engine_id)
        self._progress = Progress(state, graph, ranked)

    def create_execution_plan_ext(self, engine_id: int, knob_settings: KnobSettings = ()) -> None:
        """In place of `create_execution_plans`: one engine, and its knobs. Raises if it refuses."""
        state, graph, *_ = self._finalized()
        knobs = gather_knobs(knob_settings)
        config_for(graph.descriptor, engine_id, knobs)
        self._progress = Progress(state, graph, [engine_id], knobs)

    def get_knobs_for_engine(self, engine_id: int) -> list[Knob]:
        """The engine's knobs, with the ranges that they have for this graph."""
        return list(self.get_knob_lookup_for_engine(engine_id).values())

    def get_knob_lookup_for_engine(self, engine_id: int) -> dict[str, Knob]:
        return knobs_of(engine_for(self._finalized().graph.descriptor, engine_id))

    def get_behavior_notes_for_engine(self, engine_id: int) -> list[BehaviorNote | int]:
        return notes_of(engine_for(self._finalized().graph.descriptor, engine_id))

    def get_ranked_engine_ids(
        self, modes: Sequence[HeuristicMode] = (HeuristicMode.FALLBACK,)
    ) -> list[int]:
        _check_modes(modes)
        graph = self._finalized().graph
        return rank(graph.handle, graph.descriptor)

    def check_support(self) -> None:
        """Raises unless `create_execution_plans` has found an engine."""
        self._ranked()

    def build_plans(self, *, deterministic: bool = False, fuse: bool = True) -> None:
        """Compiles the graph with the best engine."""
        progress = self._ranked()
        graph, knobs = progress.graph, gather_knobs(progress.knobs, deterministic, fuse)
        built = first_plan(graph.handle, graph.descriptor, progress.engine_ids, knobs)
        self._progress = progress._replace(plan=Plan(graph, built))

    @property
    def plan(self) -> Plan:
        """The plan that was last built, tuned or loaded."""
        if (progress := self._progress) is None or progress.plan is None:
            raise InvalidGraphError("call build or build_plans first")
        return progress.plan

    def get_workspace_size(self) -> int:
        return self.plan.workspace_size

    def get_execution_plan_engine_id(self) -> int:
        return self.plan.engine_id

    def execute(
        self,
        handle: Handle,
        variant_pack: Mapping[Any, Any],
        workspace: Any = None,
        override_uids: Sequence[Any] = (),
        override_shapes: Shapes = (),
        override_strides: Shapes = (),
    ) -> None:
        """Runs the built plan on the handle's stream, writing into the outputs that are given.

        Keys are tensors, uids or names. Values are arrays, `DeviceBuffer`s or integer addresses.
        The size of the memory at an address cannot be checked. With no workspace, one is made for
        this call. Outputs may be in place as in a call of a `Plan`.

        If the graph has `is_override_shape_enabled`, the last three give some tensors other dims
        and strides for this run.
        """
        overrides = override_uids, override_shapes, override_strides
        self.plan.execute(require_handle(handle), variant_pack, workspace, overrides)

    def _finalized(self) -> Progress:
        if self._progress is None:
            raise InvalidGraphError("call build_operation_graph first")
        return self._progress

    def _ranked(self) -> Progress:
        if not (progress := self._finalized()).engine_ids:
            raise InvalidGraphError("call create_execution_plans first")
        return progress


def _check_modes(modes: Sequence[HeuristicMode]) -> None:
    if set(modes) != {HeuristicMode.FALLBACK}:
        raise InvalidGraphError(f"modes must be [HeuristicMode.FALLBACK], not {modes!r}")
