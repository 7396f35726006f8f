"""The attention problems, for scripts in this folder."""

from hipdnn._bench.attention_problems import (
    BACKENDS,
    DECODE,
    GRID,
    LATENT_DECODE,
    OFF_GRID,
    Attention,
    Problem,
    Shape,
    with_backend,
)

__all__ = [
    "BACKENDS",
    "DECODE",
    "GRID",
    "LATENT_DECODE",
    "OFF_GRID",
    "Attention",
    "Problem",
    "Shape",
    "with_backend",
]
