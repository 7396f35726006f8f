"""Pooling and its gradient."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from .enums import (
    PaddingMode,
    ResampleMode,
)
from .fields import (
    IN,
    OMITTED,
    OUT,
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
class _Resample(Operation):
    """The windows. Each list has one entry for each spatial axis, and only `dilation` is optional.

    `dilation` is the distance between a window's elements, and defaults to 1. AMD's formats have no
    place for it, so a node that sets it is saved as a custom op.
    """

    pre_padding: Sequence[int] = parameter(Kind.INT64_LIST, "PRE_PADDINGS", 3, Need.REQUIRED)
    post_padding: Sequence[int] = parameter(Kind.INT64_LIST, "POST_PADDINGS", 4, Need.REQUIRED)
    stride: Sequence[int] = parameter(Kind.INT64_LIST, "STRIDES", 5, Need.REQUIRED)
    window: Sequence[int] = parameter(Kind.INT64_LIST, "WINDOW_DIMS", 6, Need.REQUIRED)
    resample_mode: ResampleMode = parameter(ResampleMode, "MODE", 7, Need.REQUIRED)
    padding_mode: PaddingMode = parameter(PaddingMode, "PADDING_MODE", 8, Need.REQUIRED)
    dilation: Sequence[int] | None = extension(Kind.INT64_LIST)

    set_pre_padding, get_pre_padding = accessors(pre_padding)
    set_post_padding, get_post_padding = accessors(post_padding)
    set_stride, get_stride = accessors(stride)
    set_window, get_window = accessors(window)
    set_resample_mode, get_resample_mode = accessors(resample_mode)
    set_padding_mode, get_padding_mode = accessors(padding_mode)
    set_dilation, get_dilation = accessors(dilation)

    def set_padding(self, padding: Sequence[int]) -> Self:
        """Pads both ends of each axis alike."""
        return self.set_pre_padding(list(padding)).set_post_padding(list(padding))


@dataclass(kw_only=True, eq=False)
class ResampleFwdAttributes(_Resample):
    """Pools x [N, C, ...]. The paddings, `stride` and `window` have an entry for each spatial axis.

    With `generate_index`, max pooling also gives each winner's row-major position in its plane of
    x: the first of a tie, and -1 where padding wins.
    """

    schema = Schema(
        call="resample_fwd",
        union_tag=19,
        descriptor_type="HIPDNN_BACKEND_OPERATION_RESAMPLE_FWD_DESCRIPTOR",
        operation_type="HIPDNN_OPERATION_TYPE_RESAMPLE_FWD",
        compute_type_attribute="HIPDNN_ATTR_RESAMPLE_COMP_TYPE",
        tensor_prefix="HIPDNN_ATTR_OPERATION_RESAMPLE_FWD_",
        parameter_prefix="HIPDNN_ATTR_RESAMPLE_",
        custom_op_id="hipdnn.resample_fwd",
        json_is_flat=True,
    )

    x: Tensor | None = tensor(IN, "XDESC", 0, Need.REQUIRED)
    y: Tensor | None = tensor(OUT, "YDESC", 1, Need.REQUIRED)
    index: Tensor | None = tensor(OUT, "IDXDESC", 2, irregular=OMITTED)
    generate_index: bool | None = parameter(
        Kind.BOOL, "GENERATE_INDEX_EXT", 9, Need.NULLABLE, OMITTED
    )

    set_x, get_x = accessors(x)
    set_y, get_y = accessors(y)
    set_index, get_index = accessors(index)
    set_generate_index, get_generate_index = accessors(generate_index)


@dataclass(kw_only=True, eq=False)
class ResampleBwdAttributes(_Resample):
    """The gradient of pooling. Max pooling needs the forward pass's `index`.

    dx's dims default to those of the smallest input that gives dy's.
    """

    schema = Schema(
        call="resample_bwd",
        union_tag=21,
        descriptor_type="HIPDNN_BACKEND_OPERATION_RESAMPLE_BWD_DESCRIPTOR",
        operation_type="HIPDNN_OPERATION_TYPE_RESAMPLE_BWD_EXT",
        compute_type_attribute="HIPDNN_ATTR_RESAMPLE_COMP_TYPE",
        tensor_prefix="HIPDNN_ATTR_OPERATION_RESAMPLE_BWD_",
        parameter_prefix="HIPDNN_ATTR_RESAMPLE_",
        custom_op_id="hipdnn.resample_bwd",
        json_is_flat=True,
    )

    dy: Tensor | None = tensor(IN, "DYDESC", 0, Need.REQUIRED)
    dx: Tensor | None = tensor(OUT, "DXDESC", 1, Need.REQUIRED)
    index: Tensor | None = tensor(IN, "IDXDESC", 2, irregular=OMITTED)

    set_dy, get_dy = accessors(dy)
    set_dx, get_dx = accessors(dx)
    set_index, get_index = accessors(index)


@dataclass(kw_only=True, eq=False)
class AdaptivePoolAttributes(Operation):
    """Pools x [N, C, ...] to `size`, which has an entry for each spatial axis.

    On an axis of n positions, window i of m runs from floor(i n / m) to ceil((i + 1) n / m), as in
    PyTorch. It takes each window's average, or its maximum if `mode` is MAXPOOL.
    """

    schema = Schema.own("adaptive_pool")

    x: Tensor | None = extension(Kind.TENSOR, IN, Need.REQUIRED)
    y: Tensor | None = extension(Kind.TENSOR, OUT, Need.REQUIRED)
    size: Sequence[int] = extension(Kind.INT64_LIST, need=Need.REQUIRED)
    mode: ResampleMode = extension(ResampleMode, need=Need.DEFAULT)

    set_x, get_x = accessors(x)
    set_y, get_y = accessors(y)
    set_size, get_size = accessors(size)
    set_mode, get_mode = accessors(mode)


class ResampleMethods(GraphMethods):
    def resample(
        self, x: Tensor, attributes: ResampleFwdAttributes | None = None, **fields: Any
    ) -> tuple[Tensor, Tensor | None]:
        """Pooling. Returns y, and the winners' index or None as `generate_index` says."""
        node = configure(ResampleFwdAttributes, attributes, fields, x=x)
        indexes = node.generate_index and node.resample_mode is ResampleMode.MAXPOOL
        results = ("y", "index") if indexes else ("y",)
        return self._add(node, *results)[0], node.index

    def resample_fwd(
        self, x: Tensor, attributes: ResampleFwdAttributes | None = None, **fields: Any
    ) -> Tensor:
        """Pooling, as `resample`, but it returns only y."""
        return self.resample(x, attributes, **fields)[0]

    def resample_bwd(
        self,
        dy: Tensor,
        attributes: ResampleBwdAttributes | None = None,
        index: Tensor | None = None,
        **fields: Any,
    ) -> Tensor:
        """The gradient of pooling. Max pooling needs the forward pass's index."""
        node = configure(ResampleBwdAttributes, attributes, fields, dy=dy, index=index)
        return self._add(node, "dx")[0]

    def adaptive_pool(
        self,
        x: Tensor,
        size: Sequence[int] | None = None,
        attributes: AdaptivePoolAttributes | None = None,
        **fields: Any,
    ) -> Tensor:
        """Pooling to the spatial dims `size`. It averages, unless `mode` is MAXPOOL."""
        node = configure(AdaptivePoolAttributes, attributes, fields, x=x, size=size)
        return self._add(node, "y")[0]
