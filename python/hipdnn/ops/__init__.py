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
from .groupnorm import GroupnormAttributes
from .indexing import GatherAttributes, RotaryAttributes
from .layernorm import (
    LayernormAttributes,
    LayernormBackwardAttributes,
    RMSNormAttributes,
    RMSNormBackwardAttributes,
)
from .matmul import MatmulAttributes, MoeGroupedMatmulAttributes, MoeGroupedMatmulBwdAttributes
from .operation import Operation as Operation
from .pointwise import PointwiseAttributes
from .reduction import ReductionAttributes, SoftmaxAttributes
from .resample import AdaptivePoolAttributes, ResampleBwdAttributes, ResampleFwdAttributes
from .sdpa import SdpaAttributes, SdpaBackwardAttributes
from .views import (
    AsStridedAttributes,
    BroadcastAttributes,
    ConcatenateAttributes,
    PermuteAttributes,
    ReshapeAttributes,
    SliceAttributes,
)

# The package `hipdnn` exports these too.
__all__ = [
    "AdaptivePoolAttributes",
    "AsStridedAttributes",
    "AttentionImplementation",
    "BatchnormAttributes",
    "BatchnormBackwardAttributes",
    "BatchnormInferenceAttributes",
    "BatchnormInferenceAttributesVarianceExt",
    "BlockScaleDequantizeAttributes",
    "BlockScaleQuantizeAttributes",
    "BroadcastAttributes",
    "ConcatenateAttributes",
    "ConvDgradAttributes",
    "ConvFpropAttributes",
    "ConvWgradAttributes",
    "ConvolutionMode",
    "CustomOpAttributes",
    "DataType",
    "DiagonalAlignment",
    "GatherAttributes",
    "GroupnormAttributes",
    "LayernormAttributes",
    "LayernormBackwardAttributes",
    "MatmulAttributes",
    "MoeGroupedMatmulAttributes",
    "MoeGroupedMatmulBwdAttributes",
    "MoeGroupedMatmulMode",
    "NormFwdPhase",
    "PaddingMode",
    "PermuteAttributes",
    "PointwiseAttributes",
    "PointwiseMode",
    "RMSNormAttributes",
    "RMSNormBackwardAttributes",
    "ReductionAttributes",
    "ReductionMode",
    "ResampleBwdAttributes",
    "ResampleFwdAttributes",
    "ResampleMode",
    "ReshapeAttributes",
    "RotaryAttributes",
    "SdpaAttributes",
    "SdpaBackwardAttributes",
    "SliceAttributes",
    "SoftmaxAttributes",
]

_CLASSES = [cls for cls in map(globals().__getitem__, __all__) if issubclass(cls, Operation)]

# Ours come last: they have the custom op's numbers, and a search for those must find that first.
UPSTREAM_OPERATIONS = tuple[type[Operation], ...](cls for cls in _CLASSES if not cls.schema.is_own)
OPERATIONS = (*UPSTREAM_OPERATIONS, *(cls for cls in _CLASSES if cls.schema.is_own))
