"""Graphs: build, check, save, load and plan them."""

from __future__ import annotations

import codecs
import dataclasses
import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

import numpy as np

from .._arrays import library_of
from .._errors import HipdnnError, InvalidGraphError
from .._plans import autotune as _autotune
from .._plans import engines as _engines
from .._plans import knobs as _knobs
from .._plans import saved_plans as _saved_plans
from .._plans.autotune import AutotuneResult
from .._plans.bindings import Bindings
from .._plans.engines import EngineAnswer, HeuristicMode
from .._plans.knobs import BehaviorNote, Knob, KnobSettings, KnobValue
from .._plans.launcher import Launcher
from .._plans.overrides import Shapes, overridden
from .._plans.plan import FinalizedGraph, Plan
from .._runtime.handle import Handle, require_handle
from .._runtime.plugins import engine_name_to_id
from ..backend import Attribute, AttributeType, Descriptor, check, lib
from ..ops import (
    DataType,
    Operation,
)
from ..ops.fields import accessors
from ..ops.inference import packed_strides
from ..ops.tensor import Tensor
from . import validation as _validation
from .drawing import draw
from .lifting import lift
from .lowering import GRAPH_DATA_TYPES, choose_uids, lower
from .operations import GraphOperations

_Arguments = ParamSpec("_Arguments")
_Step = TypeVar("_Step")
_Contents = str | bytes | bytearray | memoryview
_MUTABLE = (list, np.ndarray)


