"""`Graph`, whose every method hands its work to a graph of hipdnn's."""

from __future__ import annotations

import dataclasses
import enum
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import hipdnn
from hipdnn import BehaviorNote, HeuristicMode, KnobSetting, ScalarType
from hipdnn._graph.engine_rules import AutotuneStorageConfig
from hipdnn._graph.shortlist import PRIMING_KNOB, ShortlistGraph, sweep
from hipdnn._plans.timing import time_runs
from hipdnn._plans.trials import (
    AutotuneCacheWriteOutcome,
    AutotuneConfig,
    PrimingFailurePolicy,
    Trial,
    TuneMode,
)
from hipdnn.ops.tensor import Scalar

from ._attributes import Tensor
from ._error import Error, step
from ._knobs import EngineConfigInfo, EngineSweepSpec, EngineVariant, Knob

BuildPlanPolicy = enum.Enum("BuildPlanPolicy", ["HEURISTICS_CHOICE", "ALL"])
TimingQuality = enum.Enum("TimingQuality", ["INVALID", "DEVICE_ONLY", "HOST_INCLUDED"])

Modes = Sequence[HeuristicMode]
Pack = Mapping[Any, Any]
_FALLBACK = (HeuristicMode.FALLBACK,)


class ExecutionTiming(NamedTuple):
    elapsed_ms: float | None = None
    quality: TimingQuality = TimingQuality.INVALID
    timed_out: bool = False


class _Inner(ShortlistGraph):
    def _new_result(self) -> Tensor:
        return Tensor(is_virtual=True)


def _same(name: str, convert: Callable[[Any], Any] = lambda value: value) -> Callable[..., Any]:
    """The method of that name of the inner graph."""

    def method(self: Graph, *args: Any, **kwargs: Any) -> Any:
        return convert(getattr(self.hipdnn_graph, name)(*args, **kwargs))

    return method


def _chained(name: str) -> Callable[..., Graph]:
    """The same, but it returns the outer graph."""

    def method(self: Graph, *args: Any, **kwargs: Any) -> Graph:
        getattr(self.hipdnn_graph, name)(*args, **kwargs)
        return self

    return method


def _addresses(variant_pack: Pack) -> Pack:
    return {
        key: value.data_ptr() if hasattr(value, "data_ptr") else value
        for key, value in variant_pack.items()
    }


