"""How an operation declares its fields, and the `Field` rows that the declarations resolve to."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar, overload

from .enums import WireEnum

_T = TypeVar("_T")
_Owner = TypeVar("_Owner")


class Kind(enum.Enum):
    """What a field holds."""

    TENSOR = enum.auto()
    TENSOR_LIST = enum.auto()
    BOOL = enum.auto()
    INT32 = enum.auto()
    INT64 = enum.auto()
    FLOAT = enum.auto()
    INT32_LIST = enum.auto()
    INT64_LIST = enum.auto()
    ENUM = enum.auto()
    STRING = enum.auto()
    BYTES = enum.auto()


class Role(enum.Enum):
    __hash__ = object.__hash__  # Enum's own is slow.

    INPUT = enum.auto()
    OUTPUT = enum.auto()
    PARAMETER = enum.auto()


IN, OUT = Role.INPUT, Role.OUTPUT


class Need(enum.Enum):
    REQUIRED = enum.auto()  # Finalizing fails without it.
    NULLABLE = enum.auto()  # May be absent, which is not the same as zero.
    DEFAULT = enum.auto()  # Reads as zero, false or empty when it was never set.


class Presence(enum.Enum):
    """When a field's key appears in JSON."""

    ALWAYS = enum.auto()
    NULL_IF_UNSET = enum.auto()
    OMITTED_IF_UNSET = enum.auto()
    DEFAULT_IF_MISSING = enum.auto()


@dataclass(frozen=True)
class PerPass(Generic[_T]):
    """A fact that differs between the forward and backward classes that share a field."""

    forward: _T
    backward: _T


@dataclass(kw_only=True)
class Schema:
    """What the C ABI and the graph formats call an operation."""

    call: str  # The `Graph` method that adds it, which also names it in messages.
    union_tag: int
    descriptor_type: str
    operation_type: str
    compute_type_attribute: str
    tensor_prefix: str  # Begins the C attribute of each tensor field.
    parameter_prefix: str = ""  # Begins that of each other field, if `tensor_prefix` does not.
    node_name: str = ""  # Begins the name of an unnamed node. By default, `call` in CamelCase.
    table: str = ""  # The FlatBuffers table. By default, `call` in CamelCase and "Attributes".
    json_group: str = ""  # The JSON object that holds the parameters; "" is the node itself.
    json_is_flat: bool = False  # The node itself holds the tensors, with no "inputs" and "outputs".
    backward: bool = False  # Chooses the side of each `PerPass`.
    custom_op_id: str = ""  # The custom op that stores a node which sets an extension field.
    tensor_order: tuple[str, ...] = ()  # How tensors enter the graph's list, if not by slot.
    together: tuple[tuple[str, ...], ...] = ()  # Sets of fields that are all given, or none.
    is_own: bool = False  # Upstream lacks the operation. All its fields are extension fields.

    @classmethod
    def own(cls, call: str, together: tuple[tuple[str, ...], ...] = ()) -> Schema:
        """For an operation of our own, which the C ABI and the formats see as a custom op."""
        return dataclasses.replace(
            CUSTOM_OP,
            call=call,
            node_name="",
            table="",
            custom_op_id=f"hipdnn.{call}",
            together=together,
            is_own=True,
        )

    def __post_init__(self) -> None:
        camel_case = self.call.title().replace("_", "")
        self.parameter_prefix = self.parameter_prefix or self.tensor_prefix
        self.node_name = self.node_name or camel_case
        self.table = self.table or f"{camel_case}Attributes"


CUSTOM_OP = Schema(
    call="custom_op",
    union_tag=16,
    descriptor_type="HIPDNN_BACKEND_OPERATION_CUSTOM_OP_DESCRIPTOR_EXT",
    operation_type="HIPDNN_OPERATION_TYPE_CUSTOM_OP_EXT",
    compute_type_attribute="HIPDNN_ATTR_CUSTOM_OP_COMP_TYPE_EXT",
    tensor_prefix="HIPDNN_ATTR_OPERATION_CUSTOM_OP_",
    json_is_flat=True,
)


@dataclass(frozen=True)
class Field:
    """Everything about one field of one operation."""

    name: str
    kind: Kind
    enum: type[WireEnum] | None
    role: Role
    need: Need
    attribute: str | None  # The C enumerator.
    slot: int | None  # The position in the FlatBuffers table.
    wire_name: str
    json_group: str
    json_alias: str  # Another key that readers accept.
    json_presence: Presence
    json_as_number: bool  # An enum that JSON spells by its number.

    @property
    def extension(self) -> bool:
        """Whether this is one of our own fields, which have no C attribute and no slot."""
        return self.slot is None


@dataclass(frozen=True)
class Irregular:
    """Where the formats depart from their usual pattern for a field."""

    wire_name: str | None = None
    json_alias: str = ""
    json_presence: Presence | None = None
    json_as_number: bool = False


_REGULAR = Irregular()
OMITTED = Irregular(json_presence=Presence.OMITTED_IF_UNSET)
DEFAULTED = Irregular(json_presence=Presence.DEFAULT_IF_MISSING)


