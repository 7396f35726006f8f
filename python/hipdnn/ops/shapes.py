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


def dense_strides(
    dim: Sequence[int], like_dim: Sequence[int], like_stride: Sequence[int]
) -> list[int]:
    """Strides that leave no gap, with the axes nested as those of another array are."""
    # The stride of an axis that is broadcast or has one element says nothing: it stays put.
    telling = [axis for axis, size in enumerate(like_dim) if size > 1 and like_stride[axis]]
    nested = iter(sorted(telling, key=lambda axis: -abs(like_stride[axis])))
    return packed_strides(
        dim, [next(nested) if axis in telling else axis for axis in range(len(dim))]
    )


def window_counts(
    sizes: Sequence[int],
    window: Sequence[int],
    pre_padding: Sequence[int],
    post_padding: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
) -> list[int]:
    """How many times a sliding window fits on each padded axis. Under 1 means that it does not."""
    axes = zip(sizes, window, pre_padding, post_padding, stride, dilation, strict=False)
    return [
        (size + pre + post - spacing * (taps - 1) - 1) // step + 1
        for size, taps, pre, post, step, spacing in axes
    ]
