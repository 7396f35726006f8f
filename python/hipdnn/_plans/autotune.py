"""Finds the fastest engine and knobs for a graph by timing them, and remembers the answer."""

from __future__ import annotations

import functools
import hashlib
import json
import os
import statistics
import warnings
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

from .._arrays import library_of
from .._arrays.device_array import DeviceBuffer
from .._errors import HipdnnError, InvalidGraphError, UnsupportedGraphError
from ..backend import Attribute, AttributeType, check, ffi, lib
from .knobs import WORKSPACE_LIMIT, Knob, KnobValue, knobs_of
from .plan import FinalizedGraph, Plan
from .planning import candidates, config_for, engine_for, first_plan, plan_of
from .timing import time_in_rounds

if TYPE_CHECKING:
    from rich.progress import Progress

_ROUNDS = 7  # The median counts.
# A smaller gain over the cost model's choice may be noise.
_LEAST_GAIN = 0.02
_SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)
# Unless the caller sets a limit, a candidate may need this much more than the cost model's choice.
_MOST_EXTRA_WORKSPACE = 256 << 20


class AutotuneResult(NamedTuple):
    """One candidate. `Graph.build(handle, engine=engine, knobs=knobs)` gives its plan."""

    engine: str
    knobs: dict[str, KnobValue]
    milliseconds: float
    workspace_size: int


class _Candidate(NamedTuple):
    engine_id: int
    knobs: dict[str, KnobValue]

    def varied(self, knob: str, value: int) -> _Candidate:
        return _Candidate(self.engine_id, self.knobs | {knob: value})


def autotune(
    graph: FinalizedGraph,
    engine_ids: Sequence[int],
    fixed: dict[str, KnobValue],
    arrays: Mapping[Any, Any],
    *,
    retune: bool,
    progress: bool,
) -> tuple[Plan, list[AutotuneResult]]:
    """The winner's plan, and every result with the winner's first."""
    question = json.dumps([engine_ids, fixed], sort_keys=True).encode()
    key = hashlib.sha256(question + graph.descriptor.to_binary()).hexdigest().encode()
    if not retune and (remembered := _recall(graph, key)):
        return remembered
    with _progress_bar(progress) as bar:
        plan, results = _Search(graph, arrays, bar).run(engine_ids, fixed)
    try:
        check(lib.hipdnnStoreTuning_ext(graph.handle.pointer, key, json.dumps(results).encode()))
    except HipdnnError as error:
        warnings.warn(f"the autotuning result is not kept: {error}", stacklevel=3)
    return plan, results


def _recall(graph: FinalizedGraph, key: bytes) -> tuple[Plan, list[AutotuneResult]] | None:
    record = ffi.new("char[]", lib.HIPDNN_TUNING_MAX_LENGTH_EXT)
    check(
        lib.hipdnnFindTuning_ext(graph.handle.pointer, key, len(record), ffi.new("size_t*"), record)
    )
    if not ffi.string(record):
        return None
    results = [AutotuneResult(*each) for each in json.loads(ffi.string(record))]
    try:
        engine_ids = candidates(graph.handle, graph.descriptor, results[0].engine)
        plan = first_plan(graph.handle, graph.descriptor, engine_ids, results[0].knobs)
    except HipdnnError:  # A plugin may have changed since.
        return None
    return Plan(graph, plan), results


def _address(array: Any, label: str) -> int:
    return library_of(array, label).view(array, label)[1]


def _progress_bar(shown: bool) -> Progress:
    # Imported here, since most programs never tune and it would slow `import hipdnn`.
    from rich.console import Console
    from rich.progress import Progress

    return Progress(console=Console(stderr=True), transient=True, disable=not shown)