@dataclass(frozen=True)
class Declaration:
    """A field as its class states it. `resolve` derives the rest."""

    kind: Kind | type[WireEnum]
    role: Role
    need: Need
    attribute: str | PerPass[str] | None
    slot: int | PerPass[int] | None
    irregular: Irregular

    def resolve(self, name: str, schema: Schema) -> Field:
        def for_pass(fact: _T | PerPass[_T]) -> _T:
            if isinstance(fact, PerPass):
                return fact.backward if schema.backward else fact.forward
            return fact

        irregular = self.irregular
        kind, enum_type = (
            (self.kind, None) if isinstance(self.kind, Kind) else (Kind.ENUM, self.kind)
        )
        if self.role is Role.PARAMETER:
            prefix, wire_name, group = schema.parameter_prefix, name, schema.json_group
        else:
            prefix, wire_name = schema.tensor_prefix, f"{name}_tensor_uid"
            group = "inputs" if self.role is Role.INPUT else "outputs"
        presence = Presence.NULL_IF_UNSET if self.need is Need.NULLABLE else Presence.ALWAYS
        return Field(
            name=name,
            kind=kind,
            enum=enum_type,
            role=self.role,
            need=self.need,
            attribute=None if self.attribute is None else prefix + for_pass(self.attribute),
            slot=None if self.slot is None else for_pass(self.slot),
            wire_name=irregular.wire_name or wire_name,
            json_group="" if schema.json_is_flat else group,
            json_alias=irregular.json_alias,
            json_presence=irregular.json_presence or presence,
            json_as_number=irregular.json_as_number,
        )


_NUMBERS = (Kind.INT32, Kind.INT64, Kind.FLOAT)
_ZEROS: dict[Kind, Callable[[], object]] = {
    Kind.TENSOR: lambda: None,
    Kind.TENSOR_LIST: list,
    Kind.BOOL: bool,
    Kind.INT32: int,
    Kind.INT64: int,
    Kind.FLOAT: float,
    Kind.INT32_LIST: list,
    Kind.INT64_LIST: list,
    Kind.STRING: str,
    Kind.BYTES: bytes,
}


def _declare(declaration: Declaration, default: object = None) -> Any:
    metadata = {"declaration": declaration}
    # Zero is a value of a number, so it cannot also stand for a required one that is not set.
    is_required_number = declaration.need is Need.REQUIRED and declaration.kind in _NUMBERS
    if default is not None or declaration.need is Need.NULLABLE or is_required_number:
        return dataclasses.field(default=default, metadata=metadata)
    if isinstance(declaration.kind, Kind):
        return dataclasses.field(default_factory=_ZEROS[declaration.kind], metadata=metadata)
    return dataclasses.field(default=declaration.kind(0), metadata=metadata)


def tensor(
    role: Role,
    attribute: str | PerPass[str],
    slot: int | PerPass[int],
    need: Need = Need.NULLABLE,
    irregular: Irregular = _REGULAR,
) -> Any:
    """Declares a port that takes one tensor."""
    return _declare(Declaration(Kind.TENSOR, role, need, attribute, slot, irregular))


def tensor_list(role: Role, attribute: str, slot: int, irregular: Irregular = _REGULAR) -> Any:
    """Declares a port that takes any number of tensors."""
    return _declare(Declaration(Kind.TENSOR_LIST, role, Need.DEFAULT, attribute, slot, irregular))


def parameter(
    kind: Kind | type[WireEnum],
    attribute: str | PerPass[str],
    slot: int | PerPass[int],
    need: Need = Need.DEFAULT,
    irregular: Irregular = _REGULAR,
    default: object = None,
) -> Any:
    """Declares a field that is not a tensor. `default` is only where a new Python object starts."""
    return _declare(Declaration(kind, Role.PARAMETER, need, attribute, slot, irregular), default)


def extension(
    kind: Kind | type[WireEnum],
    role: Role = Role.PARAMETER,
    need: Need = Need.NULLABLE,
) -> Any:
    """Declares a field of our own, for which AMD's formats have no place."""
    return _declare(Declaration(kind, role, need, None, None, _REGULAR))


class _Accessor:
    def __init__(self, field: Any) -> None:
        # The dataclass field, which learns its name only once its class is complete.
        self._field: dataclasses.Field[Any] = field


class Setter(_Accessor, Generic[_T]):
    """A method that stores its argument in a field and returns the object."""

    @overload
    def __get__(self, owner: None, owner_type: type[Any]) -> Self: ...
    @overload
    def __get__(self, owner: _Owner, owner_type: type[Any]) -> Callable[[_T], _Owner]: ...
    def __get__(self, owner: Any, owner_type: type[Any]) -> Any:
        def store(value: _T) -> Any:
            setattr(owner, self._field.name, value)
            return owner

        return self if owner is None else store


class Getter(_Accessor, Generic[_T]):
    """A method that returns a field."""

    @overload
    def __get__(self, owner: None, owner_type: type[Any]) -> Self: ...
    @overload
    def __get__(self, owner: object, owner_type: type[Any]) -> Callable[[], _T]: ...
    def __get__(self, owner: Any, owner_type: type[Any]) -> Any:
        return self if owner is None else lambda: getattr(owner, self._field.name)


def accessors(field: _T) -> tuple[Setter[_T], Getter[_T]]:
    """The setter and getter of a field, in a class body: `set_x, get_x = accessors(x)`."""
    return Setter(field), Getter(field)
