"""The Python module of AMD's hipDNN, over hipdnn, so that programs written for it run unchanged.

Its steps return an `Error` where hipdnn's raise. New programs should import hipdnn.
"""

from hipdnn import (
    BehaviorNote,
    ConvolutionDgradAttributes,
    ConvolutionFpropAttributes,
    ConvolutionWgradAttributes,
    EngineInfo,
    HeuristicMode,
    KnobSetting,
    PluginLoadingMode,
    ScalarType,
    __version__,
    destroy_handle,
    get_stream,
    set_engine_plugin_paths,
    set_stream,
)
from hipdnn import ops as _ops
from hipdnn._graph.engine_rules import AutotuneStorageConfig
from hipdnn._plans.trials import (
    AutotuneCacheWriteOutcome,
    AutotuneConfig,
    AutotuneStrategy,
    PrimingFailurePolicy,
    TuneMode,
)
from hipdnn._plans.trials import Trial as AutotuneResult
from hipdnn.ops import *  # noqa: F403

from ._attributes import BlockScaleDequantizeAttributes as BlockScaleDequantizeAttributes
from ._attributes import CustomOpAttributes as CustomOpAttributes
from ._attributes import SdpaAttributes as SdpaAttributes
from ._attributes import Tensor
from ._device import (
    DeviceBuffer,
    Handle,
    HipEvent,
    HipStallGate,
    create_handle,
    engine_id_to_name,
    get_dtype_size,
    hip_can_use_stream_wait_value,
    hip_device_synchronize,
    hip_get_device_count,
    hip_stream_synchronize,
)
from ._error import Error, ErrorCode
from ._graph import BuildPlanPolicy, ExecutionTiming, Graph, TimingQuality
from ._knobs import (
    EngineConfigInfo,
    EngineSweepSpec,
    EngineVariant,
    FloatConstraint,
    IntConstraint,
    Knob,
    KnobSweepAxis,
    KnobValueType,
    StringConstraint,
)

__all__ = [
    "AutotuneCacheWriteOutcome",
    "AutotuneConfig",
    "AutotuneResult",
    "AutotuneStorageConfig",
    "AutotuneStrategy",
    "BehaviorNote",
    "BuildPlanPolicy",
    "ConvolutionDgradAttributes",
    "ConvolutionFpropAttributes",
    "ConvolutionWgradAttributes",
    "DeviceBuffer",
    "EngineConfigInfo",
    "EngineInfo",
    "EngineSweepSpec",
    "EngineVariant",
    "Error",
    "ErrorCode",
    "ExecutionTiming",
    "FloatConstraint",
    "Graph",
    "Handle",
    "HeuristicMode",
    "HipEvent",
    "HipStallGate",
    "IntConstraint",
    "Knob",
    "KnobSetting",
    "KnobSweepAxis",
    "KnobValueType",
    "PluginLoadingMode",
    "PrimingFailurePolicy",
    "ScalarType",
    "StringConstraint",
    "Tensor",
    "TimingQuality",
    "TuneMode",
    "__version__",
    "create_handle",
    "destroy_handle",
    "engine_id_to_name",
    "get_dtype_size",
    "get_stream",
    "hip_can_use_stream_wait_value",
    "hip_device_synchronize",
    "hip_get_device_count",
    "hip_stream_synchronize",
    "set_engine_plugin_paths",
    "set_stream",
]
__all__ += _ops.__all__
