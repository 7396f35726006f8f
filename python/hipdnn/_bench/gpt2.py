"""Tokens a second of GPT-2 in Transformers on the CPU, with our attention and with PyTorch's.

The model is GPT-2 small in float32, with random weights. Only its attention differs.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers

import hipdnn.torch

from .contest import Call, Contest, Entry, Options
from .host_timers import CLOCK
from .tensors import require_close

NEW_TOKENS = 32
# Generation goes on from round to round, so it needs more positions than GPT-2 has.
POSITIONS = 8192


def reading(model: Any, tokens: torch.Tensor) -> Call:
    def read() -> Any:
        with torch.no_grad():
            return model(tokens, use_cache=False, logits_to_keep=1).logits

    return read


def generating(model: Any, tokens: torch.Tensor) -> Call:
    """Greedy steps after a prompt. Each has a new cache length, as in real use."""
    with torch.no_grad():
        cache = model(tokens, logits_to_keep=1).past_key_values

    def generate() -> None:
        token = torch.zeros(1, 1, dtype=torch.long)
        with torch.no_grad():
            for _ in range(NEW_TOKENS):
                token = model(token, past_key_values=cache).logits.argmax(-1)

    return generate


def training(model: Any, tokens: torch.Tensor) -> Call:
    """Forward and backward, with no dropout."""

    def step() -> None:
        model(tokens, labels=tokens, use_cache=False).loss.backward()
        model.zero_grad()

    return step


def _contests(name: str, work: Callable[..., Call], length: int) -> Iterator[Contest]:
    hipdnn.torch.register_transformers()
    transformers.logging.set_verbosity_error()
    warnings.simplefilter("ignore", FutureWarning)
    config = transformers.GPT2Config(n_positions=POSITIONS, eos_token_id=None, pad_token_id=0)
    model = transformers.GPT2LMHeadModel(config).eval()
    tokens = torch.randint(config.vocab_size, (1, length))

    def using(implementation: str, call: Call) -> Any:
        model.config._attn_implementation = implementation
        return call()

    read = reading(model, tokens)
    require_close(name, using("hipdnn", read), using("sdpa", read))
    ours, peer = (functools.partial(using, x, work(model, tokens)) for x in ("hipdnn", "sdpa"))
    count = NEW_TOKENS if work is generating else length
    yield Contest(name, count, "tokens/s", ours, {"PyTorch": peer}, timer=CLOCK._replace(rounds=3))


def gpt2(options: Options) -> list[Entry]:
    cases = {
        "reading 128 tokens": (reading, 128),
        "reading 1024 tokens": (reading, 1024),
        "generating after 32": (generating, 32),
        "generating after 960": (generating, 960),
        "training on 1024": (training, 1024),
    }
    return [Entry(name, functools.partial(_contests, name, *case)) for name, case in cases.items()]
