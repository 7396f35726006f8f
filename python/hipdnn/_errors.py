"""The exceptions that hipdnn raises."""

from __future__ import annotations

import enum
from collections.abc import Iterable


def plain(text: object) -> str:
    """Text with its control characters escaped, so that a name cannot drive a terminal."""
    if isinstance(text, str) and text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


class ErrorCode(enum.Enum):
    """The cause of a failure, as the frontend of AMD's hipDNN names it."""

    OK = enum.auto()
    INVALID_VALUE = enum.auto()
    HIPDNN_BACKEND_ERROR = enum.auto()
    ATTRIBUTE_NOT_SET = enum.auto()
    GRAPH_NOT_SUPPORTED = enum.auto()
    INVALID_VARIANT_PACK = enum.auto()
    GRAPH_EXECUTION_FAILED = enum.auto()
    HANDLE_ERROR = enum.auto()


class HipdnnError(RuntimeError):
    """Any failure. `status` is the C status (a `backend.Status`) if the library reported it.

    Control characters in the message are escaped, since it may quote a name from a file. Each of
    `details` is printed on a line of its own.
    """

    __module__ = "hipdnn"
    code = ErrorCode.HIPDNN_BACKEND_ERROR

    def __init__(
        self,
        message: str,
        code: ErrorCode | None = None,
        status: int | None = None,
        details: Iterable[object] = (),
    ) -> None:
        super().__init__(plain(message))
        self._details = tuple(map(plain, details))
        self.code = code or self.code
        self.status = status

    def __str__(self) -> str:
        return "\n".join((super().__str__(), *self._details))


class InvalidGraphError(HipdnnError, ValueError):
    """A graph, an option or an array breaks a rule. Nothing has run."""

    __module__ = "hipdnn"
    code = ErrorCode.INVALID_VALUE


class UnsupportedGraphError(HipdnnError):
    """The request is valid, but no engine on this device serves it."""

    __module__ = "hipdnn"
    code = ErrorCode.GRAPH_NOT_SUPPORTED


class ExecutionError(HipdnnError):
    """The device, its driver or its compiler failed."""

    __module__ = "hipdnn"
    code = ErrorCode.GRAPH_EXECUTION_FAILED
