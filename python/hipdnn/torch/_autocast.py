"""Casts arguments as autocast does for PyTorch's own operations."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._arrays import torch_private
from .._functional.watching import ORDINARY_TYPES
from . import _nodes

_ELIGIBLE = torch.float32, torch.float16, torch.bfloat16

# The operations that autocast runs in float32, of those that we have. The list varies by release.
_TO_FLOAT32 = frozenset(
    (name, device)
    for name in ("layer_norm", "rms_norm", "avg_pool3d", "max_pool3d")
    for device in ("cpu", "cuda")
    if torch_private.has_autocast_rule(name, device)
)


def autocast_down(*tensors: Any) -> Sequence[Any]:
    """The operands of a GEMM, in autocast's type if it is on. Any but the first may be None."""
    if not torch_private.is_any_autocast_enabled() or not _is_autocast(tensors[0]):
        return tensors
    dtype = torch.get_autocast_dtype(tensors[0].device.type)
    reuses = (
        not torch.compiler.is_compiling()
        and torch.is_autocast_cache_enabled()
        and not torch.is_inference_mode_enabled()
    )
    return [(_cast_once if reuses and _is_weight(t) else _cast)(t, dtype) for t in tensors]


def autocast_up(name: str, *tensors: Any) -> Sequence[Any]:
    """The arguments in float32, if autocast is on and does that for PyTorch's `name`."""
    if not torch_private.is_any_autocast_enabled() or not _is_autocast(tensors[0]):
        return tensors
    widens = (name, tensors[0].device.type) in _TO_FLOAT32
    return [_cast(each, torch.float32) for each in tensors] if widens else tensors


def _is_autocast(tensor: Tensor) -> bool:
    return bool(not tensor.is_meta and torch.is_autocast_enabled(tensor.device.type))


def _cast(tensor: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    return tensor.to(dtype=dtype) if tensor is not None and tensor.dtype in _ELIGIBLE else tensor


def _is_weight(tensor: Any) -> bool:
    """Whether autocast would cast this tensor only once in a region."""
    return (
        type(tensor) in ORDINARY_TYPES
        and tensor.requires_grad
        and tensor.is_leaf
        and tensor.dtype == torch.float32
        and not tensor.is_inference()
    )


class _Region(dict[object, tuple[Tensor, object, Tensor]]):
    """Each weight that was cast in one outermost autocast region, with its version and its cast."""


_local = threading.local()


def _cast_once(weight: Any, dtype: torch.dtype) -> Tensor | None:
    region = _local.region() if hasattr(_local, "region") else None
    if region is None:
        region = _open_region(weight)
    key = id(weight), dtype, torch.is_grad_enabled()
    # A fused optimizer changes the weights but not PyTorch's count. It follows a backward pass.
    version = torch_private.version(weight), _nodes.backward_calls
    if key not in region or region[key][1] != version:
        region[key] = weight, version, weight.to(dtype=dtype)
    return region[key][2]


def _open_region(weight: Tensor) -> _Region:
    """A cache that lives exactly as long as PyTorch's own, which Python cannot read.

    An empty tensor owns it. Autocast casts that tensor here, and so keeps it until the region ends.
    """
    region, nothing = _Region(), torch.empty((0, 0), dtype=torch.float32, device=weight.device)
    owner: Any = nothing.new_empty(0, requires_grad=True)
    owner.region = region
    with torch.enable_grad():
        torch.addmm(owner, nothing, nothing)
    _local.region = weakref.ref(region)
    return region
