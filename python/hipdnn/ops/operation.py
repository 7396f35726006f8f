"""What all operations have in common."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

from .enums import DataType
from .fields import Field, Kind, Role, Schema, accessors

if TYPE_CHECKING:
    from .tensor import Tensor


@dataclass(kw_only=True, eq=False)
class Operation:
    """The attributes of an operation. A graph keeps a copy of them as its node.

    Setters return the object and check nothing: `Graph.validate` does that. The operation's rules,
    and the inference of its results' shapes, are in the library: see lib/graph/rules.hpp.
    """

    schema: ClassVar[Schema]

    name: str = dataclasses.field(default="")
    compute_data_type: DataType = dataclasses.field(default=DataType.NOT_SET)
    _unsupported_reason: str = dataclasses.field(default="", init=False, repr=False)

    set_name, get_name = accessors(name)
    set_compute_data_type, get_compute_data_type = accessors(compute_data_type)

    @classmethod
    @functools.cache
    def fields(cls) -> tuple[Field, ...]:
        """The declared fields in slot order, then the extension fields."""
        rows = [
            field.metadata["declaration"].resolve(field.name, cls.schema)
            for field in dataclasses.fields(cls)
            if field.metadata
        ]
        return tuple(sorted(rows, key=lambda row: (row.extension, row.slot or 0)))

    @property
    def attributes(self) -> Self:
        """The object itself, since a node and its attributes are one."""
        return self

    @property
    def label(self) -> str:
        """What messages call the node."""
        return f'{self.schema.call} "{self.name}"'

    def ports(self, role: Role | None = None) -> Iterator[tuple[Field, Tensor]]:
        """Each tensor that is set, with its field: all of them, or those of one role."""
        for field in self._port_fields(role):
            if (value := getattr(self, field.name)) is not None:
                for tensor in value if field.kind is Kind.TENSOR_LIST else (value,):
                    yield field, tensor

    def tensors(self, role: Role | None = None) -> Iterable[Any]:
        """As `ports`, but quicker: with no fields, and perhaps None for a port that is unset."""
        read = self._tensor_reader(role)
        return read(self) if read else (tensor for _, tensor in self.ports(role))

    @classmethod
    @functools.cache
    def _tensor_reader(cls, role: Role | None) -> Callable[[Any], Any] | None:
        """None if a port takes a list. A sole port is read twice, since that gives a tuple."""
        fields = cls._port_fields(role)
        if any(field.kind is Kind.TENSOR_LIST for field in fields):
            return None
        names = [field.name for field in fields]
        return operator.attrgetter(*names * (2 if len(names) == 1 else 1))

    @classmethod
    @functools.cache
    def _port_fields(cls, role: Role | None) -> tuple[Field, ...]:
        roles = (Role.INPUT, Role.OUTPUT) if role is None else (role,)
        return tuple(field for field in cls.fields() if field.role in roles)

    def has_unsupported_usage(self) -> bool:
        """Whether a setter that exists only for compatibility with cuDNN was called."""
        return bool(self._unsupported_reason)

    def get_unsupported_reason(self) -> str:
        """Why the first such call is unsupported, or an empty string."""
        return self._unsupported_reason

    def _latch_unsupported(self, reason: str) -> Self:
        self._unsupported_reason = self._unsupported_reason or reason
        return self

    def fills_outputs(self) -> bool:
        """Whether running it writes every element of its outputs."""
        return True


def tensors_of(nodes: Iterable[Operation]) -> list[Tensor]:
    """Each tensor once, in order of first use, followed by its ragged offsets."""
    found: dict[Tensor, None] = {}
    for node in nodes:
        for tensor in node.tensors():
            while tensor is not None and tensor not in found:
                found[tensor] = None
                tensor = tensor.ragged_offset
    return list(found)