class _Search:
    """Times every engine's tiles, then the splits of its fastest."""

    def __init__(self, graph: FinalizedGraph, arrays: Mapping[Any, Any], bar: Progress) -> None:
        self._graph, self._arrays, self._bar = graph, arrays, bar
        self._candidates: dict[Plan, _Candidate] = {}
        self._milliseconds: dict[Plan, float] = {}
        self._most_workspace = 0

    def run(
        self, engine_ids: Sequence[int], fixed: dict[str, KnobValue]
    ) -> tuple[Plan, list[AutotuneResult]]:
        handle, descriptor, _ = self._graph
        usual = Plan(self._graph, first_plan(handle, descriptor, engine_ids, fixed))
        self._candidates[usual] = _Candidate(usual.engine_id, fixed)
        given = self._out_of_place()
        self._arrays = {**given, **usual(given)}  # One run checks the arrays, and adds the outputs.
        limit = fixed.get(WORKSPACE_LIMIT, usual.workspace_size + _MOST_EXTRA_WORKSPACE)
        self._most_workspace = int(limit)

        engines = [_Candidate(each, fixed) for each in engine_ids]
        engines = [each for each in engines if fixed.keys() <= self._knobs(each).keys()]
        tiles = [each.varied("tile", n) for each in engines for n in self._values(each, "tile")]
        others = [each for each in engines if each.engine_id != usual.engine_id]
        self._race([usual], others + tiles, "tiles")

        # Slowest first, so that each engine is left with its fastest plan.
        leaders = {plan.engine_id: plan for plan in reversed(self._ranked())}.values()
        splits = [each for plan in leaders for each in self._splits_of(self._candidates[plan])]
        # Times from different races are not compared.
        finalists = self._race([usual, *leaders], splits, "splits") if splits else leaders

        best = min(finalists, key=self._milliseconds.__getitem__)
        if self._milliseconds[best] > self._milliseconds[usual] * (1 - _LEAST_GAIN):
            best = usual
        ranked = sorted(self._ranked(), key=lambda plan: plan is not best)
        return best, [self._result(plan) for plan in ranked]

    def _ranked(self) -> list[Plan]:
        return sorted(self._milliseconds, key=self._milliseconds.__getitem__)

    def _splits_of(self, candidate: _Candidate) -> list[_Candidate]:
        values = self._values(candidate, "splits")
        return [candidate.varied("splits", n) for n in _SPLITS if n in values]

    def _out_of_place(self) -> dict[Any, Any]:
        """The arrays, less the outputs that are in place: each run would change their inputs."""
        bindings = self._graph.bindings
        given = bindings.match(self._arrays)
        keys = [key for key in given if not bindings[key].tensor.is_runtime_parameter]
        pointers = {key: _address(given[key], bindings[key].label) for key in keys}
        inputs = {pointers[key] for key in keys if not bindings[key].is_output}
        in_place = {key for key in keys if bindings[key].is_output and pointers[key] in inputs}
        return {key: array for key, array in given.items() if key not in in_place}

    def _knobs(self, candidate: _Candidate) -> dict[str, Knob]:
        return knobs_of(engine_for(self._graph.descriptor, candidate.engine_id))

    def _values(self, candidate: _Candidate, name: str) -> range:
        """The values to try: none if the caller fixed the knob, or if there is no choice."""
        knob = self._knobs(candidate).get(name)
        if name in candidate.knobs or knob is None or not isinstance(knob.maximum, int):
            return range(0)
        return range(1, min(knob.maximum, _SPLITS[-1]) + 1) if knob.maximum > 1 else range(0)

    def _build(self, candidate: _Candidate) -> Plan | None:
        """None if the engine refuses these values together, or they need too much workspace."""
        try:
            config = config_for(self._graph.descriptor, *candidate)
        except (InvalidGraphError, UnsupportedGraphError):
            return None
        (size,) = config.get(Attribute.ENGINECFG_WORKSPACE_SIZE, AttributeType.INT64, count=1)
        return Plan(self._graph, plan_of(config)) if size <= self._most_workspace else None

    def _race(self, plans: Iterable[Plan], more: Sequence[_Candidate], name: str) -> list[Plan]:
        """Times these plans and those of more candidates, and gives them all."""
        field = list(dict.fromkeys(plans))
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            building = pool.map(self._build, more)
            built = list(self._bar.track(building, len(more), description=f"Compiling {name}"))
        for candidate, plan in zip(more, built, strict=True):
            if plan is not None:
                self._candidates[plan] = candidate
                field.append(plan)

        handle = self._graph.handle
        workspace = DeviceBuffer(max(plan.workspace_size for plan in field), handle.device)
        runs = {plan: plan.prepare(self._arrays, workspace.ptr()) for plan in field}
        handle.synchronize()
        track = functools.partial(self._bar.track, description=f"Timing {name}")
        times = time_in_rounds(handle, runs, _ROUNDS, track)
        self._milliseconds |= {plan: statistics.median(each) for plan, each in times.items()}
        return field

    def _result(self, plan: Plan) -> AutotuneResult:
        knobs = dict(self._candidates[plan].knobs)
        return AutotuneResult(plan.engine, knobs, self._milliseconds[plan], plan.workspace_size)
