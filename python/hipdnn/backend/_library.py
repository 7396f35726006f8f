"""Loads the library, with the declarations of the installed headers."""

from __future__ import annotations

import enum
import functools
import importlib.resources
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cffi

from .._errors import ExecutionError, HipdnnError, InvalidGraphError, UnsupportedGraphError

_HEADERS = ("hipdnn_backend.h", "hipdnn_ext.h")


def library_path() -> Path:
    """The installed libhipdnn_backend.so, for programs that link or load it."""
    return Path(str(importlib.resources.files("hipdnn") / "libhipdnn_backend.so"))


def include_dir() -> Path:
    """The folder that holds hipdnn_backend.h and hipdnn_ext.h."""
    return Path(str(importlib.resources.files("hipdnn") / "include" / _HEADERS[0])).parent


def _declarations(header: str) -> str:
    """A header without the parts that need a preprocessor. Numeric macros stay."""
    text = (include_dir() / header).read_text(encoding="utf-8")
    text = re.sub(r"#ifdef __cplusplus.*?#endif", "", text, flags=re.DOTALL)
    text = re.sub(r"^#(?!define \w+ \d+$).*$", "", text, flags=re.MULTILINE)
    return re.sub("HIPDNN_BACKEND_(DEPRECATED_)?EXPORT", "", text)


ffi: Any = cffi.FFI()
ffi.cdef("\n".join(map(_declarations, _HEADERS)))
# Never unloaded: its threads and our finalizers may outlive this module when Python exits.
lib: Any = ffi.dlopen(str(library_path()), ffi.RTLD_NOW | ffi.RTLD_NODELETE)
_bare_ffi = cffi.FFI()


@functools.cache
def c_type(text: str) -> Any:
    """As `ffi.typeof`, which takes milliseconds because it first parses all our typedefs again."""
    return (ffi if "hipdnn" in text else _bare_ffi).typeof(text)


def _enum(name: str, c_enum: str, prefix: str) -> Any:
    enumerators = sorted(ffi.typeof(c_enum).relements.items(), key=lambda item: item[1])
    members = [
        (c_name.removeprefix("HIPDNN_").removeprefix(prefix), value)
        for c_name, value in enumerators
    ]
    return enum.IntEnum(name, members, module="hipdnn.backend")


Status = _enum("Status", "hipdnnStatus_t", "STATUS_")
Attribute = _enum("Attribute", "hipdnnBackendAttributeName_t", "ATTR_")
AttributeType = _enum("AttributeType", "hipdnnBackendAttributeType_t", "TYPE_")
DescriptorType = _enum("DescriptorType", "hipdnnBackendDescriptorType_t", "BACKEND_")
OperationType = _enum("OperationType", "hipdnnOperationType_ext_t", "OPERATION_TYPE_")
HeuristicMode = _enum("HeuristicMode", "hipdnnBackendHeurMode_t", "HEUR_MODE_")
DataType = _enum("DataType", "hipdnnDataType_t", "DATA_")
ConvolutionMode = _enum("ConvolutionMode", "hipdnnConvolutionMode_t", "")
PointwiseMode = _enum("PointwiseMode", "hipdnnPointwiseMode_t", "POINTWISE_")
ReduceTensorOp = _enum("ReduceTensorOp", "hipdnnReduceTensorOp_t", "REDUCE_TENSOR_")
NormFwdPhase = _enum("NormFwdPhase", "hipdnnNormFwdPhase_t", "NORM_FWD_")
ResampleMode = _enum("ResampleMode", "hipdnnResampleMode_t", "RESAMPLE_")
PaddingMode = _enum("PaddingMode", "hipdnnPaddingMode_t", "PADDING_")
DiagonalAlignment = _enum("DiagonalAlignment", "hipdnnDiagonalAlignment_t", "DIAGONAL_ALIGNMENT_")
AttentionImplementation = _enum(
    "AttentionImplementation", "hipdnnAttentionImplementation_t", "ATTENTION_IMPLEMENTATION_"
)
MoeGroupedMatmulMode = _enum(
    "MoeGroupedMatmulMode", "hipdnnMoeGroupedMatmulMode_t", "MOE_GROUPED_MATMUL_MODE_"
)


def check(status: int) -> None:
    """Raises unless a call succeeded. The message is the thread's last error, which this clears."""
    if not status:
        return
    status = Status(status)
    text = ffi.new("char[]", lib.HIPDNN_ERROR_STRING_MAX_LENGTH)
    lib.hipdnnGetLastErrorString(text, len(text))
    message, *details = (ffi.string(text).decode(errors="replace") or status.name).split("\n")
    error: type[HipdnnError] = ExecutionError
    if status.name.startswith("BAD_PARAM"):
        error = InvalidGraphError
    elif status is Status.NOT_SUPPORTED:
        error = UnsupportedGraphError
    elif status is Status.NOT_INITIALIZED:  # A call out of order, or no driver or compiler.
        error = HipdnnError
    raise error(message, status=status, details=details)


def read_sized(function: Callable[..., int], *arguments: Any) -> bytes:
    """Calls a function that ends in (capacity, size, buffer): for the size, then for the bytes."""
    size = ffi.new("size_t*")
    check(function(*arguments, 0, size, ffi.NULL))
    buffer = ffi.new("char[]", size[0])
    check(function(*arguments, len(buffer), size, buffer))
    return bytes(ffi.buffer(buffer, size[0]))


def read_json(function: Callable[..., int], *arguments: Any) -> Any:
    """As `read_sized`, for a function that writes JSON. A path in it need not be UTF-8."""
    return json.loads(read_sized(function, *arguments)[:-1].decode(errors="surrogateescape"))
