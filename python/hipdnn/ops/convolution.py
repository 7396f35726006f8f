"""Convolution and its two gradients."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, TypeVar

from .enums import ConvolutionMode
from .fields import (
    IN,
    OUT,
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

_Node = TypeVar("_Node", bound=Operation)


@dataclass(kw_only=True, eq=False)
class _Convolution(Operation):
    """The geometry. Each list has one entry for each spatial axis, and all four are required."""

    pre_padding: Sequence[int] = parameter(Kind.INT64_LIST, "PRE_PADDINGS", 3, Need.REQUIRED)
    post_padding: Sequence[int] = parameter(Kind.INT64_LIST, "POST_PADDINGS", 4, Need.REQUIRED)
    stride: Sequence[int] = parameter(Kind.INT64_LIST, "FILTER_STRIDES", 5, Need.REQUIRED)
    dilation: Sequence[int] = parameter(Kind.INT64_LIST, "DILATIONS", 6, Need.REQUIRED)
    conv_mode: ConvolutionMode = parameter(
        ConvolutionMode, "CONV_MODE", 7, Need.REQUIRED, default=ConvolutionMode.CROSS_CORRELATION
    )

    set_pre_padding, get_pre_padding = accessors(pre_padding)
    set_post_padding, get_post_padding = accessors(post_padding)
    set_stride, get_stride = accessors(stride)
    set_dilation, get_dilation = accessors(dilation)
    set_convolution_mode, get_convolution_mode = accessors(conv_mode)

    def set_padding(self, padding: Sequence[int]) -> Self:
        """Pads both ends of each axis alike."""
        return self.set_pre_padding(list(padding)).set_post_padding(list(padding))


@dataclass(kw_only=True, eq=False)
class ConvFpropAttributes(_Convolution):
    """Convolves x [N, C, ...] with the filters w [K, C / groups, ...], giving y [N, K, ...].

    The paddings, `stride` and `dilation` are required, with one entry for each spatial axis.
    """

    schema = Schema(
        call="conv_fprop",
        table="ConvolutionFwdAttributes",
        union_tag=5,
        descriptor_type="HIPDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR",
        operation_type="HIPDNN_OPERATION_TYPE_CONVOLUTION_FORWARD_EXT",
        compute_type_attribute="HIPDNN_ATTR_CONVOLUTION_COMP_TYPE",
        tensor_prefix="HIPDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_",
        parameter_prefix="HIPDNN_ATTR_CONVOLUTION_",
        json_group="parameters",
        node_name="ConvolutionFprop",
    )

    x: Tensor | None = tensor(IN, "X", 0, Need.REQUIRED)
    w: Tensor | None = tensor(IN, "W", 1, Need.REQUIRED)
    y: Tensor | None = tensor(OUT, "Y", 2, Need.REQUIRED)

    set_x, get_x = accessors(x)
    set_w, get_w = accessors(w)
    set_y, get_y = accessors(y)


@dataclass(kw_only=True, eq=False)
class ConvDgradAttributes(_Convolution):
    """The gradient dx of a convolution's input, from its result's gradient dy and the filters w.

    The caller sets dx's dims, since several inputs give a result of the same size.
    """

    schema = Schema(
        call="conv_dgrad",
        table="ConvolutionBwdAttributes",
        union_tag=6,
        descriptor_type="HIPDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR",
        operation_type="HIPDNN_OPERATION_TYPE_CONVOLUTION_BACKWARD_DATA_EXT",
        compute_type_attribute="HIPDNN_ATTR_CONVOLUTION_COMP_TYPE",
        tensor_prefix="HIPDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_",
        parameter_prefix="HIPDNN_ATTR_CONVOLUTION_",
        json_group="parameters",
        node_name="ConvolutionDgrad",
    )

    dy: Tensor | None = tensor(IN, "DY", 0, Need.REQUIRED)
    w: Tensor | None = tensor(IN, "W", 1, Need.REQUIRED)
    dx: Tensor | None = tensor(OUT, "DX", 2, Need.REQUIRED)

    set_dy, get_dy = accessors(dy)
    set_w, get_w = accessors(w)
    set_dx, get_dx = accessors(dx)


@dataclass(kw_only=True, eq=False)
class ConvWgradAttributes(_Convolution):
    """The gradient dw of a convolution's filters, from its input x and its result's gradient dy.

    The caller sets dw's dims, which also say how many groups there are.
    """

    schema = Schema(
        call="conv_wgrad",
        table="ConvolutionWrwAttributes",
        union_tag=7,
        descriptor_type="HIPDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR",
        operation_type="HIPDNN_OPERATION_TYPE_CONVOLUTION_BACKWARD_WEIGHTS_EXT",
        compute_type_attribute="HIPDNN_ATTR_CONVOLUTION_COMP_TYPE",
        tensor_prefix="HIPDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_",
        parameter_prefix="HIPDNN_ATTR_CONVOLUTION_",
        json_group="parameters",
        node_name="ConvolutionWgrad",
    )

    x: Tensor | None = tensor(IN, "X", 0, Need.REQUIRED)
    dy: Tensor | None = tensor(IN, "DY", 1, Need.REQUIRED)
    dw: Tensor | None = tensor(OUT, "DW", 2, Need.REQUIRED)

    set_x, get_x = accessors(x)
    set_dy, get_dy = accessors(dy)
    set_dw, get_dw = accessors(dw)


_DEFAULTS = {"pre_padding": 0, "post_padding": 0, "stride": 1, "dilation": 1}


def _configure(
    cls: type[_Node], attributes: _Node | None, fields: dict[str, Any], **ports: Tensor
) -> _Node:
    """Keywords may be one integer for all axes. With no attribute object, they have defaults."""
    if attributes is None:
        implied = ("pre_padding", "post_padding") if "padding" in fields else ()
        fields = {name: value for name, value in _DEFAULTS.items() if name not in implied} | fields
    for name, value in fields.items():
        if name in (*_DEFAULTS, "padding") and isinstance(value, numbers.Integral):
            fields[name] = [value] * _spatial_axes(list(ports.values()))
    return configure(cls, attributes, fields, **ports)


def _spatial_axes(operands: list[Any]) -> int:
    """Anything that is not a tensor gives 1, and is refused when the node is added."""
    known = next((each for each in operands if getattr(each, "dim", None)), operands[0])
    return max(len(getattr(known, "shape", ())) - 2, 1)


class ConvolutionMethods(GraphMethods):
    """As keywords, `padding` defaults to 0, and `stride` and `dilation` to 1."""

    def conv_fprop(
        self, x: Tensor, w: Tensor, attributes: ConvFpropAttributes | None = None, **fields: Any
    ) -> Tensor:
        """Convolves x with the filters w. By default there is no padding, stride or dilation."""
        node = _configure(ConvFpropAttributes, attributes, fields, x=x, w=w)
        return self._add(node, "y")[0]

    def conv_dgrad(
        self,
        dy: Tensor,
        w: Tensor,
        attributes: ConvDgradAttributes | None = None,
        **fields: Any,
    ) -> Tensor:
        """The gradient of a convolution's input. The caller sets its dims."""
        node = _configure(ConvDgradAttributes, attributes, fields, dy=dy, w=w)
        return self._add(node, "dx")[0]

    def conv_wgrad(
        self,
        dy: Tensor,
        x: Tensor,
        attributes: ConvWgradAttributes | None = None,
        **fields: Any,
    ) -> Tensor:
        """The gradient of a convolution's filters. The caller sets its dims."""
        node = _configure(ConvWgradAttributes, attributes, fields, dy=dy, x=x)
        return self._add(node, "dw")[0]
