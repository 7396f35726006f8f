"""Layer normalization and RMS normalization, which both work over the last axes of x."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from .enums import NormFwdPhase
from .fields import (
    IN,
    OMITTED,
    OUT,
    Irregular,
    Kind,
    Need,
    Presence,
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
class LayernormAttributes(Operation):
    """y = scale * (x - mean) * inv_variance + bias, over the last `normalized_dim_count` axes.

    That count defaults to the axes that the scale covers. `inv_variance` is
    1 / sqrt(variance + epsilon). The statistics have x's dims, with 1 on the normalized axes.
    """

    schema = Schema(
        call="layernorm",
        union_tag=11,
        descriptor_type="HIPDNN_BACKEND_OPERATION_LAYERNORM_DESCRIPTOR_EXT",
        operation_type="HIPDNN_OPERATION_TYPE_LAYERNORM_EXT",
        compute_type_attribute="HIPDNN_ATTR_LAYERNORM_COMP_TYPE_EXT",
        tensor_prefix="HIPDNN_ATTR_OPERATION_LAYERNORM_",
        together=(("mean", "inv_variance"),),
    )

    x: Tensor | None = tensor(IN, "X_EXT", 0, Need.REQUIRED)
    scale: Tensor | None = tensor(IN, "SCALE_EXT", 1, Need.REQUIRED)
    bias: Tensor | None = tensor(IN, "BIAS_EXT", 2, Need.REQUIRED)
    epsilon: Tensor | None = tensor(IN, "EPSILON_EXT", 3, Need.REQUIRED)
    y: Tensor | None = tensor(OUT, "Y_EXT", 4, Need.REQUIRED)
    mean: Tensor | None = tensor(OUT, "MEAN_EXT", 6)
    inv_variance: Tensor | None = tensor(OUT, "INV_VARIANCE_EXT", 7)
    normalized_dim_count: int = parameter(Kind.INT64, "NORMALIZED_DIM_COUNT_EXT", 5)
    forward_phase: NormFwdPhase = parameter(
        NormFwdPhase,
        "FWD_PHASE_EXT",
        8,
        Need.REQUIRED,
        Irregular(json_presence=Presence.DEFAULT_IF_MISSING, json_as_number=True),
    )

    set_x, get_x = accessors(x)
    set_scale, get_scale = accessors(scale)
    set_bias, get_bias = accessors(bias)
    set_epsilon, get_epsilon = accessors(epsilon)
    set_y, get_y = accessors(y)
    set_mean, get_mean = accessors(mean)
    set_inv_variance, get_inv_variance = accessors(inv_variance)
    set_normalized_dim_count, get_normalized_dim_count = accessors(normalized_dim_count)
    set_forward_phase, get_forward_phase = accessors(forward_phase)


@dataclass(kw_only=True, eq=False)
class LayernormBackwardAttributes(Operation):
    """The gradients of layer normalization.

    Without the forward pass's `mean` and `inv_variance` it recomputes them, with `epsilon` or 1e-5.
    """

    schema = Schema(
        call="layernorm_backward",
        union_tag=20,
        descriptor_type="HIPDNN_BACKEND_OPERATION_LAYERNORM_BACKWARD_DESCRIPTOR_EXT",
        operation_type="HIPDNN_OPERATION_TYPE_LAYERNORM_BACKWARD_EXT",
        compute_type_attribute="HIPDNN_ATTR_LAYERNORM_BACKWARD_COMP_TYPE_EXT",
        tensor_prefix="HIPDNN_ATTR_OPERATION_LAYERNORM_BACKWARD_",
        parameter_prefix="HIPDNN_ATTR_LAYERNORM_BACKWARD_",
        together=(("mean", "inv_variance"),),
    )

    dy: Tensor | None = tensor(IN, "DY_EXT", 0, Need.REQUIRED)
    x: Tensor | None = tensor(IN, "X_EXT", 1, Need.REQUIRED)
    scale: Tensor | None = tensor(IN, "SCALE_EXT", 2, Need.REQUIRED)
    mean: Tensor | None = tensor(IN, "MEAN_EXT", 3)
    inv_variance: Tensor | None = tensor(IN, "INV_VARIANCE_EXT", 4)
    epsilon: Tensor | None = tensor(
        IN, "EPSILON_EXT", 5, irregular=Irregular(json_alias="epsilon_uid")
    )
    dx: Tensor | None = tensor(OUT, "DX_EXT", 6, Need.REQUIRED)
    dscale: Tensor | None = tensor(OUT, "DSCALE_EXT", 7, Need.REQUIRED)
    dbias: Tensor | None = tensor(OUT, "DBIAS_EXT", 8, Need.REQUIRED)
    normalized_dim_count: int = parameter(Kind.INT64, "NORMALIZED_DIM_COUNT_EXT", 9)

    set_dy, get_dy = accessors(dy)
    set_x, get_x = accessors(x)
    set_scale, get_scale = accessors(scale)
    set_mean, get_mean = accessors(mean)
    set_inv_variance, get_inv_variance = accessors(inv_variance)
    set_epsilon, get_epsilon = accessors(epsilon)
    set_dx, get_dx = accessors(dx)
    set_dscale, get_dscale = accessors(dscale)
    set_dbias, get_dbias = accessors(dbias)
    set_normalized_dim_count, get_normalized_dim_count = accessors(normalized_dim_count)

    def set_saved_mean_and_inv_variance(self, mean: Tensor, inv_variance: Tensor) -> Self:
        return self.set_mean(mean).set_inv_variance(inv_variance)


@dataclass(kw_only=True, eq=False)
class RMSNormAttributes(Operation):
    """y = scale * x * inv_rms + bias, where inv_rms = 1 / sqrt(mean(x^2) + epsilon).

    The scale has x's rank: x's sizes on the last axes, which are normalized, and 1 before them.
    The first axis is never normalized. The bias is optional.
    """

    schema = Schema(
        call="rmsnorm",
        table="RMSNormAttributes",
        union_tag=10,
        descriptor_type="HIPDNN_BACKEND_OPERATION_RMSNORM_DESCRIPTOR_EXT",
        operation_type="HIPDNN_OPERATION_TYPE_RMSNORM_EXT",
        compute_type_attribute="HIPDNN_ATTR_RMSNORM_COMP_TYPE_EXT",
        tensor_prefix="HIPDNN_ATTR_OPERATION_RMSNORM_",
        node_name="RMSNorm",
    )

    x: Tensor | None = tensor(IN, "X_EXT", 0, Need.REQUIRED)
    scale: Tensor | None = tensor(IN, "SCALE_EXT", 1, Need.REQUIRED)
    epsilon: Tensor | None = tensor(IN, "EPSILON_EXT", 2, Need.REQUIRED)
    y: Tensor | None = tensor(OUT, "Y_EXT", 3, Need.REQUIRED)
    bias: Tensor | None = tensor(IN, "BIAS_EXT", 4, irregular=OMITTED)
    inv_rms: Tensor | None = tensor(OUT, "INV_RMS_EXT", 5, irregular=OMITTED)
    forward_phase: NormFwdPhase = parameter(
        NormFwdPhase, "FWD_PHASE_EXT", 6, Need.REQUIRED, OMITTED
    )

    set_x, get_x = accessors(x)
    set_scale, get_scale = accessors(scale)
    set_epsilon, get_epsilon = accessors(epsilon)
    set_y, get_y = accessors(y)
    set_bias, get_bias = accessors(bias)
    set_inv_rms, get_inv_rms = accessors(inv_rms)
    set_forward_phase, get_forward_phase = accessors(forward_phase)


@dataclass(kw_only=True, eq=False)
class RMSNormBackwardAttributes(Operation):
    """The gradients of RMS normalization, from the forward pass's `inv_rms`."""

    schema = Schema(
        call="rmsnorm_backward",
        table="RMSNormBackwardAttributes",
        union_tag=17,
        descriptor_type="HIPDNN_BACKEND_OPERATION_RMSNORM_BACKWARD_DESCRIPTOR_EXT",
        operation_type="HIPDNN_OPERATION_TYPE_RMSNORM_BACKWARD_EXT",
        compute_type_attribute="HIPDNN_ATTR_RMSNORM_BACKWARD_COMP_TYPE_EXT",
        tensor_prefix="HIPDNN_ATTR_OPERATION_RMSNORM_BACKWARD_",
        node_name="RMSNormBackward",
    )

    dy: Tensor | None = tensor(IN, "DY_EXT", 0, Need.REQUIRED)
    x: Tensor | None = tensor(IN, "X_EXT", 1, Need.REQUIRED)
    scale: Tensor | None = tensor(IN, "SCALE_EXT", 2, Need.REQUIRED)
    inv_rms: Tensor | None = tensor(IN, "INV_RMS_EXT", 3, Need.REQUIRED)
    dx: Tensor | None = tensor(OUT, "DX_EXT", 4, Need.REQUIRED)
    dscale: Tensor | None = tensor(OUT, "DSCALE_EXT", 5, Need.REQUIRED)
    dbias: Tensor | None = tensor(OUT, "DBIAS_EXT", 6, irregular=OMITTED)
    _compute_dbias: bool = field(default=False, init=False, repr=False)

    set_dy, get_dy = accessors(dy)
    set_x, get_x = accessors(x)
    set_scale, get_scale = accessors(scale)
    set_inv_rms, get_inv_rms = accessors(inv_rms)
    set_dx, get_dx = accessors(dx)
    set_dscale, get_dscale = accessors(dscale)
    set_dbias, get_dbias = accessors(dbias)

    def set_compute_dbias(self, compute: bool) -> Self:
        """Asks `Graph.rmsnorm_backward` for the gradient of the bias too."""
        self._compute_dbias = compute
        return self

    def get_compute_dbias(self) -> bool:
        return self._compute_dbias or self.dbias is not None


