"""Graphs: build, check, save, load and plan them."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import gc
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, Self, cast

from .._arrays import library_of
from .._errors import HipdnnError, InvalidGraphError
from .._plans.autotune import AutotuneResult, autotune
from .._plans.bindings import Bindings
from .._plans.knobs import KnobSettings, gather_knobs
from .._plans.plan import FinalizedGraph, Plan
from .._plans.planning import (
    EngineAnswer,
    candidates,
    explain,
    finalize_graph,
    first_plan,
)
from .._plans.saved_plans import (
    graph_of,
    is_container_with_plan,
    load_plan,
    save_plan,
    save_with_graph,
)
from .._runtime.handle import Handle, require_handle
from .._runtime.plugins import engine_name_to_id
from ..backend import Attribute, AttributeType, Descriptor, check, lib
from ..ops import DataType, Operation
from ..ops.dtypes import as_data_type
from ..ops.fields import accessors
from ..ops.operation import tensors_of
from ..ops.shapes import packed_strides
from ..ops.tensor import Tensor
from .drawing import draw
from .files import is_json
from .lifting import lift
from .lowering import check_nodes, check_unique_uids, infer_dims, lower_graph, sort_nodes
from .operations import WIDER_THAN_FLOAT, GraphOperations
from .snapshots import snapshot
from .stepwise import Progress, StepwiseCalls

_Arguments = ParamSpec("_Arguments")


class _loader(Generic[_Arguments]):
    """A method that loads in place when called on a graph, and into a new one on the class."""

    def __init__(self, method: Callable[Concatenate[Any, _Arguments], Graph]) -> None:
        self._method = method

    def __get__(self, graph: Graph | None, cls: type[Graph]) -> Callable[_Arguments, Graph]:
        @functools.wraps(self._method.__get__(cls))
        def load(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Graph:
            return self._method(cls() if graph is None else graph, *args, **kwargs)

        return load


class _maker(Generic[_Arguments]):
    """A method that makes a tensor. Called on a graph, and not on the class, it is that graph's."""

    def __init__(self, method: Callable[Concatenate[Any, _Arguments], Tensor]) -> None:
        @functools.wraps(method)
        def make(owner: Any, /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Tensor:
            tensor = method(owner, *args, **kwargs)
            return tensor if isinstance(owner, type) else tensor.belong_to(owner)

        self._make = make

    def __get__(self, graph: Graph | None, cls: type[Graph]) -> Callable[_Arguments, Tensor]:
        return MethodType(self._make, cls if graph is None else graph)


class _IntermediateType:
    """A field that, until it is set, is FLOAT, or DOUBLE if FLOAT would round `io_data_type`."""

    def __get__(self, graph: Graph | None, cls: type[Graph]) -> Any:
        chosen = self if graph is None else vars(graph)["intermediate_data_type"]
        if graph is None or not isinstance(chosen, _IntermediateType):
            return chosen
        is_wide = as_data_type(graph.io_data_type) in WIDER_THAN_FLOAT
        return DataType.DOUBLE if is_wide else DataType.FLOAT

    def __set__(self, graph: Graph, value: object) -> None:
        vars(graph)["intermediate_data_type"] = as_data_type(value)


@dataclass(kw_only=True, eq=False)
class Graph(GraphOperations, StepwiseCalls):
    """Operations on tensors. Add them, mark the outputs, then `build` a plan or save the graph.

    A tensor with no type gets `io_data_type`, or `intermediate_data_type` if it is virtual. That
    defaults to FLOAT, or to DOUBLE if `io_data_type` is DOUBLE, INT32 or INT64.

    An operation takes an attribute object, keywords, or both; the keyword `x=1` calls `set_x(1)`,
    or else sets the field `x`. The nodes are copies of those objects, and may be changed in place.
    """

    name: str = dataclasses.field(default="")
    io_data_type: DataType = dataclasses.field(default=DataType.NOT_SET)
    intermediate_data_type: DataType = dataclasses.field(default=cast(Any, _IntermediateType()))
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
        self.io_data_type = as_data_type(self.io_data_type)
        self.compute_data_type = as_data_type(self.compute_data_type)
        # The state that was loaded, and its bytes. Until the graph changes those bytes stand for
        # it, since they hold what descriptors cannot be given: an id, or an unset compute type.
        self._loaded: tuple[object, bytes] | None = None
        self._progress = None
        self._lowering = threading.RLock()  # Lowering sorts the nodes and completes the tensors.

    # Tensors

    @_maker
    def tensor(self, attributes: Tensor | None = None, /, **fields: Any) -> Tensor:
        """A new tensor, from another or from `Tensor`'s fields. Strides default to row-major."""
        value = fields.pop("value", None)
        tensor = dataclasses.replace(attributes or Tensor(), **fields)
        tensor.stride = tensor.stride or packed_strides(tensor.dim)
        return tensor if value is None else tensor.set_value(value)

    @_maker
    def tensor_like(self, source: Any, name: str = "") -> Tensor:
        """A new tensor with no uid, with the type, dims and strides of an array or a tensor."""
        if isinstance(source, Tensor):
            return dataclasses.replace(source, name=name, uid=None)
        label = name or "the source of tensor_like"
        data_type, dim, stride, _ = library_of(source, label).layout(source, label)
        return Tensor(name=name, data_type=data_type, dim=[*dim] or [1], stride=[*stride] or [1])

    def get_tensors_by_uid(self) -> dict[int, Tensor]:
        """The tensors that have a uid, which all have once the graph is lowered or saved."""
        return {each.uid: each for each in tensors_of(self.nodes) if each.uid is not None}

    # Checking and lowering

    def validate(self) -> None:
        """Sorts the nodes, infers what is unset, and applies every rule. It assigns no uids."""
        descriptor = self._lower(sort=True, assign_uids=False)
        if self.nodes:
            check(lib.hipdnnBackendValidateGraph_ext(descriptor.pointer))

    def infer_dims(self, tensor: Tensor) -> None:
        """Sets the dims of a result, and of those that it needs. `Tensor.shape` calls this."""
        infer_dims(self.nodes, tensor)

    def check_no_duplicate_tensor_ids(self) -> None:
        check_unique_uids(tensors_of(self.nodes))

    def topologically_sort_graph(self) -> None:
        self.nodes[:] = sort_nodes(self.nodes)

    def _lower(self, *, sort: bool, assign_uids: bool = True) -> Descriptor:
        """A new descriptor. Only with `sort` are the nodes of an unchanged file reordered."""
        with self._lowering:
            if self._loaded is not None:
                check_nodes(self.nodes)
                if sort:
                    self.topologically_sort_graph()
                if self._loaded[0] == self._state():
                    return Descriptor.from_binary(self._loaded[1])
            return lower_graph(self, assign_uids=assign_uids)

    def _state(self, tensors: Sequence[Tensor] = ()) -> object:
        """A value that compares equal for as long as nothing in the graph changes."""
        own = [value for name, value in vars(self).items() if name[0] != "_" and name != "nodes"]
        return own, list(self.nodes), snapshot([*self.nodes, *(tensors or tensors_of(self.nodes))])

    def _finalize(self, handle: Handle) -> Progress:
        if not self.nodes:
            raise InvalidGraphError("the graph has no operations")
        with self._lowering, _collector_paused():
            descriptor = finalize_graph(handle, self._lower(sort=True))
            tensors = tensors_of(self.nodes)
            bindings = Bindings(self.nodes, tensors, handle.device)
            return Progress(self._state(tensors), FinalizedGraph(handle, descriptor, bindings))

    @property
    def descriptor(self) -> Descriptor:
        """The backend's graph: finalized if the graph is unchanged since it met a handle."""
        if (progress := self._progress) is not None and progress.state == self._state():
            return progress.graph.descriptor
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
        `get_knobs_for_engine` lists. Threads may build one graph at once.
        """
        settings = gather_knobs(knobs, deterministic, fuse)
        state, graph, *_ = self._finalize(Handle() if handle is None else handle)
        engine_ids = candidates(graph.handle, graph.descriptor, engine, self.preferred_engine_id)
        plan = Plan(graph, first_plan(graph.handle, graph.descriptor, engine_ids, settings))
        self._progress = Progress(state, graph, engine_ids, settings, plan)
        return plan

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
        fixed = gather_knobs(knobs, deterministic, fuse)
        state, graph, *_ = self._finalize(handle)
        engine_ids = candidates(handle, graph.descriptor, engine, self.preferred_engine_id)
        plan, results = autotune(graph, engine_ids, fixed, arrays, retune=retune, progress=progress)
        self._progress = Progress(state, graph, [plan.engine_id], dict(results[0].knobs), plan)
        return results

    def explain(self, handle: Handle | None = None) -> list[EngineAnswer]:
        """Each engine's yes, or its reason for no, with the best engine first."""
        graph = self._finalize(Handle() if handle is None else handle).graph
        return explain(graph.handle, graph.descriptor)

    # Saving and loading

    def to_binary(self, *, with_plan: bool = False) -> bytes:
        """The graph in the FlatBuffers format of AMD's hipDNN. It assigns the missing uids.

        `with_plan` makes it a container that also holds `plan`.
        """
        if not with_plan:
            return self._lower(sort=False).to_binary()
        plan, progress = self.plan, self._finalized()
        if progress.state != self._state():
            raise InvalidGraphError(
                "the graph has changed since its plan was built: build it again"
            )
        return save_with_graph(plan.descriptor, progress.graph.descriptor)

    def to_compiled_plan_binary(self) -> bytes:
        """`plan`, with its knobs and compiled kernels."""
        return save_plan(self.plan.descriptor)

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
        if handle is not None and is_container_with_plan(bytes(data)):
            try:
                plan = load_plan(handle, data, trust_kernels)
                its_graph = graph_of(plan) or graph
                if its_graph.to_binary() != graph.to_binary():
                    raise InvalidGraphError("it is the plan of another graph")
                self._take_plan(plan)
            except HipdnnError as error:
                warnings.warn(f"the container's plan is not loaded: {error}", stacklevel=3)
        return self

    @_loader
    def from_compiled_plan_binary(
        self,
        handle: Handle,
        data: bytes | bytearray | memoryview,
        *,
        trust_kernels: bool | None = None,
    ) -> Self:
        """Loads a saved plan as `plan`, and the graph that it runs. `data` may be a container.

        Kernels come from the kernel cache or the compiler. `trust_kernels=True` runs the machine
        code in `data` instead, so pass it only for bytes that you trust. A plugin loads its own
        plan, unless `trust_kernels=False`.
        """
        plan = load_plan(require_handle(handle), data, trust_kernels)
        graph = graph_of(plan)
        if graph is None and is_container_with_plan(bytes(data)):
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
        state, graph, *_ = self._finalized()
        uids = plan.get(Attribute.EXECUTION_PLAN_TENSOR_UIDS_EXT, AttributeType.INT64)
        if set(uids) != self.get_tensors_by_uid().keys():
            raise InvalidGraphError("the plan's tensors are not those of the graph")
        loaded = Plan(graph, plan)
        self._progress = Progress(state, graph, [loaded.engine_id], {}, loaded)

    @_loader
    def from_json(self, *handle_and_text: Any) -> Self:
        """from_json([handle,] text) loads a graph; with a handle, it also finalizes it."""
        handle, text = _split(handle_and_text)
        return self._load(handle, Descriptor.from_json(text))

    @_loader
    def deserialize(self, *handle_and_contents: Any) -> Graph:
        """deserialize([handle,] contents) is `from_json` or `from_binary`, as the contents need."""
        _, contents = _split(handle_and_contents)
        return (self.from_json if is_json(contents) else self.from_binary)(*handle_and_contents)

    @_loader
    def from_backend_descriptor(self, descriptor: Descriptor) -> Self:
        """Loads the graph that a backend descriptor holds, whether or not that is finalized."""
        return self._load(None, descriptor)

    def _load(self, handle: Handle | None, descriptor: Descriptor) -> Self:
        previous, data = vars(self).copy(), descriptor.to_binary()
        try:
            vars(self).update(vars(Graph(**lift(descriptor))))
            self._loaded = self._state(), data
            self._claim_tensors()
            if handle is not None:
                self.build_operation_graph(handle)
        except BaseException:  # A failure leaves this graph as it was.
            vars(self).update(previous)
            raise
        return self

    def _repr_svg_(self) -> str | None:
        """How a notebook shows the graph, unless it is too large to read there."""
        return draw(self.name, self.nodes) if 0 < len(self.nodes) <= 1000 else None

    def __getstate__(self) -> dict[str, Any]:
        """Copies and pickles leave the plans behind."""
        return {**vars(self), "_progress": None, "_lowering": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lowering=threading.RLock())
        self._claim_tensors()

    def _claim_tensors(self) -> None:
        for tensor in tensors_of(self.nodes):
            tensor.belong_to(self)


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Lowering makes many objects and no cycles. Collections would double a large graph's time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _split(arguments: Sequence[Any]) -> tuple[Handle | None, Any]:
    if len(arguments) not in (1, 2):
        raise TypeError("expected an optional handle, then the contents of a graph file")
    return arguments[0] if len(arguments) == 2 else None, arguments[-1]
