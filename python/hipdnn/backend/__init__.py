"""A thin layer over the C ABI: descriptors, the headers' enums, and cffi's raw `ffi` and `lib`.

Enum members drop the prefix that their C names share, so HIPDNN_ATTR_TENSOR_STRIDES is
`Attribute.TENSOR_STRIDES`. `lib` has every function and enumerator under its C name.
"""

from ._descriptor import Descriptor
from ._library import (
    AttentionImplementation,
    Attribute,
    AttributeType,
    ConvolutionMode,
    DataType,
    DescriptorType,
    DiagonalAlignment,
    HeuristicMode,
    MoeGroupedMatmulMode,
    NormFwdPhase,
    OperationType,
    PaddingMode,
    PointwiseMode,
    ReduceTensorOp,
    ResampleMode,
    Status,
    check,
    ffi,
    lib,
)

__all__ = [
    "AttentionImplementation",
    "Attribute",
    "AttributeType",
    "ConvolutionMode",
    "DataType",
    "Descriptor",
    "DescriptorType",
    "DiagonalAlignment",
    "HeuristicMode",
    "MoeGroupedMatmulMode",
    "NormFwdPhase",
    "OperationType",
    "PaddingMode",
    "PointwiseMode",
    "ReduceTensorOp",
    "ResampleMode",
    "Status",
    "check",
    "ffi",
    "lib",
]
