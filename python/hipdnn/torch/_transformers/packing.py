"""Keeps apart the samples that are packed into one row, as `DataCollatorWithFlattening` packs them.

Transformers' masks ignore `cu_seq_lens_q`, and follow `position_ids` only when there is no cache.
So each model records those two arguments while it runs, and our masks read them from there.
"""

from __future__ import annotations

import threading
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import masking_utils

from ..._errors import InvalidGraphError, UnsupportedGraphError


class ModelCall(NamedTuple):
    """The arguments of a model's call that tell where its samples begin."""

    config: Any
    starts: Tensor | None
    positions: Tensor | None


class _Running(threading.local):
    def __init__(self) -> None:
        # The innermost one. With a default in the class, setting it would fail Dynamo's own guard.
        self.call: ModelCall | None = None


RUNNING = _Running()


def record_call(config: Any, keywords: dict[str, Any], reads_text: bool) -> None:
    """Makes this the running call. It removes keywords that describe another model's tokens."""
    outer, starts = RUNNING.call, keywords.get("cu_seq_lens_q")
    if outer is not None and outer.config is config and starts is None:
        starts = outer.starts  # Some heads do not pass it on to their base model.
    elif outer is not None and outer.starts is not None and not reads_text:
        starts = None  # Some models pass the text's keywords on to their vision tower too.
        keywords.pop("cu_seq_lens_q", None)
    RUNNING.call = ModelCall(config, starts, keywords.get("position_ids"))


def check_starts(starts: Tensor, tokens: int, may_end_early: bool) -> None:
    """Refuses the starts of other tokens, such as a decoder's in an encoder."""
    if not masking_utils.is_tracing(starts):
        end = int(starts[-1])
        if end > tokens or (end < tokens and not may_end_early):
            raise InvalidGraphError(f"cu_seq_lens_q ends at {end}, but there are {tokens} tokens")


def keep_samples_apart(arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a mask, with a mask function that also hides the other samples' keys."""
    is_first = None if RUNNING.call is None else _first_tokens(RUNNING.call, arguments)
    if is_first is None:
        return arguments
    queries, keys = arguments["q_length"], arguments["kv_length"]
    cached = arguments.get("q_offset", 0)
    if not masking_utils.is_tracing(is_first):
        if not is_first[:, 1:].any():
            return arguments
        if cached or keys < queries:
            raise UnsupportedGraphError(
                "samples that are packed into one row need an empty cache that holds all of them"
            )
    elif isinstance(cached, int) and cached:
        return arguments

    function = arguments["mask_function"]
    chunk = getattr(arguments.get("config"), "attention_chunk_size", None)
    if chunk and chunk == arguments.get("local_size"):  # Chunks count from each sample's start.
        index = torch.arange(queries, device=is_first.device)
        is_first = (index - (index * is_first).cummax(1).values) % chunk == 0
        function = masking_utils.causal_mask_function
    samples = torch.nn.functional.pad(is_first.cumsum(1), (0, keys - queries))
    same_sample = masking_utils.packed_sequence_mask_function(samples)
    return arguments | {"mask_function": masking_utils.and_masks(function, same_sample)}


def _first_tokens(call: ModelCall, arguments: dict[str, Any]) -> Tensor | None:
    """[B, S], True where a sample begins. None if the call has no way to tell."""
    batch, length = arguments["batch_size"], arguments["q_length"]
    _, starts, positions = call
    is_causal = "allow_is_bidirectional_skip" not in arguments
    if starts is not None and len(starts) > batch + 1:
        check_starts(starts, batch * length, may_end_early=is_causal)  # Padding may follow.
        tokens = torch.arange(batch * length, device=arguments["device"]).view(batch, length)
        return torch.isin(tokens, starts.to(tokens.device))
    # Transformers reads packing from positions only for a causal mask with no attention_mask.
    if (
        positions is None
        or positions.shape[1:] != (length,)
        or length == 1
        or arguments.get("attention_mask") is not None
        or not is_causal
    ):
        return None
    positions = positions.to(arguments["device"]).expand(batch, length)
    return (positions < positions.roll(1, 1)) | (positions == positions.amin(1, keepdim=True))
