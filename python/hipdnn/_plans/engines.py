"""Asks the engines about a finalized graph, and has one of them plan it."""

from __future__ import annotations

import contextlib
import enum
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from .._errors import HipdnnError, InvalidGraphError, UnsupportedGraphError
from .._runtime.handle import Handle
from ..backend import Attribute, AttributeType, Descriptor, DescriptorType, Status, lib
from ..backend._library import read_sized
from .knobs import KnobValue, choice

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


def explain(handle: Handle, graph: Descriptor) -> list[EngineAnswer]:
    text = read_sized(lib.hipdnnBackendExplainGraph_ext, handle.pointer, graph.pointer)
    answers = []
    for each in json.loads(text[:-1]):
        answer = EngineAnswer(each["engine"], each["id"], each["supported"], each["reason"])
        answer.steps = tuple(Step(tuple(s["nodes"]), tuple(s["kernels"])) for s in each["steps"])
        answers.append(answer)
    return answers


def _refusal(handle: Handle, reasons: Iterable[object]) -> UnsupportedGraphError:
    lines = "".join(f"\n  {reason}" for reason in reasons)
    return UnsupportedGraphError(
        f"no engine runs this graph on {handle.device}:{lines}", status=Status.NOT_SUPPORTED
    )


def _ranked_configs(graph: Descriptor, count: int | None = None) -> list[Descriptor]:
    """A config, not yet finalized, for each of the best engines that accept a graph."""
    heuristic = Descriptor(DescriptorType.ENGINEHEUR_DESCRIPTOR)
    heuristic.set(Attribute.ENGINEHEUR_OPERATION_GRAPH, _DESCRIPTOR, graph)
    heuristic.set(Attribute.ENGINEHEUR_MODE, AttributeType.HEUR_MODE, HeuristicMode.FALLBACK.value)
    return list(heuristic.finalize().get(Attribute.ENGINEHEUR_RESULTS, _DESCRIPTOR, count))


def rank(handle: Handle, graph: Descriptor, preferred: int | None) -> list[int]:
    """The ids of the engines that accept a graph, best first. Raises if there is none."""
    ids = []
    for config in _ranked_configs(graph):
        (engine,) = config.finalize().get(Attribute.ENGINECFG_ENGINE, _DESCRIPTOR, count=1)
        ids += engine.get(Attribute.ENGINE_GLOBAL_INDEX, AttributeType.INT64, count=1)
    if not ids:
        raise _refusal(handle, explain(handle, graph))
    return sorted(ids, key=lambda engine_id: engine_id != preferred)


def find(handle: Handle, graph: Descriptor, name: str) -> int:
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


def plan(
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


def best_plan(handle: Handle, graph: Descriptor, knobs: Mapping[str, KnobValue]) -> Descriptor:
    """As `plan` with the ranked engines, whose ids are read only if the best one refuses."""
    for config in _ranked_configs(graph, count=1):
        with contextlib.suppress(InvalidGraphError, UnsupportedGraphError):
            return plan_of(_with_knobs(config, knobs))
    return plan(handle, graph, rank(handle, graph, None), knobs)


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
    execution_plan = Descriptor(DescriptorType.EXECUTION_PLAN_DESCRIPTOR)
    return execution_plan.set(
        Attribute.EXECUTION_PLAN_ENGINE_CONFIG, _DESCRIPTOR, config
    ).finalize()
