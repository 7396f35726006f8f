"""Casts arguments as autocast does for PyTorch's own operations."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._arrays import torch_private
from ._operators import ORDINARY_TYPES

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
    return [
        _cast_weight(each, dtype) if _is_weight(each) else _cast(each, dtype) for each in tensors
    ]


def autocast_up(name: str, *tensors: Any) -> Sequence[Any]:
    """The arguments in float32, if autocast is on and does that for PyTorch's `name`."""
    if not torch_private.is_any_autocast_enabled() or not _is_autocast(tensors[0]):
        return tensors
    widens = (name, tensors[0].device.type) in _TO_FLOAT32
    return [_cast(each, torch.float32) for each in tensors] if widens else tensors


def _is_autocast(tensor: Tensor) -> bool:
    return bool(not tensor.is_meta and torch.is_autocast_enabled(tensor.device.type))


def _cast(tensor: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    return tensor.to(dtype) if tensor is not None and tensor.dtype in _ELIGIBLE else tensor


def _is_weight(tensor: Any) -> bool:
    """Whether autocast would cast this tensor only once in a region."""
    return (
        not torch.compiler.is_compiling()
        and type(tensor) in ORDINARY_TYPES
        and tensor.requires_grad
        and tensor.is_leaf
        and tensor.dtype == torch.float32
        and torch.is_autocast_cache_enabled()
        and not torch.is_inference_mode_enabled()
        and not tensor.is_inference()
    )


class _Region(dict[object, tuple[Tensor, int, Tensor]]):
    """Each weight that was cast in one outermost autocast region, with its version and its cast."""


_local = threading.local()


def _cast_weight(weight: Tensor, dtype: torch.dtype) -> Tensor:
    region = _local.region() if hasattr(_local, "region") else None
    if region is None:
        region = _open_region(weight)
    key, version = (id(weight), dtype, torch.is_grad_enabled()), torch_private.version(weight)
    found = region.get(key)
    if found is not None and found[1] == version:
        return found[2]
    cast = weight.to(dtype)
    if cast.grad_fn is not None:  # A fused optimizer changes the weights but not their versions.
        cast.grad_fn.register_prehook(functools.partial(_forget_casts, weakref.ref(region)))
    region[key] = weight, version, cast
    return cast


def _forget_casts(reference: weakref.ref[_Region], gradients: object) -> None:
    if (region := reference()) is not None:
        region.clear()


def _open_region(weight: Tensor) -> _Region:
    """A cache that lives exactly as long as PyTorch's own, which Python cannot read.

    An empty tensor owns it. Autocast casts that tensor here, and so keeps it until the region ends.
    """
    region, nothing = _Region(), weight.new_empty((0, 0))
    owner: Any = weight.new_empty(0, requires_grad=True)
    owner.region = region
    with torch.enable_grad():
        torch.addmm(owner, nothing, nothing)
    _local.region = weakref.ref(region)
    return region
