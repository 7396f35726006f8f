"""One class for each operation, and the enums that their fields use.

The library's field table is generated from these declarations before anything is compiled, so this
package imports only the standard library.
"""

from .convolution import ConvFpropAttributes
from .custom import CustomOpAttributes
from .enums import AttentionImplementation, ConvolutionMode, DataType, DiagonalAlignment
from .operation import Operation
from .sdpa import SdpaAttributes, SdpaBackwardAttributes

OPERATIONS: tuple[type[Operation], ...] = (
    ConvFpropAttributes,
    SdpaAttributes,
    SdpaBackwardAttributes,
    CustomOpAttributes,
)

__all__ = [
    "OPERATIONS",
    "AttentionImplementation",
    "ConvFpropAttributes",
    "ConvolutionMode",
    "CustomOpAttributes",
    "DataType",
    "DiagonalAlignment",
    "Operation",
    "SdpaAttributes",
    "SdpaBackwardAttributes",
]
