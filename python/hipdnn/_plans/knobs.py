"""Knobs: the choices that an engine leaves to its caller."""

from __future__ import annotations

import enum
import numbers
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._errors import InvalidGraphError
from ..backend import Attribute, AttributeType, Descriptor, DescriptorType, lib

KnobValue = int | float | str
KnobSettings = Mapping[str, KnobValue] | Iterable[tuple[str, KnobValue]]

WORKSPACE_LIMIT = "global.workspace_size_limit"


class Knob(NamedTuple):
    """A knob of one engine, with the values that it takes for one graph. None is no constraint."""

    knob_id: str
    description: str
    default_value: KnobValue
    minimum: int | float | None
    maximum: int | float | None
    step: int | None
    valid_values: tuple[int | str, ...] | None
    max_length: int | None
    is_deprecated: bool


class KnobSetting(NamedTuple):
    """A value for a knob. A list of these does as well as a dict."""

    knob_id: str
    value: KnobValue


class BehaviorNote(enum.IntEnum):
    """What an engine says of itself."""

    RUNTIME_COMPILATION = lib.HIPDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION
    REQUIRES_LAYOUT_TRANSFORM = lib.HIPDNN_BEHAVIOR_NOTE_REQUIRES_LAYOUT_TRANSFORM
    SUPPORTS_GRAPH_CAPTURE = lib.HIPDNN_BEHAVIOR_NOTE_SUPPORTS_GRAPH_CAPTURE
    EXTERNAL_LIBRARY_DEPENDENCY = lib.HIPDNN_BEHAVIOR_NOTE_EXTERNAL_LIBRARY_DEPENDENCY
    SUPPORTS_EXECUTION_PLAN_SERIALIZATION = (
        lib.HIPDNN_BEHAVIOR_NOTE_SUPPORTS_EXECUTION_PLAN_SERIALIZATION
    )


def notes_of(engine: Descriptor) -> list[BehaviorNote | int]:
    """A note that this version does not know stays a number."""
    known: dict[int, BehaviorNote] = {note.value: note for note in BehaviorNote}
    notes = engine.get(Attribute.ENGINE_BEHAVIOR_NOTE, AttributeType.BEHAVIOR_NOTE)
    return [known.get(note, note) for note in notes]


def knobs_of(engine: Descriptor) -> dict[str, Knob]:
    infos = engine.get(Attribute.ENGINE_KNOB_INFO, AttributeType.BACKEND_DESCRIPTOR)
    return {knob.knob_id: knob for knob in map(_read, infos)}


def _read(info: Descriptor) -> Knob:
    def one(attribute: int, kind: int) -> Any:
        values = info.get(attribute, kind)
        if kind == AttributeType.CHAR:
            return values[:-1].decode(errors="replace")
        return values[0] if values else None

    kind = one(Attribute.KNOB_INFO_DEFAULT_VALUE_TYPE, AttributeType.INT64)
    bound = AttributeType.INT64 if kind == AttributeType.CHAR else kind
    strings = info.get(Attribute.KNOB_INFO_VALID_VALUES_STRING, AttributeType.CHAR)
    valid = info.get(Attribute.KNOB_INFO_VALID_VALUES_INT, AttributeType.INT64)
    return Knob(
        knob_id=one(Attribute.KNOB_INFO_TYPE, AttributeType.CHAR),
        description=one(Attribute.KNOB_INFO_DESCRIPTION, AttributeType.CHAR),
        default_value=one(Attribute.KNOB_INFO_DEFAULT_VALUE, kind),
        minimum=one(Attribute.KNOB_INFO_MINIMUM_VALUE, bound),
        maximum=one(Attribute.KNOB_INFO_MAXIMUM_VALUE, bound),
        step=one(Attribute.KNOB_INFO_STRIDE, AttributeType.INT64),
        valid_values=(*valid, *strings.decode(errors="replace").split("\0")[:-1]) or None,
        max_length=one(Attribute.KNOB_INFO_STRING_MAX_LENGTH, AttributeType.INT32),
        is_deprecated=one(Attribute.KNOB_INFO_DEPRECATED, AttributeType.BOOLEAN),
    )


def gather_knobs(
    knobs: KnobSettings | None, deterministic: bool = False, fuse: bool = True
) -> dict[str, KnobValue]:
    """The settings as plain Python values, with those that the two flags stand for."""
    settings = {name: _plain(name, value) for name, value in dict(knobs or {}).items()}
    flags = ({"deterministic": 1} if deterministic else {}) | ({} if fuse else {"fuse": 0})
    for name, value in flags.items():
        if settings.setdefault(name, value) != value:
            raise InvalidGraphError(f"{name}={bool(value)} contradicts the knob of that name")
    return settings


def _plain(name: object, value: object) -> KnobValue:
    if not isinstance(name, str):
        raise TypeError(f"a knob's name is a string, not {name!r}")
    if isinstance(value, numbers.Integral | np.bool_):
        if not -(2**63) <= int(value) < 2**63:
            raise InvalidGraphError(f"the knob {name!r} is {value}, which does not fit int64")
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value)
    if isinstance(value, str):
        return value
    raise TypeError(f"the knob {name!r} takes a number or a string, not {value!r}")


def choice(name: str, value: KnobValue) -> Descriptor:
    kinds = {int: AttributeType.INT64, float: AttributeType.DOUBLE}
    knob = Descriptor(DescriptorType.KNOB_CHOICE_DESCRIPTOR)
    knob.set(Attribute.KNOB_CHOICE_KNOB_TYPE, AttributeType.CHAR, name)
    knob.set(Attribute.KNOB_CHOICE_KNOB_VALUE, kinds.get(type(value), AttributeType.CHAR), value)
    return knob.finalize()
