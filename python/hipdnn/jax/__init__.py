"""Attention for JAX, under `jit`, `grad` and `vmap`."""

from ._attention import dot_product_attention

__all__ = ["dot_product_attention"]
