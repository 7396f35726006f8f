"""Knobs, and the records that name an engine with some."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import hipdnn
from hipdnn import InvalidGraphError, KnobSetting
from hipdnn._plans.knobs import KnobValue

from ._error import step

KnobValueType = enum.Enum("KnobValueType", ["NOT_SET", "INT64", "FLOAT64", "STRING"])
_TYPES = {int: KnobValueType.INT64, float: KnobValueType.FLOAT64, str: KnobValueType.STRING}


class IntConstraint(NamedTuple):
    min_value: float
    max_value: float
    step: int
    valid_values: set[int | str]


class FloatConstraint(NamedTuple):
    min_value: float
    max_value: float


class StringConstraint(NamedTuple):
    max_length: int
    valid_values: set[int | str]


def _constraint_of(knob: hipdnn.Knob) -> IntConstraint | FloatConstraint | StringConstraint | None:
    if (knob.minimum, knob.valid_values, knob.max_length) == (None, None, None):
        return None
    bounds, valid = (knob.minimum or 0, knob.maximum or 0), set(knob.valid_values or ())
    if isinstance(knob.default_value, str):
        return StringConstraint(knob.max_length or 0, valid)
    if isinstance(knob.default_value, float):
        return FloatConstraint(*bounds)
    return IntConstraint(*bounds, knob.step or 1, valid)


class Knob:
    """One knob of an engine, from `Graph.get_knobs_for_engine`."""

    def __init__(self, knob: hipdnn.Knob, check: Callable[[list[KnobSetting]], object]) -> None:
        self.knob_id, self.description = knob.knob_id, knob.description
        self.default_value, self.is_deprecated = knob.default_value, knob.is_deprecated
        self.value_type, self.constraint = _TYPES[type(knob.default_value)], _constraint_of(knob)
        self._check = check

    @step
    def validate(self, setting: KnobSetting) -> None:
        """Whether the engine takes the graph with that setting."""
        if setting.knob_id != self.knob_id:
            raise InvalidGraphError(f"{setting.knob_id!r} is not the knob {self.knob_id!r}")
        self._check([setting])

    def __repr__(self) -> str:
        return f"Knob({self.knob_id!r}, default {self.default_value!r}, {self.constraint})"


@dataclass(slots=True)
class EngineConfigInfo:
    engine_id: int = -1
    engine_name: str = ""
    knobs: list[Knob] = field(default_factory=list)
    supports_exhaustive: bool = False
    estimated_workspace_size: int = 0


@dataclass(slots=True)
class EngineVariant:
    engine_id: int = -1
    knob_settings: dict[str, KnobValue] = field(default_factory=dict)


@dataclass(slots=True)
class KnobSweepAxis:
    knob_id: str = ""
    values: list[KnobValue] = field(default_factory=list)


@dataclass(slots=True)
class EngineSweepSpec:
    engine_id: int = -1
    axes: list[KnobSweepAxis] = field(default_factory=list)
    fixed_settings: dict[str, KnobValue] = field(default_factory=dict)
