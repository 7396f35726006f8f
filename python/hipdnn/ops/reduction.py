"""Reduction and softmax."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .enums import ReductionMode
from .fields import (
    DEFAULTED,
    IN,
    OUT,
    Irregular,
    Kind,
    Need,
    Schema,
    accessors,
    extension,
    parameter,
    tensor,
)
from .methods import GraphMethods, configure
from .operation import Operation

if TYPE_CHECKING:
    from .tensor import Tensor


@dataclass(kw_only=True, eq=False)
class ReductionAttributes(Operation):
    """Combines x along each axis on which y has size 1. The caller sets y's dims."""

    schema = Schema(
        call="reduction",
        union_tag=18,
        descriptor_type="HIPDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR",
        operation_type="HIPDNN_OPERATION_TYPE_REDUCTION_EXT",
        compute_type_attribute="HIPDNN_ATTR_REDUCTION_COMP_TYPE",
        tensor_prefix="HIPDNN_ATTR_OPERATION_REDUCTION_",
        parameter_prefix="HIPDNN_ATTR_REDUCTION_",
        json_is_flat=True,
    )

    x: Tensor | None = tensor(IN, "XDESC", 1, Need.REQUIRED, Irregular(wire_name="in_tensor_uid"))
    y: Tensor | None = tensor(OUT, "YDESC", 2, Need.REQUIRED, Irregular(wire_name="out_tensor_uid"))
    mode: ReductionMode = parameter(ReductionMode, "OPERATOR", 0, Need.REQUIRED)
    is_deterministic: bool = parameter(Kind.BOOL, "IS_DETERMINISTIC", 3, irregular=DEFAULTED)

    set_x, get_x = accessors(x)
    set_y, get_y = accessors(y)
    set_mode, get_mode = accessors(mode)
    set_is_deterministic, get_is_deterministic = accessors(is_deterministic)


@dataclass(kw_only=True, eq=False)
class SoftmaxAttributes(Operation):
    """y = exp(x) / sum(exp(x)) along `axis`, by default the last. A row of all -inf gives NaN."""

    schema = Schema.own("softmax")

    x: Tensor | None = extension(Kind.TENSOR, IN, Need.REQUIRED)
    y: Tensor | None = extension(Kind.TENSOR, OUT, Need.REQUIRED)
    axis: int | None = extension(Kind.INT64)

    set_x, get_x = accessors(x)
    set_y, get_y = accessors(y)
    set_axis, get_axis = accessors(axis)


class ReductionMethods(GraphMethods):
    def reduction(
        self,
        x: Tensor,
        y: Tensor | ReductionAttributes | None = None,
        attributes: ReductionAttributes | None = None,
        **fields: Any,
    ) -> Tensor:
        """Reduces x into y. With no y it makes one, and the caller sets its dims."""
        if attributes is None and isinstance(y, ReductionAttributes):
            y, attributes = None, y
        node = configure(ReductionAttributes, attributes, fields, x=x, y=y)
        return self._add(node, "y")[0]

    def softmax(
        self,
        x: Tensor,
        axis: int | None = None,
        attributes: SoftmaxAttributes | None = None,
        **fields: Any,
    ) -> Tensor:
        """The softmax along an axis, by default the last."""
        return self._add(configure(SoftmaxAttributes, attributes, fields, x=x, axis=axis), "y")[0]
