"""A graph as eager PyTorch calls: the reference of `run --check`, and the peer of `bench`."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from .._errors import UnsupportedGraphError
from .._graph.graph import Graph
from .._graph.wording import settings_of
from ..ops import ConvolutionMode, DiagonalAlignment
from ..ops.dtypes import TO_NUMPY
from ..ops.fields import Kind, Role
from ..ops.operation import tensors_of
from ..ops.tensor import Tensor
from ._memory import Arrays

# From a node's inputs, by port, to its outputs.
Step = Callable[..., dict[str, torch.Tensor]]
Call = Callable[..., dict[Tensor, torch.Tensor]]

_FLOATS = ("FLOAT", "HALF", "BFLOAT16", "DOUBLE")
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


def in_float64(graph: Graph, inputs: Arrays) -> Arrays:
    """Each node computes in float64 on the CPU, and its results are rounded to their types."""
    wide = {x: torch.from_numpy(array.astype(np.float64)) for x, array in inputs.items()}
    return as_numpy(translate(graph, wide, "cpu", torch.float64)(first=True))


def as_numpy(tensors: Mapping[Tensor, torch.Tensor]) -> Arrays:
    return {key: (x.float() if x.itemsize < 4 else x).cpu().numpy() for key, x in tensors.items()}


def translate(
    graph: Graph, inputs: Mapping[Tensor, Any], device: str, held_in: torch.dtype | None = None
) -> Call:
    """A call that returns the outputs, apart from statistics that PyTorch keeps to itself.

    With `first`, it raises UnsupportedGraphError if PyTorch refuses a node. If `held_in` is given,
    every operand has that type.
    """
    known, place = dict(inputs), "cpu" if device == "cpu" else "cuda"
    for tensor in tensors_of(graph.nodes):
        if tensor.data_type not in TO_NUMPY or tensor.ragged_offset is not None:
            raise UnsupportedGraphError(f"PyTorch has no tensor like {tensor.label}")
        if tensor.value is not None:
            known[tensor] = tensor.value.item()
    program = []
    for node in graph.nodes:
        reads = {
            f"{field.name}{place}" if field.kind is Kind.TENSOR_LIST else field.name: tensor
            for place, (field, tensor) in enumerate(node.ports(Role.INPUT))
        }
        for name, x in reads.items():
            if name not in ("epsilon", "momentum") and isinstance(known.get(x), int | float):
                known[x] = torch.tensor(known[x], dtype=held_in or _dtype(x), device=place)
        writes = {field.name: (x, _dtype(x)) for field, x in node.ports(Role.OUTPUT)}
        with _supported(node):
            _require(all(x.data_type.name in _FLOATS for x, _ in writes.values()))
            _require("INT" not in node.compute_data_type.name)
            program.append((node, _BUILDERS[node.schema.call](node), reads, writes))

    def call(first: bool = False) -> dict[Tensor, torch.Tensor]:
        values, outputs = dict(known), {}
        for node, step, reads, writes in program:
            with _supported(node) if first else contextlib.nullcontext():
                results = step(**{name: values[tensor] for name, tensor in reads.items()})
                for name in filter(results.__contains__, writes):
                    tensor, dtype = writes[name]
                    values[tensor] = results[name].to(dtype).to(held_in or dtype)
                    if not tensor.is_virtual:
                        outputs[tensor] = values[tensor].reshape(tensor.dim)
        return outputs

    return call


@contextlib.contextmanager
def _supported(node: Any) -> Iterator[None]:
    """A step has no parameter for a port that it lacks, which gives a TypeError."""
    try:
        yield
    except (KeyError, TypeError, ValueError, RuntimeError):
        raise UnsupportedGraphError(f"we know no PyTorch call for {node.label}") from None


def _dtype(tensor: Tensor) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, TO_NUMPY[tensor.data_type].name)
    return dtype


def _require(condition: object) -> None:
    if not condition:
        raise NotImplementedError


def _require_only(node: Any, known: str) -> None:
    """Refuses a node that sets any other parameter, since that might change its result."""
    names = {each.partition("=")[0] for each in settings_of(node) if not each.endswith("=0")}
    _require(names <= set(known.split()))


def _pointwise(node: Any) -> Step:
    function = _POINTWISE[node.mode.name]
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
    if node.schema.call == "conv_fprop" and node.pre_padding != node.post_padding:
        zeros = [0] * len(node.stride)
        unpadded = _convolution(dataclasses.replace(node, pre_padding=zeros, post_padding=zeros))
        pairs = zip(node.pre_padding[::-1], node.post_padding[::-1], strict=True)
        pads = [size for pair in pairs for size in pair]
        return lambda x, w: unpadded(x=functional.pad(x, pads), w=w)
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
    masks = "causal_mask causal_mask_bottom_right left_bound right_bound diagonal_alignment"
    _require_only(node, f"{masks} attn_scale_value generate_stats implementation mma_core_mode")
    is_causal = node.causal_mask or node.causal_mask_bottom_right or node.right_bound == 0
    at_top_left = (
        node.diagonal_alignment is DiagonalAlignment.TOP_LEFT and not node.causal_mask_bottom_right
    )
    _require(not is_causal or at_top_left or node.q.dim[2] == node.k.dim[2])
    _require(node.left_bound in (None, -1) and node.right_bound in (None, -1, 0))
    is_keep_mask = node.attn_mask is not None and node.attn_mask.data_type.name == "BOOLEAN"
    options = {"scale": node.attn_scale_value, "enable_gqa": node.q.dim[1] != node.k.dim[1]}

    def attention(q: Any, k: Any, v: Any, mask: Any = None) -> torch.Tensor:
        mask = mask.bool() if is_keep_mask else mask
        return functional.scaled_dot_product_attention(q, k, v, mask, 0, bool(is_causal), **options)

    return attention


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
        parameters = scale.reshape(dims), bias.reshape(dims), float(epsilon)
        results = torch.native_layer_norm(x, dims, *parameters)
        return dict(zip(("y", "mean", "inv_variance"), results, strict=True))

    return step


def _rmsnorm(node: Any) -> Step:
    dims = _normalized_dims(node)
    return lambda x, scale, epsilon: {
        "y": functional.rms_norm(x, dims, scale.reshape(dims), float(epsilon))
    }


def _batchnorm(x: Any, scale: Any, bias: Any, epsilon: Any, **running: Any) -> dict[str, Any]:
    momentum = float(running.pop("momentum", 0))
    updated = {name.replace("prev", "next"): old.clone() for name, old in running.items()}
    statistics = [each.view(-1) for each in updated.values()] or [None, None]
    y, mean, inv_variance = torch.native_batch_norm(
        x, scale.flatten(), bias.flatten(), *statistics, True, momentum, float(epsilon)
    )
    saved = {"mean": mean.view_as(scale), "inv_variance": inv_variance.view_as(scale)}
    return {"y": y, **saved, **updated}


def _batchnorm_inference(x: Any, mean: Any, scale: Any, bias: Any, **rest: Any) -> dict[str, Any]:
    inverse = rest.get("inv_variance")
    inverse = (rest["variance"] + rest["epsilon"]).rsqrt() if inverse is None else inverse
    return {"y": torch.addcmul(bias, x - mean, scale * inverse)}


def _pooling(node: Any) -> Step:
    _require(node.pre_padding == node.post_padding and set(node.dilation or [1]) == {1})
    mode, geometry = node.resample_mode.name, (node.window, node.stride, node.pre_padding)
    name, options = "avg", {"count_include_pad": mode == "AVGPOOL_INCLUDE_PADDING"}
    if mode == "MAXPOOL":
        _require(node.padding_mode.name != "ZERO_PAD" or not any(node.pre_padding))
        name, options = "max", {}
    pool = vars(functional)[f"{name}_pool{len(node.window)}d"]
    return lambda x: {"y": pool(x, *geometry, **options)}


def _slice(node: Any) -> Step:
    index: list[Any] = [slice(None)] * len(node.x.dim)
    for axis, start, stop, step in zip(node.axes, node.start, node.stop, node.step, strict=True):
        index[axis] = slice(start, stop, step) if step else start
    return lambda x: {"y": x[tuple(index)].reshape(node.y.dim)}


def _gather(node: Any) -> Step:
    def step(x: Any, index: Any) -> dict[str, torch.Tensor]:
        entries = index.long().clamp(0, x.shape[node.axis] - 1).flatten()
        return {"y": x.index_select(node.axis, entries).reshape(node.y.dim)}

    return step


def _rotary(node: Any) -> Step:
    turned = node.rotary_dim or min(2 * node.cos.dim[-1], node.x.dim[-1])
    axis, pairs = (-1, [-1, 2]) if node.interleaved else (-2, [2, -1])

    def sides(x: Any) -> Any:
        return x.unflatten(-1, pairs).unbind(axis) if x.shape[-1] == turned else (x, x)

    def step(x: Any, cos: Any, sin: Any) -> dict[str, torch.Tensor]:
        (a, b), cosines, sines = sides(x[..., :turned]), sides(cos), sides(sin)
        y = torch.stack([a * cosines[0] - b * sines[0], b * cosines[1] + a * sines[1]], axis)
        return {"y": torch.cat([y.flatten(-2), x[..., turned:]], -1)}

    return step


def _groupnorm(node: Any) -> Step:
    def step(x: Any, epsilon: Any, **terms: Any) -> dict[str, torch.Tensor]:
        scale, bias = (
            terms[name].flatten() if name in terms else None for name in ("scale", "bias")
        )
        return {"y": functional.group_norm(x, node.groups, scale, bias, float(epsilon))}

    return step


def _adaptive_pool(node: Any) -> Step:
    name = "max" if node.mode.name == "MAXPOOL" else "avg"
    pool = vars(functional)[f"adaptive_{name}_pool{len(node.size)}d"]
    return lambda x: {"y": pool(x, node.size)}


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
    "batchnorm": lambda node: _batchnorm,
    "batchnorm_inference": lambda node: _batchnorm_inference,
    "batchnorm_inference_variance_ext": lambda node: _batchnorm_inference,
    "resample_fwd": _pooling,
    "reshape": lambda node: lambda x: {"y": x.reshape(node.y.dim)},
    "permute": lambda node: lambda x: {"y": x.permute(node.axes)},
    "slice": _slice,
    "broadcast": lambda node: lambda x: {"y": x.expand(node.shape)},
    "concatenate": lambda node: lambda **parts: {"y": torch.cat([*parts.values()], node.axis)},
    "softmax": lambda node: lambda x: {"y": x.softmax(-1 if node.axis is None else node.axis)},
    "gather": _gather,
    "rotary": _rotary,
    "groupnorm": _groupnorm,
    "adaptive_pool": _adaptive_pool,
}