class Graph:
    """A step returns an `Error`. A method that gives a value raises `RuntimeError` instead.

    `hipdnn_graph` is the `hipdnn.Graph` behind it, with the rest of hipdnn's methods.
    """

    def __init__(self) -> None:
        self.hipdnn_graph = _Inner()

    set_name, get_name = _chained("set_name"), _same("get_name")
    set_io_data_type, get_io_data_type = _chained("set_io_data_type"), _same("get_io_data_type")
    set_intermediate_data_type = _chained("set_intermediate_data_type")
    get_intermediate_data_type = _same("get_intermediate_data_type")
    set_compute_data_type = _chained("set_compute_data_type")
    get_compute_data_type = _same("get_compute_data_type")
    set_preferred_engine_id_ext = _chained("set_preferred_engine_id_ext")
    get_preferred_engine_id_ext = _same("get_preferred_engine_id_ext")

    # Tensors and operations

    tensor = staticmethod(hipdnn.Graph.tensor)
    tensor_like = staticmethod(hipdnn.Graph.tensor_like)

    @staticmethod
    def tensor_scalar(value: Scalar, scalar_type: ScalarType) -> Tensor:
        return Tensor().set_value(value, scalar_type)

    conv_fprop = _same("conv_fprop")
    conv_dgrad = _same("conv_dgrad")
    conv_wgrad = _same("conv_wgrad")
    matmul = _same("matmul")
    moe_grouped_matmul = _same("moe_grouped_matmul")
    pointwise = _same("pointwise")
    reduction = _same("reduction")
    sdpa = _same("sdpa")
    sdpa_backward = _same("sdpa_backward")
    batchnorm = _same("batchnorm", list)
    batchnorm_backward = _same("batchnorm_backward", list)
    batchnorm_inference = _same("batchnorm_inference")
    batchnorm_inference_variance_ext = _same("batchnorm_inference_variance_ext")
    layernorm = _same("layernorm")
    layernorm_backward = _same("layernorm_backward")
    rmsnorm = _same("rmsnorm")
    rmsnorm_backward = _same("rmsnorm_backward")
    block_scale_quantize = _same("block_scale_quantize")
    block_scale_dequantize = _same("block_scale_dequantize")
    resample = _same("resample")
    resample_fwd = _same("resample_fwd")
    resample_bwd = _same("resample_bwd")
    custom_op = _same("custom_op")

    # Checking, saving and loading

    validate = step(_same("validate"))
    checkNoDuplicateTensorIds = step(_same("check_no_duplicate_tensor_ids"))
    topologicallySortGraph = step(_same("topologically_sort_graph"))
    to_json, to_binary = _same("to_json"), _same("to_binary")
    from_json, from_binary = step(_same("from_json")), step(_same("from_binary"))

    # Engines

    build_operation_graph = step(_same("build_operation_graph"))

    def get_ranked_engine_ids(self, modes: Modes = _FALLBACK) -> list[int]:
        return self.hipdnn_graph.get_ranked_engine_ids(modes)

    def get_behavior_notes_for_engine(self, engine_id: int) -> list[BehaviorNote]:
        notes = self.hipdnn_graph.get_behavior_notes_for_engine(engine_id)
        return [note for note in notes if isinstance(note, BehaviorNote)]

    def get_knobs_for_engine(self, engine_id: int) -> list[Knob]:
        check = functools.partial(self.hipdnn_graph.candidate, engine_id)
        return [Knob(knob, check) for knob in self.hipdnn_graph.get_knobs_for_engine(engine_id)]

    def get_knob_lookup_for_engine(self, engine_id: int) -> dict[str, Knob]:
        return {knob.knob_id: knob for knob in self.get_knobs_for_engine(engine_id)}

    def get_engine_configs(
        self, modes: Modes = _FALLBACK, handle: object = None
    ) -> list[EngineConfigInfo]:
        return [self._config_of(engine_id) for engine_id in self.get_ranked_engine_ids(modes)]

    def _config_of(self, engine_id: int) -> EngineConfigInfo:
        graph, knobs = self.hipdnn_graph, self.get_knob_lookup_for_engine(engine_id)
        name, workspace = graph.engine_name(engine_id), graph.candidate(engine_id).workspace_size
        return EngineConfigInfo(
            engine_id, name, [*knobs.values()], PRIMING_KNOB in knobs, workspace
        )

    # Candidates

    create_execution_plans = step(_same("create_execution_plans"))
    create_execution_plan_ext = step(_same("create_execution_plan_ext"))
    deselect_workspace_greater_than = _chained("deselect_workspace_greater_than")
    deselect_engines = _chained("deselect_engines")

    @step
    def add_engine(self, engine_id: int, knob_settings: Iterable[KnobSetting] = ()) -> None:
        self.hipdnn_graph.add_engines([(engine_id, knob_settings)])

    @step
    def add_engines(self, engine_ids: Iterable[int]) -> None:
        self.hipdnn_graph.add_engines((each, ()) for each in engine_ids)

    @step
    def add_all_engines(self, modes: Modes = _FALLBACK) -> None:
        self.hipdnn_graph.add_engines((each, ()) for each in self.get_ranked_engine_ids(modes))

    def add_engine_configs(self, configs: Iterable[EngineConfigInfo]) -> Error:
        return self.add_engines(each.engine_id for each in configs)

    @step
    def add_engine_variants(self, variants: Iterable[EngineVariant]) -> None:
        self.hipdnn_graph.add_engines((each.engine_id, each.knob_settings) for each in variants)

    @step
    def add_engine_sweep(self, specs: Iterable[EngineSweepSpec]) -> None:
        self.hipdnn_graph.add_engines(
            (spec.engine_id, spec.fixed_settings | knobs)
            for spec in specs
            for knobs in sweep({axis.knob_id: axis.values for axis in spec.axes})
        )

    def get_execution_plan_count(self) -> int:
        return len(self.hipdnn_graph.candidates)

    def get_execution_plan_engine_id(self) -> int:
        return self.hipdnn_graph.candidate_at().engine_id

    def get_plan_name(self, handle: object = None) -> str:
        return self.hipdnn_graph.engine_name(self.get_execution_plan_engine_id())

    def get_plan_name_at_index(self, plan_index: int, handle: object = None) -> str:
        return self.hipdnn_graph.engine_name(self.hipdnn_graph.candidate_at(plan_index).engine_id)

    def get_workspace_size(self) -> int:
        return self.hipdnn_graph.candidate_at().workspace_size

    def get_workspace_size_plan_at_index(self, plan_index: int) -> int:
        return self.hipdnn_graph.candidate_at(plan_index).workspace_size

    def get_autotune_workspace_size(self) -> int:
        """The most that any candidate needs, unless it is deselected."""
        return self.hipdnn_graph.most_workspace_needed()

    def get_estimated_max_workspace_size(self) -> int:
        """The same, but it raises if there is no candidate."""
        self.hipdnn_graph.check_support()
        return self.get_autotune_workspace_size()

    # Building and running

    check_support = step(_same("check_support"))
    build_plan_at_index = step(_same("build_plan_at_index"))

    @step
    def build_plans(self, policy: BuildPlanPolicy = BuildPlanPolicy.HEURISTICS_CHOICE) -> None:
        self.hipdnn_graph.build_candidates(every=policy is BuildPlanPolicy.ALL)

    @step
    def execute(self, handle: hipdnn.Handle, variant_pack: Pack, workspace: int = 0) -> None:
        """Keys are uids or tensors. Values are addresses, `DeviceBuffer`s or arrays."""
        self.hipdnn_graph.run(handle, _addresses(variant_pack), workspace)

    @step
    def execute_plan_at_index(
        self, handle: hipdnn.Handle, variant_pack: Pack, workspace: int, plan_index: int
    ) -> None:
        self.hipdnn_graph.run(handle, _addresses(variant_pack), workspace, plan_index)

    def execute_timed_ext(
        self, handle: hipdnn.Handle, variant_pack: Pack, workspace: int = 0
    ) -> tuple[Error, ExecutionTiming]:
        """Executes once, and waits."""
        timings = [ExecutionTiming()]

        def measure() -> None:
            pack = _addresses(variant_pack)
            elapsed = time_runs(handle, lambda: self.hipdnn_graph.run(handle, pack, workspace), 1)
            timings.append(ExecutionTiming(elapsed, TimingQuality.HOST_INCLUDED))

        return step(measure)(), timings[-1]

    def autotune(
        self,
        handle: hipdnn.Handle,
        variant_pack: Pack,
        workspace: int = 0,
        workspace_size: int | None = None,
        config: AutotuneConfig | None = None,
        storage_config: AutotuneStorageConfig | None = None,
    ) -> list[Trial]:
        """Times each candidate, and gives the fastest first. `execute` then runs that one."""
        settings = config or AutotuneConfig(), storage_config or AutotuneStorageConfig()
        pack = _addresses(variant_pack)
        return self.hipdnn_graph.tune(handle, pack, workspace, workspace_size, *settings)

    def autotune_exhaustive_sweep(
        self,
        handle: hipdnn.Handle,
        variant_pack: Pack,
        workspace: int,
        workspace_size: int,
        config: AutotuneConfig | None = None,
        storage_config: AutotuneStorageConfig | None = None,
    ) -> tuple[list[Trial], AutotuneCacheWriteOutcome]:
        """As `autotune`, and stores the engines' order for every later graph that equals this."""
        config = dataclasses.replace(
            config or AutotuneConfig(),
            mode=TuneMode.EXHAUSTIVE,
            priming_failure_policy=PrimingFailurePolicy.BENCHMARK_UNPRIMED,
        )
        trials = self.autotune(
            handle, variant_pack, workspace, workspace_size, config, storage_config
        )
        return trials, self.hipdnn_graph.store_ranking(trials)
