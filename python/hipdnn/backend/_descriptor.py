"""Backend descriptors."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Self

from .._errors import ExecutionError, InvalidGraphError
from ._library import Attribute, AttributeType, Status, c_type, check, ffi, lib, read_sized

# The C type of the elements of each type of attribute. Any other type is a C enum or an int32_t.
_ELEMENT_TYPES = {
    AttributeType.HANDLE: "hipdnnHandle_t",
    AttributeType.BACKEND_DESCRIPTOR: "hipdnnBackendDescriptor_t",
    AttributeType.BOOLEAN: "bool",
    AttributeType.INT64: "int64_t",
    AttributeType.FLOAT: "float",
    AttributeType.DOUBLE: "double",
    AttributeType.VOID_PTR: "uintptr_t",
    AttributeType.CHAR: "char",
    AttributeType.FLATBUFFER_DATA_STRUCT_EXT: "hipdnnBackendFlatbufferData_t",
}
_REFERENCES = {AttributeType.HANDLE, AttributeType.BACKEND_DESCRIPTOR}


def _element_type(type: int) -> str:
    return _ELEMENT_TYPES.get(type, "int32_t")


@functools.cache
def _setter_of(type: int) -> Any:
    """hipdnnBackendSetAttribute, retyped so that cffi takes the elements as a list or bytes."""
    signature = f"int(*)(void*, unsigned, unsigned, int64_t, {_element_type(type)}*)"
    return ffi.cast(c_type(signature), lib.hipdnnBackendSetAttribute)


class Descriptor:
    """One reference to a backend descriptor, dropped when this object goes.

    `pointer` is the hipdnnBackendDescriptor_t, for calls through `lib`.
    """

    __module__ = "hipdnn.backend"

    def __init__(self, type: int) -> None:
        created = ffi.new("hipdnnBackendDescriptor_t*")
        check(lib.hipdnnBackendCreateDescriptor(type, created))
        self._own(created[0])

    def _own(self, pointer: Any) -> None:
        self.pointer = ffi.gc(pointer, lib.hipdnnBackendDestroyDescriptor)
        # The library only borrows a handle, so whatever leads to one must keep it alive.
        self._kept: list[Any] = []

    @classmethod
    def adopt(cls, pointer: Any) -> Self:
        """Takes over a descriptor that a call through `lib` created."""
        descriptor = cls.__new__(cls)
        cls._own(descriptor, pointer)
        return descriptor

    def __reduce__(self) -> Any:
        raise TypeError("a descriptor cannot be copied or pickled: save a graph with to_binary")

    def set(self, attribute: int, type: int, value: Any) -> Self:
        """Sets an attribute to one element or to a sequence of them. CHAR takes text or bytes."""
        elements: bytes | list[Any]
        if type == AttributeType.CHAR:
            elements = value.encode() if isinstance(value, str) else memoryview(value).tobytes()
        elif hasattr(value, "__iter__") and not isinstance(value, ffi.CData):
            elements = list(value)
        else:
            elements = [value]
        if type in _REFERENCES:
            elements = list(map(self.keep, elements))
        if status := _setter_of(type)(self.pointer, attribute, type, len(elements), elements):
            check(status)
        return self

    def keep(self, reference: Any) -> Any:
        """The pointer of a descriptor or a handle, which now lives as long as this descriptor."""
        pointer = reference if isinstance(reference, ffi.CData) else reference.pointer
        self._kept.append(reference if isinstance(reference, Descriptor) else pointer)
        return pointer

    def get(self, attribute: int, type: int, count: int | None = None) -> Any:
        """Reads an attribute: bytes for CHAR (a string's end in NUL), else a list, empty if unset.

        `count` defaults to the attribute's own. Give it where the library takes no count query.
        """
        found = ffi.new(c_type("int64_t*"))
        if count is None:
            check(lib.hipdnnBackendGetAttribute(self.pointer, attribute, type, 0, found, ffi.NULL))
            count = found[0]
        elements = ffi.new(c_type(f"{_element_type(type)}[]"), count)
        configs = []
        if attribute == Attribute.ENGINEHEUR_RESULTS:  # It fills descriptors that the caller made.
            configs = [Descriptor(lib.HIPDNN_BACKEND_ENGINECFG_DESCRIPTOR) for _ in range(count)]
            elements[0:count] = [config.pointer for config in configs]
        if count:
            check(
                lib.hipdnnBackendGetAttribute(self.pointer, attribute, type, count, found, elements)
            )
        values = ffi.unpack(elements, min(count, found[0]))
        if type == AttributeType.FLATBUFFER_DATA_STRUCT_EXT:
            return [bytes(ffi.buffer(ffi.cast("char*", each.ptr), each.size)) for each in values]
        if type == AttributeType.BACKEND_DESCRIPTOR:
            values = configs[: len(values)] or [Descriptor.adopt(each) for each in values]
            for descriptor in values:
                descriptor.keep(self)
        return values

    def finalize(self) -> Self:
        """Checks the descriptor and makes it read-only."""
        check(lib.hipdnnBackendFinalize(self.pointer))
        return self

    def to_binary(self) -> bytes:
        """A graph descriptor as a FlatBuffer."""
        return read_sized(lib.hipdnnBackendGetSerializedBinaryGraph_ext, self.pointer)

    def to_json(self) -> str:
        """A graph descriptor as JSON."""
        return read_sized(lib.hipdnnBackendGetSerializedJsonGraph_ext, self.pointer)[:-1].decode()

    @classmethod
    def from_binary(cls, data: bytes | bytearray | memoryview) -> Self:
        """A graph descriptor, with no handle and not finalized."""
        return cls.load(lib.hipdnnBackendCreateAndDeserializeGraph_ext, data)

    @classmethod
    def from_json(cls, text: str | bytes | bytearray | memoryview) -> Self:
        """A graph descriptor, with no handle and not finalized."""
        data = text.encode() if isinstance(text, str) else text
        return cls.load(lib.hipdnnBackendCreateAndDeserializeJsonGraph_ext, data)

    @classmethod
    def load(
        cls,
        function: Callable[..., int],
        data: bytes | bytearray | memoryview,
        is_valid: Callable[[bytes], bool] = lambda _: False,
    ) -> Self:
        """The descriptor that `function(created, data, size)` makes of a file's contents.

        An internal error is blamed on the file, unless `is_valid` vouches for it.
        """
        if not isinstance(data, bytes | bytearray | memoryview):
            raise TypeError(f"expected the contents of a graph file, not {type(data).__name__}")
        data = bytes(data)
        created = ffi.new("hipdnnBackendDescriptor_t*")
        try:
            check(function(created, data, len(data)))
        except ExecutionError as error:
            # The C ABI reports a missing or repeated tensor uid so, but the file is at fault.
            if error.status is Status.INTERNAL_ERROR and not is_valid(data):
                raise InvalidGraphError(str(error), status=error.status) from None
            raise
        return cls.adopt(created[0])
