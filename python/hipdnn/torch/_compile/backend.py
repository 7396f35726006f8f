"""The backend that `torch.compile` finds by name, and our pass over Inductor's graphs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor
from torch.fx import Graph, GraphModule, Node

from .._enable import enable
from . import private
from .anchors import ANCHORS
from .attention import replace_constant_masks, share_heads
from .batching import batch
from .before_tracing import prepare
from .decompositions import DECOMPOSED_IF_LEFT, decompositions
from .eligibility import anchor_refusal
from .nodes import decompose, fake, store
from .partition import partition
from .planning import plan_meanwhile
from .replay import Replayer, signature_of
from .rewrites import rewrite

_REPLAYS = "triton.cudagraphs"  # Inductor's name for the option.


class _Pass(private.CustomGraphPass):  # type: ignore[misc]
    def uuid(self) -> Any:
        """Part of the key in Inductor's caches."""
        sources = sorted(Path(__file__).parents[2].rglob("*.py"))
        return private.get_hash_for_files(tuple(map(str, sources)))


class _JointPass(_Pass):
    def __call__(self, graph: Graph) -> None:
        replace_constant_masks(graph)


class RegionPass(_Pass):
    """Runs on the forward graph and on the backward graph."""

    def __call__(self, graph: Graph) -> None:
        with private.fake_mode():
            share_heads(graph)
            rewrite(graph)
            batch(graph)
            for node in [*graph.nodes]:
                is_refused = node.target in ANCHORS and anchor_refusal(node)
                if node.target is private.BATCH_NORM_INFERENCE or (
                    is_refused and node.target in DECOMPOSED_IF_LEFT
                ):
                    self.leave(node)  # What replaces it may fuse into a region.
            partition(graph)
            for node in [*graph.nodes]:
                if node.target in DECOMPOSED_IF_LEFT:
                    decompose(node)
            _store_operands(graph)
            plan_meanwhile(graph)

    def leave(self, node: Node) -> None:
        decompose(node)


def _store_operands(graph: Graph) -> None:
    """Inductor would compute a tensor again for each of our operators that reads a view of it."""
    for node in graph.nodes:
        if getattr(node.target, "namespace", None) != "hipdnn":
            continue
        for operand in node.all_input_nodes:
            while getattr(operand.target, "is_view", False):
                operand = operand.args[0]
            is_computed = isinstance(operand.target, private.Operator)
            if is_computed and isinstance(fake(operand), Tensor):
                store(operand)


def compile_with(
    region_pass: RegionPass, module: GraphModule, inputs: Sequence[Any], options: Mapping[str, Any]
) -> Callable[..., Any]:
    settings = {
        "shape_padding": False,  # It times cuBLAS, which runs none of our GEMMs.
        **options,
        _REPLAYS: False,
        "joint_custom_pre_pass": _JointPass(),
        "post_grad_custom_pre_pass": region_pass,
    }
    prepare(module)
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
