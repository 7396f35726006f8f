"""Builds the plans of a graph's calls in the background, while Inductor compiles its own part."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.node import map_aggregate

from ..._functional.cache import diverted, plan_for
from ..._functional.recipe import Recipe
from ...ops.dtypes import as_data_type
from .._attention import OPERATORS as ATTENTION
from .._operators import KERNELS
from . import private
from .nodes import arguments_of, fake, has_fixed_sizes
from .region_operator import REGION

_PLANNERS = ThreadPoolExecutor(thread_name_prefix="hipdnn")


def plan_meanwhile(graph: Graph) -> None:
    """Where a plan fails, the call tries again and raises the error."""
    with diverted(functools.partial(_submit, set())):
        for node in graph.nodes:
            if node.target in ATTENTION and has_fixed_sizes(node.all_input_nodes):
                _make_lazy(node)
            if (node.target is REGION or node.target in ATTENTION) and fake(node)[0].is_cuda:
                KERNELS[node.target](*map_aggregate(fake(arguments_of(node)), _example))


def _make_lazy(node: Node) -> None:
    names = [parameter.name for parameter in private.schema(node.target).arguments]
    node.update_arg(names.index("lazy"), True)


def _example(argument: Any) -> Any:
    """With the sizes of the call that is being compiled."""
    if isinstance(argument, Tensor):
        return argument.new_empty_strided(*map_aggregate(_geometry(argument), _example))
    is_symbol = isinstance(argument, torch.SymInt | torch.SymFloat)
    return private.example_size(argument) if is_symbol else argument


def _geometry(tensor: Tensor) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return tuple(tensor.shape), tensor.stride()


def _submit(
    seen: set[str],
    recipe: Recipe,
    settings: tuple[Any, ...],
    arrays: Mapping[str, Tensor],
    scalars: Mapping[str, Any],
    options: Mapping[str, Any],
) -> None:
    platform = "hip" if torch.version.hip else "cuda"
    layouts = [
        (as_data_type(x.dtype), *_geometry(x), f"{platform}:{x.device.index}")
        for x in arrays.values()
    ]
    arguments = recipe, settings, tuple(arrays), layouts, tuple(scalars), options
    if repr(arguments) not in seen:  # Equal layers share a plan.
        seen.add(repr(arguments))
        _PLANNERS.submit(plan_for, *arguments)
