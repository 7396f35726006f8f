"""Arrays of every library, read in place."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .layout import Layout, View
from .libraries import ArrayLibrary, CuPy, DLPack, Jax, NumPy, Torch

__all__ = ["ArrayLibrary", "Layout", "View", "library_of"]


def library_of(array: Any, label: str) -> ArrayLibrary:
    """The library that an array belongs to. `label` names the array if it is none."""
    library = _library_of_type(array.__class__)
    if library is None:
        raise TypeError(
            f"{label} must be a NumPy, PyTorch, CuPy, JAX or DLPack array, "
            f"not {type(array).__name__}"
        )
    return library


@functools.lru_cache(maxsize=64)
def _library_of_type(array_type: type) -> ArrayLibrary | None:
    if issubclass(array_type, np.ndarray):
        return _instance(NumPy)
    # A framework that nobody has imported cannot have made the array.
    for module, base, library in (("torch", "Tensor", Torch), ("cupy", "ndarray", CuPy)):
        if issubclass(array_type, getattr(sys.modules.get(module), base, ())):
            return _instance(library)
    if array_type.__module__.partition(".")[0] in ("jax", "jaxlib"):
        return _instance(Jax)
    return _instance(DLPack) if hasattr(array_type, "__dlpack__") else None


_INSTANCES: dict[Callable[[], ArrayLibrary], ArrayLibrary] = {}


def _instance(library: Callable[[], ArrayLibrary]) -> ArrayLibrary:
    """The one object of its class, even when threads race to make it."""
    return _INSTANCES.get(library) or _INSTANCES.setdefault(library, library())
