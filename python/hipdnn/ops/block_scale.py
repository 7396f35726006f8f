"""Quantization with one scale for each block of values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .fields import (
    DEFAULTED,
    IN,
    OMITTED,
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


@dataclass(kw_only=True, eq=False)
class BlockScaleQuantizeAttributes(Operation):
    """y = x / scale, for blocks of `block_size` values along `axis` (by default the last).

    A block's scale brings its largest magnitude within y's type. `transpose` only changes the
    strides that are inferred for both outputs, so that `axis` is innermost.
    """

    schema = Schema(
        call="block_scale_quantize",
        union_tag=14,
        descriptor_type="HIPDNN_BACKEND_OPERATION_BLOCK_SCALE_QUANTIZE_DESCRIPTOR",
        operation_type="HIPDNN_OPERATION_TYPE_BLOCK_SCALE_QUANTIZE_EXT",
        compute_type_attribute="HIPDNN_ATTR_OPERATION_BLOCK_SCALE_QUANTIZE_MATH_PREC",
        tensor_prefix="HIPDNN_ATTR_OPERATION_BLOCK_SCALE_QUANTIZE_",
    )

    x: Tensor | None = tensor(IN, "XDESC", 0, Need.REQUIRED)
    y: Tensor | None = tensor(OUT, "YDESC", 1, Need.REQUIRED)
    scale: Tensor | None = tensor(OUT, "SCALE_DESC", 2, Need.REQUIRED)
    block_size: int | None = parameter(Kind.INT32, "BLOCK_SIZE", 3, Need.REQUIRED, OMITTED)
    axis: int | None = parameter(Kind.INT64, "AXIS_EXT", 4, Need.NULLABLE, OMITTED)
    transpose: bool = parameter(Kind.BOOL, "TRANSPOSE_EXT", 5, irregular=DEFAULTED)

    set_x, get_x = accessors(x)
    set_y, get_y = accessors(y)
    set_scale, get_scale = accessors(scale)
    set_block_size, get_block_size = accessors(block_size)
    set_axis, get_axis = accessors(axis)
    set_transpose, get_transpose = accessors(transpose)


@dataclass(kw_only=True, eq=False)
class BlockScaleDequantizeAttributes(Operation):
    """y = x * scale, or x * 2^-scale with `is_negative_scale`. y must stay virtual.

    `block_size` gives a block's extent on the last axes of x. The scale has x's rank, and one
    entry for each block, whole or not.
    """

    schema = Schema(
        call="block_scale_dequantize",
        union_tag=13,
        descriptor_type="HIPDNN_BACKEND_OPERATION_BLOCK_SCALE_DEQUANTIZE_DESCRIPTOR",
        operation_type="HIPDNN_OPERATION_TYPE_BLOCK_SCALE_DEQUANTIZE_EXT",
        compute_type_attribute="HIPDNN_ATTR_OPERATION_BLOCK_SCALE_DEQUANTIZE_MATH_PREC",
        tensor_prefix="HIPDNN_ATTR_OPERATION_BLOCK_SCALE_DEQUANTIZE_",
    )

    x: Tensor | None = tensor(IN, "XDESC", 0, Need.REQUIRED)
    scale: Tensor | None = tensor(IN, "SCALE_DESC", 1, Need.REQUIRED)
    y: Tensor | None = tensor(OUT, "YDESC", 2, Need.REQUIRED)
    block_size: Sequence[int] = parameter(
        Kind.INT32_LIST, "BLOCK_SIZE", 3, Need.REQUIRED, DEFAULTED
    )
    is_negative_scale: bool = parameter(Kind.BOOL, "NEG_SCALE", 4, irregular=DEFAULTED)

    set_x, get_x = accessors(x)
    set_scale, get_scale = accessors(scale)
    set_y, get_y = accessors(y)
    set_block_size, get_block_size = accessors(block_size)
    set_is_negative_scale, get_is_negative_scale = accessors(is_negative_scale)


class BlockScaleMethods(GraphMethods):
    def block_scale_quantize(
        self, x: Tensor, attributes: BlockScaleQuantizeAttributes | None = None, **fields: Any
    ) -> tuple[Tensor, Tensor]:
        """Returns y and the scale of each block. The caller sets their types."""
        node = configure(BlockScaleQuantizeAttributes, attributes, fields, x=x)
        y, scale = self._add(node, "y", "scale")
        return y, scale

    def block_scale_dequantize(
        self,
        x: Tensor,
        scale: Tensor,
        attributes: BlockScaleDequantizeAttributes | None = None,
        **fields: Any,
    ) -> Tensor:
        """Multiplies each block of x by its scale, for another operation to read."""
        node = configure(BlockScaleDequantizeAttributes, attributes, fields, x=x, scale=scale)
        return self._add(node, "y")[0]
