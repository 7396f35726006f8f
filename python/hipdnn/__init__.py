"""Deep-learning graphs on CPUs, NVIDIA GPUs and AMD GPUs.

`sdpa` and `sdpa_backward` run attention in one call. A `Graph` can also be saved, loaded, and built
into a `Plan`. `hipdnn.backend` is the C ABI.
"""

from importlib.metadata import version as _version

from . import backend, ops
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
from .ops import *  # noqa: F403

# AMD's hipDNN has both spellings.
TensorAttributes = Tensor
ConvolutionFpropAttributes = ops.ConvFpropAttributes
ConvolutionDgradAttributes = ops.ConvDgradAttributes
ConvolutionWgradAttributes = ops.ConvWgradAttributes

__version__: str = _version("hipdnn")

__all__ = [
    "ConvolutionDgradAttributes",
    "ConvolutionFpropAttributes",
    "ConvolutionWgradAttributes",
    "DeviceArray",
    "DeviceBuffer",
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
__all__ += ops.__all__
