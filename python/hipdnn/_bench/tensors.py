"""PyTorch's tensors in a benchmark: checking an answer, sharing arrays, and running a graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

import hipdnn

from .contest import Call, require_right

# Of the largest result. In 16 bits both answers are rounded, and the peer's sometimes twice.
_TOLERANCES = {torch.bfloat16: 0.02, torch.float32: 2e-5}


def require_close(name: str, ours: Any, expected: Any, tolerance: float | None = None) -> None:
    """Compares the largest difference, as a share of the largest value, with the tolerance."""
    error = float("inf")
    if ours.shape == expected.shape:
        error = float((ours.float() - expected.float()).abs().max() / expected.abs().max())
    require_right(name, error, tolerance or _TOLERANCES[expected.dtype])


def usual_dtype(device: str) -> torch.dtype:
    return torch.float32 if device == "cpu" else torch.bfloat16


def as_tensors(arrays: Mapping[hipdnn.Tensor, Any]) -> dict[hipdnn.Tensor, Any]:
    """The arrays with their strides, on their device. Run-time scalars become numbers."""
    tensors = {}
    for tensor, array in arrays.items():
        if isinstance(array, torch.Tensor | int | float):
            tensors[tensor] = array
        elif tensor.is_runtime_parameter:
            tensors[tensor] = array.item()
        elif min(array.strides) < 0:
            raise hipdnn.UnsupportedGraphError(
                f"PyTorch has no negative strides, as {tensor.label} has"
            )
        else:
            shared = (
                hipdnn.DeviceArray.from_numpy(array, "cpu")
                if isinstance(array, np.ndarray)
                else array
            )
            tensors[tensor] = torch.from_dlpack(shared)
    return tensors


def handle_for(tensor: torch.Tensor) -> hipdnn.Handle:
    device = str(tensor.device)
    return hipdnn.Handle(device.replace("cuda", "hip") if torch.version.hip else device)


def planned(
    build: Callable[..., list[hipdnn.Tensor]], *arrays: torch.Tensor, **options: Any
) -> Call:
    """A call that runs the graph whose outputs `build(graph, *tensors)` returns.

    An output with no type gets the first array's. `options` go to `Graph.build`.
    """
    graph = hipdnn.Graph()
    inputs = {graph.tensor_like(array): array for array in arrays}
    outputs = build(graph, *inputs)
    for output in outputs:
        output.set_output(True)
        if output.data_type is hipdnn.DataType.NOT_SET:
            output.set_data_type(next(iter(inputs)).data_type)
    plan = graph.build(handle_for(arrays[0]), **options)
    return lambda: list(map(plan(inputs).__getitem__, outputs))
