"""The one-call functions for the recipes of blocks.py."""

from __future__ import annotations

from typing import Any, Unpack

from . import blocks
from .builder import PlanOptions
from .cache import non_negative, run
from .recipe import Activation, integers
from .windows import Sizes


def softmax(x: Any, axis: int = -1, **options: Unpack[PlanOptions]) -> Any:
    """exp(x) / sum(exp(x)) along an axis. The result has x's library, type and axis order."""
    return run(blocks.softmax, (axis,), {"x": x}, options=options)[0]


def gather(x: Any, index: Any, axis: int = 0, **options: Unpack[PlanOptions]) -> Any:
    """The entries of x along an axis that `index` names: `numpy.take(x, index, axis, mode="clip")`.

    `index` is int32 or int64. A negative one names the first entry, and one too large the last.
    """
    return run(blocks.gather, (axis,), {"x": x, "index": index}, options=options)[0]


def rotary(
    x: Any,
    cos: Any,
    sin: Any,
    *,
    interleaved: bool = False,
    rotary_dim: int | None = None,
    **options: Unpack[PlanOptions],
) -> Any:
    """Turns each pair (a, b) of x's last axis into (a cos - b sin, b cos + a sin).

    Args:
        cos, sin: They broadcast to x on all axes but the last. There they have an entry for each
            pair, or else for each feature that turns.
        interleaved: Pair i is the features 2i and 2i + 1, in place of i and i + rotary_dim / 2.
        rotary_dim: How many features turn, from the first. It defaults to twice the entries of
            `cos`, or to all features if those are fewer.
    """
    arrays = {"x": x, "cos": cos, "sin": sin}
    return run(blocks.rotary, (interleaved, rotary_dim), arrays, options=options)[0]


def group_norm(
    x: Any,
    groups: int,
    scale: Any = None,
    bias: Any = None,
    *,
    epsilon: float = 1e-5,
    activation: Activation | None = None,
    return_stats: bool = False,
    **options: Unpack[PlanOptions],
) -> Any:
    """Normalizes each of `groups` runs of the channels of x [N, C, ...], for each batch entry.

    Args:
        scale, bias: [C].
        activation: As in `conv`.
        return_stats: Return (y, mean, inv_variance). The statistics are [N, groups].
    """
    settings, scalars = (
        (groups, return_stats, activation),
        {"epsilon": non_negative("epsilon", epsilon)},
    )
    optional = {"scale": scale, "bias": bias}
    results = run(blocks.group_norm, settings, {"x": x}, optional, scalars, options)
    return tuple(results) if return_stats else results[0]


def adaptive_avg_pool(x: Any, size: Sizes, **options: Unpack[PlanOptions]) -> Any:
    """Averages x [N, C, ...] to the spatial dims `size`, with PyTorch's windows."""
    return run(blocks.adaptive_avg_pool, (integers("size", size),), {"x": x}, options=options)[0]


def adaptive_max_pool(x: Any, size: Sizes, **options: Unpack[PlanOptions]) -> Any:
    """As `adaptive_avg_pool`, with each window's maximum."""
    return run(blocks.adaptive_max_pool, (integers("size", size),), {"x": x}, options=options)[0]
