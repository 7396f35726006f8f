"""The recipes of attention with a score program, or with the kinds of a block mask."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._errors import InvalidGraphError
from .._graph.graph import Graph
from .._scores.program import MOST_CAPTURES
from ..ops import SdpaAttributes, SdpaBackwardAttributes
from ..ops.tensor import Tensor
from . import attention_recipe
from .attention_recipe import Settings
from .recipe import Recipe, laid_out, view, with_rank

CAPTURES = tuple(f"capture_{number}" for number in range(MOST_CAPTURES))


class ProgramSettings(NamedTuple):
    attention: tuple[Any, ...]  # `Settings`, or its first fields.
    words: tuple[int, ...]
    differentiated: tuple[int, ...] = ()
    mask_lengths: tuple[int, int] | None = None  # As in `BlockMask`.


def sdpa(graph: Graph, settings: ProgramSettings, **tensors: Tensor) -> list[Tensor]:
    return _with_program(attention_recipe.sdpa, graph, settings, tensors)[1]


def sdpa_backward(graph: Graph, settings: ProgramSettings, **tensors: Tensor) -> list[Tensor]:
    """The gradients of the `differentiated` captures come last, in the accumulators' type."""
    node, results = _with_program(attention_recipe.sdpa_backward, graph, settings, tensors)
    for number in settings.differentiated:
        gradient = Tensor(name=f"d{CAPTURES[number]}", is_virtual=True)
        node.dcaptures.append(laid_out(gradient, node.captures[number].dim, node.compute_data_type))
        rank = len(tensors[CAPTURES[number]].dim)
        results.append(view(gradient, gradient.dim[:rank], gradient.stride[:rank]))
    return results


def _with_program(
    recipe: Recipe, graph: Graph, settings: ProgramSettings, tensors: dict[str, Tensor]
) -> tuple[Any, list[Tensor]]:
    others = {name: x for name, x in tensors.items() if name not in (*CAPTURES, "block_kinds")}
    results = list(recipe(graph, Settings(*settings.attention), **others))
    (node,) = (x for x in graph.nodes if isinstance(x, (SdpaAttributes, SdpaBackwardAttributes)))
    captures = [tensors[name] for name in CAPTURES if name in tensors]
    node.captures = [with_rank(each, len(each.dim) or 1) for each in captures]
    node.score_program, node.block_kinds = settings.words, tensors.get("block_kinds")
    if settings.mask_lengths:
        _check_lengths(node, settings.mask_lengths, Settings(*settings.attention))
    return node, results


def _check_lengths(node: Any, most: tuple[int, int], settings: Settings) -> None:
    queries, keys = node.q.dim[2], node.k.dim[2]
    if pages := getattr(node, "page_table_k", None):
        keys *= pages.dim[2]
    # The host does not know how long a packed sequence is.
    if node.cu_seqlens_q:
        queries = settings.max_seqlen_q or 0
    if node.cu_seqlens_kv:
        keys = settings.max_seqlen_kv or 0
    if queries > most[0] or keys > most[1]:
        raise InvalidGraphError(
            f"block_mask was made for the lengths {most}, not {(queries, keys)}"
        )
