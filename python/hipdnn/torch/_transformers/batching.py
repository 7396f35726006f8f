"""Continuous batching, which Transformers offers only to the implementations that it names.

While batches run, a model's "hipdnn" gives way to a name that Transformers takes for
FlashAttention 2. It then builds no masks, captures CUDA graphs, and calls our functions with
FlashAttention's arguments, its paged cache among them. Transformers has no public way to this.
"""

# ruff: noqa: SLF001
from __future__ import annotations

import functools
from typing import Any

import torch
from transformers import AttentionInterface, modeling_flash_attention_utils
from transformers.generation.continuous_batching import ContinuousBatchingManager

from ..._errors import UnsupportedGraphError
from .._flash import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache
from .._flash_helpers import pad_input, unpad_input

_NAME = "hipdnn_as_flash_attention_2"
_FUNCTIONS = (
    flash_attn_func,
    flash_attn_varlen_func,
    flash_attn_with_kvcache,
    pad_input,
    unpad_input,
)


@functools.cache
def allow_batching() -> None:
    find_functions = modeling_flash_attention_utils._lazy_imports
    switch = ContinuousBatchingManager.switch_to_cb_friendly_attn

    @functools.wraps(find_functions)
    def find_ours(name: str | None, *arguments: Any, **keywords: Any) -> Any:
        return _FUNCTIONS if name == _NAME else find_functions(name, *arguments, **keywords)

    @functools.wraps(switch)
    def switch_to_ours(manager: Any, model: Any, *arguments: Any, **keywords: Any) -> None:
        if model.config._attn_implementation == "hipdnn":
            model.config._attn_implementation, manager._original_attn_impl = _NAME, "hipdnn"
        elif model.config._attn_implementation != _NAME:
            switch(manager, model, *arguments, **keywords)

    modeling_flash_attention_utils._lazy_imports = find_ours
    ContinuousBatchingManager.switch_to_cb_friendly_attn = switch_to_ours
    AttentionInterface.register(_NAME, _attend)


def _attend(module: torch.nn.Module, *arguments: Any, **keywords: Any) -> Any:
    layers = AttentionInterface()
    paged = layers.get("paged|flash_attention_2")
    if paged is None:
        return layers["flash_attention_2"](module, *arguments, **keywords)
    # Older versions have this layer for a paged cache. It ignores both of these keywords.
    if keywords.get("sliding_window"):
        module.sliding_window = keywords["sliding_window"]
    if keywords.get("softcap"):
        raise UnsupportedGraphError(
            "this version of Transformers drops the soft cap in continuous batching: "
            "pip install -U transformers"
        )
    return paged(module, *arguments, **keywords)
