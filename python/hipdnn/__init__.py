"""Deep-learning graphs on CPUs, NVIDIA GPUs and AMD GPUs.

`sdpa` and `sdpa_backward` run attention in one call. A `Graph` can also be saved, loaded, and built
into a `Plan`. `hipdnn.backend` is the C ABI.
"""

from importlib.metadata import version as _version

from . import backend
from ._arrays.device_array import DeviceArray, DeviceBuffer
from ._attention import SdpaOptions, sdpa, sdpa_backward
from ._engines import EngineAnswer, HeuristicMode
from ._errors import (
    ErrorCode,
    ExecutionError,
    HipdnnError,
    InvalidGraphError,
    UnsupportedGraphError,
)
from ._graph import Graph
from ._handle import Handle, create_handle, destroy_handle, get_stream, set_stream
from ._plan import Plan
from ._tensor import ScalarType, Tensor
from .backend._library import include_dir, library_path
from .ops import (
    AttentionImplementation,
    ConvFpropAttributes,
    ConvolutionMode,
    CustomOpAttributes,
    DataType,
    DiagonalAlignment,
    SdpaAttributes,
    SdpaBackwardAttributes,
)

# AMD's hipDNN has both spellings.
TensorAttributes = Tensor
ConvolutionFpropAttributes = ConvFpropAttributes

__version__: str = _version("hipdnn")

__all__ = [
    "AttentionImplementation",
    "ConvFpropAttributes",
    "ConvolutionFpropAttributes",
    "ConvolutionMode",
    "CustomOpAttributes",
    "DataType",
    "DeviceArray",
    "DeviceBuffer",
    "DiagonalAlignment",
    "EngineAnswer",
    "ErrorCode",
    "ExecutionError",
    "Graph",
    "Handle",
    "HeuristicMode",
    "HipdnnError",
    "InvalidGraphError",
    "Plan",
    "ScalarType",
    "SdpaAttributes",
    "SdpaBackwardAttributes",
    "SdpaOptions",
    "Tensor",
    "TensorAttributes",
    "UnsupportedGraphError",
    "__version__",
    "backend",
    "create_handle",
    "destroy_handle",
    "get_stream",
    "include_dir",
    "library_path",
    "sdpa",
    "sdpa_backward",
    "set_stream",
]
