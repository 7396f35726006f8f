"""Gathers the methods of `Graph` that add an operation, and gives them their tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..ops import (
    DataType,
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
from ..ops.dtypes import as_data_type
from ..ops.fields import Kind
from ..ops.operators import NUMBERS
from ..ops.tensor import Tensor

# The roles that automatic tensor names do not simply put in upper case.
_ROLE_NAMES = {"do": "dO", "dq": "dQ", "dk": "dK", "dv": "dV"}

# The ports that take a number in place of a tensor with that value.
_SCALAR_PORTS = ("epsilon", "momentum")
_OPERANDS = ("in_0", "in_1", "in_2")

WIDER_THAN_FLOAT = (DataType.DOUBLE, DataType.INT32, DataType.INT64)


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
    compute_data_type: DataType
    intermediate_data_type: DataType

    def _new_result(self) -> Tensor:
        return Tensor(is_virtual=True)

    def _operand(self, node: Operation, number: Any) -> Tensor:
        """A constant in the type that the node computes in, which a wider one would raise."""
        number = number.item() if isinstance(number, np.generic) else number
        compute = as_data_type(node.compute_data_type)
        if compute is DataType.NOT_SET:
            compute = as_data_type(self.compute_data_type)
        if isinstance(number, bool) or (isinstance(number, int) and "INT" in str(compute)):
            return Tensor().set_value(number)
        types = [compute, self.intermediate_data_type]
        types += [getattr(operand, "data_type", None) for _, operand in node.ports()]
        is_wide = any(as_data_type(each) in WIDER_THAN_FLOAT for each in types)
        return Tensor(data_type=DataType.DOUBLE if is_wide else DataType.FLOAT).set_value(number)

    def _add(self, node: Operation, *results: str) -> list[Tensor]:
        for name in _SCALAR_PORTS:
            if isinstance(number := getattr(node, name, None), NUMBERS):
                setattr(node, name, Tensor().set_value(float(number)))
        for name in _OPERANDS if isinstance(node, pointwise.PointwiseAttributes) else ():
            if type(number := getattr(node, name)) is not Tensor and isinstance(number, NUMBERS):
                setattr(node, name, self._operand(node, number))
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
            tensor.belong_to(self)
        self.nodes.append(node)
        return [getattr(node, port) for port in results]
