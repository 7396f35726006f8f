"""Runs a plan again with few of its checks, for tensors like some that have passed them all.

Importing this module imports PyTorch.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from .._arrays import torch_private
from .bindings import Binding, Bindings
from .call import Call
from .launcher import Launcher
from .replay import Replay, can_launch


def repeat_of(
    arrays: Mapping[Any, Any],
    results: Sequence[Any],
    launcher: Launcher,
    bindings: Bindings,
    outputs: Sequence[Binding],
) -> Callable[..., list[Any] | None] | None:
    """For a call that only read its arrays, what takes others like them and gives new results."""
    inputs, tensors = [bindings[key] for key in arrays], [*arrays.values()]
    if any(each.is_written or each.tensor.is_runtime_parameter for each in inputs):
        return None
    positions = {each.tensor: at for at, each in enumerate([*inputs, *outputs])}
    call = Call(launcher, positions, (), [(each.layout, each.fill) for each in outputs])
    if not can_launch(call, tensors[0]):
        return None
    requires_grad, index = any(x.requires_grad for x in tensors), tensors[0].device.index

    def hold() -> bool:
        is_here = index is None or index == torch_private.current_device()
        return is_here and not (requires_grad and torch.is_grad_enabled())

    replay = Replay((), arrays, hold)
    replay.require_unchanged(launcher.handle, "pointer")  # Reading it fails once it is destroyed.
    replay.launch(call, tensors, {}, results)
    return replay.returning(f"[{replay.listed(results)}]")
