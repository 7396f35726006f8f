"""Deep-learning graphs on CPUs, NVIDIA GPUs and AMD GPUs.

`sdpa`, `conv`, `matmul`, the norms, pooling and their gradients run in one call each. A `Graph` of
any operations can be saved, loaded, and built into a `Plan`. `hipdnn.backend` is the C ABI,
and `hipdnn.torch` has the operations for PyTorch models.
"""

from importlib import import_module as _import_module
from importlib.metadata import version as _version
from types import ModuleType as _ModuleType
from typing import TYPE_CHECKING as _TYPE_CHECKING

from . import backend, ops
from ._arrays.device_array import DeviceArray, DeviceBuffer
from ._errors import (
    ErrorCode,
    ExecutionError,
    HipdnnError,
    InvalidGraphError,
    UnsupportedGraphError,
)
from ._functional.attention import SdpaOptions, sdpa, sdpa_backward
from ._functional.block_functions import (
    adaptive_avg_pool,
    adaptive_max_pool,
    gather,
    group_norm,
    rotary,
    softmax,
)
from ._functional.builder import PlanOptions
from ._functional.functions import (
    avg_pool,
    avg_pool_backward,
    batch_norm,
    batch_norm_backward,
    batch_norm_training,
    conv,
    conv_backward,
    layer_norm,
    layer_norm_backward,
    matmul,
    matmul_backward,
    max_pool,
    max_pool_backward,
    rms_norm,
    rms_norm_backward,
)
from ._graph.graph import Graph
from ._plans.autotune import AutotuneResult
from ._plans.knobs import BehaviorNote, Knob, KnobSetting
from ._plans.plan import Plan
from ._plans.planning import EngineAnswer, HeuristicMode
from ._runtime.handle import (
    EngineInfo,
    Handle,
    create_handle,
    destroy_handle,
    get_stream,
    set_stream,
)
from ._runtime.logging import get_log_level, set_log_level
from ._runtime.plugins import (
    PluginLoadingMode,
    PluginUnloadingMode,
    engine_id_to_name,
    engine_name_to_id,
    set_engine_plugin_paths,
    set_heuristic_plugin_paths,
    set_plugin_unload_mode,
)
from ._runtime.threads import get_num_threads, set_num_threads
from ._scores.block_mask import BlockMask, create_block_mask
from ._scores.tracing import captured
from .backend._library import include_dir, library_path
from .ops import *  # noqa: F403
from .ops.tensor import ScalarType, Tensor

# AMD's hipDNN has both spellings.
TensorAttributes = Tensor
ConvolutionFpropAttributes = ops.ConvFpropAttributes
ConvolutionDgradAttributes = ops.ConvDgradAttributes
ConvolutionWgradAttributes = ops.ConvWgradAttributes

__version__: str = _version("hipdnn")

__all__ = [
    "AutotuneResult",
    "BehaviorNote",
    "BlockMask",
    "ConvolutionDgradAttributes",
    "ConvolutionFpropAttributes",
    "ConvolutionWgradAttributes",
    "DeviceArray",
    "DeviceBuffer",
    "EngineAnswer",
    "EngineInfo",
    "ErrorCode",
    "ExecutionError",
    "Graph",
    "Handle",
    "HeuristicMode",
    "HipdnnError",
    "InvalidGraphError",
    "Knob",
    "KnobSetting",
    "Plan",
    "PlanOptions",
    "PluginLoadingMode",
    "PluginUnloadingMode",
    "ScalarType",
    "SdpaOptions",
    "Tensor",
    "TensorAttributes",
    "UnsupportedGraphError",
    "__version__",
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "avg_pool",
    "avg_pool_backward",
    "backend",
    "batch_norm",
    "batch_norm_backward",
    "batch_norm_training",
    "captured",
    "conv",
    "conv_backward",
    "create_block_mask",
    "create_handle",
    "destroy_handle",
    "engine_id_to_name",
    "engine_name_to_id",
    "gather",
    "get_log_level",
    "get_num_threads",
    "get_stream",
    "group_norm",
    "include_dir",
    "layer_norm",
    "layer_norm_backward",
    "library_path",
    "matmul",
    "matmul_backward",
    "max_pool",
    "max_pool_backward",
    "rms_norm",
    "rms_norm_backward",
    "rotary",
    "sdpa",
    "sdpa_backward",
    "set_engine_plugin_paths",
    "set_heuristic_plugin_paths",
    "set_log_level",
    "set_num_threads",
    "set_plugin_unload_mode",
    "set_stream",
    "softmax",
]
__all__ += ops.__all__


if not _TYPE_CHECKING:  # Which would then accept every name.

    def __getattr__(name: str) -> _ModuleType:
        """Imports `hipdnn.torch` on first use, since PyTorch is optional and slow to load."""
        if name == "torch":
            return _import_module("hipdnn.torch")
        raise AttributeError(f"module 'hipdnn' has no attribute {name!r}")
