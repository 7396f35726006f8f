"""Asks the engines about a finalized graph, and has one of them plan it."""

from __future__ import annotations

import contextlib
import enum
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from .._errors import HipdnnError, InvalidGraphError, UnsupportedGraphError
from .._runtime.handle import Handle, require_handle
from .._runtime.threads import local_threads
from ..backend import Attribute, AttributeType, Descriptor, DescriptorType, Status, check, lib
from ..backend._library import read_json
from .knobs import KnobValue, choice
from .launcher import Launcher

_DESCRIPTOR = AttributeType.BACKEND_DESCRIPTOR


class HeuristicMode(enum.Enum):
    """How engines are ranked."""

    FALLBACK = lib.HIPDNN_HEUR_MODE_FALLBACK


class Step(NamedTuple):
    """The names of nodes that run as one, and of the kernels that they may launch."""

    nodes: tuple[str, ...]
    kernels: tuple[str, ...]

    def __str__(self) -> str:
        return f"{' + '.join(self.nodes)} -> {', '.join(self.kernels)}"


class _Answer(NamedTuple):
    engine: str
    id: int
    supported: bool
    reason: str


class EngineAnswer(_Answer):
    """Whether an engine runs a graph. `reason` says why not, and is empty if it does.

    `steps` says which nodes become which kernels, in the order in which they run.
    """

    steps: tuple[Step, ...] = ()

    def __str__(self) -> str:
        return f"{self.engine}: {'yes' if self.supported else self.reason}"


def finalize_graph(handle: Handle, graph: Descriptor) -> Descriptor:
    graph.set(Attribute.OPERATIONGRAPH_HANDLE, AttributeType.HANDLE, require_handle(handle))
    return graph.finalize()


def build_launcher(
    handle: Handle,
    graph: Descriptor,
    engine: str | None,
    knobs: Mapping[str, KnobValue],
    threads: int = 0,
) -> Launcher:
    """`Graph.build` for a lowered graph, with no bindings. `threads` overrides the CPU's count."""
    with local_threads(threads):
        check(lib.hipdnnBackendValidateGraph_ext(finalize_graph(handle, graph).pointer))
        # The best engine nearly always accepts, and reading the others' ids takes time.
        for config in _ranked_configs(graph, count=1) if engine is None else ():
            with contextlib.suppress(InvalidGraphError, UnsupportedGraphError):
                return Launcher(handle, plan_of(_with_knobs(config, knobs)))
        return Launcher(handle, first_plan(handle, graph, candidates(handle, graph, engine), knobs))


def candidates(
    handle: Handle, graph: Descriptor, engine: str | None, preferred: int | None = None
) -> list[int]:
    """Validates a graph, and gives the ids of the engines to try: the named one, or all."""
    check(lib.hipdnnBackendValidateGraph_ext(graph.pointer))
    return rank(handle, graph, preferred) if engine is None else [_find(handle, graph, engine)]


def explain(handle: Handle, graph: Descriptor) -> list[EngineAnswer]:
    answers = []
    for each in read_json(lib.hipdnnBackendExplainGraph_ext, handle.pointer, graph.pointer):
        answer = EngineAnswer(each["engine"], each["id"], each["supported"], each["reason"])
        answer.steps = tuple(Step(tuple(s["nodes"]), tuple(s["kernels"])) for s in each["steps"])
        answers.append(answer)
    return answers


def _refusal(handle: Handle, reasons: Iterable[object]) -> UnsupportedGraphError:
    return UnsupportedGraphError(
        f"no engine runs this graph on {handle.device}:",
        status=Status.NOT_SUPPORTED,
        details=[f"  {reason}" for reason in reasons],
    )