class LayernormMethods(GraphMethods):
    def layernorm(
        self,
        x: Tensor,
        scale: Tensor,
        bias: Tensor,
        attributes: LayernormAttributes | None = None,
        **fields: Any,
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """Layer normalization. Returns y, mean and inv_variance, which are None in INFERENCE."""
        node = configure(LayernormAttributes, attributes, fields, x=x, scale=scale, bias=bias)
        trains = node.forward_phase is NormFwdPhase.TRAINING
        results = ("y", "mean", "inv_variance") if trains else ("y",)
        return self._add(node, *results)[0], node.mean, node.inv_variance

    def layernorm_backward(
        self,
        dy: Tensor,
        x: Tensor,
        scale: Tensor,
        attributes: LayernormBackwardAttributes | None = None,
        **fields: Any,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The gradients of layer normalization. Returns dx, dscale and dbias."""
        node = configure(LayernormBackwardAttributes, attributes, fields, dy=dy, x=x, scale=scale)
        dx, dscale, dbias = self._add(node, "dx", "dscale", "dbias")
        return dx, dscale, dbias

    def rmsnorm(
        self,
        x: Tensor,
        scale: Tensor,
        attributes: RMSNormAttributes | None = None,
        **fields: Any,
    ) -> tuple[Tensor, Tensor | None]:
        """RMS normalization. Returns y, and inv_rms, which is None in INFERENCE."""
        node = configure(RMSNormAttributes, attributes, fields, x=x, scale=scale)
        results = ("y", "inv_rms") if node.forward_phase is NormFwdPhase.TRAINING else ("y",)
        return self._add(node, *results)[0], node.inv_rms

    def rmsnorm_backward(
        self,
        dy: Tensor,
        x: Tensor,
        scale: Tensor,
        inv_rms: Tensor,
        attributes: RMSNormBackwardAttributes | None = None,
        **fields: Any,
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Returns the gradients dx and dscale, and dbias or None as `compute_dbias` says."""
        node = configure(
            RMSNormBackwardAttributes,
            attributes,
            fields,
            dy=dy,
            x=x,
            scale=scale,
            inv_rms=inv_rms,
        )
        results = ("dx", "dscale", "dbias") if node.get_compute_dbias() else ("dx", "dscale")
        dx, dscale, *_ = self._add(node, *results)
        return dx, dscale, node.dbias
