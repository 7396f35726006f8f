"""The exceptions that hipdnn raises."""

from __future__ import annotations

import enum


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
    """Any failure. `status` is the C status (a `backend.Status`) if the library reported it."""

    __module__ = "hipdnn"
    code = ErrorCode.HIPDNN_BACKEND_ERROR

    def __init__(
        self, message: str, code: ErrorCode | None = None, status: int | None = None
    ) -> None:
        super().__init__(message)
        self.code = code or self.code
        self.status = status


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
