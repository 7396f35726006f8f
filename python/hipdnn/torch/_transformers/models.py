"""Prepares each model that asks for hipdnn, and warns of the layers that will not run on it."""

from __future__ import annotations

import functools
import inspect
import sys
import warnings
import weakref
from typing import Any

import torch
from torch.nn import Module
from transformers import AttentionInterface, PreTrainedModel

from .._sdpa import scaled_dot_product_attention
from .masks import NOT_ON_HIPDNN
from .packing import RUNNING, record_call

# The classes in models' own tables of attention layers, apart from those that we add.
_TABLE_LAYERS: set[type] = set()
# Why each model gets a warning, or "" if it gets none.
_WARNINGS: weakref.WeakKeyDictionary[Module, str] = weakref.WeakKeyDictionary()


@functools.cache
def watch_models() -> None:
    """Wraps the method that every model calls before it builds or switches its attention layers."""
    choose = PreTrainedModel.get_correct_attn_implementation

    @functools.wraps(choose)
    def choose_and_prepare(model: Any, *arguments: Any, **keywords: Any) -> Any:
        chosen = choose(model, *arguments, **keywords)
        if chosen == "hipdnn":
            _prepare(model.__class__)
        return chosen

    PreTrainedModel.get_correct_attn_implementation = choose_and_prepare


@functools.cache
def _prepare(model_class: Any) -> None:
    for base in model_class.__mro__:
        _extend_tables(sys.modules.get(base.__module__))
    forward = model_class.forward
    reads_text = "input_ids" in inspect.signature(forward).parameters

    # A pair of hooks would leave the call on record after a KeyboardInterrupt.
    @functools.wraps(forward)
    def watched(model: Any, *arguments: Any, **keywords: Any) -> Any:
        if model.config._attn_implementation != "hipdnn":
            return forward(model, *arguments, **keywords)
        outer = RUNNING.call
        _warn_of_other_attention(model, outer is None)
        try:
            record_call(model.config, keywords, reads_text)
            return forward(model, *arguments, **keywords)
        finally:
            RUNNING.call = outer

    model_class.forward = watched


def _extend_tables(source: Any) -> None:
    """Adds "hipdnn" to each table of attention classes in a model's source file, as SAM has."""
    for table in list(getattr(source, "__dict__", {}).values()):
        is_table = type(table) is dict and isinstance(table.get("eager"), type)
        if is_table and "hipdnn" not in table:
            _TABLE_LAYERS.update(table.values())
            table["hipdnn"] = table["eager"]
            if layer := table.get("sdpa"):
                name = f"Hipdnn{layer.__name__}"
                table["hipdnn"] = type(name, (_OnHipdnn, layer), {"__module__": source.__name__})
                setattr(source, name, table["hipdnn"])  # Where pickle looks for it.


class _OnHipdnn(Module):  # type: ignore[misc]
    """Makes a layer call our `scaled_dot_product_attention` in place of PyTorch's."""

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        with _ReplaceAttention():
            return super().forward(*arguments, **keywords)


class _ReplaceAttention(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.nn.functional.scaled_dot_product_attention:
            function = scaled_dot_product_attention
        return function(*args, **(kwargs or {}))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _warn_of_other_attention(model: Any, is_outermost: bool) -> None:
    """Under `torch.compile`, the decorator runs this while the model is traced."""
    if model not in _WARNINGS:
        layers = {type(each) for each in model.modules() if not isinstance(each, PreTrainedModel)}
        cause = ""
        if own := sorted(layer.__name__ for layer in layers & _TABLE_LAYERS):
            cause = f"{own[0]} computes attention itself"
        # A part with no attention at all, such as a convolutional backbone, is no surprise.
        elif not any(map(_runs_on_hipdnn, layers)) and (
            is_outermost or any("Attention" in layer.__name__ for layer in layers)
        ):
            cause = f"this {model.config.model_type} model runs no hipdnn kernel"
        _WARNINGS[model] = cause
    if cause := _WARNINGS[model]:
        warnings.warn(f"{cause}: {NOT_ON_HIPDNN}", stacklevel=1)


def _runs_on_hipdnn(layer: type) -> bool:
    """Whether the class is one of ours, or has a method that names the attention interface."""
    methods = (inspect.unwrap(each) for _, each in inspect.getmembers(layer, inspect.isfunction))
    return issubclass(layer, _OnHipdnn) or any(
        isinstance(method.__globals__.get(name), AttentionInterface)
        for method in filter(inspect.isfunction, methods)
        for name in method.__code__.co_names
    )