def _ranked_configs(graph: Descriptor, count: int | None = None) -> list[Descriptor]:
    """A config, not yet finalized, for each of the best engines that accept a graph."""
    heuristic = Descriptor(DescriptorType.ENGINEHEUR_DESCRIPTOR)
    heuristic.set(Attribute.ENGINEHEUR_OPERATION_GRAPH, _DESCRIPTOR, graph)
    heuristic.set(Attribute.ENGINEHEUR_MODE, AttributeType.HEUR_MODE, HeuristicMode.FALLBACK.value)
    return list(heuristic.finalize().get(Attribute.ENGINEHEUR_RESULTS, _DESCRIPTOR, count))


def rank(handle: Handle, graph: Descriptor, preferred: int | None = None) -> list[int]:
    """The ids of the engines that accept a graph, best first. Raises if there is none."""
    ids = []
    for config in _ranked_configs(graph):
        (engine,) = config.finalize().get(Attribute.ENGINECFG_ENGINE, _DESCRIPTOR, count=1)
        ids += engine.get(Attribute.ENGINE_GLOBAL_INDEX, AttributeType.INT64, count=1)
    if not ids:
        raise _refusal(handle, explain(handle, graph))
    if preferred is not None and preferred not in ids:
        message = f"the preferred engine {preferred} is absent or refuses the graph"
        warnings.warn(f"{message}, so another runs it", stacklevel=3)
    return sorted(ids, key=lambda engine_id: engine_id != preferred)


def _find(handle: Handle, graph: Descriptor, name: str) -> int:
    """The id of the engine with that name. Raises unless it accepts the graph."""
    answers = {answer.engine: answer for answer in explain(handle, graph)}
    if name not in answers:
        raise InvalidGraphError(
            f"engine {name!r} is not one of those on {handle.device}: {', '.join(answers)}"
        )
    if not answers[name].supported:
        raise UnsupportedGraphError(
            f"{name} does not run this graph on {handle.device}: {answers[name].reason}",
            status=Status.NOT_SUPPORTED,
        )
    return answers[name].id


def first_plan(
    handle: Handle, graph: Descriptor, engine_ids: Sequence[int], knobs: Mapping[str, KnobValue]
) -> Descriptor:
    """The execution plan of the first of these engines that also accepts the knobs."""
    refusals: list[tuple[int, HipdnnError]] = []
    for engine_id in engine_ids:
        try:
            return plan_of(config_for(graph, engine_id, knobs))
        except (InvalidGraphError, UnsupportedGraphError) as error:
            refusals.append((engine_id, error))  # A knob that it lacks may be the next engine's.
    if all(isinstance(error, InvalidGraphError) for _, error in refusals):
        raise refusals[0][1]
    raise _refusal(handle, [f"{handle.engine_id_to_name(each)}: {why}" for each, why in refusals])


def engine_for(graph: Descriptor, engine_id: int) -> Descriptor:
    engine = Descriptor(DescriptorType.ENGINE_DESCRIPTOR)
    engine.set(Attribute.ENGINE_OPERATION_GRAPH, _DESCRIPTOR, graph)
    return engine.set(Attribute.ENGINE_GLOBAL_INDEX, AttributeType.INT64, engine_id).finalize()


def config_for(graph: Descriptor, engine_id: int, knobs: Mapping[str, KnobValue]) -> Descriptor:
    config = Descriptor(DescriptorType.ENGINECFG_DESCRIPTOR)
    config.set(Attribute.ENGINECFG_ENGINE, _DESCRIPTOR, engine_for(graph, engine_id))
    return _with_knobs(config, knobs)


def _with_knobs(config: Descriptor, knobs: Mapping[str, KnobValue]) -> Descriptor:
    for name, value in knobs.items():
        config.set(Attribute.ENGINECFG_KNOB_CHOICES, _DESCRIPTOR, choice(name, value))
    return config.finalize()


def plan_of(config: Descriptor) -> Descriptor:
    plan = Descriptor(DescriptorType.EXECUTION_PLAN_DESCRIPTOR)
    return plan.set(Attribute.EXECUTION_PLAN_ENGINE_CONFIG, _DESCRIPTOR, config).finalize()
