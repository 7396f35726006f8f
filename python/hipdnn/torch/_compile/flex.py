"""Gives PyTorch's own `flex_attention` call, as Dynamo recorded it, to our operator."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node, map_arg

from ..._errors import InvalidGraphError
from .._block_masks import Blocks
from .._flex import attend


def lower_flex_attention(module: GraphModule) -> None:
    """A call whose functions we cannot trace is left to Inductor."""

    def example(node: Node) -> Any:
        is_function = node.op == "get_attr" and "example_value" not in node.meta
        return getattr(module, str(node.target)) if is_function else node.meta["example_value"]

    for node in module.graph.nodes:
        if is_flex_attention(node):
            arguments: Any = map_arg(node.args, example)
            try:
                with arguments[0].fake_mode, torch.no_grad():
                    _flex_attention(*arguments)
            except InvalidGraphError:
                continue
            node.target = _flex_attention


def is_flex_attention(node: Node) -> bool:
    return node.target is torch.ops.higher_order.flex_attention


def _flex_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    score_mod: Callable[..., Any],
    block_mask: Sequence[Any],
    scale: float,
    options: Mapping[str, Any],
    score_captures: Sequence[Any] = (),
    mask_captures: Sequence[Any] = (),
) -> tuple[Tensor, Tensor, Tensor]:
    """The arguments and results of PyTorch's operator, whose statistics are in base 2."""

    def closure(function: Callable[..., Any], captures: Sequence[Any]) -> Callable[..., Any]:
        # A size that may change becomes a tensor, so that one program serves every value.
        tensors = [
            q.new_full((), each, dtype=torch.int64) if isinstance(each, torch.SymInt) else each
            for each in captures
        ]
        return lambda *arguments: function(*arguments, *tensors)

    *_, rows, columns, mask_mod = block_mask
    size = int(rows), int(columns)
    blocks = Blocks(tuple(block_mask[2:6]), size, closure(mask_mod, mask_captures))
    with_max = options.get("OUTPUT_MAX", False)
    o, lse, top = attend(q, k, v, closure(score_mod, score_captures), blocks, scale, True, with_max)
    unit = 1 if options.get("BACKEND") == "FLASH" else 1 / math.log(2)
    return o, lse * unit, (top if with_max else lse.detach()) * unit
