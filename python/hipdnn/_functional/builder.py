"""Turns a recipe and the layouts of a call's arrays into a plan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from .._arrays import Layout
from .._errors import InvalidGraphError
from .._graph.graph import Graph
from .._plans.call import Call
from .._plans.planning import build_launcher
from .._runtime.handle import shared_handle
from ..ops import DataType
from ..ops.fields import Role
from ..ops.operation import tensors_of
from ..ops.shapes import packed_strides
from ..ops.tensor import Tensor
from .recipe import Recipe, View, base_of, flag, is_integer


class PlanOptions(TypedDict, total=False):
    """The keywords that every one-call function takes. None means that one is not given.

    `engine` names the only engine to try, such as "GPU_ENGINE". `deterministic` asks for
    bit-identical results from run to run. `approximate` lets a kernel use a coarser formula.
    `tf32` lets matmul and convolution round float32 operands to TF32 on a GPU. `lazy` compiles only
    the kernels that this shape launches, and none for other batch sizes or lengths.
    `threads` is the number of CPU threads, in place of `get_num_threads()`.
    """

    engine: str | None
    deterministic: bool | None
    approximate: bool | None
    tf32: bool | None
    lazy: bool | None
    threads: int | None


def build(
    recipe: Recipe,
    settings: Any,
    layouts: Mapping[str, Layout],
    scalars: Sequence[str],
    options: Mapping[str, Any],
) -> Call:
    engine, knobs, threads = _read_options(recipe, options)
    device = _common_device(layouts)
    graph, inputs, results = _trace(recipe, settings, layouts, scalars)
    unwritten: set[Tensor] = set()
    if any(0 in layout.dim for layout in layouts.values()):
        _validate_empty(recipe, settings, layouts, scalars)
        unwritten = _drop_empty_nodes(graph)

    outputs = []
    for result in results:
        fill = result.fill if isinstance(result, View) else None
        if fill is None and base_of(result) in unwritten:
            fill = 0
        layout = Layout(result.data_type, tuple(result.dim), tuple(result.stride), device)
        outputs.append((layout, fill))

    launcher = None
    if not unwritten.issuperset(map(base_of, results)):
        launcher = build_launcher(shared_handle(device), graph.descriptor, engine, knobs, threads)
    places = {base_of(tensor): at for at, tensor in enumerate([*inputs.values(), *results])}
    tensors = tensors_of(graph.nodes)
    positions = {each: places[base_of(each)] for each in tensors if base_of(each) in places}
    return Call(launcher, positions, [inputs[name].data_type for name in scalars], outputs)


def _name(recipe: Recipe) -> str:
    return f"hipdnn.{recipe.__name__}"


def _read_options(
    recipe: Recipe, options: Mapping[str, Any]
) -> tuple[str | None, dict[str, int], int]:
    """The engine's name, the knobs that are turned on, and the number of threads or 0."""
    for name in options.keys() - PlanOptions.__annotations__.keys():
        raise TypeError(f"{_name(recipe)} has no keyword {name!r}")
    given = {name: value for name, value in options.items() if value is not None}
    engine, threads = given.pop("engine", None), given.pop("threads", 0)
    if not isinstance(engine, str | None):
        raise InvalidGraphError(f'engine must be a name such as "GPU_ENGINE", not {engine!r}')
    if not is_integer(threads) or threads < 0:
        raise InvalidGraphError(f"threads must be an integer, at least 0, not {threads!r}")
    return engine, {name: 1 for name, value in given.items() if flag(name, value)}, int(threads)


def _common_device(layouts: Mapping[str, Layout]) -> str:
    (first_name, first), *others = layouts.items()
    for name, layout in others:
        if layout.device != first.device:
            raise InvalidGraphError(
                f"{name} is on device {layout.device}, but {first_name} is on {first.device}: "
                "move it there first"
            )
    return first.device


def _trace(
    recipe: Recipe, settings: Any, layouts: Mapping[str, Layout], scalars: Sequence[str]
) -> tuple[Graph, dict[str, Tensor], Sequence[Tensor]]:
    """The recipe's graph, its inputs by name, and its results."""
    is_double = any(layout.data_type is DataType.DOUBLE for layout in layouts.values())
    accumulator = DataType.DOUBLE if is_double else DataType.FLOAT
    graph = Graph(compute_data_type=accumulator, intermediate_data_type=accumulator)
    inputs = {
        name: Tensor(name=name, data_type=data_type, dim=list(dim), stride=list(stride))
        for name, (data_type, dim, stride, _) in layouts.items()
    }
    for name in scalars:
        inputs[name] = Tensor(name=name, data_type=accumulator).set_as_runtime_parameter()
    results = recipe(graph, settings, **inputs)
    if not results:
        raise InvalidGraphError(f"{_name(recipe)} is asked for no gradient")
    for result in results:
        base_of(result).set_output(True)
    for node in graph.nodes:
        node.name = _name(recipe)
    return graph, inputs, results


def _validate_empty(
    recipe: Recipe, settings: Any, layouts: Mapping[str, Layout], scalars: Sequence[str]
) -> None:
    """Applies the graph's rules, which take no empty tensor, with an unused size for each 0."""
    unused = 2 + max(size for layout in layouts.values() for size in layout.dim)
    replaced = {}
    for name, layout in layouts.items():
        dim = tuple(size or unused for size in layout.dim)
        replaced[name] = layout._replace(dim=dim, stride=tuple(packed_strides(dim)))
    try:
        _trace(recipe, settings, replaced, scalars)[0].validate()
    except InvalidGraphError as error:
        raise InvalidGraphError(f"{error} (where {unused} stands for a size of 0)") from None


def _drop_empty_nodes(graph: Graph) -> set[Tensor]:
    """Removes each node that has an empty tensor or depends on one. Returns what they wrote."""
    kept, unwritten = [], set[Tensor]()
    for node in graph.nodes:
        if any(0 in tensor.dim or tensor in unwritten for _, tensor in node.ports()):
            unwritten.update(tensor for _, tensor in node.ports(Role.OUTPUT))
        else:
            kept.append(node)
    graph.nodes = kept
    return unwritten