class _loader(Generic[_Arguments]):
    """A method that loads in place when called on a graph, and into a new one on the class."""

    def __init__(self, method: Callable[Concatenate[Any, _Arguments], Graph]) -> None:
        self._method = method

    def __get__(self, graph: Graph | None, cls: type[Graph]) -> Callable[_Arguments, Graph]:
        @functools.wraps(self._method.__get__(cls))
        def load(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Graph:
            return self._method(cls() if graph is None else graph, *args, **kwargs)

        return load


@dataclass
class _Progress:
    """How far the stepwise calls have come since the graph was last lowered for a handle."""

    state: object
    graph: FinalizedGraph
    engine_ids: list[int] | None = None
    knobs: dict[str, KnobValue] = dataclasses.field(default_factory=dict)
    plan: Plan | None = None


@dataclass(kw_only=True, eq=False)
class Graph(GraphOperations):
    """Operations on tensors. Add them, mark the outputs, then `build` a plan or save the graph.

    A tensor with no type gets `io_data_type`, or `intermediate_data_type` if it is virtual. An
    operation takes an attribute object, keywords, or both; the keyword `x=1` calls `set_x(1)`, or
    else sets the field `x`. The nodes are copies of those objects, and may be changed in place.
    """

    name: str = dataclasses.field(default="")
    io_data_type: DataType = dataclasses.field(default=DataType.NOT_SET)
    intermediate_data_type: DataType = dataclasses.field(default=DataType.FLOAT)
    compute_data_type: DataType = dataclasses.field(default=DataType.FLOAT)
    preferred_engine_id: int | None = dataclasses.field(default=None)
    is_override_shape_enabled: bool = dataclasses.field(default=False)
    nodes: list[Operation] = dataclasses.field(default_factory=list, repr=False)

    set_name, get_name = accessors(name)
    set_io_data_type, get_io_data_type = accessors(io_data_type)
    set_intermediate_data_type, get_intermediate_data_type = accessors(intermediate_data_type)
    set_compute_data_type, get_compute_data_type = accessors(compute_data_type)
    set_override_shape_enabled = accessors(is_override_shape_enabled)[0]
    get_preferred_engine_id_ext = accessors(preferred_engine_id)[1]

    def set_preferred_engine_id_ext(self, value: int | str | None) -> Self:
        """The engine to try first, by id or by name. None and "" prefer none."""
        self.preferred_engine_id = (
            (engine_name_to_id(value) or None) if isinstance(value, str) else value
        )
        return self

    def __post_init__(self) -> None:
        # The state that was loaded, and its bytes. Until the graph changes those bytes stand for
        # it, since they hold what descriptors cannot be given: an id, or an unset compute type.
        self._loaded: tuple[object, bytes] | None = None
        self._progress: _Progress | None = None

    # Tensors

    @staticmethod
    def tensor(attributes: Tensor | None = None, /, **fields: Any) -> Tensor:
        """A new tensor, from another or from `Tensor`'s fields. Strides default to row-major."""
        value = fields.pop("value", None)
        tensor = dataclasses.replace(attributes or Tensor(), **fields)
        tensor.stride = tensor.stride or packed_strides(tensor.dim)
        return tensor if value is None else tensor.set_value(value)

    @staticmethod
    def tensor_like(source: Any, name: str = "") -> Tensor:
        """A new tensor with no uid, with the type, dims and strides of an array or a tensor."""
        if isinstance(source, Tensor):
            return dataclasses.replace(source, name=name, uid=None)
        label = name or "the source of tensor_like"
        data_type, dim, stride, _ = library_of(source, label).layout(source, label)
        return Tensor(name=name, data_type=data_type, dim=[*dim] or [1], stride=[*stride] or [1])

    def get_tensors_by_uid(self) -> dict[int, Tensor]:
        """The tensors that have a uid, which all have once the graph is lowered or saved."""
        return {each.uid: each for each in self._tensors() if each.uid is not None}

    def _tensors(self) -> list[Tensor]:
        return _validation.tensors_of(self.nodes)

    # Checking and lowering

    def validate(self) -> None:
        """Sorts the nodes, infers what is unset, and applies every rule. It assigns no uids."""
        descriptor = self._lower(sort=True, assign_uids=False)
        if self.nodes:
            check(lib.hipdnnBackendValidateGraph_ext(descriptor.pointer))

    def check_no_duplicate_tensor_ids(self) -> None:
        _validation.check_unique_uids(self._tensors())

    def topologically_sort_graph(self) -> None:
        self.nodes[:] = _validation.sort_nodes(self.nodes)

    def _lower(self, *, sort: bool, assign_uids: bool = True) -> Descriptor:
        """A new descriptor. Only with `sort` are the nodes of an unchanged file reordered."""
        _validation.check_node_count(self.nodes)
        _validation.check_data_types(self, GRAPH_DATA_TYPES, "the graph")
        for node in self.nodes:
            _validation.check_fields(node)
        if sort:
            self.topologically_sort_graph()
        if self._loaded is not None and self._loaded[0] == self._state():
            return Descriptor.from_binary(self._loaded[1])
        self.check_no_duplicate_tensor_ids()
        if not sort:
            self.topologically_sort_graph()
        for node in self.nodes:
            _validation.infer(
                node, self.io_data_type, self.intermediate_data_type, self.compute_data_type
            )
        uids = choose_uids(self._tensors())
        descriptor = lower(self, uids)
        if assign_uids:
            for tensor, uid in uids.items():
                tensor.uid = uid
        return descriptor

    def _state(self) -> object:
        """A value that compares equal for as long as nothing in the graph changes."""
        return [
            [
                list(value) if isinstance(value, _MUTABLE) else value
                for name, value in vars(part).items()
                if not name.startswith("_")
            ]
            for part in (self, *self.nodes, *self._tensors())
        ]

    def _lower_for(self, handle: Handle) -> Descriptor:
        if not self.nodes:
            raise InvalidGraphError("the graph has no operations")
        descriptor = self._lower(sort=True)
        descriptor.set(
            Attribute.OPERATIONGRAPH_HANDLE, AttributeType.HANDLE, require_handle(handle)
        )
        return descriptor.finalize()

    @property
    def descriptor(self) -> Descriptor:
        """The backend's graph: finalized if the graph is unchanged since it met a handle."""
        if self._progress is not None and self._progress.state == self._state():
            return self._progress.graph.descriptor
        return self._lower(sort=False)

    # Planning and running

    def build(
        self,
        handle: Handle | None = None,
        *,
        engine: str | None = None,
        deterministic: bool = False,
        fuse: bool = True,
        knobs: KnobSettings | None = None,
    ) -> Plan:
        """Validates the graph and compiles it for the handle's device, by default `Handle()`'s.

        `engine` names the only engine to try. `deterministic` asks for bit-identical results from
        run to run. Without `fuse`, each node has kernels of its own. `knobs` sets those that
        `get_knobs_for_engine` lists.
        """
        settings = _knobs.gather(knobs, deterministic, fuse)
        self._choose_engines(Handle() if handle is None else handle, engine).knobs = settings
        self.build_plans()
        return self.plan

    def _build_launcher(
        self, handle: Handle, *, engine: str | None, deterministic: bool
    ) -> Launcher:
        """As `build`, for a graph that is then dropped: it keeps no tensors and no progress."""
        graph, knobs = self._lower_for(handle), _knobs.gather(None, deterministic)
        check(lib.hipdnnBackendValidateGraph_ext(graph.pointer))
        if engine is None:
            return Launcher(handle, _engines.best_plan(handle, graph, knobs))
        engine_id = _engines.find(handle, graph, engine)
        return Launcher(handle, _engines.plan(handle, graph, [engine_id], knobs))

    def autotune(
        self,
        handle: Handle,
        arrays: Mapping[Any, Any],
        *,
        engine: str | None = None,
        deterministic: bool = False,
        fuse: bool = True,
        knobs: KnobSettings | None = None,
        retune: bool = False,
        progress: bool = True,
    ) -> list[AutotuneResult]:
        """As `build`, but times the engines, tiles and splits on `arrays`. The winner is `plan`.

        It returns what it timed, the winner first, and keeps that in the kernel cache. A later call
        for the same graph and kind of device times nothing, unless it says `retune`. The knobs that
        are given stay fixed. `progress` shows a bar on a terminal or in a notebook.
        """
        fixed = _knobs.gather(knobs, deterministic, fuse)
        state = self._choose_engines(handle, engine)
        state.plan, results = _autotune.autotune(
            state.graph, self._engine_ids(), fixed, arrays, retune=retune, progress=progress
        )
        state.engine_ids, state.knobs = [state.plan.engine_id], dict(results[0].knobs)
        return results

    def _choose_engines(self, handle: Handle, engine: str | None) -> _Progress:
        self.build_operation_graph(handle)
        progress = self._reached(self._progress, "build_operation_graph")
        check(lib.hipdnnBackendValidateGraph_ext(progress.graph.descriptor.pointer))
        if engine is None:
            self.create_execution_plans()
        else:
            progress.engine_ids = [_engines.find(handle, progress.graph.descriptor, engine)]
        return progress

    def explain(self, handle: Handle | None = None) -> list[EngineAnswer]:
        """Each engine's yes, or its reason for no, with the best engine first."""
        handle = Handle() if handle is None else handle
        return _engines.explain(handle, self._lower_for(handle))

    def build_operation_graph(self, handle: Handle) -> None:
        """Assigns the missing uids and finalizes a new `descriptor`. Earlier plans are dropped."""
        graph = FinalizedGraph(handle, self._lower_for(handle), Bindings(self.nodes, handle.device))
        self._progress = _Progress(self._state(), graph)

    def create_execution_plans(
        self, modes: Sequence[HeuristicMode] = (HeuristicMode.FALLBACK,)
    ) -> None:
        """Ranks the engines that accept the graph, and raises if none does."""
        if set(modes) != {HeuristicMode.FALLBACK}:
            raise InvalidGraphError(f"modes must be [HeuristicMode.FALLBACK], not {modes!r}")
        progress = self._reached(self._progress, "build_operation_graph")
        preferred = self.preferred_engine_id
        ranked = _engines.rank(progress.graph.handle, progress.graph.descriptor, preferred)
        progress.engine_ids, progress.knobs, progress.plan = ranked, {}, None
        if preferred not in (None, ranked[0]):
            message = f"the preferred engine {preferred} is absent or refuses the graph"
            warnings.warn(f"{message}, so another runs it", stacklevel=2)

    def create_execution_plan_ext(self, engine_id: int, knob_settings: KnobSettings = ()) -> None:
        """In place of `create_execution_plans`: one engine, and its knobs. Raises if it refuses."""
        progress = self._reached(self._progress, "build_operation_graph")
        knobs = _knobs.gather(knob_settings)
        _engines.config_for(progress.graph.descriptor, engine_id, knobs)
        progress.engine_ids, progress.knobs, progress.plan = [engine_id], knobs, None

    def get_knobs_for_engine(self, engine_id: int) -> list[Knob]:
        """The engine's knobs, with the ranges that they have for this graph."""
        return list(self.get_knob_lookup_for_engine(engine_id).values())

    def get_knob_lookup_for_engine(self, engine_id: int) -> dict[str, Knob]:
        return _knobs.knobs_of(self._engine(engine_id))

    def get_behavior_notes_for_engine(self, engine_id: int) -> list[BehaviorNote | int]:
        return _knobs.notes_of(self._engine(engine_id))

    def get_ranked_engine_ids(self) -> list[int]:
        progress = self._reached(self._progress, "build_operation_graph")
        return _engines.rank(progress.graph.handle, progress.graph.descriptor, None)

    def check_support(self) -> None:
        """Raises unless `create_execution_plans` has found an engine."""
        self._engine_ids()

    def build_plans(self, *, deterministic: bool = False, fuse: bool = True) -> None:
        """Compiles the graph with the best engine."""
        progress = self._reached(self._progress, "build_operation_graph")
        handle, descriptor, _ = progress.graph
        knobs = _knobs.gather(progress.knobs, deterministic, fuse)
        built = _engines.plan(handle, descriptor, self._engine_ids(), knobs)
        progress.plan = Plan(progress.graph, built)

    @property
    def plan(self) -> Plan:
        """The plan that was last built, tuned or loaded."""
        return self._reached(
            self._progress.plan if self._progress else None, "build or build_plans"
        )

    def get_workspace_size(self) -> int:
        return self.plan.workspace_size

    def get_execution_plan_engine_id(self) -> int:
        return self.plan.engine_id

    def execute(
        self,
        handle: Handle,
        variant_pack: Mapping[Any, Any],
        workspace: Any = None,
        override_uids: Sequence[Any] = (),
        override_shapes: Shapes = (),
        override_strides: Shapes = (),
    ) -> None:
        """Runs the built plan on the handle's stream, writing into the outputs that are given.

        Keys are tensors, uids or names. Values are arrays, `DeviceBuffer`s or integer addresses;
        nothing can be checked about an address. With no workspace, one is made for this call.

        If the graph has `is_override_shape_enabled`, the last three give some tensors other dims
        and strides for this run.
        """
        plan = self.plan
        shapes = overridden(plan._graph.bindings, override_uids, override_shapes, override_strides)
        plan._execute_pack(require_handle(handle), variant_pack, workspace, shapes)

    def _engine(self, engine_id: int) -> Descriptor:
        progress = self._reached(self._progress, "build_operation_graph")
        return _engines.engine_for(progress.graph.descriptor, engine_id)

    def _engine_ids(self) -> list[int]:
        progress = self._reached(self._progress, "build_operation_graph")
        return self._reached(progress.engine_ids, "create_execution_plans")

    @staticmethod
    def _reached(result: _Step | None, step: str) -> _Step:
        if result is None:
            raise InvalidGraphError(f"call {step} first")
        return result

    # Saving and loading

    def to_binary(self, *, with_plan: bool = False) -> bytes:
        """The graph in the FlatBuffers format of AMD's hipDNN. It assigns the missing uids.

        `with_plan` makes it a container that also holds `plan`.
        """
        if not with_plan:
            return self._lower(sort=False).to_binary()
        plan, progress = self.plan, self._reached(self._progress, "build")
        if progress.state != self._state():
            raise InvalidGraphError(
                "the graph has changed since its plan was built: build it again"
            )
        return _saved_plans.save_with_graph(plan.descriptor, progress.graph.descriptor)

    def to_compiled_plan_binary(self) -> bytes:
        """`plan`, with its knobs and compiled kernels."""
        return _saved_plans.save(self.plan.descriptor)

    serialize_compiled_plan = to_compiled_plan_binary

    def to_json(self) -> str:
        """The graph in the JSON format of AMD's hipDNN. It assigns the missing uids."""
        return self._lower(sort=False).to_json()

    @_loader
    def from_binary(self, *handle_and_data: Any, trust_kernels: bool = False) -> Self:
        """from_binary([handle,] data) loads a graph; with a handle, it also finalizes it.

        With a handle, the plan in a container becomes `plan`, or a warning says why not. Its
        kernels are compiled again unless `trust_kernels` lets the file's own code run.
        """
        handle, data = _split(handle_and_data)
        graph = Descriptor.from_binary(data)
        self._load(handle, graph)
        if handle is not None and _saved_plans.is_container_with_plan(bytes(data)):
            try:
                plan = _saved_plans.load(handle, data, trust_kernels)
                its_graph = _saved_plans.graph_of(plan) or graph
                if its_graph.to_binary() != graph.to_binary():
                    raise InvalidGraphError("it is the plan of another graph")
                self._take_plan(plan)
            except HipdnnError as error:
                warnings.warn(f"the container's plan is not loaded: {error}", stacklevel=3)
        return self

    @_loader
    def from_compiled_plan_binary(
        self, handle: Handle, data: bytes | bytearray | memoryview, *, trust_kernels: bool = True
    ) -> Self:
        """Loads a saved plan as `plan`, and the graph that it runs. `data` may be a container.

        The plan's kernels are code that will run. For a file that you do not trust, pass
        `trust_kernels=False`, which compiles them again.
        """
        plan = _saved_plans.load(require_handle(handle), data, trust_kernels)
        graph = _saved_plans.graph_of(plan)
        if graph is None and _saved_plans.is_container_with_plan(bytes(data)):
            graph = Descriptor.from_binary(data)
        if graph is None and not self.nodes:
            raise InvalidGraphError(
                "a plugin's plan does not hold its graph: load it into the graph that it was "
                "built from, or save both with to_binary(with_plan=True)"
            )
        if graph is None:
            self.build_operation_graph(handle)
        else:
            self._load(handle, graph)
        self._take_plan(plan)
        return self

    deserialize_compiled_plan = from_compiled_plan_binary

    def _take_plan(self, plan: Descriptor) -> None:
        progress = self._reached(self._progress, "build_operation_graph")
        uids = plan.get(Attribute.EXECUTION_PLAN_TENSOR_UIDS_EXT, AttributeType.INT64)
        if set(uids) != self.get_tensors_by_uid().keys():
            raise InvalidGraphError("the plan's tensors are not those of the graph")
        progress.plan = Plan(progress.graph, plan)
        progress.engine_ids = [progress.plan.engine_id]

    @_loader
    def from_json(self, *handle_and_text: Any) -> Self:
        """from_json([handle,] text) loads a graph; with a handle, it also finalizes it."""
        handle, text = _split(handle_and_text)
        return self._load(handle, Descriptor.from_json(text))

    @_loader
    def deserialize(self, *handle_and_contents: Any) -> Graph:
        """deserialize([handle,] contents) is `from_json` or `from_binary`, as the contents need."""
        _, contents = _split(handle_and_contents)
        return (self.from_json if _is_json(contents) else self.from_binary)(*handle_and_contents)

    @_loader
    def from_backend_descriptor(self, descriptor: Descriptor) -> Self:
        """Loads the graph that a backend descriptor holds, whether or not that is finalized."""
        return self._load(None, descriptor)

    def _load(self, handle: Handle | None, descriptor: Descriptor) -> Self:
        data = descriptor.to_binary()
        loaded = Graph(**lift(descriptor))
        loaded._loaded = loaded._state(), data
        if handle is not None:
            loaded.build_operation_graph(handle)
        vars(self).update(vars(loaded))  # Last, so that a failure leaves this graph as it was.
        return self

    def _repr_svg_(self) -> str | None:
        """How a notebook shows the graph, unless it is too large to read there."""
        return draw(self.name, self.nodes) if 0 < len(self.nodes) <= 1000 else None

    def __getstate__(self) -> dict[str, Any]:
        """Copies and pickles leave the plans behind."""
        return {**vars(self), "_progress": None}


def _split(arguments: Sequence[Any]) -> tuple[Handle | None, Any]:
    if len(arguments) not in (1, 2):
        raise TypeError("expected an optional handle, then the contents of a graph file")
    return arguments[0] if len(arguments) == 2 else None, arguments[-1]


def _is_json(contents: _Contents) -> bool:
    if not isinstance(contents, bytes | bytearray | memoryview):
        return True
    # A FlatBuffer begins with a small 32-bit offset, and JSON never holds a zero byte.
    start = bytes(contents[:4096]).removeprefix(codecs.BOM_UTF8)
    return 0 not in start[:4] and start.lstrip().startswith(b"{")
