"""Which nodes of an ATen graph a region could hold."""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols, statically_known_true

from ...ops.dtypes import TO_NUMPY, as_data_type
from .anchors import ANCHORS
from .nodes import arguments_of, as_list, fake
from .pointwise import CAST, FORMULAS, PREDICATES, has_formula, is_constant
from .values import VIEWS, shares_memory

aten = torch.ops.aten

FLOATS = frozenset({torch.float16, torch.bfloat16, torch.float32, torch.float64})
_MOST_AXES = 8


def tensor_refusal(tensor: torch.Tensor) -> str | None:
    if tensor.device.type not in ("cpu", "cuda"):
        return f"it is on {tensor.device.type}"
    if tensor.layout is not torch.strided:
        return "a tensor is sparse"
    if not 0 < tensor.dim() <= _MOST_AXES:
        return f"a tensor has {tensor.dim()} axes"
    if has_free_unbacked_symbols(tensor):
        return "a size depends on data"
    return "a tensor is empty" if statically_known_true(tensor.numel() == 0) else None


def _is_tensor(each: Any, dtypes: frozenset[torch.dtype]) -> bool:
    return isinstance(each, torch.Tensor) and each.dtype in dtypes and not tensor_refusal(each)


def anchor_refusal(node: Node) -> str | None:
    """Why an anchor must be left to PyTorch, or None."""
    given = [*fake(node.all_input_nodes), *as_list(fake(node))]
    tensors = [each for each in given if isinstance(each, torch.Tensor)]
    if tensors[0].dtype not in FLOATS:
        return f"its type is {tensors[0].dtype}"
    if any(isinstance(each, torch.SymFloat) for each in given):
        return "it takes a number that varies"
    refusal = next(filter(None, map(tensor_refusal, tensors)), None)
    return refusal or ANCHORS[node.target].refusal(*fake(arguments_of(node)))


def is_view(node: Node) -> bool:
    if node.target not in VIEWS:
        return False
    view, base = fake(node), fake(node.args[0])
    return not (tensor_refusal(view) or tensor_refusal(base)) and shares_memory(view, base)


def is_widening(node: Node) -> bool:
    """Whether a node converts 16-bit floats to float32, which any kernel can do as it loads."""
    if node.target is not CAST or not _is_tensor(fake(node), frozenset({torch.float32})):
        return False
    source = node.args[0]
    return fake(source).dtype in (torch.float16, torch.bfloat16) and have_same_strides(node, source)


def have_same_strides(a: Node, b: Node) -> bool:
    steps = zip(fake(a).shape, fake(a).stride(), fake(b).stride(), strict=True)
    return all(statically_known_true((size == 1) | (x == y)) for size, x, y in steps)


def constant_of(node: Node) -> float | None:
    """The value of every element, if a node gives a constant."""
    if node.target in (aten.full.default, aten.scalar_tensor.default):
        number = node.args[-1]
        if fake(node).dtype in FLOATS and is_constant(number):
            return float(TO_NUMPY[as_data_type(fake(node).dtype)].type(number))
    return None


def is_pointwise(node: Node) -> bool:
    if node.target not in FORMULAS or not has_formula(node.target, arguments_of(node)):
        return False
    result = fake(node)
    if not _is_tensor(result, frozenset({torch.bool}) if node.target in PREDICATES else FLOATS):
        return False
    operands = [fake(each) for each in node.all_input_nodes if constant_of(each) is None]
    if not all(_is_tensor(each, FLOATS | {torch.bool}) for each in operands):
        return False
    # A graph has one type of accumulator, so a region holds float64 alone or not at all.
    floats = [each for each in (result, *operands) if each.is_floating_point()]
    return len({each.dtype == torch.float64 for each in floats}) <= 1
