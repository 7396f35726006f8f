"""The backend that `torch.compile` finds by name, and our pass over Inductor's graphs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch.fx import Graph, GraphModule, Node

from .._enable import enable
from . import private
from .anchors import ANCHORS
from .decompositions import DECOMPOSED_IF_LEFT, decompositions
from .eligibility import anchor_refusal
from .nodes import decompose
from .partition import partition
from .replay import Replayer, signature_of
from .rewrites import loosen_views_of_attention, rewrite

_REPLAYS = "triton.cudagraphs"  # Inductor's name for the option.


class RegionPass(private.CustomGraphPass):  # type: ignore[misc]
    def __call__(self, graph: Graph) -> None:
        with private.fake_mode():
            rewrite(graph)
            for node in [*graph.nodes]:
                # What replaces it may fuse into a region.
                if node.target is private.BATCH_NORM_INFERENCE or (
                    node.target in DECOMPOSED_IF_LEFT & ANCHORS.keys() and anchor_refusal(node)
                ):
                    self.leave(node)
            partition(graph)
            for node in [*graph.nodes]:
                if node.target in DECOMPOSED_IF_LEFT:
                    decompose(node)

    def leave(self, node: Node) -> None:
        decompose(node)

    def uuid(self) -> Any:
        """Part of the key in Inductor's caches."""
        sources = sorted(Path(__file__).parents[1].rglob("*.py"))
        return private.get_hash_for_files(tuple(map(str, sources)))


def compile_with(
    region_pass: RegionPass, module: GraphModule, inputs: Sequence[Any], options: Mapping[str, Any]
) -> Callable[..., Any]:
    settings = {
        "shape_padding": False,  # It times cuBLAS, which runs none of our GEMMs.
        **options,
        _REPLAYS: False,
        "post_grad_custom_pre_pass": region_pass,
    }
    loosen_views_of_attention(module)
    with enable():
        return private.compile_fx(  # type: ignore[no-any-return]
            module, inputs, config_patches=settings, decompositions=decompositions()
        )


def backend(
    module: GraphModule,
    inputs: Sequence[Any],
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """`mode` and `options` are Inductor's, and apply to what is left to it."""
    options = {**private.list_mode_options(mode or "default"), **(options or {})}
    replays = options.get(_REPLAYS, mode != "max-autotune-no-cudagraphs")
    signature = signature_of(module) if replays else None  # Compiling consumes the module.
    compiled = compile_with(RegionPass(), module, inputs, options)
    return Replayer(compiled, signature) if signature else compiled
