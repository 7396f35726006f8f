"""Pure functions of sizes, which also take PyTorch's symbolic sizes.

The dims of a graph's tensors are inferred by the library, in lib/graph. These are for what must be
known where no graph can be built.
"""

from __future__ import annotations

from collections.abc import Sequence


def packed_strides(dim: Sequence[int], order: Sequence[int] | None = None) -> list[int]:
    """Strides that leave no gap. `order` lists the axes from the outermost; None is row-major."""
    stride = [0] * len(dim)
    step = 1
    for axis in reversed(range(len(dim)) if order is None else order):
        stride[axis] = step
        step *= max(dim[axis], 1)
    return stride


def window_count(size: int, window: int, stride: int, padding: int, dilation: int = 1) -> int:
    """How many times a sliding window fits on an axis. `padding` is that of both ends together."""
    return (size + padding - dilation * (window - 1) - 1) // stride + 1


def covered_size(count: int, window: int, stride: int, padding: int, dilation: int = 1) -> int:
    """The smallest size whose `window_count` is `count`."""
    return (count - 1) * stride + dilation * (window - 1) + 1 - padding
