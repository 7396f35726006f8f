"""The methods of `Graph` that add an operation."""

from __future__ import annotations

import copy
import numbers
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from . import ops
from ._tensor import Tensor
from ._validation import node_label
from .ops.fields import Kind

_Node = TypeVar("_Node", bound=ops.Operation)

# The roles that automatic tensor names do not simply put in upper case.
_ROLE_NAMES = {"do": "dO", "dq": "dQ", "dk": "dK", "dv": "dV"}

# The ports that take a number in place of a tensor with that value.
_SCALAR_PORTS = ("epsilon", "momentum")


class GraphOperations:
    """Each method appends a node and returns its results, which are virtual until `set_output`."""

    nodes: list[ops.Operation]

    def sdpa(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        attributes: ops.SdpaAttributes | None = None,
        **fields: Any,
    ) -> tuple[Tensor, Tensor | None]:
        """Attention. Returns o, and stats or None as `generate_stats` says."""
        node = _configure(ops.SdpaAttributes, attributes, fields, q=q, k=k, v=v)
        results = ("o", "stats") if node.generate_stats else ("o",)
        return self._add(node, *results)[0], node.stats

    def sdpa_backward(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        o: Tensor,
        do: Tensor,
        stats: Tensor,
        attributes: ops.SdpaBackwardAttributes | None = None,
        **fields: Any,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The gradients of attention. Returns dq, dk and dv."""
        node = _configure(
            ops.SdpaBackwardAttributes, attributes, fields, q=q, k=k, v=v, o=o, do=do, stats=stats
        )
        dq, dk, dv = self._add(node, "dq", "dk", "dv")
        return dq, dk, dv

    def conv_fprop(
        self, x: Tensor, w: Tensor, attributes: ops.ConvFpropAttributes | None = None, **fields: Any
    ) -> Tensor:
        """Convolves x with the filters w."""
        node = _configure(ops.ConvFpropAttributes, attributes, fields, x=x, w=w)
        return self._add(node, "y")[0]

    def conv_dgrad(
        self,
        dy: Tensor,
        w: Tensor,
        attributes: ops.ConvDgradAttributes | None = None,
        **fields: Any,
    ) -> Tensor:
        """The gradient of a convolution's input. The caller sets its dims."""
        node = _configure(ops.ConvDgradAttributes, attributes, fields, dy=dy, w=w)
        return self._add(node, "dx")[0]

    def conv_wgrad(
        self,
        dy: Tensor,
        x: Tensor,
        attributes: ops.ConvWgradAttributes | None = None,
        **fields: Any,
    ) -> Tensor:
        """The gradient of a convolution's filters. The caller sets its dims."""
        node = _configure(ops.ConvWgradAttributes, attributes, fields, dy=dy, x=x)
        return self._add(node, "dw")[0]

    def matmul(
        self, a: Tensor, b: Tensor, attributes: ops.MatmulAttributes | None = None, **fields: Any
    ) -> Tensor:
        """The matrix product a @ b."""
        node = _configure(ops.MatmulAttributes, attributes, fields, a=a, b=b)
        return self._add(node, "c")[0]

    def moe_grouped_matmul(
        self,
        token: Tensor,
        weight: Tensor,
        first_token_offset: Tensor,
        token_index: Tensor | None = None,
        token_ks: Tensor | None = None,
        attributes: ops.MoeGroupedMatmulAttributes | None = None,
        **fields: Any,
    ) -> Tensor:
        """Multiplies each group of rows of `token` by its expert's weights."""
        node = _configure(
            ops.MoeGroupedMatmulAttributes,
            attributes,
            fields,
            token=token,
            weight=weight,
            first_token_offset=first_token_offset,
            token_index=token_index,
            token_ks=token_ks,
        )
        return self._add(node, "output")[0]

    def moe_grouped_matmul_bwd(
        self,
        doutput: Tensor,
        token: Tensor,
        first_token_offset: Tensor,
        attributes: ops.MoeGroupedMatmulBwdAttributes | None = None,
        **fields: Any,
    ) -> Tensor:
        """The gradient of the experts' weights."""
        node = _configure(
            ops.MoeGroupedMatmulBwdAttributes,
            attributes,
            fields,
            doutput=doutput,
            token=token,
            first_token_offset=first_token_offset,
        )
        return self._add(node, "dweight")[0]

    def pointwise(
        self,
        a: Tensor,
        b: Tensor | ops.PointwiseAttributes | None = None,
        c: Tensor | ops.PointwiseAttributes | None = None,
        attributes: ops.PointwiseAttributes | None = None,
        **fields: Any,
    ) -> Tensor:
        """A function of one, two or three tensors. The attributes may follow the last of them."""
        if attributes is None and isinstance(c, ops.PointwiseAttributes):
            c, attributes = None, c
        if attributes is None and isinstance(b, ops.PointwiseAttributes):
            b, attributes = None, b
        node = _configure(ops.PointwiseAttributes, attributes, fields, in_0=a, in_1=b, in_2=c)
        return self._add(node, "out_0")[0]

    def reduction(
        self,
        x: Tensor,
        y: Tensor | ops.ReductionAttributes | None = None,
        attributes: ops.ReductionAttributes | None = None,
        **fields: Any,
    ) -> Tensor:
        """Reduces x into y. With no y it makes one, and the caller sets its dims."""
        if attributes is None and isinstance(y, ops.ReductionAttributes):
            y, attributes = None, y
        node = _configure(ops.ReductionAttributes, attributes, fields, x=x, y=y)
        return self._add(node, "y")[0]

    def batchnorm(
        self,
        x: Tensor,
        scale: Tensor,
        bias: Tensor,
        attributes: ops.BatchnormAttributes | None = None,
        **fields: Any,
    ) -> list[Any]:
        """Returns y, mean, inv_variance, next_running_mean and next_running_variance.

        The last two are None unless the previous running statistics and the momentum are given.
        """
        node = _configure(ops.BatchnormAttributes, attributes, fields, x=x, scale=scale, bias=bias)
        results = ["y", "mean", "inv_variance"]
        if node.prev_running_mean and node.prev_running_variance and node.momentum:
            results += ["next_running_mean", "next_running_variance"]
        return [*self._add(node, *results)[:3], node.next_running_mean, node.next_running_variance]

    def batchnorm_inference(
        self,
        x: Tensor,
        mean: Tensor,
        inv_variance: Tensor,
        scale: Tensor,
        bias: Tensor,
        attributes: ops.BatchnormInferenceAttributes | None = None,
        **fields: Any,
    ) -> Tensor:
        """Batch normalization with a given mean and 1 / sqrt(variance + epsilon)."""
        node = _configure(
            ops.BatchnormInferenceAttributes,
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
        attributes: ops.BatchnormInferenceAttributesVarianceExt | None = None,
        **fields: Any,
    ) -> Tensor:
        """Batch normalization with a given mean and variance."""
        node = _configure(
            ops.BatchnormInferenceAttributesVarianceExt,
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
        attributes: ops.BatchnormBackwardAttributes | None = None,
        **fields: Any,
    ) -> list[Tensor]:
        """The gradients of batch normalization. Returns dx, dscale and dbias."""
        node = _configure(
            ops.BatchnormBackwardAttributes, attributes, fields, dy=dy, x=x, scale=scale
        )
        return self._add(node, "dx", "dscale", "dbias")

    def layernorm(
        self,
        x: Tensor,
        scale: Tensor,
        bias: Tensor,
        attributes: ops.LayernormAttributes | None = None,
        **fields: Any,
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """Layer normalization. Returns y, mean and inv_variance, which are None in INFERENCE."""
        node = _configure(ops.LayernormAttributes, attributes, fields, x=x, scale=scale, bias=bias)
        trains = node.forward_phase is ops.NormFwdPhase.TRAINING
        results = ("y", "mean", "inv_variance") if trains else ("y",)
        return self._add(node, *results)[0], node.mean, node.inv_variance

    def layernorm_backward(
        self,
        dy: Tensor,
        x: Tensor,
        scale: Tensor,
        attributes: ops.LayernormBackwardAttributes | None = None,
        **fields: Any,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The gradients of layer normalization. Returns dx, dscale and dbias."""
        node = _configure(
            ops.LayernormBackwardAttributes, attributes, fields, dy=dy, x=x, scale=scale
        )
        dx, dscale, dbias = self._add(node, "dx", "dscale", "dbias")
        return dx, dscale, dbias

    def rmsnorm(
        self,
        x: Tensor,
        scale: Tensor,
        attributes: ops.RMSNormAttributes | None = None,
        **fields: Any,
    ) -> tuple[Tensor, Tensor | None]:
        """RMS normalization. Returns y, and inv_rms, which is None in INFERENCE."""
        node = _configure(ops.RMSNormAttributes, attributes, fields, x=x, scale=scale)
        results = ("y", "inv_rms") if node.forward_phase is ops.NormFwdPhase.TRAINING else ("y",)
        return self._add(node, *results)[0], node.inv_rms

    def rmsnorm_backward(
        self,
        dy: Tensor,
        x: Tensor,
        scale: Tensor,
        inv_rms: Tensor,
        attributes: ops.RMSNormBackwardAttributes | None = None,
        **fields: Any,
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Returns the gradients dx and dscale, and dbias or None as `compute_dbias` says."""
        node = _configure(
            ops.RMSNormBackwardAttributes,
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

    def resample(
        self, x: Tensor, attributes: ops.ResampleFwdAttributes | None = None, **fields: Any
    ) -> tuple[Tensor, Tensor | None]:
        """Pooling. Returns y, and the winners' index or None as `generate_index` says."""
        node = _configure(ops.ResampleFwdAttributes, attributes, fields, x=x)
        indexes = node.generate_index and node.resample_mode is ops.ResampleMode.MAXPOOL
        results = ("y", "index") if indexes else ("y",)
        return self._add(node, *results)[0], node.index

    def resample_fwd(
        self, x: Tensor, attributes: ops.ResampleFwdAttributes | None = None, **fields: Any
    ) -> Tensor:
        """Pooling, as `resample`, but it returns only y."""
        return self.resample(x, attributes, **fields)[0]

    def resample_bwd(
        self,
        dy: Tensor,
        attributes: ops.ResampleBwdAttributes | None = None,
        index: Tensor | None = None,
        **fields: Any,
    ) -> Tensor:
        """The gradient of pooling. Max pooling needs the forward pass's index."""
        node = _configure(ops.ResampleBwdAttributes, attributes, fields, dy=dy, index=index)
        return self._add(node, "dx")[0]

    def block_scale_quantize(
        self, x: Tensor, attributes: ops.BlockScaleQuantizeAttributes | None = None, **fields: Any
    ) -> tuple[Tensor, Tensor]:
        """Returns y and the scale of each block. The caller sets their types."""
        node = _configure(ops.BlockScaleQuantizeAttributes, attributes, fields, x=x)
        y, scale = self._add(node, "y", "scale")
        return y, scale

    def block_scale_dequantize(
        self,
        x: Tensor,
        scale: Tensor,
        attributes: ops.BlockScaleDequantizeAttributes | None = None,
        **fields: Any,
    ) -> Tensor:
        """Multiplies each block of x by its scale, for another operation to read."""
        node = _configure(ops.BlockScaleDequantizeAttributes, attributes, fields, x=x, scale=scale)
        return self._add(node, "y")[0]

    def custom_op(
        self,
        inputs: Iterable[Tensor],
        num_outputs: int,
        attributes: ops.CustomOpAttributes | None = None,
        **fields: Any,
    ) -> list[Tensor]:
        """An operation that only its engine understands. The caller shapes the outputs."""
        outputs = [Tensor(is_virtual=True) for _ in range(num_outputs)]
        self._add(
            _configure(
                ops.CustomOpAttributes, attributes, fields, inputs=list(inputs), outputs=outputs
            )
        )
        return list(outputs)

    def _add(self, node: ops.Operation, *results: str) -> list[Tensor]:
        """Appends the node, and returns the tensors of the named ports, making those it lacks."""
        for port in results:
            if getattr(node, port) is None:
                setattr(node, port, Tensor(is_virtual=True))
        node.name = node.name or f"{node.schema.node_name}_{len(self.nodes)}"
        for index, (field, tensor) in enumerate(node.ports()):
            if not isinstance(tensor, Tensor):
                raise TypeError(
                    f"{node_label(node)}: {field.name} must be a Tensor, such as "
                    f"Graph.tensor_like makes, not {type(tensor).__name__}"
                )
            role = _ROLE_NAMES.get(field.name, field.name.upper())
            suffix = f"_{index}" if field.kind is Kind.TENSOR_LIST else ""
            tensor.name = tensor.name or f"{node.name}::{role}{suffix}"
        self.nodes.append(node)
        return [getattr(node, port) for port in results]


def _configure(
    cls: type[_Node], attributes: _Node | None, fields: Mapping[str, Any], /, **ports: object
) -> _Node:
    """A new node, from an attribute object, keywords, and the ports that are not None."""
    if attributes is not None and not isinstance(attributes, cls):
        raise TypeError(f"expected {cls.__name__}, not {type(attributes).__name__}")
    node = cls() if attributes is None else copy.copy(attributes)
    for name, value in fields.items():
        if hasattr(node, f"set_{name}"):
            getattr(node, f"set_{name}")(value)
        elif any(field.name == name for field in cls.fields()):
            setattr(node, name, value)
        else:
            raise TypeError(f"{cls.__name__} has no field or setter for the keyword {name!r}")
    for name, value in ports.items():
        if value is not None:
            setattr(node, name, value)
    for name in _SCALAR_PORTS:
        if isinstance(number := getattr(node, name, None), numbers.Real):
            setattr(node, name, Tensor().set_value(float(number)))
    return node
