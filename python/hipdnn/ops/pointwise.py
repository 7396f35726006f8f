"""Functions of single elements."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .enums import PointwiseMode
from .fields import (
    IN,
    OUT,
    Irregular,
    Kind,
    Need,
    Schema,
    accessors,
    parameter,
    tensor,
)
from .methods import GraphMethods, configure
from .operation import Operation

if TYPE_CHECKING:
    from .tensor import Tensor


@dataclass(kw_only=True, eq=False)
class PointwiseAttributes(Operation):
    """out_0 = mode(in_0[, in_1[, in_2]]), with the inputs broadcast as in NumPy.

    ReLU is clipped to `relu_lower_clip` (default 0) and `relu_upper_clip` (default none), and has
    the slope `relu_lower_clip_slope` (default 0) below. `swish_beta`, `elu_alpha` and
    `softplus_beta` default to 1. GEN_INDEX counts along `axis`.
    """

    schema = Schema(
        call="pointwise",
        union_tag=2,
        descriptor_type="HIPDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR",
        operation_type="HIPDNN_OPERATION_TYPE_POINTWISE_EXT",
        compute_type_attribute="HIPDNN_ATTR_POINTWISE_MATH_PREC",
        tensor_prefix="HIPDNN_ATTR_OPERATION_POINTWISE_",
        parameter_prefix="HIPDNN_ATTR_POINTWISE_",
        json_group="inputs",
        tensor_order=("in_0", "out_0"),
    )

    in_0: Tensor | None = tensor(IN, "IN_0_EXT", 5, Need.REQUIRED)
    in_1: Tensor | None = tensor(IN, "IN_1_EXT", 6)
    in_2: Tensor | None = tensor(IN, "IN_2_EXT", 7)
    out_0: Tensor | None = tensor(OUT, "OUT_0_EXT", 8, Need.REQUIRED)
    mode: PointwiseMode = parameter(
        PointwiseMode, "MODE", 0, Need.REQUIRED, Irregular(wire_name="operation")
    )
    relu_lower_clip: float | None = parameter(Kind.FLOAT, "RELU_LOWER_CLIP", 1, Need.NULLABLE)
    relu_upper_clip: float | None = parameter(Kind.FLOAT, "RELU_UPPER_CLIP", 2, Need.NULLABLE)
    relu_lower_clip_slope: float | None = parameter(
        Kind.FLOAT, "RELU_LOWER_CLIP_SLOPE", 3, Need.NULLABLE
    )
    swish_beta: float | None = parameter(Kind.FLOAT, "SWISH_BETA", 9, Need.NULLABLE)
    elu_alpha: float | None = parameter(Kind.FLOAT, "ELU_ALPHA", 10, Need.NULLABLE)
    softplus_beta: float | None = parameter(Kind.FLOAT, "SOFTPLUS_BETA", 11, Need.NULLABLE)
    axis: int | None = parameter(
        Kind.INT64, "AXIS", 4, Need.NULLABLE, Irregular(wire_name="axis_tensor_uid")
    )

    set_input_0, get_input_0 = accessors(in_0)
    set_input_1, get_input_1 = accessors(in_1)
    set_input_2, get_input_2 = accessors(in_2)
    set_output_0, get_output_0 = accessors(out_0)
    set_mode, get_mode = accessors(mode)
    set_relu_lower_clip, get_relu_lower_clip = accessors(relu_lower_clip)
    set_relu_upper_clip, get_relu_upper_clip = accessors(relu_upper_clip)
    set_relu_lower_clip_slope, get_relu_lower_clip_slope = accessors(relu_lower_clip_slope)
    set_swish_beta, get_swish_beta = accessors(swish_beta)
    set_elu_alpha, get_elu_alpha = accessors(elu_alpha)
    set_softplus_beta, get_softplus_beta = accessors(softplus_beta)
    set_axis, get_axis = accessors(axis)


class PointwiseMethods(GraphMethods):
    def pointwise(
        self,
        a: Tensor | float,
        b: Tensor | float | PointwiseAttributes | None = None,
        c: Tensor | float | PointwiseAttributes | None = None,
        attributes: PointwiseAttributes | None = None,
        **fields: Any,
    ) -> Tensor:
        """A function of one to three tensors or numbers. The attributes may follow the last."""
        if attributes is None and isinstance(c, PointwiseAttributes):
            c, attributes = None, c
        if attributes is None and isinstance(b, PointwiseAttributes):
            b, attributes = None, b
        node = configure(PointwiseAttributes, attributes, fields, in_0=a, in_1=b, in_2=c)
        return self._add(node, "out_0")[0]
