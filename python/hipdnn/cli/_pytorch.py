"""A graph as the calls that a user of eager PyTorch would make, where there are such calls."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from .._arrays.device_array import DeviceArray
from .._errors import UnsupportedGraphError
from .._graph.graph import Graph
from .._graph.validation import node_label, tensors_of
from .._graph.wording import settings_of
from ..ops import ConvolutionMode, DiagonalAlignment
from ..ops.dtypes import TO_NUMPY
from ..ops.fields import Role
from ..ops.tensor import Tensor

# From a node's inputs, by port, to its outputs.
Step = Callable[..., dict[str, torch.Tensor]]
Call = Callable[[], dict[Tensor, torch.Tensor]]

_SAME_NAME = "abs neg ceil floor erf exp log sin tan sqrt rsqrt reciprocal add sub mul div"
_POINTWISE: dict[str, Callable[..., torch.Tensor]] = {
    **{name.upper(): getattr(torch, name) for name in _SAME_NAME.split()},
    "IDENTITY": torch.clone,
    "MAX": torch.maximum,
    "MIN": torch.minimum,
    "RELU_FWD": torch.relu,
    "SIGMOID_FWD": torch.sigmoid,
    "TANH_FWD": torch.tanh,
    "SWISH_FWD": functional.silu,
    "GELU_FWD": functional.gelu,
    "GELU_APPROX_TANH_FWD": functools.partial(functional.gelu, approximate="tanh"),
}
_REDUCTIONS: dict[str, Callable[..., torch.Tensor]] = {
    "ADD": torch.sum,
    "AVG": torch.mean,
    "MAX": torch.amax,
    "MIN": torch.amin,
}


def as_tensors(arrays: Mapping[Tensor, Any]) -> dict[Tensor, Any]:
    """The arrays with their strides, on their device. Run-time scalars become numbers."""
    tensors = {}
    for tensor, array in arrays.items():
        if isinstance(array, torch.Tensor | int | float):
            tensors[tensor] = array
        elif tensor.is_runtime_parameter:
            tensors[tensor] = array.item()
        elif min(array.strides) < 0:
            raise UnsupportedGraphError(
                f"PyTorch has no negative strides, as {tensor._label()} has"
            )
        else:
            shared = (
                DeviceArray.from_numpy(array, "cpu") if isinstance(array, np.ndarray) else array
            )
            tensors[tensor] = torch.from_dlpack(shared)
    return tensors


def as_numpy(tensors: Mapping[Tensor, torch.Tensor]) -> dict[Tensor, np.ndarray[Any, Any]]:
    return {
        key: (x.float() if x.is_floating_point() and x.itemsize < 4 else x).cpu().numpy()
        for key, x in tensors.items()
    }


def translate(graph: Graph, inputs: Mapping[Tensor, Any], device: str) -> Call:
    """A call that returns the outputs, apart from statistics that PyTorch keeps to itself."""
    place = "cpu" if device == "cpu" else "cuda"
    known = dict(inputs)
    for tensor in tensors_of(graph.nodes):
        if tensor.data_type not in TO_NUMPY or tensor.ragged_offset is not None:
            raise UnsupportedGraphError(f"PyTorch has no tensor like {tensor._label()}")
        if tensor.value is not None:
            known[tensor] = tensor.value.item()
    for node in graph.nodes:  # Only epsilon stays a number.
        for field, tensor in node.ports():
            if field.name != "epsilon" and isinstance(known.get(tensor), int | float):
                known[tensor] = torch.tensor(known[tensor], dtype=_dtype(tensor), device=place)

    # The first run finds what cannot be done, and settles each node's ports.
    values, program = dict(known), []
    for node in graph.nodes:
        ports = {field.name: tensor for field, tensor in node.ports()}
        reads = {field.name: tensor for field, tensor in node.ports(Role.INPUT)}
        try:
            step = _step(node)
            results = step(**{name: values[tensor] for name, tensor in reads.items()})
        except (KeyError, TypeError, RuntimeError):
            raise UnsupportedGraphError(f"we know no PyTorch call for {node_label(node)}") from None
        writes = {name: (ports[name], _dtype(ports[name])) for name in results if name in ports}
        values |= {tensor: results[name].to(dtype) for name, (tensor, dtype) in writes.items()}
        program.append((step, reads, writes))
    outputs = [tensor for tensor in values if tensor not in known and not tensor.is_virtual]

    def call() -> dict[Tensor, torch.Tensor]:
        values = dict(known)
        for step, reads, writes in program:
            results = step(**{name: values[tensor] for name, tensor in reads.items()})
            for name, (tensor, dtype) in writes.items():
                values[tensor] = results[name].to(dtype)
        return {tensor: values[tensor].reshape(tensor.dim) for tensor in outputs}

    return call


def _dtype(tensor: Tensor) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, TO_NUMPY[tensor.data_type].name)
    return dtype


def _require(condition: object) -> None:
    if not condition:
        raise NotImplementedError


def _step(node: Any) -> Step:
    """Raises KeyError or NotImplementedError. A step has no parameter for a port that it lacks."""
    return _BUILDERS[node.schema.call](node)


def _pointwise(node: Any) -> Step:
    function = _POINTWISE[node.mode.name]
    _require(node.out_0.data_type.name in ("FLOAT", "HALF", "BFLOAT16", "DOUBLE"))
    if node.mode.name == "RELU_FWD" and not node.relu_lower_clip_slope:
        bounds = {"min": node.relu_lower_clip or 0, "max": node.relu_upper_clip}
        function = functools.partial(torch.clamp, **bounds)
    else:
        _require(len(settings_of(node)) == 1)
    return lambda **inputs: {"out_0": function(*inputs.values())}


def _reduction(node: Any) -> Step:
    function = _REDUCTIONS[node.mode.name]
    axes = [axis for axis, size in enumerate(node.y.dim) if size == 1]
    return lambda x: {"y": function(x, axes, keepdim=True)}


def _convolution(node: Any) -> Step:
    _require(node.pre_padding == node.post_padding)
    _require(node.conv_mode is not ConvolutionMode.CONVOLUTION)
    x_dim = (getattr(node, "x", None) or node.dx).dim
    w_dim = (getattr(node, "w", None) or node.dw).dim
    zeros, groups = [0] * len(node.stride), x_dim[1] // w_dim[1]
    geometry = node.stride, node.pre_padding, node.dilation, False, zeros, groups
    backward = torch.ops.aten.convolution_backward

    @functools.cache
    def blank(tensor: Tensor, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
        """Gives a gradient its shape and layout."""
        return torch.empty_strided(tensor.dim, tensor.stride, dtype=dtype, device=device)

    def data_gradient(dy: torch.Tensor, w: torch.Tensor) -> dict[str, torch.Tensor]:
        x = blank(node.dx, dy.dtype, dy.device)
        return {"dx": backward(dy, x, w, None, *geometry, [True, False, False])[0]}

    def filter_gradient(dy: torch.Tensor, x: torch.Tensor) -> dict[str, torch.Tensor]:
        w = blank(node.dw, dy.dtype, dy.device)
        return {"dw": backward(dy, x, w, None, *geometry, [False, True, False])[1]}

    steps: dict[str, Step] = {
        "conv_fprop": lambda x, w: {"y": torch.convolution(x, w, None, *geometry)},
        "conv_dgrad": data_gradient,
        "conv_wgrad": filter_gradient,
    }
    return steps[node.schema.call]


def _attention(node: Any) -> Callable[..., torch.Tensor]:
    is_causal = node.causal_mask or node.causal_mask_bottom_right or node.right_bound == 0
    at_top_left = (
        node.diagonal_alignment is DiagonalAlignment.TOP_LEFT and not node.causal_mask_bottom_right
    )
    _require(not is_causal or at_top_left or node.q.dim[2] == node.k.dim[2])
    _require(node.left_bound in (None, -1) and node.right_bound in (None, -1, 0))
    _require(not (node.alibi_mask or node.softcap or node.dropout_probability))
    return functools.partial(
        functional.scaled_dot_product_attention,
        is_causal=bool(is_causal),
        scale=node.attn_scale_value,
        enable_gqa=node.q.dim[1] != node.k.dim[1],
    )


def _attention_forward(node: Any) -> Step:
    attention = _attention(node)
    return lambda q, k, v, attn_mask=None: {"o": attention(q, k, v, attn_mask)}


def _attention_backward(node: Any) -> Step:
    attention = _attention(node)
    _require(node.dbias is None and not any(x.is_virtual for x in (node.q, node.k, node.v)))

    @functools.cache  # The forward pass is recorded once, and not timed.
    def forward(*inputs: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor]]:
        leaves = [x.detach().requires_grad_() for x in inputs]
        return attention(*leaves), leaves

    def step(q: Any, k: Any, v: Any, o: Any, do: Any, stats: Any) -> dict[str, torch.Tensor]:
        gradients = torch.autograd.grad(*forward(q, k, v), do, retain_graph=True)
        return dict(zip(("dq", "dk", "dv"), gradients, strict=True))

    return step


def _normalized_dims(node: Any) -> list[int]:
    dims: list[int] = node.scale.dim
    return dims[next((axis for axis, size in enumerate(dims) if size > 1), -1) :]


def _layernorm(node: Any) -> Step:
    dims = (
        node.x.dim[-node.normalized_dim_count :]
        if node.normalized_dim_count
        else _normalized_dims(node)
    )

    def step(x: Any, scale: Any, bias: Any, epsilon: Any) -> dict[str, torch.Tensor]:
        results = torch.native_layer_norm(x, dims, scale.view(dims), bias.view(dims), epsilon)
        return dict(zip(("y", "mean", "inv_variance"), results, strict=True))

    return step


def _rmsnorm(node: Any) -> Step:
    dims = _normalized_dims(node)
    return lambda x, scale, epsilon: {"y": functional.rms_norm(x, dims, scale.view(dims), epsilon)}


_BUILDERS: dict[str, Callable[[Any], Step]] = {
    "matmul": lambda node: lambda a, b: {"c": a @ b},
    "conv_fprop": _convolution,
    "conv_dgrad": _convolution,
    "conv_wgrad": _convolution,
    "pointwise": _pointwise,
    "reduction": _reduction,
    "sdpa": _attention_forward,
    "sdpa_backward": _attention_backward,
    "layernorm": _layernorm,
    "rmsnorm": _rmsnorm,
}
