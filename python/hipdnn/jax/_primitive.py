"""One pass of attention as a JAX primitive, which runs on XLA's buffers and stream.

Every array has the batch as its first axis. q, k, v, o and their gradients are [B, S, H, D], and
the others are as `hipdnn.sdpa` takes them.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from .._arrays import Layout, dlpack
from .._arrays.libraries import DLPack
from .._errors import ExecutionError
from .._functional.attention_recipe import Settings, sdpa, sdpa_backward
from .._functional.builder import build
from .._plans.call import Call
from ..ops.dtypes import FROM_NUMPY
from ..ops.shapes import packed_strides

_SEQUENCE_FIRST = ("q", "k", "v", "o", "do")
# Our name for each of XLA's platforms.
_PLATFORMS = {"cpu": "cpu", "cuda": "cuda", "rocm": "hip"}


class Pass(NamedTuple):
    """All that is known while tracing. `names` are those of the operands."""

    names: tuple[str, ...]
    settings: Settings
    scale: float


def attend(arrays: Mapping[str, Any], settings: Settings, scale: float) -> Sequence[Any]:
    """The `settings.results` of the forward pass or, if `arrays` has "do", the backward one."""
    results: Sequence[Any] = _attention.bind(
        *arrays.values(), spec=Pass(tuple(arrays), settings, scale)
    )
    return results


def _result_types(*operands: Any, spec: Pass) -> list[Any]:
    named = dict(zip(spec.names, operands, strict=True))
    q = named["q"]
    batch, queries, heads, _ = q.shape
    stats = q.update(shape=(batch, heads, queries, 1), dtype=jnp.promote_types(q.dtype, np.float32))
    types = {"o": q, "stats": stats} | {f"d{name}": each for name, each in named.items()}
    return [types[name].update(weak_type=False) for name in spec.settings.results]


def _layout(name: str, array: Any, device: str) -> Layout:
    dim, stride = array.shape, packed_strides(array.shape)
    axes = (0, 2, 1, 3) if name in _SEQUENCE_FIRST else range(len(dim))
    return Layout(
        FROM_NUMPY[array.dtype], tuple(dim[a] for a in axes), tuple(stride[a] for a in axes), device
    )


class _Reserved(DLPack):
    """Hands out the buffers that XLA has reserved: each result's, and then the workspace."""

    def __init__(self, buffers: Iterable[Any], context: Any) -> None:
        self._buffers, self._context = iter(buffers), context

    def allocate(self, layout: Layout, fill: float | None = None) -> tuple[Any, int]:
        reserved, pointer, owner = dlpack.read(next(self._buffers), "a result")
        if reserved.bytes_from_first() < layout.bytes_from_first():
            raise ExecutionError(
                f"{layout.device} needs more workspace than this process's first GPU, for which "
                "the call was compiled: give each kind of GPU a process of its own"
            )
        return owner, pointer

    def current_stream(self, device: str) -> int:
        return int(self._context.stream)


def _run(platform: str, *operands: Any, spec: Pass) -> Sequence[Any]:
    """Plans while XLA compiles, so that XLA can reserve the workspace."""
    types = [jax.typeof(each) for each in operands]
    recipe = sdpa_backward if "do" in spec.names else sdpa

    @functools.cache
    def plan(device: str) -> Call:
        layouts = {
            name: _layout(name, x, device) for name, x in zip(spec.names, types, strict=True)
        }
        return build(recipe, spec.settings, layouts, ["scale"], {})

    def launch(context: Any, results: Any, *buffers: Any) -> None:
        layouts, pointers, _owners = zip(*map(dlpack.read, buffers, spec.names), strict=True)
        reserved = _Reserved(results, context)
        plan(layouts[0].device).run([reserved], list(pointers), {"scale": spec.scale})

    first = jax.local_devices(backend=platform)[0].local_hardware_id
    launcher = plan("cpu" if platform == "cpu" else f"{_PLATFORMS[platform]}:{first}").launcher
    assert launcher is not None
    workspace = jax.ShapeDtypeStruct((max(launcher.workspace_size, 1),), np.uint8)
    results: Sequence[Any] = buffer_callback(
        launch, [*_result_types(*types, spec=spec), workspace]
    )(*operands)
    return results[:-1]


def _run_eagerly(*operands: Any, spec: Pass) -> Any:
    with jax.disable_jit(False):
        return jax.jit(functools.partial(_attention.bind, spec=spec))(*operands)


def _run_mapped(
    operands: Sequence[Any], axes: Sequence[int | None], *, spec: Pass
) -> tuple[list[Any], list[int]]:
    """Folds the mapped axis into the batch."""
    (count,) = {x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None}
    stacked = {
        name: x[None] if axis is None else jnp.moveaxis(x, axis, 0)
        for name, x, axis in zip(spec.names, operands, axes, strict=True)
    }
    batch = stacked["q"].shape[1]

    def folded(name: str, x: Any) -> Any:
        if name == "bias" and x.shape[:2] == (1, 1) and "dbias" not in spec.settings.results:
            return x[0]
        return jnp.broadcast_to(x, (count, batch, *x.shape[2:])).reshape(-1, *x.shape[2:])

    def unfolded(name: str, x: Any) -> Any:
        x = x.reshape(count, batch, *x.shape[1:])
        is_shared = name == "dbias" and stacked["bias"].shape[1] == 1
        return x.sum(1, keepdims=True) if is_shared else x

    results = _attention.bind(*map(folded, stacked, stacked.values()), spec=spec)
    return list(map(unfolded, spec.settings.results, results)), [0] * len(results)


_attention = Primitive("hipdnn_attention")
_attention.multiple_results = True
_attention.def_abstract_eval(_result_types)
_attention.def_impl(_run_eagerly)
batching.primitive_batchers[_attention] = _run_mapped
for _platform in _PLATFORMS:
    mlir.register_lowering(
        _attention, mlir.lower_fun(functools.partial(_run, _platform)), platform=_platform
    )
