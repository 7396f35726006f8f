"""Gathers the methods of `Graph` that add an operation, and gives them their tensors."""

from __future__ import annotations

import numbers

from ..ops import (
    Operation,
    batchnorm,
    block_scale,
    convolution,
    custom,
    groupnorm,
    indexing,
    layernorm,
    matmul,
    pointwise,
    reduction,
    resample,
    sdpa,
    views,
)
from ..ops.fields import Kind
from ..ops.tensor import Tensor

# The roles that automatic tensor names do not simply put in upper case.
_ROLE_NAMES = {"do": "dO", "dq": "dQ", "dk": "dK", "dv": "dV"}

# The ports that take a number in place of a tensor with that value.
_SCALAR_PORTS = ("epsilon", "momentum")


class GraphOperations(
    batchnorm.BatchnormMethods,
    block_scale.BlockScaleMethods,
    convolution.ConvolutionMethods,
    custom.CustomOpMethods,
    groupnorm.GroupnormMethods,
    indexing.IndexingMethods,
    layernorm.LayernormMethods,
    matmul.MatmulMethods,
    pointwise.PointwiseMethods,
    reduction.ReductionMethods,
    resample.ResampleMethods,
    sdpa.SdpaMethods,
    views.ViewMethods,
):
    """Each method appends a node and returns its results, which are virtual until `set_output`."""

    nodes: list[Operation]

    def _new_result(self) -> Tensor:
        return Tensor(is_virtual=True)

    def _add(self, node: Operation, *results: str) -> list[Tensor]:
        for name in _SCALAR_PORTS:
            if isinstance(number := getattr(node, name, None), numbers.Real):
                setattr(node, name, Tensor().set_value(float(number)))
        for port in results:
            if getattr(node, port) is None:
                setattr(node, port, self._new_result())
        node.name = node.name or f"{node.schema.node_name}_{len(self.nodes)}"
        for index, (field, tensor) in enumerate(node.ports()):
            if not isinstance(tensor, Tensor):
                raise TypeError(
                    f"{node.label}: {field.name} must be a Tensor, such as "
                    f"Graph.tensor_like makes, not {type(tensor).__name__}"
                )
            role = _ROLE_NAMES.get(field.name, field.name.upper())
            suffix = f"_{index}" if field.kind is Kind.TENSOR_LIST else ""
            tensor.name = tensor.name or f"{node.name}::{role}{suffix}"
        self.nodes.append(node)
        return [getattr(node, port) for port in results]
