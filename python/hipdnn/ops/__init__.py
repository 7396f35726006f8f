"""One class for each operation, and the enums that their fields use.

The library's field table is generated from these declarations before anything is compiled, so this
package imports only the standard library.
"""

from .batchnorm import (
    BatchnormAttributes,
    BatchnormBackwardAttributes,
    BatchnormInferenceAttributes,
    BatchnormInferenceAttributesVarianceExt,
)
from .block_scale import BlockScaleDequantizeAttributes, BlockScaleQuantizeAttributes
from .convolution import ConvDgradAttributes, ConvFpropAttributes, ConvWgradAttributes
from .custom import CustomOpAttributes
from .enums import (
    AttentionImplementation,
    ConvolutionMode,
    DataType,
    DiagonalAlignment,
    MoeGroupedMatmulMode,
    NormFwdPhase,
    PaddingMode,
    PointwiseMode,
    ReductionMode,
    ResampleMode,
)
from .layernorm import (
    LayernormAttributes,
    LayernormBackwardAttributes,
    RMSNormAttributes,
    RMSNormBackwardAttributes,
)
from .matmul import MatmulAttributes, MoeGroupedMatmulAttributes, MoeGroupedMatmulBwdAttributes
from .operation import Operation as Operation
from .pointwise import PointwiseAttributes
from .reduction import ReductionAttributes
from .resample import ResampleBwdAttributes, ResampleFwdAttributes
from .sdpa import SdpaAttributes, SdpaBackwardAttributes

# The package `hipdnn` exports these too.
__all__ = [
    "AttentionImplementation",
    "BatchnormAttributes",
    "BatchnormBackwardAttributes",
    "BatchnormInferenceAttributes",
    "BatchnormInferenceAttributesVarianceExt",
    "BlockScaleDequantizeAttributes",
    "BlockScaleQuantizeAttributes",
    "ConvDgradAttributes",
    "ConvFpropAttributes",
    "ConvWgradAttributes",
    "ConvolutionMode",
    "CustomOpAttributes",
    "DataType",
    "DiagonalAlignment",
    "LayernormAttributes",
    "LayernormBackwardAttributes",
    "MatmulAttributes",
    "MoeGroupedMatmulAttributes",
    "MoeGroupedMatmulBwdAttributes",
    "MoeGroupedMatmulMode",
    "NormFwdPhase",
    "PaddingMode",
    "PointwiseAttributes",
    "PointwiseMode",
    "RMSNormAttributes",
    "RMSNormBackwardAttributes",
    "ReductionAttributes",
    "ReductionMode",
    "ResampleBwdAttributes",
    "ResampleFwdAttributes",
    "ResampleMode",
    "SdpaAttributes",
    "SdpaBackwardAttributes",
]

OPERATIONS: tuple[type[Operation], ...] = tuple(
    cls for cls in map(globals().__getitem__, __all__) if issubclass(cls, Operation)
)
