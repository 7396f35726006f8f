"""The description of a tensor in a graph."""

from __future__ import annotations

import dataclasses
import enum
import math
import numbers
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .._errors import ErrorCode, InvalidGraphError, plain
from .dtypes import FROM_NUMPY, TO_NUMPY, as_data_type
from .enums import DataType
from .fields import accessors
from .operators import TensorOperators
from .shapes import packed_strides

Scalar = bool | int | float | np.generic

DEFAULT_ALIGNMENT = 16


class ScalarType(enum.Enum):
    """Whether a stored scalar is marked as a constant or as a run-time parameter's value."""

    COMPILE_TIME_CONST = enum.auto()
    RUNTIME_PARAM = enum.auto()


@dataclass(kw_only=True, eq=False)
class Tensor(TensorOperators):
    """The type and layout of a tensor. It holds no data, unless it is a by-value scalar.

    Strides count elements. A virtual tensor is an intermediate, for which the caller gives no
    array. Setters return the tensor. A data type may be given as a dtype of NumPy or PyTorch.

    Operators such as `x + y`, `x @ w` and `x[:, 1:]` add a node to the tensor's graph.
    """

    name: str = dataclasses.field(default="")
    uid: int | None = None
    data_type: DataType = dataclasses.field(default=DataType.NOT_SET)
    dim: list[int] = dataclasses.field(default_factory=list)
    stride: list[int] = dataclasses.field(default_factory=list)
    is_virtual: bool = dataclasses.field(default=False)
    value: np.generic | None = None
    is_runtime_parameter: bool = False
    alignment: int = dataclasses.field(default=DEFAULT_ALIGNMENT)
    ragged_offset: Tensor | None = dataclasses.field(default=None)
    ragged_offset_multiplier: int = dataclasses.field(default=1)

    set_name, get_name = accessors(name)
    get_data_type = accessors(data_type)[1]
    set_is_virtual, get_is_virtual = accessors(is_virtual)
    set_alignment, get_alignment = accessors(alignment)
    set_ragged_offset, get_ragged_offset = accessors(ragged_offset)
    set_ragged_offset_multiplier, get_ragged_offset_multiplier = accessors(ragged_offset_multiplier)

    def __post_init__(self) -> None:
        self.set_dim(self.dim).set_stride(self.stride).set_data_type(self.data_type)

    @staticmethod
    def create(dims: Iterable[int], data_type: Any) -> Tensor:
        """A row-major tensor with no uid."""
        tensor = Tensor(data_type=data_type).set_dim(dims)
        return tensor.set_stride(packed_strides(tensor.dim))

    def set_data_type(self, data_type: Any) -> Self:
        self.data_type = as_data_type(data_type)
        return self

    def set_dim(self, dim: Iterable[int]) -> Self:
        self.dim = list(map(operator.index, dim))
        return self

    def get_dim(self) -> list[int]:
        return list(self.dim)

    def set_stride(self, stride: Iterable[int]) -> Self:
        self.stride = list(map(operator.index, stride))
        return self

    def get_stride(self) -> list[int]:
        return list(self.stride)

    def get_volume(self) -> int:
        """The number of elements."""
        return math.prod(self.dim)

    def set_uid(self, uid: int) -> Self:
        self.uid = operator.index(uid)
        return self

    def get_uid(self) -> int:
        """The uid, or 0 before one is set. Lowering or saving a graph assigns those it lacks."""
        return self.uid or 0

    def has_uid(self) -> bool:
        return self.uid is not None

    def clear_uid(self) -> Self:
        self.uid = None
        return self

    def set_output(self, output: bool) -> Self:
        """Makes the result of an operation an output of the graph: the opposite of virtual."""
        return self.set_is_virtual(not output)

    def set_value(
        self, value: Scalar, scalar_type: ScalarType = ScalarType.COMPILE_TIME_CONST
    ) -> Self:
        """Makes this a scalar with dims [1], whose value is stored in the graph.

        A NumPy scalar keeps its type. A Python number takes the tensor's type if that is set, and
        otherwise BOOLEAN, INT64 or FLOAT.
        """
        data_type = as_data_type(self.data_type)
        if isinstance(value, np.generic):
            if value.dtype not in FROM_NUMPY:
                raise InvalidGraphError(f"{self.label}: a value cannot be {value.dtype}")
            data_type = FROM_NUMPY[value.dtype]
        elif data_type is DataType.NOT_SET:
            natural = {bool: DataType.BOOLEAN, int: DataType.INT64}
            data_type = natural.get(type(value), DataType.FLOAT)
        self.value = convert_scalar(value, data_type, self.label)
        self.data_type, self.dim, self.stride = data_type, [1], [1]
        self.is_runtime_parameter = scalar_type is ScalarType.RUNTIME_PARAM
        return self

    def set_compile_time_constant(self, value: Scalar) -> Self:
        return self.set_value(value)

    def get_value(self) -> np.generic | None:
        return self.value

    def set_as_runtime_parameter(self) -> Self:
        """Makes this a scalar that the caller gives, as a number on the host, at each execution."""
        self.value, self.is_runtime_parameter = None, True
        self.dim, self.stride = self.dim or [1], self.stride or [1]
        return self

    def set_is_pass_by_value(self, by_value: bool) -> Self:
        """True keeps a stored value, or else makes a run-time parameter. False undoes both."""
        if not by_value:
            self.value, self.is_runtime_parameter = None, False
        elif self.value is None:
            self.set_as_runtime_parameter()
        return self

    def get_is_pass_by_value(self) -> bool:
        return self.value is not None or self.is_runtime_parameter

    def validate(self) -> None:
        """Raises `InvalidGraphError` unless the description is complete and consistent."""
        if not isinstance(self.set_data_type(self.data_type).data_type, DataType):
            raise InvalidGraphError(f"{self.label}: {self.data_type!r} is not a DataType")
        if self.data_type is DataType.NOT_SET:
            raise InvalidGraphError(
                f"{self.label} has no data type: set its own, or the graph's "
                f"{'intermediate' if self.is_virtual else 'io'}_data_type",
                ErrorCode.ATTRIBUTE_NOT_SET,
            )
        if not self.dim:
            raise InvalidGraphError(f"{self.label} has no dims", ErrorCode.ATTRIBUTE_NOT_SET)
        if len(self.stride) != len(self.dim):
            raise InvalidGraphError(
                f"{self.label}: strides {self.stride} must be as many as the dims {self.dim}"
            )
        if min(self.dim) < 1:
            raise InvalidGraphError(f"{self.label}: dims {self.dim} must all be positive")
        if self.is_virtual and self.get_is_pass_by_value():
            raise InvalidGraphError(f"{self.label} cannot be both virtual and passed by value")
        if self.alignment < 1:
            raise InvalidGraphError(f"{self.label}: alignment {self.alignment} must be positive")
        if self.ragged_offset_multiplier < 1:
            raise InvalidGraphError(f"{self.label}: ragged_offset_multiplier must be positive")

    @property
    def label(self) -> str:
        """What messages call the tensor."""
        if self.name:
            return f'tensor "{plain(self.name)}"'
        return "an unnamed tensor" if self.uid is None else f"tensor {self.uid}"


def convert_scalar(value: Any, data_type: DataType, label: str) -> np.generic:
    """`value` as a NumPy scalar of the type. Floats may round, but integers must be exact."""
    if data_type not in TO_NUMPY:
        raise InvalidGraphError(f"{label}: a scalar cannot have type {data_type.name}")
    if not isinstance(value, numbers.Real | np.generic):
        raise InvalidGraphError(f"{label} takes a number, not {type(value).__name__}")
    dtype = TO_NUMPY[data_type]
    try:
        with np.errstate(over="raise", invalid="raise"):
            scalar: np.generic = dtype.type(value)
        if dtype.kind not in "biu" or scalar == value:
            return scalar
    except (ArithmeticError, ValueError):
        pass
    raise InvalidGraphError(f"{label}: {value!r} does not fit {data_type.name}")
