"""The enums of graphs. A member's value is its number in a binary graph, not in the C ABI."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Self, TypeVar

_E = TypeVar("_E", bound=type[enum.Enum])
_SPELLINGS: dict[type[enum.Enum], Spelling] = {}


@dataclass(frozen=True)
class Spelling:
    """Decorates an enum with how it is written outside Python.

    The mappings hold exceptions, by member name.
    """

    wire_type: str
    attribute_type: str
    c_pattern: str
    json_case: Callable[[str], str]
    wire_names: Mapping[str, str] = field(default_factory=dict)
    c_names: Mapping[str, str | None] = field(default_factory=dict)
    json_names: Mapping[str, str] = field(default_factory=dict)

    def __call__(self, cls: _E) -> _E:
        _SPELLINGS[cls] = self
        return cls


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

    @property
    def c_name(self) -> str | None:
        """The C enumerator, or None where the C ABI has no such value."""
        spelling = self.spelling()
        return spelling.c_names.get(self.name, spelling.c_pattern.format(self.name))

    @classmethod
    @functools.cache
    def from_json_name(cls, name: str) -> Self:
        return next(member for member in cls if member.json_name == name)

    @functools.cached_property
    def json_name(self) -> str:
        spelling = self.spelling()
        return spelling.json_names.get(self.name, spelling.json_case(self.wire_name))


@Spelling(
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


@Spelling(
    wire_type="ConvMode",
    attribute_type="HIPDNN_TYPE_CONVOLUTION_MODE",
    c_pattern="HIPDNN_{}",
    json_case=str.upper,
    wire_names={"NOT_SET": "UNSET"},
    c_names={"NOT_SET": None},
)
class ConvolutionMode(WireEnum):
    """CONVOLUTION flips the filter; CROSS_CORRELATION is what frameworks call convolution."""

    NOT_SET = 0
    CONVOLUTION = 1
    CROSS_CORRELATION = 2


@Spelling(
    wire_type="DiagonalAlignment",
    attribute_type="HIPDNN_TYPE_DIAGONAL_ALIGNMENT_EXT",
    c_pattern="HIPDNN_DIAGONAL_ALIGNMENT_{}_EXT",
    json_case=str.upper,
)
class DiagonalAlignment(WireEnum):
    """The corner of the score matrix that a causal mask or window is anchored to."""

    TOP_LEFT = 0
    BOTTOM_RIGHT = 1


@Spelling(
    wire_type="AttentionImplementation",
    attribute_type="HIPDNN_TYPE_ATTENTION_IMPLEMENTATION_EXT",
    c_pattern="HIPDNN_ATTENTION_IMPLEMENTATION_{}_EXT",
    json_case=str.upper,
)
class AttentionImplementation(WireEnum):
    """A strategy hint, with no effect on the mathematics."""

    AUTO = 0
    COMPOSITE = 1
    UNIFIED = 2


@Spelling(
    wire_type="PointwiseMode",
    attribute_type="HIPDNN_TYPE_POINTWISE_MODE",
    c_pattern="HIPDNN_POINTWISE_{}",
    json_case=str.lower,
    wire_names={"NOT_SET": "UNSET", "MAX": "MAX_OP", "MIN": "MIN_OP"},
    c_names={"NOT_SET": None},
)
class PointwiseMode(WireEnum):
    """The function of a pointwise operation.

    A `_BWD` mode takes (dy, x), where x is the input of the forward pass. BINARY_SELECT takes its
    condition last.
    """

    NOT_SET = 0
    ABS = 1
    ADD = 2
    ADD_SQUARE = 3
    BINARY_SELECT = 4
    CEIL = 5
    CMP_EQ = 6
    CMP_GE = 7
    CMP_GT = 8
    CMP_LE = 9
    CMP_LT = 10
    CMP_NEQ = 11
    DIV = 12
    ELU_BWD = 13
    ELU_FWD = 14
    ERF = 15
    EXP = 16
    FLOOR = 17
    GELU_APPROX_TANH_BWD = 18
    GELU_APPROX_TANH_FWD = 19
    GELU_BWD = 20
    GELU_FWD = 21
    GEN_INDEX = 22
    IDENTITY = 23
    LOG = 24
    LOGICAL_AND = 25
    LOGICAL_NOT = 26
    LOGICAL_OR = 27
    MAX = 28
    MIN = 29
    MUL = 30
    NEG = 31
    RECIPROCAL = 32
    RELU_BWD = 33
    RELU_FWD = 34
    RSQRT = 35
    SIGMOID_BWD = 36
    SIGMOID_FWD = 37
    SIN = 38
    SOFTPLUS_BWD = 39
    SOFTPLUS_FWD = 40
    SQRT = 41
    SUB = 42
    SWISH_BWD = 43
    SWISH_FWD = 44
    TAN = 45
    TANH_BWD = 46
    TANH_FWD = 47


@Spelling(
    wire_type="ReductionMode",
    attribute_type="HIPDNN_TYPE_REDUCTION_OPERATOR_TYPE",
    c_pattern="HIPDNN_REDUCE_TENSOR_{}",
    json_case=str.lower,
    wire_names={"MIN": "MIN_OP", "MAX": "MAX_OP"},
    c_names={"NOT_SET": None},
    json_names={"MIN": "min", "MAX": "max"},
)
class ReductionMode(WireEnum):
    """How a reduction combines values. AMAX is the largest magnitude."""

    NOT_SET = 0
    ADD = 1
    MUL = 2
    MIN = 3
    MAX = 4
    AMAX = 5
    AVG = 6
    NORM1 = 7
    NORM2 = 8
    MUL_NO_ZEROS = 9


@Spelling(
    wire_type="NormFwdPhase",
    attribute_type="HIPDNN_TYPE_NORM_FWD_PHASE",
    c_pattern="HIPDNN_NORM_FWD_{}",
    json_case=str.upper,
    c_names={"NOT_SET": None},
)
class NormFwdPhase(WireEnum):
    """TRAINING also gives the statistics that the backward pass needs."""

    NOT_SET = 0
    INFERENCE = 1
    TRAINING = 2


@Spelling(
    wire_type="ResampleMode",
    attribute_type="HIPDNN_TYPE_RESAMPLE_MODE",
    c_pattern="HIPDNN_RESAMPLE_{}",
    json_case=str.lower,
    c_names={"NOT_SET": None},
)
class ResampleMode(WireEnum):
    """How pooling combines a window. The averages differ in whether padding adds to the count."""

    NOT_SET = 0
    MAXPOOL = 1
    AVGPOOL_EXCLUDE_PADDING = 2
    AVGPOOL_INCLUDE_PADDING = 3


@Spelling(
    wire_type="PaddingMode",
    attribute_type="HIPDNN_TYPE_PADDING_MODE",
    c_pattern="HIPDNN_PADDING_{}",
    json_case=str.lower,
    wire_names={"NOT_SET": "PADDING_NOT_SET"},
)
class PaddingMode(WireEnum):
    """What padding is worth to max pooling: 0 under ZERO_PAD, and otherwise it never wins."""

    NOT_SET = 0
    NEG_INF_PAD = 1
    ZERO_PAD = 2


@Spelling(
    wire_type="MoeGroupedMatmulMode",
    attribute_type="HIPDNN_TYPE_MOE_GROUPED_MATMUL_MODE",
    c_pattern="HIPDNN_MOE_GROUPED_MATMUL_MODE_{}",
    json_case=str.lower,
)
class MoeGroupedMatmulMode(WireEnum):
    """Whether a grouped matmul picks its input rows by index, or places its output rows so."""

    NONE = 0
    GATHER = 1
    SCATTER = 2
    NOT_SET = NONE
