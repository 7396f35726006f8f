"""Batch normalization.

x is [N, C, ...], and every parameter and statistic is [1, C, 1, ...]. `inv_variance` is
1 / sqrt(variance + epsilon), of the variance that divides by the count.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from .fields import (
    IN,
    OUT,
    Need,
    Schema,
    accessors,
    tensor,
    tensor_list,
)
from .methods import GraphMethods, configure
from .operation import Operation

if TYPE_CHECKING:
    from .tensor import Tensor

_RUNNING = (
    "prev_running_mean",
    "prev_running_variance",
    "momentum",
    "next_running_mean",
    "next_running_variance",
)


@dataclass(kw_only=True, eq=False)
class BatchnormAttributes(Operation):
    """y = scale * (x - mean) * inv_variance + bias, with the statistics of this batch.

    Each next running statistic is (1 - momentum) * previous + momentum * this batch's, where the
    variance divides by the count less one. `epsilon` and `momentum` have one element.
    """

    schema = Schema(
        call="batchnorm",
        union_tag=4,
        descriptor_type="HIPDNN_BACKEND_OPERATION_BATCHNORM_DESCRIPTOR_EXT",
        operation_type="HIPDNN_OPERATION_TYPE_BATCHNORM_EXT",
        compute_type_attribute="HIPDNN_ATTR_BATCHNORM_COMP_TYPE_EXT",
        tensor_prefix="HIPDNN_ATTR_OPERATION_BATCHNORM_",
        tensor_order=("x", "scale", "bias", "epsilon", "y", "mean", "inv_variance", *_RUNNING),
        together=(("mean", "inv_variance"), _RUNNING),
    )

    x: Tensor | None = tensor(IN, "X_EXT", 0, Need.REQUIRED)
    scale: Tensor | None = tensor(IN, "SCALE_EXT", 1, Need.REQUIRED)
    bias: Tensor | None = tensor(IN, "BIAS_EXT", 2, Need.REQUIRED)
    epsilon: Tensor | None = tensor(IN, "EPSILON_EXT", 3, Need.REQUIRED)
    peer_stats: list[Tensor] = tensor_list(IN, "PEER_STATS_EXT", 4)
    prev_running_mean: Tensor | None = tensor(IN, "PREV_RUNNING_MEAN_EXT", 5)
    prev_running_variance: Tensor | None = tensor(IN, "PREV_RUNNING_VARIANCE_EXT", 6)
    momentum: Tensor | None = tensor(IN, "MOMENTUM_EXT", 7)
    y: Tensor | None = tensor(OUT, "Y_EXT", 8, Need.REQUIRED)
    mean: Tensor | None = tensor(OUT, "MEAN_EXT", 9)
    inv_variance: Tensor | None = tensor(OUT, "INV_VARIANCE_EXT", 10)
    next_running_mean: Tensor | None = tensor(OUT, "NEXT_RUNNING_MEAN_EXT", 11)
    next_running_variance: Tensor | None = tensor(OUT, "NEXT_RUNNING_VARIANCE_EXT", 12)

    set_x, get_x = accessors(x)
    set_scale, get_scale = accessors(scale)
    set_bias, get_bias = accessors(bias)
    set_epsilon, get_epsilon = accessors(epsilon)
    set_peer_stats, get_peer_stats = accessors(peer_stats)
    set_prev_running_mean, get_prev_running_mean = accessors(prev_running_mean)
    set_prev_running_variance, get_prev_running_variance = accessors(prev_running_variance)
    set_momentum, get_momentum = accessors(momentum)
    set_y, get_y = accessors(y)
    set_mean, get_mean = accessors(mean)
    set_inv_variance, get_inv_variance = accessors(inv_variance)
    set_next_running_mean, get_next_running_mean = accessors(next_running_mean)
    set_next_running_variance, get_next_running_variance = accessors(next_running_variance)

    def set_previous_running_stats(self, mean: Tensor, variance: Tensor, momentum: Tensor) -> Self:
        self.prev_running_mean, self.prev_running_variance = mean, variance
        return self.set_momentum(momentum)


@dataclass(kw_only=True, eq=False)
class BatchnormInferenceAttributes(Operation):
    """y = scale * (x - mean) * inv_variance + bias, with given statistics."""

    schema = Schema(
        call="batchnorm_inference",
        union_tag=1,
        descriptor_type="HIPDNN_BACKEND_OPERATION_BATCHNORM_INFERENCE_DESCRIPTOR_EXT",
        operation_type="HIPDNN_OPERATION_TYPE_BATCHNORM_INFERENCE_EXT",
        compute_type_attribute="HIPDNN_ATTR_BATCHNORM_INF_COMP_TYPE_EXT",
        tensor_prefix="HIPDNN_ATTR_OPERATION_BATCHNORM_INFERENCE_",
    )

    x: Tensor | None = tensor(IN, "X_EXT", 0, Need.REQUIRED)
    mean: Tensor | None = tensor(IN, "MEAN_EXT", 1, Need.REQUIRED)
    inv_variance: Tensor | None = tensor(IN, "INV_VARIANCE_EXT", 2, Need.REQUIRED)
    scale: Tensor | None = tensor(IN, "SCALE_EXT", 3, Need.REQUIRED)
    bias: Tensor | None = tensor(IN, "BIAS_EXT", 4, Need.REQUIRED)
    y: Tensor | None = tensor(OUT, "Y_EXT", 5, Need.REQUIRED)

    set_x, get_x = accessors(x)
    set_mean, get_mean = accessors(mean)
    set_inv_variance, get_inv_variance = accessors(inv_variance)
    set_scale, get_scale = accessors(scale)
    set_bias, get_bias = accessors(bias)
    set_y, get_y = accessors(y)


@dataclass(kw_only=True, eq=False)
class BatchnormInferenceAttributesVarianceExt(Operation):
    """y = scale * (x - mean) / sqrt(variance + epsilon) + bias, with given statistics."""

    schema = Schema(
        call="batchnorm_inference_variance_ext",
        table="BatchnormInferenceAttributesVarianceExt",
        union_tag=8,
        descriptor_type="HIPDNN_BACKEND_OPERATION_BATCHNORM_INFERENCE_VARIANCE_DESCRIPTOR_EXT",
        operation_type="HIPDNN_OPERATION_TYPE_BATCHNORM_INFERENCE_VARIANCE_EXT",
        compute_type_attribute="HIPDNN_ATTR_BATCHNORM_INF_VAR_COMP_TYPE_EXT",
        tensor_prefix="HIPDNN_ATTR_OPERATION_BATCHNORM_INFERENCE_VARIANCE_",
    )

    x: Tensor | None = tensor(IN, "X_EXT", 0, Need.REQUIRED)
    mean: Tensor | None = tensor(IN, "MEAN_EXT", 1, Need.REQUIRED)
    variance: Tensor | None = tensor(IN, "VARIANCE_EXT", 2, Need.REQUIRED)
    scale: Tensor | None = tensor(IN, "SCALE_EXT", 3, Need.REQUIRED)
    bias: Tensor | None = tensor(IN, "BIAS_EXT", 4, Need.REQUIRED)
    y: Tensor | None = tensor(OUT, "Y_EXT", 5, Need.REQUIRED)
    epsilon: Tensor | None = tensor(IN, "EPSILON_EXT", 6, Need.REQUIRED)

    set_x, get_x = accessors(x)
    set_mean, get_mean = accessors(mean)
    set_variance, get_variance = accessors(variance)
    set_scale, get_scale = accessors(scale)
    set_bias, get_bias = accessors(bias)
    set_y, get_y = accessors(y)
    set_epsilon, get_epsilon = accessors(epsilon)


@dataclass(kw_only=True, eq=False)
class BatchnormBackwardAttributes(Operation):
    """The gradients of batch normalization in training.

    Without the forward pass's `mean` and `inv_variance` it recomputes them, with epsilon 1e-5.
    """

    schema = Schema(
        call="batchnorm_backward",
        union_tag=3,
        descriptor_type="HIPDNN_BACKEND_OPERATION_BATCHNORM_BACKWARD_DESCRIPTOR_EXT",
        operation_type="HIPDNN_OPERATION_TYPE_BATCHNORM_BACKWARD_EXT",
        compute_type_attribute="HIPDNN_ATTR_BATCHNORM_BACKWARD_COMP_TYPE_EXT",
        tensor_prefix="HIPDNN_ATTR_OPERATION_BATCHNORM_BACKWARD_",
        tensor_order=("dy", "x", "scale", "dx", "dscale", "dbias"),
        together=(("mean", "inv_variance"),),
    )

    dy: Tensor | None = tensor(IN, "DY_EXT", 0, Need.REQUIRED)
    x: Tensor | None = tensor(IN, "X_EXT", 1, Need.REQUIRED)
    mean: Tensor | None = tensor(IN, "MEAN_EXT", 2)
    inv_variance: Tensor | None = tensor(IN, "INV_VARIANCE_EXT", 3)
    scale: Tensor | None = tensor(IN, "SCALE_EXT", 4, Need.REQUIRED)
    peer_stats: list[Tensor] = tensor_list(IN, "PEER_STATS_EXT", 5)
    dx: Tensor | None = tensor(OUT, "DX_EXT", 6, Need.REQUIRED)
    dscale: Tensor | None = tensor(OUT, "DSCALE_EXT", 7, Need.REQUIRED)
    dbias: Tensor | None = tensor(OUT, "DBIAS_EXT", 8, Need.REQUIRED)

    set_dy, get_dy = accessors(dy)
    set_x, get_x = accessors(x)
    set_mean, get_mean = accessors(mean)
    set_inv_variance, get_inv_variance = accessors(inv_variance)
    set_scale, get_scale = accessors(scale)
    set_peer_stats, get_peer_stats = accessors(peer_stats)
    set_dx, get_dx = accessors(dx)
    set_dscale, get_dscale = accessors(dscale)
    set_dbias, get_dbias = accessors(dbias)

    def set_saved_mean_and_inv_variance(self, mean: Tensor, inv_variance: Tensor) -> Self:
        return self.set_mean(mean).set_inv_variance(inv_variance)


class BatchnormMethods(GraphMethods):
    def batchnorm(
        self,
        x: Tensor,
        scale: Tensor,
        bias: Tensor,
        attributes: BatchnormAttributes | None = None,
        **fields: Any,
    ) -> list[Any]:
        """Returns y, mean, inv_variance, next_running_mean and next_running_variance.

        The last two are None unless the previous running statistics and the momentum are given.
        """
        node = configure(BatchnormAttributes, attributes, fields, x=x, scale=scale, bias=bias)
        results = ["y", "mean", "inv_variance"]
        if None not in (node.prev_running_mean, node.prev_running_variance, node.momentum):
            results += ["next_running_mean", "next_running_variance"]
        return [*self._add(node, *results)[:3], node.next_running_mean, node.next_running_variance]

    def batchnorm_inference(
        self,
        x: Tensor,
        mean: Tensor,
        inv_variance: Tensor,
        scale: Tensor,
        bias: Tensor,
        attributes: BatchnormInferenceAttributes | None = None,
        **fields: Any,
    ) -> Tensor:
        """Batch normalization with a given mean and 1 / sqrt(variance + epsilon)."""
        node = configure(
            BatchnormInferenceAttributes,
            attributes,
            fields,
            x=x,
            mean=mean,
            inv_variance=inv_variance,
            scale=scale,
            bias=bias,
        )
        return self._add(node, "y")[0]

    def batchnorm_inference_variance_ext(
        self,
        x: Tensor,
        mean: Tensor,
        variance: Tensor,
        scale: Tensor,
        bias: Tensor,
        epsilon: Tensor | float,
        attributes: BatchnormInferenceAttributesVarianceExt | None = None,
        **fields: Any,
    ) -> Tensor:
        """Batch normalization with a given mean and variance."""
        node = configure(
            BatchnormInferenceAttributesVarianceExt,
            attributes,
            fields,
            x=x,
            mean=mean,
            variance=variance,
            scale=scale,
            bias=bias,
            epsilon=epsilon,
        )
        return self._add(node, "y")[0]

    def batchnorm_backward(
        self,
        dy: Tensor,
        x: Tensor,
        scale: Tensor,
        attributes: BatchnormBackwardAttributes | None = None,
        **fields: Any,
    ) -> list[Tensor]:
        """The gradients of batch normalization. Returns dx, dscale and dbias."""
        node = configure(BatchnormBackwardAttributes, attributes, fields, dy=dy, x=x, scale=scale)
        return self._add(node, "dx", "dscale", "dbias")
