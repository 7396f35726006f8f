"""What the `Graph` methods that add an operation are written with. Each is beside its class."""

from __future__ import annotations

import abc
import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from .operation import Operation

if TYPE_CHECKING:
    from .tensor import Tensor

_Node = TypeVar("_Node", bound=Operation)


class GraphMethods(abc.ABC):
    """The base of one family's methods, all of which `Graph` inherits."""

    @abc.abstractmethod
    def _add(self, node: Operation, *results: str) -> list[Tensor]:
        """Appends the node, and returns the tensors of the named ports, making those it lacks."""

    @abc.abstractmethod
    def _new_result(self) -> Tensor:
        """A tensor that is virtual, with nothing else set."""


def configure(
    cls: type[_Node], attributes: _Node | None, fields: Mapping[str, Any], /, **ports: object
) -> _Node:
    """A new node, from an attribute object, keywords, and the ports that are not None."""
    if attributes is not None and not isinstance(attributes, cls):
        raise TypeError(f"expected {cls.__name__}, not {type(attributes).__name__}")
    node = cls() if attributes is None else copy.copy(attributes)
    for name, value in fields.items():
        if hasattr(node, f"set_{name}"):
            getattr(node, f"set_{name}")(value)
        elif any(field.name == name for field in cls.fields()):
            setattr(node, name, value)
        else:
            raise TypeError(f"{cls.__name__} has no field or setter for the keyword {name!r}")
    for name, value in ports.items():
        if value is not None:
            setattr(node, name, value)
    return node
