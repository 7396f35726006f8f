"""The enums of graphs. A member's value is its number in a binary graph, not in the C ABI."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar


@dataclass(frozen=True)
class Spelling:
    """How an enum is written outside Python. The mappings hold exceptions, by member name."""

    wire_type: str
    attribute_type: str
    c_pattern: str
    json_case: Callable[[str], str]
    wire_names: Mapping[str, str] = field(default_factory=dict)
    c_names: Mapping[str, str | None] = field(default_factory=dict)
    json_names: Mapping[str, str] = field(default_factory=dict)


class WireEnum(enum.Enum):
    """An enum that graphs store."""

    __hash__ = object.__hash__  # Members are in the plan cache's keys, and Enum's own hash is slow.

    @classmethod
    def spelling(cls) -> Spelling:
        return _SPELLINGS[cls]

    @property
    def wire_name(self) -> str:
        """The name in the FlatBuffers schema."""
        return self.spelling().wire_names.get(self.name, self.name)

    @functools.cached_property
    def c_name(self) -> str | None:
        """The C enumerator, or None where the C ABI has no such value."""
        spelling = self.spelling()
        return spelling.c_names.get(self.name, spelling.c_pattern.format(self.name))

    @property
    def json_name(self) -> str:
        spelling = self.spelling()
        return spelling.json_names.get(self.name, spelling.json_case(self.wire_name))


_E = TypeVar("_E", bound=type[WireEnum])
_SPELLINGS: dict[type[WireEnum], Spelling] = {}


def _spelled(spelling: Spelling) -> Callable[[_E], _E]:
    def register(cls: _E) -> _E:
        _SPELLINGS[cls] = spelling
        return cls

    return register


@_spelled(
    Spelling(
        wire_type="DataType",
        attribute_type="HIPDNN_TYPE_DATA_TYPE",
        c_pattern="HIPDNN_DATA_{}",
        json_case=str.lower,
        wire_names={"NOT_SET": "UNSET"},
        c_names={
            "NOT_SET": None,
            "FP6_E2M3": "HIPDNN_DATA_FP6_E2M3_EXT",
            "FP6_E3M2": "HIPDNN_DATA_FP6_E3M2_EXT",
        },
    )
)
class DataType(WireEnum):
    """The element type of a tensor, or the compute type of an operation."""

    NOT_SET = 0
    FLOAT = 1
    HALF = 2
    BFLOAT16 = 3
    DOUBLE = 4
    UINT8 = 5
    INT32 = 6
    INT8 = 7
    FP8_E4M3 = 8
    FP8_E5M2 = 9
    FP8_E8M0 = 10
    FP4_E2M1 = 11
    FP6_E2M3 = 12
    FP6_E3M2 = 13
    INT4 = 14
    INT64 = 15
    BOOLEAN = 16
    FP8_E4M3_FNUZ = 17
    FP8_E5M2_FNUZ = 18


@_spelled(
    Spelling(
        wire_type="ConvMode",
        attribute_type="HIPDNN_TYPE_CONVOLUTION_MODE",
        c_pattern="HIPDNN_{}",
        json_case=str.upper,
        wire_names={"NOT_SET": "UNSET"},
        c_names={"NOT_SET": None},
    )
)
class ConvolutionMode(WireEnum):
    """CONVOLUTION flips the filter; CROSS_CORRELATION is what frameworks call convolution."""

    NOT_SET = 0
    CONVOLUTION = 1
    CROSS_CORRELATION = 2


@_spelled(
    Spelling(
        wire_type="DiagonalAlignment",
        attribute_type="HIPDNN_TYPE_DIAGONAL_ALIGNMENT_EXT",
        c_pattern="HIPDNN_DIAGONAL_ALIGNMENT_{}_EXT",
        json_case=str.upper,
    )
)
class DiagonalAlignment(WireEnum):
    """The corner of the score matrix that a causal mask or window is anchored to."""

    TOP_LEFT = 0
    BOTTOM_RIGHT = 1


@_spelled(
    Spelling(
        wire_type="AttentionImplementation",
        attribute_type="HIPDNN_TYPE_ATTENTION_IMPLEMENTATION_EXT",
        c_pattern="HIPDNN_ATTENTION_IMPLEMENTATION_{}_EXT",
        json_case=str.upper,
    )
)
class AttentionImplementation(WireEnum):
    """A strategy hint, with no effect on the mathematics."""

    AUTO = 0
    COMPOSITE = 1
    UNIFIED = 2
