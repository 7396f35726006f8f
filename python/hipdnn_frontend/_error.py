"""The result of a step, in place of an exception."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import ParamSpec

from hipdnn import HipdnnError

_Arguments = ParamSpec("_Arguments")


class ErrorCode(enum.Enum):
    """Those that `hipdnn.ErrorCode` lacks are never given."""

    OK = 0
    INVALID_VALUE = enum.auto()
    HIPDNN_BACKEND_ERROR = enum.auto()
    ATTRIBUTE_NOT_SET = enum.auto()
    GRAPH_NOT_SUPPORTED = enum.auto()
    SHAPE_DEDUCTION_FAILED = enum.auto()
    INVALID_TENSOR_NAME = enum.auto()
    INVALID_VARIANT_PACK = enum.auto()
    GRAPH_EXECUTION_PLAN_CREATION_FAILED = enum.auto()
    GRAPH_EXECUTION_FAILED = enum.auto()
    HEURISTIC_QUERY_FAILED = enum.auto()
    UNSUPPORTED_GRAPH_FORMAT = enum.auto()
    CUDA_API_FAILED = enum.auto()
    CUDNN_BACKEND_API_FAILED = enum.auto()
    INVALID_CUDA_DEVICE = enum.auto()
    HANDLE_ERROR = enum.auto()
    NVRTC_COMPILATION_FAILED = enum.auto()


@dataclass
class Error:
    code: ErrorCode = ErrorCode.OK
    err_msg: str = ""

    def get_code(self) -> ErrorCode:
        return self.code

    def get_message(self) -> str:
        return self.err_msg

    def is_good(self) -> bool:
        return self.code is ErrorCode.OK

    def is_bad(self) -> bool:
        return not self.is_good()


def step(function: Callable[_Arguments, object]) -> Callable[_Arguments, Error]:
    """Makes a function return its failure. An argument of the wrong type still raises."""

    @functools.wraps(function)
    def attempt(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Error:
        try:
            function(*args, **kwargs)
        except HipdnnError as error:
            return Error(ErrorCode[error.code.name], str(error))
        return Error()

    return attempt
