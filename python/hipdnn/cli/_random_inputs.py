"""Makes up the inputs that were not given: seeded random values that suit each tensor's role."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .. import ops
from .._graph.graph import Graph
from .._runtime.handle import Handle
from ..ops import DataType, Operation, PointwiseMode, ReductionMode
from ..ops.dtypes import SUB_BYTE_BITS, TO_NUMPY
from ..ops.fields import Role
from ..ops.shapes import packed_strides
from ..ops.tensor import Tensor
from ._memory import Arrays, Memory

_POSITIVE_PORTS = ("variance", "prev_running_variance", "inv_variance", "inv_rms")
_POSITIVE_MODES = (
    PointwiseMode.LOG,
    PointwiseMode.SQRT,
    PointwiseMode.RSQRT,
    PointwiseMode.RECIPROCAL,
)
_USUAL_VALUES = {"epsilon": 1e-5, "momentum": 0.1}
_WIDE_FLOATS = (DataType.DOUBLE, DataType.FLOAT, DataType.HALF, DataType.BFLOAT16)


def complete(graph: Graph, memory: Memory, given: Arrays, seed: int, handle: Handle) -> Arrays:
    """Every input. What a backward pass takes from its forward pass is computed on `handle`."""
    missing = set(memory.inputs) - given.keys()
    draws, arrays = _Draws(seed), dict(given)

    def store(tensor: Tensor, values: Any) -> None:
        arrays[tensor] = array = memory.zeros(tensor)
        if tensor.data_type in SUB_BYTE_BITS:
            values = draws.generator(tensor).integers(0, 256, array.shape)
        array[...] = values if np.size(values) == 1 else np.resize(values, array.shape)

    for offsets, pitch in memory.pitches.items():
        if offsets in missing:
            store(offsets, pitch * np.arange(offsets.get_volume()))
    for node in graph.nodes:
        for field, tensor in node.ports(Role.INPUT):
            is_open = tensor in missing and tensor not in arrays
            if is_open and (values := draws.for_role(node, field.name, tensor)) is not None:
                store(tensor, values)
    for tensor in missing - arrays.keys():
        store(tensor, draws.anything(tensor))
    for node in graph.nodes:
        for tensor, values in _from_forward(graph, node, missing, arrays, draws, handle):
            if tensor.ragged_offset is None:
                store(tensor, values)
            else:
                arrays[tensor] = values
    return {tensor: arrays[tensor] for tensor in memory.inputs}


class _Draws:
    def __init__(self, seed: int) -> None:
        self._seed = seed

    def generator(self, tensor: Tensor) -> np.random.Generator:
        """Each tensor has its own, so that giving one input changes no other."""
        return np.random.default_rng([self._seed, tensor.get_uid() % 2**64])

    def anything(self, tensor: Tensor) -> Any:
        generator, data_type = self.generator(tensor), tensor.data_type
        kind = TO_NUMPY[data_type].kind if data_type in TO_NUMPY else "f"
        if kind == "b":
            return generator.random(tensor.dim) < 0.75
        if kind in "iu":
            return generator.integers(-4 if kind == "i" else 0, 5, tensor.dim)
        if data_type is DataType.FP8_E8M0:
            return self.positive(tensor)
        wide = data_type is DataType.DOUBLE
        return generator.standard_normal(tensor.dim, np.float64 if wide else np.float32)

    def positive(self, tensor: Tensor) -> Any:
        return self.generator(tensor).uniform(1, 2, tensor.dim)

    def weights(self, tensor: Tensor, terms: int) -> Any:
        """Weights under which a sum keeps its size, so that a deep graph does not overflow."""
        return self.anything(tensor) * terms**-0.5 if tensor.data_type in _WIDE_FLOATS else None

    def for_role(self, node: Any, port: str, tensor: Tensor) -> Any:
        """None where any value will do."""
        if port in _USUAL_VALUES:
            return _USUAL_VALUES[port]
        if port in _POSITIVE_PORTS:
            return self.positive(tensor)
        match node, port:
            case ops.SdpaAttributes() | ops.SdpaBackwardAttributes(), _:
                return self._for_attention(node, port, tensor)
            case ops.MoeGroupedMatmulAttributes() | ops.MoeGroupedMatmulBwdAttributes(), _:
                return self._for_experts(node, port, tensor)
            case ops.ConvFpropAttributes() | ops.ConvDgradAttributes(), "w":
                return self.weights(tensor, math.prod(tensor.dim[1:]))
            case ops.MatmulAttributes(), "b":
                return self.weights(tensor, tensor.dim[-2])
            case ops.GatherAttributes(x=Tensor(dim=dim), axis=axis), "index":
                return self.generator(tensor).integers(dim[axis], size=tensor.dim)
            case ops.BlockScaleDequantizeAttributes(), "scale":
                return self.positive(tensor)
            case ops.PointwiseAttributes(mode=PointwiseMode.DIV), "in_1":
                return self.positive(tensor)
            case ops.PointwiseAttributes(mode=PointwiseMode.TAN), _:
                return self.generator(tensor).uniform(-1, 1, tensor.dim)
            case ops.PointwiseAttributes(mode=mode), _ if mode in _POSITIVE_MODES:
                return self.positive(tensor)
            case ops.ReductionAttributes(mode=ReductionMode.MUL | ReductionMode.MUL_NO_ZEROS), _:
                logs = self.weights(tensor, tensor.get_volume())
                return None if logs is None else np.exp(logs)
        return None

    def _for_attention(self, node: Any, port: str, tensor: Tensor) -> Any:
        generator, kept = self.generator(tensor), 1 - (node.dropout_probability or 0)
        match port:
            case "seq_len_q" | "seq_len_kv":
                longest = _longest(node, port.removeprefix("seq_len_"))
                return generator.integers((longest + 1) // 2, longest + 1, tensor.dim)
            case "cu_seqlens_q" | "cu_seqlens_kv":
                side, entries = port.removeprefix("cu_seqlens_"), tensor.get_volume() - 1
                tokens = (node.q if side == "q" else node.k).dim[2]
                longest = min(_longest(node, side), -(-tokens // entries))
                lengths = generator.integers((longest + 1) // 2, longest + 1, entries)
                return np.cumsum([0, *lengths]).clip(max=tokens)
            case "page_table_k" | "page_table_v":
                pages = generator.permutation(getattr(node, port[-1]).dim[0])
                return np.resize(pages, tensor.dim)
            case "seed" | "offset":
                return generator.integers(2**31)
            case "block_mask":
                return generator.integers(0, 256, tensor.dim)
            case "dropout_mask":
                return generator.random(tensor.dim) < (kept if kept < 1 else 0.9)
            case "dropout_scale":
                return 1 / kept if kept else 0
            case "dropout_scale_inv":
                return kept
            case "scale":
                return node.q.dim[3] ** -0.5
        return 1 if port.startswith(("scale_", "descale_")) else None

    def _for_experts(self, node: Any, port: str, tensor: Tensor) -> Any:
        tokens, index = node.token.dim[1], getattr(node, "token_index", None)
        if port == "weight":
            return self.weights(tensor, tensor.dim[1])
        if port == "first_token_offset":
            rows = tokens if index is None else index.dim[1]
            later = self.generator(tensor).integers(0, rows + 1, tensor.dim[0] - 1)
            return np.sort([0, *later])
        if port not in ("token_index", "token_ks"):
            return None
        # No two rows may scatter to one, so both tensors come from one permutation.
        places = np.resize(self.generator(index or tensor).permutation(tokens), tensor.dim)
        if node.mode is not ops.MoeGroupedMatmulMode.SCATTER:
            return places
        return places // node.top_k if port == "token_index" else places % node.top_k


def _longest(node: Any, side: str) -> int:
    """The most queries ("q") or keys ("kv") that a batch entry can have."""
    longest: int = node.q.dim[2]
    bounds = [getattr(node, f"max_seqlen_{side}")]
    if side == "kv":
        table = getattr(node, "page_table_k", None)
        longest = node.k.dim[2] * (1 if table is None else math.prod(table.dim[1:]))
        bounds.append(getattr(node, "max_seq_len_kv", None))
    return min([longest, *(int(bound) for bound in bounds if bound)])


def _from_forward(
    graph: Graph, node: Any, missing: set[Tensor], arrays: Arrays, draws: _Draws, handle: Handle
) -> Iterator[tuple[Tensor, Any]]:
    """Attention's o and stats, and max pooling's index, are valid only as a forward pass's."""
    inputs, fields = dict(arrays), {field.name for field in node.fields()}
    forward_class: Any
    if isinstance(node, ops.SdpaBackwardAttributes) and {node.o, node.stats} & missing:
        ports, forward_class = ["o", "stats"], ops.SdpaAttributes
        changes = {"sink_token": node.sink, "generate_stats": True}
    elif isinstance(node, ops.ResampleBwdAttributes) and node.index in missing:
        ports, forward_class = ["index"], ops.ResampleFwdAttributes
        x, y = (_like(each, data_type=DataType.FLOAT) for each in (node.dx, node.dy))
        inputs[x] = draws.anything(x)
        changes = {"x": x, "y": y, "generate_index": True}
    else:
        return
    results = {port: _like(getattr(node, port)) for port in ports}
    shared = {f.name: getattr(node, f.name) for f in forward_class.fields() if f.name in fields}
    forward = forward_class(name=f"the forward pass of {node.name}", **shared | changes | results)
    nodes = [*_producers(graph.nodes, forward), forward]
    memory = Memory(nodes)
    outputs = memory.run(Graph(nodes=nodes).build(handle), inputs)
    for port, result in results.items():
        if getattr(node, port) in missing:
            yield getattr(node, port), outputs[result]


def _like(tensor: Any, **changes: Any) -> Tensor:
    """A tensor of the same dims that can be written."""
    if tensor.ragged_offset is None:
        changes["stride"] = packed_strides(tensor.dim)
    copy: Tensor = dataclasses.replace(tensor, uid=None, is_virtual=False, **changes)
    return copy


def _producers(nodes: Sequence[Operation], reader: Operation) -> list[Operation]:
    """Those of the sorted nodes on which `reader` depends."""
    needed, found = {tensor for _, tensor in reader.ports(Role.INPUT)}, []
    for node in reversed(nodes):
        if any(tensor in needed for _, tensor in node.ports(Role.OUTPUT)):
            needed.update(tensor for _, tensor in node.ports(Role.INPUT))
            found.append(node)
    return found[::-1]
