"""Convolution."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from .enums import ConvolutionMode
from .fields import Kind, Need, Role, Schema, accessors, parameter, tensor
from .operation import Operation, infer_shape

if TYPE_CHECKING:
    from hipdnn._tensor import Tensor


@dataclass(kw_only=True, eq=False)
class ConvFpropAttributes(Operation):
    """Convolves x [N, C, ...] with the filters w [K, C / groups, ...], giving y [N, K, ...].

    Each list has one entry for each spatial axis, and all four are required.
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

    x: Tensor | None = tensor(Role.INPUT, "X", 0, Need.REQUIRED)
    w: Tensor | None = tensor(Role.INPUT, "W", 1, Need.REQUIRED)
    y: Tensor | None = tensor(Role.OUTPUT, "Y", 2, Need.REQUIRED)
    pre_padding: Sequence[int] = parameter(Kind.INT64_LIST, "PRE_PADDINGS", 3, Need.REQUIRED)
    post_padding: Sequence[int] = parameter(Kind.INT64_LIST, "POST_PADDINGS", 4, Need.REQUIRED)
    stride: Sequence[int] = parameter(Kind.INT64_LIST, "FILTER_STRIDES", 5, Need.REQUIRED)
    dilation: Sequence[int] = parameter(Kind.INT64_LIST, "DILATIONS", 6, Need.REQUIRED)
    conv_mode: ConvolutionMode = parameter(
        ConvolutionMode, "CONV_MODE", 7, Need.REQUIRED, default=ConvolutionMode.CROSS_CORRELATION
    )

    set_x, get_x = accessors(x)
    set_w, get_w = accessors(w)
    set_y, get_y = accessors(y)
    set_pre_padding, get_pre_padding = accessors(pre_padding)
    set_post_padding, get_post_padding = accessors(post_padding)
    set_stride, get_stride = accessors(stride)
    set_dilation, get_dilation = accessors(dilation)
    set_convolution_mode, get_convolution_mode = accessors(conv_mode)

    def set_padding(self, padding: Sequence[int]) -> Self:
        """Pads both ends of each axis alike."""
        return self.set_pre_padding(list(padding)).set_post_padding(list(padding))

    def _infer_shapes(self) -> None:
        assert self.x is not None
        assert self.w is not None
        axes = zip(
            self.x.dim[2:],
            self.w.dim[2:],
            self.pre_padding,
            self.post_padding,
            self.stride,
            self.dilation,
            strict=False,
        )
        spatial = [
            max((size + pre + post - dilation * (taps - 1) - 1) // max(stride, 1) + 1, 1)
            for size, taps, pre, post, stride, dilation in axes
        ]
        infer_shape(self.y, [self.x.dim[0], self.w.dim[0], *spatial], like=self.x)
