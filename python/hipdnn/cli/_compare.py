"""How far two results of one graph may differ."""

from __future__ import annotations

import numpy as np

from .. import ops
from .._graph.graph import Graph
from ..ops import DataType
from ..ops.fields import Role
from ..ops.tensor import Tensor
from ._memory import Array

# A few roundings of the largest value. The two widest types also leave room for long sums.
_TOLERANCES = {
    DataType.DOUBLE: 1e-10,
    DataType.FLOAT: 1e-4,
    DataType.HALF: 4e-3,
    DataType.BFLOAT16: 3e-2,
    DataType.FP8_E4M3: 0.15,
    DataType.FP8_E4M3_FNUZ: 0.15,
    DataType.FP8_E5M2: 0.3,
    DataType.FP8_E5M2_FNUZ: 0.3,
}
_HOPPER_FP8 = {DataType.FP8_E4M3, DataType.FP8_E5M2}


def tolerances(graph: Graph, engine: str, in_operand_types: bool = False) -> dict[Tensor, float]:
    """For each result, that of the narrowest type to which anything before it is rounded.

    Attention rounds its weights to its operands' type. With `in_operand_types`, so may any node.
    Hopper's FP8 accumulators are little finer than HALF.
    """
    found: dict[Tensor, float] = {}
    coarse = _gemms_of_fp8(graph) if engine == "HOPPER_ENGINE" else set()
    for node in graph.nodes:
        rounds = in_operand_types or isinstance(
            node, ops.SdpaAttributes | ops.SdpaBackwardAttributes
        )
        inherited = 0.0
        for _, tensor in node.ports(Role.INPUT):
            own = _TOLERANCES.get(tensor.data_type, 0)
            own = own if rounds else min(own, _TOLERANCES[DataType.FLOAT])
            inherited = max(inherited, found.get(tensor, own))
        for _, tensor in node.ports(Role.OUTPUT):
            of_accumulator = _TOLERANCES[DataType.HALF] if tensor in coarse else 0
            found[tensor] = max(inherited, of_accumulator, _TOLERANCES.get(tensor.data_type, 0))
    return found


def _gemms_of_fp8(graph: Graph) -> set[Tensor]:
    """The results of matmuls whose operands are both stored as FP8, with block scales or not."""
    stored: dict[Tensor, DataType] = {}
    results: set[Tensor] = set()
    for node in graph.nodes:
        inputs, outputs = ([x for _, x in node.ports(role)] for role in (Role.INPUT, Role.OUTPUT))
        if isinstance(node, ops.BlockScaleDequantizeAttributes):
            stored[outputs[0]] = inputs[0].data_type
        is_gemm = isinstance(node, ops.MatmulAttributes | ops.MoeGroupedMatmulAttributes)
        if is_gemm and {stored.get(x, x.data_type) for x in inputs[:2]} <= _HOPPER_FP8:
            results.update(outputs)
    return results


def error_of(result: Array, expected: Array) -> float:
    """The largest difference over the largest value; for integers, the share that differ.

    It is NaN if the two match only in being NaN, which shows nothing.
    """
    if expected.dtype.kind in "biu":
        return float(np.mean(result != expected))
    wide = np.float64 if expected.dtype == np.float64 else np.float32
    result, expected = result.astype(wide), expected.astype(wide)
    finite = np.isfinite(expected)
    if not np.array_equal(result[~finite], expected[~finite], equal_nan=True):
        return np.inf
    if not finite.any() and np.isnan(expected).any():
        return np.nan
    with np.errstate(over="ignore"):
        difference = float(np.abs(result[finite] - expected[finite]).max(initial=0))
    if np.isnan(difference):
        return np.inf
    return difference / (float(np.abs(expected[finite]).max(initial=0)) or 1)
