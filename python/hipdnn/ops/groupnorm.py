"""Group normalization."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .fields import IN, OUT, Kind, Need, Schema, accessors, extension
from .methods import GraphMethods, configure
from .operation import Operation

if TYPE_CHECKING:
    from .tensor import Tensor


@dataclass(kw_only=True, eq=False)
class GroupnormAttributes(Operation):
    """y = scale * (x - mean) * inv_variance + bias, over each of `groups` runs of x's channels.

    x is [N, C, ...]. `scale` and `bias` are optional, and are [C] or [1, C, 1, ...]. To get the
    statistics, which are [N, groups], pass tensors as `mean` and `inv_variance`.
    """

    schema = Schema.own("groupnorm", together=(("mean", "inv_variance"),))

    x: Tensor | None = extension(Kind.TENSOR, IN, Need.REQUIRED)
    scale: Tensor | None = extension(Kind.TENSOR, IN)
    bias: Tensor | None = extension(Kind.TENSOR, IN)
    epsilon: Tensor | None = extension(Kind.TENSOR, IN, Need.REQUIRED)
    y: Tensor | None = extension(Kind.TENSOR, OUT, Need.REQUIRED)
    mean: Tensor | None = extension(Kind.TENSOR, OUT)
    inv_variance: Tensor | None = extension(Kind.TENSOR, OUT)
    groups: int | None = extension(Kind.INT64, need=Need.REQUIRED)

    set_x, get_x = accessors(x)
    set_scale, get_scale = accessors(scale)
    set_bias, get_bias = accessors(bias)
    set_epsilon, get_epsilon = accessors(epsilon)
    set_y, get_y = accessors(y)
    set_mean, get_mean = accessors(mean)
    set_inv_variance, get_inv_variance = accessors(inv_variance)
    set_groups, get_groups = accessors(groups)


class GroupnormMethods(GraphMethods):
    def groupnorm(
        self,
        x: Tensor,
        scale: Tensor | None = None,
        bias: Tensor | None = None,
        attributes: GroupnormAttributes | None = None,
        **fields: Any,
    ) -> Tensor:
        """Group normalization. It needs `groups`, and `epsilon` defaults to 1e-5."""
        if attributes is None or attributes.epsilon is None:
            fields.setdefault("epsilon", 1e-5)
        node = configure(GroupnormAttributes, attributes, fields, x=x, scale=scale, bias=bias)
        return self._add(node, "y")[0]
